import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, distinct, normal


def longs(*values):
    return np.array(values, np.int64)


def words(*values):
    return np.array(values, object)


def parts(prefix, indices, values, shape):
    return {f"{prefix}indices": indices, f"{prefix}values": values, f"{prefix}shape": shape}


A = longs([0, 0], [0, 2], [2, 1], [2, 3])
B = longs([0, 2], [1, 1], [2, 0])
SHAPE = longs(3, 4)
DENSE = {"output_shape": SHAPE, "default_value": np.float32(0.5)}
PAIR = parts("a_", A, distinct(4), SHAPE) | parts("b_", B, distinct(3) + 0.1, SHAPE)
INPUT = parts("input_", A, distinct(4), SHAPE)
PICKS = {"indices": [2, 0, 2, 1], "segment_ids": [0, 0, 0, 2]}
SETS = np.array([[3, 1, 3], [0, 2, 5], [7, 7, 7]], np.int32)
MEMBERS = np.array([3, 9, 7, 1], np.int32)
FEATURES = {
    "indices": [A, B],
    "values": [words(b"a", b"b", b"c", b"d"), longs(5, 6, -7)],
    "shapes": [SHAPE, SHAPE],
    "dense_inputs": [words([b"x", b"y"], [b"z", b""], [b"u", b"v"])],
}
ONLY_FLOATS = {"sweep": frozenset({dtypes.float32, dtypes.float64})}
NO_GRADIENT = {"unlike_tensorflow_gradient": "TensorFlow defines no gradient"}
DECODED = {"inputs": normal(7, 3, 4), "sequence_length": [7, 2, 5]}
SPLITS = [longs(0, 2, 2, 3), longs(0, 1, 3, 4)]

