"""tf.compat.v1.debugging."""

from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit, moved

__getattr__ = inherit(
    __name__,
    {
        **_tables.ASSERTIONS,
        **moved("math", "is_finite is_inf is_nan is_non_decreasing is_strictly_increasing"),
        "assert_all_finite": "debugging.assert_all_finite t>x msg>message name x message",
    },
)
