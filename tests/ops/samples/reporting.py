from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, integers, normal

SAMPLES = (
    Sample("StringFormat", inputs=[normal(2, 7), integers(3)], template="%s and %s", sweep=False),
    Sample("StringFormat", inputs=[normal(9)], template="<?>", placeholder="?", summarize=1),
    Sample("StringFormat", inputs=[normal(2)], template="none", raises=InvalidArgumentError),
    Sample(
        "PyFuncStateless",
        input=[normal(2)],
        token="unknown",
        Tout=[dtypes.float32],
        raises=InvalidArgumentError,
        about="a token from a file names no function",
    ),
)
