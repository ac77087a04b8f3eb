"""tf.dtypes.experimental: floats of eight bits, which can be stored and cast."""

from headrace.core.dtypes import float8_e4m3fn, float8_e5m2

__all__ = ["float8_e4m3fn", "float8_e5m2"]
