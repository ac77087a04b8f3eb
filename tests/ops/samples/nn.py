import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, integers, normal, positive, uniform

EXTREMES = np.float32([-np.inf, -200, -20, -1e-6, 0, 1e-6, 6, 20, 200, np.inf])
INFINITE = np.float32([[0, -np.inf, 1], [1000, 0, -1000]])
SHARES = np.float32([[0.25, 0.5, 0.25, 0], [0, 0, 1, 0], [0.125, 0.125, 0.25, 0.5]])
SPARSE = "SparseSoftmaxCrossEntropyWithLogits"
UNSET = "It leaves the last outputs uninitialised."
ONLY_Y = "It differentiates the first output only."


def activation(name, reads="features", **attrs):
    yield Sample(name, features=3 * normal(3, 7), **attrs)
    yield Sample(name, features=EXTREMES[1:-1], smooth=False, about="extremes", **attrs)
    yield Sample(f"{name}Grad", gradients=normal(3, 7), **{reads: 3 * normal(3, 7)}, **attrs)


def batch_norm(name, **options):
    vectors = {"scale": normal(3), "offset": normal(3), "mean": normal(3), "variance": positive(3)}
    options |= {"unlike_tensorflow_gradient": ONLY_Y, "sweep": False}
    return Sample(name, x=normal(2, 3, 4, 3), **vectors, **options)


def batch_norm_grad(name, **options):
    x = normal(2, 3, 4, 3)
    return Sample(
        name,
        y_backprop=normal(2, 3, 4, 3),
        x=x,
        scale=normal(3),
        reserve_space_1=x.mean((0, 1, 2)),
        reserve_space_2=x.var((0, 1, 2)),
        unlike_tensorflow_gradient="It recomputes the statistics from x.",
        smooth=name == "FusedBatchNormGrad",
        sweep=False,
        **options,
    )


def ctc(labels=(0, 0, 2, 1), lengths=(5, 3), **options):
    return Sample(
        "CTCLoss",
        inputs=normal(5, 2, 4),
        labels_indices=[[0, 0], [0, 1], [0, 2], [1, 0]],
        labels_values=labels,
        sequence_length=lengths,
        unlike_tensorflow_gradient=ONLY_Y,
        **options,
    )


def dilation(channels=2, **options):
    options = {"strides": [1, 1, 1, 1], "rates": [1, 1, 1, 1], "padding": "SAME"} | options
    return Sample("Dilation2D", input=normal(2, 5, 6, 2), filter=normal(2, 3, channels), **options)


SAMPLES = (
    *activation("Relu"),
    *activation("Relu6"),
    *activation("LeakyRelu"),
    *activation("LeakyRelu", alpha=-1.5),
    *activation("Elu", "outputs"),
    *activation("Selu", "outputs"),
    *activation("Softplus"),
    *activation("Softsign"),
    Sample("Relu", features=[np.nan, -np.inf, np.inf]),
    Sample("Softplus", features=[np.nan, -np.inf, np.inf]),
    Sample("BiasAdd", value=normal(2, 3, 4), bias=normal(4)),
    Sample("BiasAdd", value=normal(2, 3, 4, 2), bias=normal(3), data_format="NCHW"),
    Sample("BiasAdd", value=normal(2, 3), bias=normal(1), raises=InvalidArgumentError),
    Sample("BiasAdd", value=normal(3), bias=normal(3), raises=InvalidArgumentError),
    Sample("BiasAddV1", value=normal(2, 3), bias=normal(3)),
    Sample("BiasAddGrad", out_backprop=normal(2, 3, 4)),
    Sample("BiasAddGrad", out_backprop=normal(2, 3, 4, 2), data_format="NCHW"),
    Sample("L2Loss", t=normal(3, 4)),
    *(
        sample
        for name in ("Softmax", "LogSoftmax")
        for sample in (
            Sample(name, logits=normal(2, 3, 19)),
            Sample(name, logits=INFINITE, about="a naive exp overflows"),
            Sample(name, logits=normal(2, 0), about="no classes"),
            Sample(name, logits=1.0, raises=InvalidArgumentError),
        )
    ),
    Sample(
        "SoftmaxCrossEntropyWithLogits",
        features=normal(3, 4),
        labels=SHARES,
        unlike_tensorflow_gradient="It forgets that backprop depends on the labels.",
    ),
    Sample(
        "SoftmaxCrossEntropyWithLogits",
        features=normal(3, 4),
        labels=normal(3, 5),
        raises=InvalidArgumentError,
    ),
    Sample(SPARSE, features=normal(5, 11), labels=integers(5, high=11)),
    Sample(SPARSE, features=INFINITE, labels=np.int64([2, 1]), about="extremes"),
    Sample(SPARSE, features=normal(0, 3), labels=integers(0), about="empty batch"),
    Sample(SPARSE, features=normal(2, 3), labels=[0, 3], raises=InvalidArgumentError),
    Sample(SPARSE, features=normal(2, 3), labels=[-1, 0], raises=InvalidArgumentError),
    Sample(SPARSE, features=normal(2, 3), labels=[0, 1, 2], raises=InvalidArgumentError),
    Sample("InTopKV2", predictions=normal(9, 5), targets=integers(9, high=5), k=2),
    Sample(
        "InTopKV2",
        predictions=[[1.0, 1.0], [np.nan, 2.0], [1.0, 2.0], [1.0, 2.0]],
        targets=[1, 1, 2, -1],
        k=1,
        about="ties, NaN and targets out of range",
    ),
    batch_norm("FusedBatchNorm"),
    batch_norm("FusedBatchNormV2", exponential_avg_factor=0.25),
    batch_norm("FusedBatchNormV2", is_training=False, data_format="NCHW", unlike_tensorflow=UNSET),
    batch_norm("FusedBatchNormV3", unlike_tensorflow=UNSET),
    batch_norm_grad("FusedBatchNormGrad"),
    batch_norm_grad("FusedBatchNormGradV2", is_training=False),
    batch_norm_grad("FusedBatchNormGradV3", reserve_space_3=np.float32(0)),
    ctc(tolerance=1e-6),
    ctc(ctc_merge_repeated=False),
    ctc(preprocess_collapse_repeated=True),
    ctc(lengths=(2, 3), ignore_longer_outputs_than_inputs=True),
    ctc(lengths=(2, 3), raises=InvalidArgumentError),
    ctc(lengths=(6, 3), raises=InvalidArgumentError),
    ctc(labels=(0, -1, 2, 1), raises=InvalidArgumentError),
    Sample(
        "ComputeAccidentalHits",
        true_classes=[[1, 3], [2, 0]],
        sampled_candidates=[3, 5, 2],
        num_true=2,
    ),
    Sample("LRN", input=normal(1, 2, 3, 7), depth_radius=2, bias=2.0, alpha=0.5, beta=0.75),
    Sample("LRN", input=normal(3, 7), raises=InvalidArgumentError),
    Sample(
        "LRNGrad",
        input_grads=normal(1, 2, 2, 5),
        input_image=normal(1, 2, 2, 5),
        output_image=uniform(1, 2, 2, 5),
        depth_radius=1,
    ),
    dilation(),
    dilation(strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding="VALID"),
    dilation(channels=3, raises=InvalidArgumentError),
)
