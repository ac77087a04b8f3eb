from headrace.core.shapes import TensorShape
from ops.sample import Sample, distinct, normal

SAMPLES = (
    Sample("PlaceholderWithDefault", input=normal(2, 3), shape=TensorShape([None, 3])),
    Sample("InTopK", predictions=distinct(3, 5), targets=[0, 4, 2], k=2),
    Sample("TopK", input=distinct(3, 5), k=2, unlike_tensorflow="it has retired the op"),
)
