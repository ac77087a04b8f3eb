"""Seeded random programs and their gradients: compiled code against the interpreter.

Inputs, results and the arena lie against guard pages, so a stray access stops the process.
HEADRACE_FUZZ=5000 runs that many instead of the quick slice.
"""

import ctypes
import mmap
import os
import random
from functools import partial

import numpy as np
import pytest

import headrace as tf
from headrace.compiler import launch
from headrace.compiler.program import Program
from headrace.core.registry import HOOKS
from headrace.graph.func_graph import trace
from headrace.graph.interpreter import interpret

LIBC = ctypes.CDLL(None)
SIZES = (1, 2, 3, 4, 5, 8, 12, 17, 32, 40, 130, 600)
MOST_ELEMENTS = 200_000


def static(x):
    return x.shape.as_list()


def some_axis(r, x):
    return r.randrange(x.shape.rank)


def unary(r, x, _):
    return r.choice(
        [
            tf.tanh,
            tf.sigmoid,
            tf.sin,
            tf.cos,
            tf.abs,
            tf.nn.relu,
            tf.nn.gelu,
            tf.math.erf,
            tf.negative,
        ]
    )(x)


def binary(r, x, others):
    fitting = [
        y
        for y in others
        if all(n in (1, m) for n, m in zip(static(y)[::-1], static(x)[::-1], strict=False))
    ]
    y = r.choice([y for y in fitting if y.shape.rank <= x.shape.rank])
    return r.choice(
        [tf.add, tf.subtract, lambda a, b: a * tf.tanh(b), lambda a, b: a / (2 + b * b)]
    )(x, y)


def reduction(r, x, _):
    axes = r.sample(range(x.shape.rank), r.randint(1, x.shape.rank))
    reduced = r.choice([tf.reduce_mean, tf.reduce_mean, tf.reduce_logsumexp])(
        x, axes, keepdims=True
    )
    return r.choice([reduced, x - reduced, tf.squeeze(reduced, axes[0])])


def softmax(r, x, _):
    return tf.nn.softmax(x, some_axis(r, x))


def transpose(r, x, _):
    return tf.transpose(x, r.sample(range(x.shape.rank), x.shape.rank))


def reshape(r, x, _):
    sizes, axis = static(x), some_axis(r, x)
    factors = [n for n in range(1, 9) if sizes[axis] % n == 0]
    r.choice([r.shuffle, lambda _: None])(sizes)
    flat = [*sizes[:axis], -1]
    return tf.reshape(x, r.choice([flat, sizes, [r.choice(factors), -1], [-1, r.choice(factors)]]))


def cut(r, x, _):
    def entry(n):
        start = r.randrange(n)
        return r.choice(
            [np.s_[:], np.s_[start:], np.s_[::-1], np.s_[start::2], np.s_[: start + 1], start]
        )

    return x[(*map(entry, static(x)), *[None] * r.randrange(2))]


def join(r, x, _):
    return r.choice([tf.concat, tf.stack])([x, tf.sin(x), x][: r.randint(2, 3)], some_axis(r, x))


def pad(r, x, _):
    return tf.pad(x, [[r.randrange(3), r.randrange(2)] for _ in static(x)], constant_values=0.5)


def gather(r, x, _):
    axis = some_axis(r, x)
    indices = [r.randrange(x.shape[axis]) for _ in range(r.choice(SIZES[:8]))]
    return tf.gather(x, indices, axis=axis)


def scatter(r, x, _):
    rows = [[r.randrange(x.shape[0])] for _ in range(x.shape[0])]
    return tf.tensor_scatter_nd_add(x, rows, tf.cos(x))


def weights(r, x, *shape):
    values = (
        np.random.default_rng(r.getrandbits(32)).normal(size=shape) / np.prod(shape[:-1]) ** 0.5
    )
    return tf.constant(values, x.dtype) * tf.cos(tf.reduce_mean(x))


