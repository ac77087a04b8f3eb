"""tf.experimental.numpy, against TensorFlow and, where that departs from it, NumPy."""

import inspect
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import headrace
from parity import assert_close, assert_same_error, assert_same_result

tnp = headrace.experimental.numpy

X = np.array([[0.5, 0.25, 0.75], [0.125, 0.875, 0.375]], np.float32)
N = np.array([[3, -4, 6], [0, 9, 2]], np.int32)
B, V, NAN = N > 2, X[0], np.array([1, np.nan, -np.inf, -2.5])
CUBE = np.arange(24.0).reshape(2, 3, 4)

UNARY = """abs absolute angle arccos arccosh arcsin arcsinh arctan arctanh around ceil conj
    cos cosh deg2rad exp exp2 expm1 fabs fix floor imag iscomplex isfinite isinf isnan isneginf
    isposinf isreal log log10 log1p log2 logical_not negative positive real round sign
    signbit sin sinc sinh sqrt square tan tanh cbrt array asarray asanyarray ascontiguousarray copy
    all any amax amin max min argmax argmin argsort sort average mean nanmean std var ptp sum prod
    nansum nanprod cumsum cumprod count_nonzero diff trace diag diagflat diagonal tril triu flip
    fliplr flipud rot90 ravel flatten squeeze transpose atleast_1d atleast_2d atleast_3d nonzero
    where zeros_like ones_like empty_like shape size isscalar iscomplexobj isrealobj conjugate"""
BINARY = """add subtract multiply divide true_divide floor_divide mod remainder divmod power
    float_power arctan2 heaviside hypot logaddexp logaddexp2 maximum minimum nextafter equal
    not_equal greater greater_equal less less_equal logical_and logical_or logical_xor isclose
    allclose array_equal append kron outer inner broadcast_arrays result_type"""

CALLS = [
    *((name, x) for name in UNARY.split() for x in (X, N)),
    *((name, *pair) for name in BINARY.split() for pair in ((N, V), (X, 2))),
    *((name, N, N[0]) for name in ("gcd", "lcm", "bitwise_and", "bitwise_or", "bitwise_xor")),
    *((name, B, ~B) for name in ("add", "multiply", "maximum", "less", "bitwise_xor")),
    *((name, NAN) for name in ("isnan", "isinf", "isneginf", "nansum", "nanprod", "nanmean")),
    *((name, [X, N]) for name in ("concatenate", "stack", "hstack", "vstack", "dstack")),
    *((name, CUBE, [1]) for name in ("split", "hsplit", "vsplit", "dsplit")),
    *((name, (2, 1)) for name in ("zeros", "ones", "empty")),
    *((name, 1, 8, 4) for name in ("linspace", "logspace", "geomspace", "arange")),
    *((name, 3) for name in ("eye", "identity", "tri", "diag_indices", "arange", "ones")),
    *((name, *pair) for name in ("dot", "matmul") for pair in ((X, V), (V, CUBE), (N, X.T))),
    *(("array", x) for x in (1, 1.5, [1, 2.5], [[True]], 1j, "text", [])),
    ("array", [1.5], np.int32, True, 3),
    ("arange", 1.0, 0, -0.25),
    ("arange", 3, 1),
    ("around", X, 1),
    ("average", X, 1, V, True),
    ("bitwise_not", N),
    ("broadcast_to", V, (2, 3)),
    ("clip", N, 0, 2.5),
    ("compress", [0, 1], X, 1),
    ("cross", X, V),
    ("cross", X[:, :2], V[:2]),
    ("diag", V, -1),
    ("diagonal", CUBE, 1, 2, 0),
    ("einsum", "ij,j", N, V),
    ("expand_dims", X, -1),
    ("eye", 2, 3, 1, np.int32),
    ("flatten", X, "F"),
    ("full", 2, 7),
    ("full_like", N, 2.5),
    ("ix_", [0, 1], [True, False, True]),
    ("linspace", V, 2.0, 3, False, True, float, 1),
    ("meshgrid", V, X[:, 0]),
    ("moveaxis", CUBE, (0, 1), (-1, 0)),
    ("pad", X, [[1, 0], [0, 2]], "reflect"),
    ("polyval", [1, 2, 3], X),
    ("promote_types", np.int8, np.uint8),
    ("issubdtype", np.float32, np.inexact),
    ("reciprocal", X),
    ("repeat", X, [1, 2], 0),
    ("reshape", X, (3, 2), "F"),
    ("roll", X, 1),
    ("roll", X, 1, 1),
    ("select", [B, N < 0], [X, N], 7),
    ("split", CUBE, 2, -1),
    ("sum", B, 1, None, True),
    ("swapaxes", CUBE, 0, -1),
    ("take", X, [-1, 7]),
    ("take", X, [-1, 7], 1, None, "wrap"),
    ("take_along_axis", X, np.array([[2, 0]]), 1),
    ("tensordot", CUBE, X, [[0, 1], [0, 1]]),
    ("tile", X, (2, 1, 2)),
    ("vander", V, 4),
    ("var", X, 1, None, None, 1),
    ("vdot", X * 1j, X),
    ("where", N, X, 0),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_function(call):
    name, *arguments = call
    assert_same_result(lambda tf: getattr(tf.experimental.numpy, name)(*arguments), 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        ("around", N * 7, -1),
        ("hypot", X * 1e30, X),
        ("signbit", np.array([0.0, -0.0])),
        ("rad2deg", X),
        ("arange", 0.1, 1, 0.3),
        ("array_equal", X, X.reshape(3, 2)),
        ("take", X, [-1], 1, None, "raise"),
        ("split", V, [2, 1, 7]),
        ("gcd", np.uint8([12, 0]), np.uint8(18)),
    ],
    ids=lambda call: call[0],
)
def test_as_numpy(call):
    name, *arguments = call
    results = (headrace.nest.flatten(getattr(api, name)(*arguments)) for api in (tnp, np))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_names_and_parameters(reference):
    for ours, theirs in (
        (tnp, reference.experimental.numpy),
        (tnp.random, reference.experimental.numpy.random),
    ):
        assert sorted(ours.__all__) == [name for name in dir(theirs) if name[0] != "_"]
        for name in ours.__all__:
            if inspect.isfunction(function := getattr(theirs, name)):
                parameters = inspect.signature(getattr(ours, name)).parameters
                assert list(parameters) == list(inspect.signature(function).parameters), name


