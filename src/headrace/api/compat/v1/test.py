"""tf.compat.v1.test."""

from headrace.api.compat.v1._inheriting import inherit

__getattr__ = inherit(__name__, {"compute_gradient": ""})
