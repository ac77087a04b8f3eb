"""tf.bitwise: operations on the bits of integers."""

from headrace.api.math._wrapping import binary, unary
from headrace.ops import elementwise as _ops

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

bitwise_and = binary("bitwise.bitwise_and", _ops.bitwise_and, "The bits set in both x and y.")
bitwise_or = binary("bitwise.bitwise_or", _ops.bitwise_or, "The bits set in x or y.")
bitwise_xor = binary("bitwise.bitwise_xor", _ops.bitwise_xor, "The bits in which x and y differ.")
invert = unary("bitwise.invert", _ops.invert, "x with every bit flipped.")
left_shift = binary("bitwise.left_shift", _ops.left_shift, "x shifted left by y bits.")
right_shift = binary("bitwise.right_shift", _ops.right_shift, "x shifted right, keeping its sign.")
