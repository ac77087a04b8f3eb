"""tf.compat.v1.sparse."""

from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit

__getattr__ = inherit(
    __name__,
    {
        **{name.removeprefix("sparse_"): entry for name, entry in _tables.SPARSE.items()},
        "matmul": "sparse.sparse_dense_matmul",
        "placeholder": "compat.v1.sparse_placeholder",
    },
)