def product(r, x, _):
    x = x if x.shape.rank > 1 else x[None]
    if r.random() < 0.3:
        flip = r.random() < 0.5
        return tf.matmul(x, tf.sin(x), flip, not flip) / x.shape[-2 if flip else -1]
    return x @ weights(r, x, x.shape[-1], r.choice(SIZES[:-1]))


def window(r, x, _):
    x = tf.reshape(x, [-1, *([1, 1, *static(x)])[-3:]])
    size, stride = [r.randint(1, 3), r.randint(1, 3)], r.randint(1, 3)
    padding = "SAME" if min(static(x)[1:3]) < 3 else r.choice(["SAME", "VALID"])
    kind = r.randrange(3)
    if kind == 0:
        return tf.nn.conv2d(
            x, weights(r, x, *size, x.shape[-1], r.choice(SIZES[:9])), stride, padding
        )
    if kind == 1:
        filters = weights(r, x, *size, x.shape[-1], r.randint(1, 2))
        return tf.nn.depthwise_conv2d(x, filters, [1, stride, stride, 1], padding)
    return tf.nn.avg_pool2d(x, size, stride, padding)


MOVES = (unary, binary, product) * 2 + (reduction, softmax, transpose, reshape, cut, join)
MOVES += (pad, gather, scatter, window)


def random_program(seed):
    def program(*inputs):
        r, values = random.Random(seed), list(inputs)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            for _ in range(r.randint(3, 10)):
                x = r.choice(values[-3:])
                y = r.choice(MOVES)(
                    r, x if x.shape.rank else x[None], [*values, tf.constant(0.5, x.dtype)]
                )
                if y.shape.num_elements() <= MOST_ELEMENTS and y.shape.rank <= 5:
                    values.append(y)
            loss = sum(tf.reduce_sum(tf.sin(y)) for y in values[-2:])
        gradients = tape.gradient(loss, inputs) if r.random() < 0.6 else []
        return [
            values[-1],
            r.choice(values),
            *(tf.convert_to_tensor(g) for g in gradients if g is not None),
        ]

    return program


def random_inputs(seed):
    r, dtype = random.Random(seed), (np.float32, np.float64)[seed % 3 == 0]
    shape = [MOST_ELEMENTS, 2]
    while np.prod(shape) > MOST_ELEMENTS // 2:
        shape = r.choices(SIZES, k=r.randint(1, 4))
    rng = np.random.default_rng(seed)
    return [rng.normal(size=dims).astype(dtype) for dims in (shape, shape[-1:], shape)]


def fenced(shape, dtype, at_end):
    """An array that touches a page which cannot be read or written, after it or before it."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    block = mmap.mmap(-1, room + 2 * page)
    start = np.frombuffer(block, np.uint8).ctypes.data
    for fence in (start, start + page + room):
        assert LIBC.mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0) == 0
    return np.ndarray(shape, dtype, block, page + (room - size if at_end else 0))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_FUZZ", "60"))))
def test_compiled_matches_interpreter(seed, monkeypatch):
    monkeypatch.setattr(HOOKS["cpu"], "compiles", False)
    arrays = random_inputs(seed)
    graph = trace("random", random_program(seed), [tf.TensorSpec(a.shape, a.dtype) for a in arrays])
    arrays += [tensor.numpy() for tensor in graph.external_captures]
    allocate = partial(fenced, at_end=seed % 5 != 0)
    monkeypatch.setattr(launch, "allocate", allocate)
    monkeypatch.setattr(launch, "POOLED_FROM", 0)
    monkeypatch.setattr(launch, "_arenas", [])
    for place, array in enumerate(arrays):
        arrays[place] = allocate(array.shape, array.dtype)
        arrays[place][...] = array
    program = Program(graph, all_sizes_vary=seed % 4 == 1)
    tolerance = 2e-4 if arrays[0].dtype == np.float32 else 1e-10
    for ours, expected in zip(program(arrays), interpret(graph, arrays), strict=True):
        assert ours.shape == expected.shape
        np.testing.assert_allclose(ours, expected, 0, tolerance * max(1, np.abs(expected).max()))
