"""tf.compat.v1.linalg."""

from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit

__getattr__ = inherit(__name__, {"norm": _tables.NORM, "transpose": "linalg.matrix_transpose"})
