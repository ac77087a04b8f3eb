from ops.sample import Sample, distinct, normal

from headrace.core.shapes import TensorShape

SAMPLES = (
    Sample("PlaceholderWithDefault", input=normal(2, 3), shape=TensorShape([None, 3])),
    Sample("InTopK", predictions=distinct(3, 5), targets=[0, 4, 2], k=2),
)
