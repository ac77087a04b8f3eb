"""Forward mode and vectorisation of every op, against reverse mode and a Python loop."""

import numpy as np
import pytest

import headrace as tf
from headrace.derivatives.batching import RULES
from ops import modes
from ops.sample import load_samples
from parity import assert_close

SAMPLES = [s for s in load_samples() if not s.raises and s.inputs and not s.op.stateful]
DIFFERENTIABLE = [s for s in SAMPLES if s.sweep and s.op.differentiable]
# Other ops are elementwise, or go through their bodies or a loop, which a few of them show.
BATCHED = [s for s in SAMPLES if s.op_name in {*RULES, "SelectV2", "Einsum", "OneHot", "Svd"}]


@pytest.mark.parametrize("sample", DIFFERENTIABLE, ids=repr)
def test_forward_mode_is_the_transpose_of_reverse_mode(sample):
    primals = list(filter(modes.is_inexact, sample.inputs))
    seeds, tangents = modes.directions(sample.call(sample.inputs), 1), modes.directions(primals, 2)
    try:
        grads = modes.gradients(tf, sample.call, sample.inputs, seeds) if seeds and primals else []
    except LookupError:
        grads = []
    pulled = sum(np.vdot(g, t).real for g, t in zip(grads, tangents, strict=False) if g is not None)
    if not pulled or not np.isfinite(pulled):
        pytest.skip("There is no finite gradient.")
    with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
        outputs = list(filter(modes.is_inexact, sample.call(sample.inputs)))
    moved = accumulator.jvp(outputs, unconnected_gradients="zero")
    pushed = sum(np.vdot(seed, jvp).real for seed, jvp in zip(seeds, moved, strict=True))
    np.testing.assert_allclose(pushed, pulled, 1e-3, 1e-4)


def second_example(x):
    return np.flip(np.asarray(x)) if modes.is_inexact(x) else np.asarray(x)


@pytest.mark.parametrize("sample", BATCHED, ids=repr)
def test_vectorized_op_matches_a_loop(sample):
    data = [at for at, arg in enumerate(sample.args) if not sample.is_structural(arg)]
    for varied in {(*data,), (*data[:1],), (*data[-1:],)} - {()}:

        def call(rows, varied=varied):
            given = dict(zip(varied, rows, strict=True))
            return sample.call([given.get(at, x) for at, x in enumerate(sample.inputs)])

        inputs = [sample.inputs[at] for at in varied]
        batches = [tf.stack([x, tf.constant(second_example(x), x.dtype)]) for x in inputs]
        try:
            rows = [call([batch[row] for batch in batches]) for row in range(2)]
            expected = [tf.stack(column) for column in zip(*rows, strict=True)]
        except tf.errors.InvalidArgumentError:
            continue
        for ours, theirs in zip(tf.vectorized_map(call, batches), expected, strict=True):
            assert_close(ours, theirs, 1e-4 if ours.dtype.size > 2 else None)
