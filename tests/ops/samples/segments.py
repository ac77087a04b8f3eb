import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, distinct, normal

SORTED = ("SegmentSum", "SegmentProd", "SegmentMean", "SegmentMax", "SegmentMin")
UNSORTED = ("UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
RAW = "only tf.nn.isotonic_regression has one"
NO_WEIGHTS = np.int32([])

SAMPLES = (
    *(Sample(name, data=distinct(5, 2), segment_ids=[0, 0, 2, 2, 3]) for name in SORTED),
    Sample("SegmentSum", data=normal(0, 2), segment_ids=np.int32([]), about="empty"),
    Sample("SegmentSum", data=normal(2), segment_ids=[1, 0], raises=InvalidArgumentError),
    Sample("SegmentSum", data=normal(2), segment_ids=[0], raises=InvalidArgumentError),
    Sample("SegmentProd", data=[2.0, 0.0, 3.0], segment_ids=[0, 0, 1], about="a zero"),
    Sample("SegmentMax", data=[2.0, 2.0], segment_ids=[0, 0], smooth=False, about="a tie"),
    *(
        Sample(name, data=distinct(2, 2, 2), segment_ids=[[1, -1], [0, 1]], num_segments=2)
        for name in UNSORTED
    ),
    *(
        Sample(name, data=[1.0], segment_ids=[1], num_segments=2, smooth=False, about="a gap")
        for name in UNSORTED
    ),
    *(
        Sample(name, data=[1.0], segment_ids=[2], num_segments=2, raises=InvalidArgumentError)
        for name in UNSORTED
    ),
    Sample("DenseBincount", input=[[1, 1, 5], [0, 2, 2]], size=3, weights=normal(2, 3)),
    Sample("DenseBincount", input=[1, 1, 2], size=4, weights=NO_WEIGHTS, binary_output=True),
    Sample("DenseBincount", input=[-1], size=4, weights=NO_WEIGHTS, raises=InvalidArgumentError),
    Sample("Bincount", arr=[[1, 1], [0, 7]], size=3, weights=NO_WEIGHTS),
    Sample("IsotonicRegression", input=distinct(2, 6), sweep=False, unlike_tensorflow_gradient=RAW),
    Sample("IsotonicRegression", input=[3, 3, 1, 2], output_dtype="float64", about="a tie"),
    Sample("Bucketize", input=[-1.0, 0.0, 0.5, 9.0], boundaries=[0.0, 1.0]),
    Sample(
        "BoostedTreesBucketize",
        float_values=[[-1.0, 0.0, 0.5, 1.0, 9.0], [2.0, 5.0]],
        bucket_boundaries=[[0.0, 1.0, 3.0], [4.0]],
        expect=[[0, 0, 1, 1, 2], [0, 0]],
        unlike_tensorflow="it has dropped the kernel, which old tf.Transform graphs need",
    ),
    Sample("Bucketize", input=[1.0], boundaries=[1.0, 0.0], raises=InvalidArgumentError),
)
