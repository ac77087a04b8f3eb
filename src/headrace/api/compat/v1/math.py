"""tf.compat.v1.math."""

from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit

__getattr__ = inherit(__name__, _tables.MATH | _tables.NN)
