"""Kernels at sizes where tiles, packing, blocks and threads come into play, against NumPy."""

import re

import numpy as np
import pytest

import headrace as tf
from headrace.compiler import ir, native
from headrace.compiler.llvm import jit, pool
from headrace.compiler.program import Program
from headrace.compiler.schedule import Kernel
from headrace.compiler.target import Target
from headrace.graph.func_graph import trace


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def run(function, *arrays, sizes_vary=False):
    graph = trace("test", function, [tf.TensorSpec([None] * a.ndim, a.dtype) for a in arrays])
    program = Program(graph, all_sizes_vary=sizes_vary)
    (result,) = program(arrays)
    assert program.is_one_region
    return result


@pytest.mark.parametrize("sizes_vary", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k", "flip_a", "flip_b", "dtype"),
    [
        (1, 70, 300, False, False, np.float32),
        (301, 1, 33, False, False, np.float32),
        (7, 19, 5000, False, True, np.float32),
        (131, 83, 67, True, True, np.float64),
        (530, 101, 1001, True, False, np.float32),
        (96, 128, 4200, True, False, np.float32),
    ],
)
def test_matrix_products(m, n, k, flip_a, flip_b, dtype, sizes_vary):
    a, b, bias = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype), normal(n, dtype=dtype)
    operands = [x.T.copy() if flip else x for x, flip in ((a, flip_a), (b, flip_b))]
    actual = run(
        lambda a, b, bias: tf.nn.relu(tf.matmul(a, b, flip_a, flip_b) + bias),
        *operands,
        bias,
        sizes_vary=sizes_vary,
    )
    expected = np.maximum(a.astype(float) @ b + bias, 0)
    np.testing.assert_allclose(actual, expected, atol=np.finfo(dtype).eps * 2 * k)


@pytest.mark.parametrize("sizes_vary", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((9_000_001,), 0), ((3_000_001, 3), 0), ((3, 3_000_001), 1)]
)
def test_long_sums_stay_accurate(shape, axis, sizes_vary):
    """Added one by one, the sum would be wrong in its second digit."""
    x = np.full(shape, 0.1, np.float32)
    actual = run(lambda x: tf.reduce_sum(x, axis), x, sizes_vary=sizes_vary)
    np.testing.assert_allclose(actual, x.sum(axis, dtype=float), rtol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_types_accumulate_in_float32_and_round_after_each_op(dtype):
    a, b = (x.astype(dtype.as_numpy_dtype) for x in (normal(40, 3000), normal(3000, 24)))
    product = (a.astype(float) @ b.astype(float)).astype(a.dtype)
    actual = run(lambda a, b: tf.matmul(a, b), a, b)
    assert np.mean(actual == product) > 0.99
    every = np.arange(1 << 16).astype(np.uint16).view(a.dtype)
    with np.errstate(all="ignore"):
        expected = every * every[::-1] + every
    actual = run(lambda x: x * x[::-1] + x, every)
    np.testing.assert_array_equal(actual.astype("f"), expected.astype("f"))


def kernels_of(function, *arrays, monkeypatch):
    scheduled = []
    original = native.lay_out
    monkeypatch.setattr(native, "lay_out", lambda *a: scheduled.append(a[0]) or original(*a))
    monkeypatch.setenv("HEADRACE_DEBUG", "loops")
    tf.function(function)(*arrays)
    return [step for block in scheduled for step in ir.all_steps(block) if isinstance(step, Kernel)]


def layer_norm(x):
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.relu(x @ x + x[0]),
        lambda x: tf.nn.softmax(tf.nn.gelu(layer_norm(x))),
        lambda x: tf.transpose(tf.reshape(tf.pad(x, [[1, 1], [0, 0]]), [-1, 64]))[::2] * 2,
    ],
    ids=["dense layer", "row chain", "movement"],
)
def test_fuses_into_one_kernel(function, monkeypatch):
    assert len(kernels_of(function, normal(256, 256), monkeypatch=monkeypatch)) == 1


def test_dropout_needs_no_buffer_of_random_numbers(monkeypatch):
    kernels = kernels_of(lambda x: tf.nn.dropout(x, 0.5), normal(256, 256), monkeypatch=monkeypatch)
    large = [s for kernel in kernels for s in kernel.stores if s.buffer.size >= 256 * 256 // 4]
    assert len(large) == 1


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def convolution(x, w):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.tensordot(windows, w, [(4, 5, 3), (0, 1, 2)])


WEIGHTS = normal(300, 109) / 16
# A function, its oracle, the shapes of its inputs, and a pattern that its kernels' plans must have.
# No last axis is a whole number of vectors.
PLANS = {
    "softmax": (
        lambda a, b: tf.nn.softmax(a @ b),
        lambda a, b: softmax(a @ b),
        [(50, 33), (33, 91)],
        "contraction",
    ),
    "transposed": (
        lambda a, b: tf.matmul(a, b, True, True),
        lambda a, b: a.T @ b.T,
        [(301, 67), (83, 301)],
        ", packed",
    ),
    "prepacked": (
        lambda a: a @ tf.constant(WEIGHTS, a.dtype),
        lambda a: a @ WEIGHTS,
        [(29, 300)],
        "prepacked",
    ),
    "bands": (
        lambda a, b, c: tf.nn.softmax(a @ b) @ c,
        lambda a, b, c: softmax(a @ b) @ c,
        [(601, 21), (21, 75), (75, 37)],
        "rows in bands.*contraction.*contraction",
    ),
    "Winograd": (
        lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"),
        convolution,
        [(5, 14, 15, 35), (3, 3, 35, 43)],
        r"contraction.*\n +for .* < 36, .* < 43:",
    ),
}
AVX_512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx")
SSE2 = Target("x86_64-unknown-linux-gnu", "x86-64", "+sse2")
NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
INSTRUCTIONS = {AVX_512: r"vfmadd.*zmm(1[6-9]|[23]\d)", SSE2: "mulps", NEON: "fmla"}


@pytest.mark.parametrize(
    ("target", "plan", "dtype", "sizes_vary"),
    [
        *((AVX_512, plan, np.float32, False) for plan in PLANS),
        (AVX_512, "softmax", np.float32, True),
        (AVX_512, "transposed", np.float64, True),
        (SSE2, "softmax", np.float32, False),
        (NEON, "softmax", np.float32, False),
    ],
    ids=lambda value: getattr(value, "cpu", None),
)
def test_other_processors(target, plan, dtype, sizes_vary, monkeypatch, capsys):
    """Their tiles and widths give right results here, and assemble to their own instructions."""
    texts, original = [pool.source(target.triple)], native.generate

    def generate(*arguments):
        code = original(*arguments[:-1], target._replace(threads=max(pool.thread_count(), 2)))
        texts.extend([code.entry, *code.kernels])
        return code

    monkeypatch.setattr(native, "generate", generate)
    monkeypatch.setenv("HEADRACE_DEBUG", "loops")
    function, oracle, shapes, pattern = PLANS[plan]
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    expected = oracle(*(array.astype(float) for array in arrays))
    actual = run(function, *arrays, sizes_vary=sizes_vary)
    np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())
    assert re.search(pattern, capsys.readouterr().err)
    assert re.search(INSTRUCTIONS[target], "".join(jit.assembly(t, target) for t in texts))
