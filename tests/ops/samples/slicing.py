import numpy as np

from headrace.core.errors import InvalidArgumentError as Invalid
from ops.sample import Sample, booleans, distinct, integers, normal

FAILS = "It raises an error instead."
ROWS = [[0, 2], [1, 0], [0, 2]]


def strided(begin, end, strides, **rest):
    return Sample(
        "StridedSlice", input=normal(3, 4, 5), begin=begin, end=end, strides=strides, **rest
    )


def scattering(name, **rest):
    values = distinct(18)
    tensor, updates = values[:12].reshape(2, 3, 2), values[12:].reshape(3, 2)
    return Sample(name, **{"tensor": tensor, "indices": ROWS, "updates": updates, **rest})


SAMPLES = (
    strided([1, -1], [3, 0], [1, -2]),
    strided(
        [0, 0, -2], [0, 0, -1], [1, 1, 1], ellipsis_mask=2, new_axis_mask=1, shrink_axis_mask=4
    ),
    strided([0, -9, 9], [0, 9, 0], [-1, 3, -2], begin_mask=1, end_mask=5, about="clamped"),
    strided([2, -9], [1, 0], [1, -1], about="empty"),
    strided([3], [4], [1], shrink_axis_mask=1, raises=Invalid),
    strided([0], [1], [0], raises=Invalid),
    strided([0] * 4, [1] * 4, [1] * 4, raises=Invalid),
    strided([0, 0], [1, 1], [1, 1], ellipsis_mask=3, raises=Invalid),
    Sample(
        "StridedSliceGrad", shape=[3, 5], begin=[1, 4], end=[3, 0], strides=[1, -2], dy=normal(2, 2)
    ),
    Sample(
        "StridedSliceGrad", shape=[3], begin=[0], end=[2], strides=[1], dy=normal(1), raises=Invalid
    ),
    Sample("Slice", input=normal(3, 4), begin=[1, 2], size=[-1, 1]),
    Sample("Slice", input=normal(3), begin=np.int64([3]), size=np.int64([0]), about="empty"),
    Sample("Slice", input=normal(3), begin=[2], size=[2], raises=Invalid),
    Sample("Slice", input=normal(3), begin=[-1], size=[1], raises=Invalid),
    Sample("Slice", input=normal(3, 2), begin=[0], size=[1], raises=Invalid),
    Sample("Unpack", value=normal(2, 3), num=3, axis=-1),
    Sample("Unpack", value=normal(2), num=2),
    Sample("Unpack", value=normal(2, 3), num=3, raises=Invalid),
    Sample("Split", split_dim=-1, value=normal(2, 6), num_split=3),
    Sample("Split", split_dim=0, value=normal(2), num_split=1),
    Sample("Split", split_dim=0, value=normal(5), num_split=2, raises=Invalid),
    Sample("SplitV", value=normal(2, 6), size_splits=[1, -1, 2], split_dim=1, num_split=3),
    Sample("SplitV", value=normal(3), size_splits=np.int64([0, 3]), split_dim=-1, num_split=2),
    Sample("SplitV", value=normal(3), size_splits=[1, 1], split_dim=0, num_split=2, raises=Invalid),
    Sample(
        "SplitV", value=normal(3), size_splits=[-1, -1], split_dim=0, num_split=2, raises=Invalid
    ),
    Sample("ReverseV2", tensor=normal(2, 3, 4), axis=[0, -1]),
    Sample("ReverseV2", tensor=normal(2), axis=[]),
    Sample("ReverseV2", tensor=normal(2, 3), axis=[1, -1], raises=Invalid),
    Sample("GatherV2", params=normal(4, 3), indices=[[3, 0], [3, 1]], axis=0),
    Sample("GatherV2", params=normal(2, 4, 3), indices=np.int64([1, 1, 3]), axis=-2),
    Sample("GatherV2", params=normal(3, 2), indices=1, axis=1),
    Sample("GatherV2", params=normal(3, 2), indices=[], axis=0, about="empty"),
    Sample(
        "GatherV2", params=normal(2, 4, 3), indices=integers(2, 3, high=4), axis=1, batch_dims=1
    ),
    Sample(
        "GatherV2", params=normal(2, 3, 4, 2), indices=integers(2, high=4), axis=2, batch_dims=1
    ),
    Sample("GatherV2", params=normal(2, 4), indices=integers(2, 3, high=4), axis=1, batch_dims=-1),
    Sample("GatherV2", params=normal(3), indices=[-1], axis=0, raises=Invalid),
    Sample("GatherV2", params=normal(3), indices=[3], axis=0, raises=Invalid),
    Sample("GatherV2", params=normal(3), indices=[0], axis=1, raises=Invalid),
    Sample("GatherV2", params=normal(2, 3), indices=[[0]], axis=1, batch_dims=1, raises=Invalid),
    Sample("Gather", params=normal(4, 3), indices=[3, 0, 3]),
    Sample("GatherNd", params=normal(2, 3, 2), indices=ROWS),
    Sample("GatherNd", params=normal(3, 2), indices=np.int64([[2], [2]])),
    Sample("GatherNd", params=normal(2, 3), indices=[1, 2], unlike_tensorflow_gradient=FAILS),
    Sample("GatherNd", params=normal(2, 3), indices=[[], []], unlike_tensorflow_gradient=FAILS),
    Sample("GatherNd", params=normal(2, 3), indices=[[1, 3], [1, 1]], bad_indices_policy="IGNORE"),
    Sample("GatherNd", params=normal(2, 3), indices=[[0, -1]], raises=Invalid),
    Sample("GatherNd", params=normal(2), indices=[[0, 0]], raises=Invalid),
    Sample("Where", input=normal(2, 3) * booleans(2, 3)),
    Sample("Where", input=True, expect=[[]], about="TensorFlow refuses a scalar"),
    scattering("TensorScatterUpdate", indices=[[0, 2], [1, 0], [1, 2]]),
    scattering("TensorScatterUpdate", indices=[[0, 2], [1, 0], [2, 0]], raises=Invalid),
    scattering("TensorScatterUpdate", updates=normal(3, 1), raises=Invalid),
    scattering("TensorScatterAdd"),
    scattering("TensorScatterAdd", indices=np.zeros((0, 2), np.int64), updates=normal(0, 2)),
    scattering(
        "TensorScatterAdd",
        indices=[[0, 3], [1, 0], [-1, 0]],
        bad_indices_policy="IGNORE",
        unlike_tensorflow_gradient=FAILS,
    ),
    scattering("TensorScatterAdd", indices=[[0, 2], [1, 0], [-1, 0]], raises=Invalid),
    scattering("TensorScatterSub"),
    scattering("TensorScatterMin"),
    scattering("TensorScatterMax"),
    Sample("TensorScatterMax", tensor=[1.0, 2], indices=[[0], [0]], updates=[1.0, 1], smooth=False),
    Sample("ScatterNd", indices=ROWS, updates=normal(3, 2), shape=[2, 3, 2]),
    Sample("ScatterNd", indices=[[2]], updates=normal(1), shape=[2], raises=Invalid),
    Sample("ScatterNd", indices=[[0]], updates=normal(2), shape=[2], raises=Invalid),
    Sample("UnsortedSegmentSum", data=normal(4, 2), segment_ids=[2, -1, 0, 2], num_segments=4),
    Sample(
        "UnsortedSegmentSum",
        data=normal(2, 2),
        segment_ids=np.int64([[0, 1], [1, 1]]),
        num_segments=2,
    ),
    Sample("UnsortedSegmentSum", data=normal(0, 2), segment_ids=[], num_segments=0),
    Sample(
        "UnsortedSegmentSum", data=normal(2), segment_ids=[0, 2], num_segments=2, raises=Invalid
    ),
    Sample("UnsortedSegmentSum", data=normal(2), segment_ids=[0], num_segments=2, raises=Invalid),
    Sample("DynamicPartition", data=normal(2, 2, 3), partitions=[[2, 0], [2, 2]], num_partitions=3),
    Sample("DynamicPartition", data=normal(2), partitions=[0, 2], num_partitions=2, raises=Invalid),
    Sample("DynamicStitch", indices=[[2, 0], [[1], [3]]], data=[normal(2, 3), normal(2, 1, 3)]),
    Sample(
        "DynamicStitch",
        indices=[[0, 1], 1],
        data=[normal(2), normal()],
        unlike_tensorflow_gradient="It gives one to the overwritten element too.",
    ),
    Sample("DynamicStitch", indices=[[0, -1]], data=[normal(2)], raises=Invalid),
    Sample("ParallelDynamicStitch", indices=[[2, 0], [1]], data=[normal(2, 3), normal(1, 3)]),
    Sample("HistogramFixedWidth", values=normal(5, 4), value_range=[-1.0, 1.0], nbins=5),
    Sample("HistogramFixedWidth", values=[1.0], value_range=[1.0, 1.0], nbins=5, raises=Invalid),
    Sample("HistogramFixedWidth", values=[np.nan], value_range=[0.0, 1], nbins=5, raises=Invalid),
    Sample("UnravelIndex", indices=[5, 0, 11], dims=[3, 4]),
    Sample("UnravelIndex", indices=12, dims=[3, 4], raises=Invalid),
    Sample("TopKV2", input=distinct(2, 5), k=3),
    Sample(
        "TopKV2", input=integers(3, 40, high=6), k=4, index_type="int64", about="few, with ties"
    ),
    Sample("TopKV2", input=np.uint8([0, 255, 0, 255]), k=4, about="all, with ties"),
    Sample("TopKV2", input=normal(2, 3), k=0),
    Sample("TopKV2", input=normal(2), k=3, raises=Invalid),
    Sample("LowerBound", sorted_inputs=[[1.0, 2, 2], [0, 0, 5]], values=[[2.0, 9], [0, -1]]),
    Sample("LowerBound", sorted_inputs=[[1, 2, 2]], values=[[2, 0, 3]], out_type="int64"),
    Sample("LowerBound", sorted_inputs=[[1], [2]], values=[[2]], raises=Invalid),
    Sample("UpperBound", sorted_inputs=[[1.0, 2, 2], [0, 0, 5]], values=[[2.0, 9], [0, -1]]),
    Sample("UpperBound", sorted_inputs=[[1, 2, 2]], values=[[2, 0, 3]]),
    Sample("Unique", x=[3, 1, 3, 0, 1]),
    Sample("Unique", x=[np.nan, 0.0, np.nan, -0.0], about="no NaN equals another"),
    Sample("Unique", x=["b", "a", "b"], out_idx="int64"),
    Sample("Unique", x=[[1]], raises=Invalid),
    Sample("UniqueWithCounts", x=[3.0, 1, 3, 0, 1, 3]),
    Sample("UniqueV2", x=[[2.0, 1, 2], [0, 5, 0]], axis=[-1]),
    Sample("UniqueV2", x=[2, 1, 2], axis=[]),
    Sample("UniqueWithCountsV2", x=[[2.0, 1], [0, 5], [2, 1]], axis=[0]),
)
