import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, booleans, distinct, integers, normal

nan = np.nan
NUMERIC = ("Sum", "Prod", "Max", "Min", "Mean", "EuclideanNorm")
SCANS = ("Cumsum", "Cumprod", "CumulativeLogsumexp")
DIVIDES = "It divides by the factor, and so loses the gradient of a zero."

SAMPLES = (
    *(
        Sample(name, input=distinct(2, 3, 2), reduction_indices=axes, keep_dims=keep)
        for name in NUMERIC
        for axes, keep in [(1, False), ([0, -1], True), ([0, 1, 2], False), ([], False)]
    ),
    *(Sample(name, input=normal(0, 2), reduction_indices=0, about="empty") for name in NUMERIC[:5]),
    *(
        Sample(name, input=integers(0), reduction_indices=0, about="no integers")
        for name in NUMERIC[:5]
    ),
    *(
        Sample(name, input=normal(2), reduction_indices=axes, raises=InvalidArgumentError)
        for name in ("Sum", "Mean")
        for axes in (1, [0, -1])
    ),
    Sample("Sum", input=normal(300, 2), reduction_indices=0, about="long"),
    Sample("Prod", input=[[2.0, 0.0, 3.0], [0.0, 0.0, 3.0]], reduction_indices=1, about="zeros"),
    Sample("Prod", input=normal(2, 2, dtype="complex64"), reduction_indices=1),
    Sample("Max", input=[1.0, 3.0, 3.0], reduction_indices=0, smooth=False, about="a tie"),
    *(Sample(name, input=[1.0, nan, 3.0], reduction_indices=0) for name in ("Max", "Min")),
    Sample("Mean", input=[[-1, -2], [2**30, 2**30]], reduction_indices=1, about="wide integers"),
    *(Sample(name, input=booleans(4, 2), reduction_indices=1) for name in ("All", "Any")),
    *(
        Sample(name, input=booleans(0), reduction_indices=0, about="empty")
        for name in ("All", "Any")
    ),
    *(
        sample
        for name in ("ArgMax", "ArgMin")
        for sample in (
            Sample(name, input=distinct(3, 4), dimension=-1),
            Sample(name, input=[[1, 1], [1, 0]], dimension=0, output_type="int32", about="ties"),
            Sample(name, input=[nan, 2.0, 1.0, nan, 3.0], dimension=0, about="NaN is passed over"),
            Sample(name, input=normal(0), dimension=0, raises=InvalidArgumentError),
            Sample(name, input=normal(2), dimension=1, raises=InvalidArgumentError),
        )
    ),
    *(
        Sample(name, x=distinct(2, 3), axis=axis, exclusive=exclusive, reverse=reverse)
        for name in SCANS
        for axis, exclusive, reverse in [(0, False, False), (-1, True, False), (1, True, True)]
    ),
    Sample("Cumsum", x=normal(0, 2), axis=0, exclusive=True, about="empty"),
    Sample("Cumsum", x=normal(2), axis=1, raises=InvalidArgumentError),
    Sample("Cumprod", x=[3.0, 0.0, 5.0, 2.0], axis=0, unlike_tensorflow_gradient=DIVIDES),
    Sample("Cumprod", x=[3.0, 0.0, 5.0, 0.0, 2.0], axis=0, unlike_tensorflow_gradient=DIVIDES),
    Sample(
        "CumulativeLogsumexp", x=[1000.0, 1001.0], axis=0, about="exp overflows", tolerance=1e-3
    ),
)
