import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.registry import OPS
from ops.sample import Sample

SPARSE = {
    "sparse_indices": np.array([[0, 1], [2, 0], [2, 2]]),
    "sparse_values": np.array([4, 5, 6], np.int32),
    "sparse_shape": np.array([3, 4]),
}
ROWS = OPS["SerializeManySparse"](*SPARSE.values()).numpy()

SAMPLES = (
    Sample("SerializeSparse", **SPARSE, sweep=False),
    Sample("SerializeManySparse", **SPARSE, sweep=False),
    Sample("DeserializeSparse", serialized_sparse=ROWS, dtype="int32", sweep=False),
    Sample(
        "DeserializeSparse",
        serialized_sparse=ROWS[:, :2],
        dtype="int32",
        raises=InvalidArgumentError,
    ),
)
