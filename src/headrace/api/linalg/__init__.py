"""tf.linalg: products, diagonals, decompositions and solvers."""

from headrace.api.linalg._products import matmul, matvec
from headrace.api.math._limiting import global_norm
from headrace.api.top.creation import eye

__all__ = [
    "eye",
    "global_norm",
    "matmul",
    "matvec",
]