def test_finfo():
    assert_same_result(lambda tf: tf.experimental.numpy.finfo(tf.float32).eps)


def test_seeded_draws():
    def program(tf):
        random = tf.experimental.numpy.random
        random.seed(3)
        draws = (
            random.randn(2, 2),
            random.rand(2),
            random.uniform(1, [2, 3]),
            random.randint(9, size=3),
        )
        counts = random.poisson(2, 3)
        return draws, random.random(), counts.shape, counts.dtype

    assert_same_result(program)


def test_traced_with_open_sizes_and_differentiated():
    def program(tf):
        tnp = tf.experimental.numpy

        @tf.function(input_signature=[tf.TensorSpec([None, 3])], autograph=False)
        def gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = tnp.sum(tnp.hypot(tnp.dot(tnp.flip(x), V), tnp.mean(tnp.vstack([x, V]))))
            return y, tape.gradient(y, x)

        return gradient(X)

    assert_same_result(program)


@pytest.mark.parametrize(
    "call",
    [
        ("arange", 0, 1, 0),
        ("where", B, X),
        ("clip", X, None, None),
        ("amax", X, 0, X),
        ("sort", X, 2),
    ],
)
def test_bad_input(call):
    assert_same_error(lambda tf: getattr(tf.experimental.numpy, call[0])(*call[1:]))


def check_numpy_behavior():
    def program(tf):
        tf.experimental.numpy.experimental_enable_numpy_behavior()
        x, n = tf.constant(X), tf.constant(N)
        promoted = x + n, n * 1.5, 2 * x, n / 2, n == 3.0, x < n, n @ V, tf.Variable(N) - X
        methods = x.T, x.reshape(3, 2), x.astype(np.int32), n.max(), n.mean(), x.ravel(), n.tolist()
        tf.experimental.numpy.experimental_enable_numpy_behavior(prefer_float32=True)
        narrow = tf.experimental.numpy.asarray([1.5]), tf.constant("a") + "b"
        return promoted, methods, narrow, x[[1, 0], -1]

    assert_same_result(program)

    def take(index, x):
        return x[index]

    key = np.s_
    for index in (
        key[[1, 0]],
        key[:, [[0], [-1]], [1, 2]],
        key[[0, 1], :, 1],
        key[..., None, [2]],
        key[B],
        key[1:, B[0], ::2],
        key[True],
        key[0, 1:],
    ):
        assert_close(headrace.constant(CUBE)[index], CUBE[index])
        assert_close(headrace.function(partial(take, index))(CUBE), CUBE[index])
    with pytest.raises(IndexError):
        headrace.constant(CUBE)[B.T]


def test_numpy_behavior(reference):
    """It cannot be switched off again, so it is tried in another process."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, __file__], capture_output=True, env=environment)
    assert result.returncode == 0, result.stderr.decode()


if __name__ == "__main__":
    check_numpy_behavior()
