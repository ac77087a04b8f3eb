import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, normal, positive

PLACE = {"key": np.uint64([2**63 + 5]), "counter": np.uint64([7, 9]), "alg": 1}
# The low half of this counter overflows after two blocks.
CARRY = PLACE | {"counter": np.uint64([2**64 - 2, 3])}
SEED = {"seed": [3, -4]}
OWN_VALUES = {"unlike_tensorflow": "Only the distribution is the same."}
FLOATS = "float32", "float64", "float16", "bfloat16"
WORDS = "int32", "int64", "uint32", "uint64"


def bounds(low, high, dtype):
    return {"minval": np.array(low, dtype), "maxval": np.array(high, dtype), "sweep": False}


SAMPLES = (
    Sample("StatelessRandomGetKeyCounter", **SEED),
    Sample("StatelessRandomGetKeyCounter", seed=np.int64([2**40, 1])),
    Sample("StatelessRandomGetKeyCounter", seed=[1, 2, 3], raises=InvalidArgumentError),
    *(
        sample
        for name in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal")
        for sample in (
            Sample(name, shape=[5], **SEED),
            *(Sample(f"{name}V2", shape=[3, 15], **CARRY, dtype=dtype) for dtype in FLOATS),
            Sample(f"{name}V2", shape=[], **PLACE),
            Sample(f"{name}V2", shape=[0, 2], **PLACE),
        )
    ),
    Sample("StatelessRandomUniformV2", shape=[-1], **PLACE, raises=InvalidArgumentError),
    Sample(
        "StatelessRandomUniformV2", shape=[1], **PLACE | {"alg": 7}, raises=InvalidArgumentError
    ),
    Sample("StatelessRandomUniformFullInt", shape=[3], **SEED),
    *(Sample("StatelessRandomUniformFullIntV2", shape=[7], **PLACE, dtype=t) for t in WORDS),
    Sample("StatelessRandomUniformInt", shape=[9], **SEED, **bounds(-5, 5, "int32")),
    Sample(
        "StatelessRandomUniformIntV2", shape=[9], **PLACE, **bounds(-(2**31), 2**31 - 1, "int32")
    ),
    Sample("StatelessRandomUniformIntV2", shape=[9], **PLACE, **bounds(-3, 2**40, "int64")),
    Sample(
        "StatelessRandomUniformIntV2",
        shape=[2],
        **PLACE,
        **bounds(4, 3, "int32"),
        raises=InvalidArgumentError,
    ),
    Sample("StatelessShuffle", value=normal(11, 2), **PLACE),
    Sample("StatelessShuffle", value=normal(), **PLACE),
    Sample("StatelessShuffle", value=np.arange(3000), **CARRY, about="all swaps at once"),
    Sample("StatelessTruncatedNormalV2", shape=[50_001], **PLACE, about="some need a third block"),
    Sample("StatelessMultinomial", logits=normal(3, 5), num_samples=7, **SEED),
    Sample("StatelessMultinomial", logits=normal(2, 40), num_samples=9, **SEED),
    Sample("StatelessMultinomial", logits=[[0, -np.inf, 1]], num_samples=9, **SEED),
    Sample(
        "StatelessMultinomial", logits=normal(3), num_samples=1, **SEED, raises=InvalidArgumentError
    ),
    Sample(
        "StatelessRandomGammaV3",
        shape=[3, 2],
        **PLACE,
        alpha=positive(2),
        smooth=False,
        **OWN_VALUES,
    ),
    Sample(
        "RandomGammaGrad",
        alpha=[0.01, 0.5, 3.0, 8.0],
        sample=[[1e-3], [2.0], [19.0]],
        tolerance=1e-4,
    ),
    Sample(
        "StatelessRandomPoisson", shape=[3, 2], **SEED, lam=positive(2), dtype="int32", **OWN_VALUES
    ),
    Sample(
        "StatelessRandomBinomial", shape=[3, 2], **SEED, counts=[9.0, 4.0], probs=0.5, **OWN_VALUES
    ),
    Sample(
        "StatelessParameterizedTruncatedNormal",
        shape=[3, 2],
        **SEED,
        means=normal(2),
        stddevs=positive(3, 1),
        minvals=-positive(2),
        maxvals=positive(),
        **OWN_VALUES,
    ),
    *(
        Sample("RandomIndexShuffle", index=np.arange(6), seed=[1, 2, 3], max_index=last, rounds=n)
        for last, n in zip(np.int64([9, 100_000, 2**40 - 1]), (4, 8, 4), strict=True)
    ),
)
