"""tf.linalg: products, diagonals, decompositions and solvers."""

from headrace.api.linalg._products import matmul, matvec
from headrace.api.math._limiting import global_norm

__all__ = [
    "global_norm",
    "matmul",
    "matvec",
]
