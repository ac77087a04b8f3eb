"""Ops that take another way for large, empty or awkward inputs, beside TensorFlow."""

import numpy as np
import pytest
import scipy.special

import headrace
from headrace.core.op import LARGE
from headrace.ops import parallel
from parity import assert_close, assert_same_result


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_threads_share_a_batch_that_broadcasts(monkeypatch, rng):
    monkeypatch.setattr(parallel, "thread_count", lambda: 3)
    a, x = rng.uniform(1, 2, (1, LARGE)), rng.uniform(0, 3, (4, LARGE))
    assert_close(headrace.math.igamma(a, x), scipy.special.gammainc(a, x), 0)
    assert_close(headrace.math.igammac(a[0], 9 * x), scipy.special.gammaincc(a, 9 * x))
    matrices = rng.standard_normal((LARGE // 4, 2, 3, 3))
    for ours, theirs in zip(headrace.linalg.qr(matrices), np.linalg.qr(matrices), strict=True):
        assert_close(ours, theirs, 0)
    matrices[-1] = 0
    with pytest.raises(headrace.errors.InvalidArgumentError):
        headrace.linalg.inv(matrices)


@pytest.mark.parametrize("side", ["left", "right"])
def test_compiled_search(side, rng):
    search = headrace.function(lambda rows, values: headrace.searchsorted(rows, values, side))
    choices = np.float32([np.nan, -np.inf, np.inf, *range(9)])
    for length in 0, 1, 2, 7, 8, 100:
        rows, values = np.sort(rng.choice(choices, (3, length))), rng.choice(choices, (3, 20))
        expected = [row.searchsorted(own, side) for row, own in zip(rows, values, strict=True)]
        assert_close(search(rows, values), np.int32(expected))


@pytest.mark.parametrize("batch", [2, 20])
@pytest.mark.parametrize("include_batch", [False, True])
def test_places_of_maxima(batch, include_batch, rng):
    x = rng.integers(0, 4, (batch, 7, 6, 3)).astype(np.float32)

    def program(tf):
        window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
        y, places = tf.raw_ops.MaxPoolWithArgmax(
            input=x, include_batch_in_index=include_batch, **window
        )
        given = np.arange(x.size, dtype=np.float32).reshape(x.shape)
        return (
            y,
            places,
            tf.raw_ops.MaxPoolGradGrad(orig_input=x, orig_output=y, grad=given, **window),
        )

    assert_same_result(program)


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min"])
def test_segments_of_wide_rows(kind, rng):
    data, ids = rng.standard_normal((LARGE // 8, 2, 5)), np.sort(rng.integers(1, 3000, LARGE // 8))
    data[ids == ids[0]] = -np.inf
    assert_same_result(lambda tf: getattr(tf.math, f"segment_{kind}")(data, ids))


def test_stitching_many_slices(rng):
    indices, data = (
        [rng.permutation(900)[:700].astype(np.int32), np.arange(900, dtype=np.int32)[::-1]],
        rng.random((2, 900, 3)),
    )
    assert_same_result(lambda tf: tf.dynamic_stitch(indices[::-1], [data[0], data[1, :700]]))


def test_soft_suppression_of_many_boxes(rng):
    boxes, scores = rng.random((1500, 4), np.float32), rng.random(1500, np.float32)
    boxes[:, 2:] = boxes[:, :2] + boxes[:, 2:] / 3
    assert_same_result(
        lambda tf: tf.image.non_max_suppression_with_scores(boxes, scores, 900, 0.5, 0.1, 0.5)
    )


@pytest.mark.parametrize("merge", [False, True])
def test_long_ctc_with_sharp_logits(merge, rng):
    logits, lengths = 9 * rng.standard_normal((90, 4, 6)), [80, 5, 33, 1]
    present = np.arange(20) < np.array([20, 2, 9, 1])[:, None]
    labels = rng.integers(0, 5, present.sum(), np.int32)

    def program(tf):
        loss = tf.raw_ops.CTCLoss(
            inputs=logits,
            labels_indices=np.argwhere(present),
            labels_values=labels,
            sequence_length=lengths,
            ctc_merge_repeated=merge,
        )
        best = tf.raw_ops.CTCBeamSearchDecoder(
            inputs=logits,
            sequence_length=[12, *lengths[1:]],
            beam_width=30,
            top_paths=1,
            merge_repeated=merge,
        )
        return [*loss, *best]

    assert_same_result(program, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gamma_slopes_over_wide_ranges(dtype, rng):
    a = (10 ** rng.uniform(-3, 3, 300)).astype(dtype)
    x = (scipy.special.gammaincinv(a, rng.uniform(0.001, 0.999, 300)) + 1e-20).astype(dtype)

    def program(tf):
        ours = tf is headrace
        wide = [tf.constant(v if ours else np.float64(v)) for v in (a, x)]
        slopes = (
            tf.raw_ops.IgammaGradA(a=wide[0], x=wide[1]),
            tf.raw_ops.RandomGammaGrad(alpha=wide[0], sample=wide[1]),
        )
        return np.log(np.abs(slopes), dtype=np.float64)

    assert_same_result(program, 1e-5 if dtype is np.float32 else 1e-8)