SAMPLES = (
    Sample("SparseToDense", sparse_indices=A, sparse_values=normal(4), **DENSE),
    Sample(
        "SparseToDense",
        sparse_indices=[1, 3],
        output_shape=[5],
        sparse_values=np.float32(2),
        default_value=np.float32(0),
        about="one value",
        unlike_tensorflow_gradient="TensorFlow takes the vector for one row of coordinates",
    ),
    *(
        Sample(
            "SparseToDense",
            sparse_indices=indices,
            sparse_values=normal(4),
            **DENSE,
            raises=InvalidArgumentError,
        )
        for indices in (A[::-1], A[[0, 1, 1, 2]], A + 1, A - 1, B)
    ),
    Sample("SparseReorder", **parts("input_", A[[2, 0, 3, 1]], normal(4), SHAPE)),
    Sample("SparseReshape", input_indices=A, input_shape=SHAPE, new_shape=longs(2, -1, 3)),
    Sample(
        "SparseReshape",
        input_indices=A,
        input_shape=SHAPE,
        new_shape=longs(5, -1),
        raises=InvalidArgumentError,
    ),
    Sample(
        "SparseFillEmptyRows",
        indices=A,
        values=normal(4),
        dense_shape=longs(5, 4),
        default_value=np.float32(3),
    ),
    Sample(
        "SparseFillEmptyRowsGrad",
        reverse_index_map=longs(0, 3),
        grad_values=normal(5),
        **NO_GRADIENT,
    ),
    Sample("SparseSlice", **parts("", A, normal(4), SHAPE), start=longs(0, 1), size=longs(9, 2)),
    Sample(
        "SparseConcat",
        indices=[A, B],
        values=[normal(4), normal(3)],
        shapes=[SHAPE, SHAPE],
        concat_dim=-1,
        **NO_GRADIENT,
    ),
    Sample("SparseAdd", **PAIR, thresh=np.float32(0), sweep=False),
    Sample("SparseSparseMaximum", **PAIR, **NO_GRADIENT),
    Sample("SparseSparseMinimum", **PAIR, **NO_GRADIENT),
    Sample("SparseTensorDenseAdd", **parts("a_", A, normal(4), SHAPE), b=normal(3, 4)),
    Sample("SparseTensorDenseMatMul", **parts("a_", A, normal(4), SHAPE), b=normal(4, 2)),
    Sample(
        "SparseTensorDenseMatMul",
        **parts("a_", A, normal(4, dtype=np.complex64), SHAPE),
        b=normal(2, 3, dtype=np.complex64),
        adjoint_a=True,
        adjoint_b=True,
    ),
    Sample("SparseSoftmax", **parts("sp_", A, normal(4), SHAPE)),
    Sample("SparseReduceSum", **INPUT, reduction_axes=[-1]),
    Sample("SparseReduceSum", **INPUT, reduction_axes=[0, 1]),
    Sample("SparseReduceSumSparse", **INPUT, reduction_axes=[0], keep_dims=True, **NO_GRADIENT),
    Sample("SparseReduceMax", **INPUT, reduction_axes=[1], **NO_GRADIENT),
    Sample("SparseReduceMaxSparse", **INPUT, reduction_axes=[1], **NO_GRADIENT),
    *(
        sample
        for name in ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")
        for sample in (
            Sample(name, data=normal(3, 2), **PICKS),
            Sample(f"{name}WithNumSegments", data=normal(3, 2), **PICKS, num_segments=4),
            Sample(f"{name}Grad", grad=normal(3, 2), **PICKS, output_dim0=4, **NO_GRADIENT),
        )
    ),
    Sample("DenseToDenseSetOperation", set1=SETS, set2=SETS[::-1, :2] + 2, set_operation="union"),
    Sample(
        "DenseToSparseSetOperation",
        set1=SETS,
        **parts("set2_", A, MEMBERS, SHAPE),
        set_operation="a-b",
    ),
    Sample(
        "SparseToSparseSetOperation",
        **parts("set1_", B, MEMBERS[:3], SHAPE),
        **parts("set2_", A, MEMBERS, SHAPE),
        set_operation="intersection",
    ),
    Sample("SetSize", **parts("set_", A, MEMBERS.clip(0, 3), SHAPE)),
    Sample(
        "EditDistance",
        **parts("hypothesis_", A, MEMBERS, SHAPE),
        **parts("truth_", B, MEMBERS[1:], SHAPE),
    ),
    Sample("SparseCrossV2", **FEATURES, sep="-"),
    *(
        Sample(
            "SparseCross",
            **FEATURES,
            hashed_output=out_type is dtypes.int64,
            num_buckets=1000,
            hash_key=7,
            out_type=out_type,
            internal_type=dtypes.int64,
        )
        for out_type in (dtypes.int64, dtypes.string)
    ),
    Sample("CTCGreedyDecoder", inputs=normal(6, 3, 3), sequence_length=[6, 0, 4]),
    Sample("CTCGreedyDecoder", **DECODED, merge_repeated=True, blank_index=0),
    Sample("CTCBeamSearchDecoder", **DECODED, beam_width=100, top_paths=3, tolerance=1e-6),
    Sample("CTCBeamSearchDecoder", **DECODED, beam_width=4, top_paths=2, merge_repeated=False),
    Sample("RaggedRange", starts=[0, 5, 8], limits=[3, 3, 12], deltas=2),
    Sample("RaggedRange", starts=1, limits=[3], deltas=0, raises=InvalidArgumentError),
    Sample("RaggedTensorToSparse", rt_nested_splits=SPLITS, rt_dense_values=normal(4, 2)),
    Sample(
        "RaggedGather",
        params_nested_splits=SPLITS,
        params_dense_values=normal(4),
        indices=[[2, 0], [0, 1]],
        OUTPUT_RAGGED_RANK=3,
    ),
    Sample(
        "RaggedTensorToTensor",
        shape=longs(4, -1, 1),
        values=normal(4),
        default_value=np.float32(9),
        row_partition_tensors=SPLITS,
        row_partition_types=["ROW_SPLITS"] * 2,
        **ONLY_FLOATS,
        unlike_tensorflow_gradient="TensorFlow gives the default value none",
    ),
    Sample(
        "RaggedTensorToTensor",
        shape=np.int64(-1),
        values=words(b"a", b"b", b"c"),
        default_value="",
        row_partition_tensors=[np.array(3, np.int64), longs(0, 0, 1)],
        row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
)
