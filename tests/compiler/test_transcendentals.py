"""The error bound of each compiled transcendental, in units in the last place."""

import numpy as np
import pytest
import scipy.special

import headrace as tf

WIDE = np.longdouble
# The function, an oracle of more precision, the interesting range, and the bound.
FUNCTIONS = {
    "Exp": (np.exp, 110, 1.5),
    "Expm1": (np.expm1, 100, 2.5),
    "Log": (np.log, 10, 1.5),
    "Log1p": (np.log1p, 3, 2),
    "Tanh": (np.tanh, 20, 3),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 85, 3),
    "Sin": (np.sin, 2e4, 2.5),
    "Cos": (np.cos, 2e4, 2.5),
    "Erf": (lambda x: scipy.special.erf(x.astype(float)), 5, 3),
    "Erfc": (lambda x: scipy.special.erfc(x.astype(float)), 11, 6),
    "Tan": (np.tan, 2e4, 4),
    "Asin": (np.arcsin, 1, 3),
    "Acos": (np.arccos, 1, 3),
    "Atan": (np.arctan, 30, 3),
    "Atanh": (np.arctanh, 1, 3),
}
# Compiled in float32 alone, with their names in SciPy.
SPECIAL = {"Erfinv": "erfinv"} | {
    f"Bessel{name.title()}".replace("E", "e"): name
    for name in ("i0", "i0e", "i1", "i1e", "k0", "k0e", "k1", "k1e")
}


def arguments(dtype, reach):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = rng.integers(0, 256, 20000 * info.bits // 8, np.uint8).view(dtype)
    special = [0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1, np.log(info.max)]
    near = [rng.uniform(-scale, scale, 20000) for scale in (1e-3, 1, 4, reach, 8 * reach)]
    parts = [any_bits[np.isfinite(any_bits)], special, np.negative(special), *near]
    return np.concatenate(parts, dtype=dtype, casting="unsafe")


def assert_within_ulps(actual, exact, bound):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite])
        # Sigmoid gives 0 in place of subnormal numbers, so their unit is the least normal one.
        tiny = np.finfo(actual.dtype).tiny
        unit = np.where(
            abs(rounded) < tiny,
            tiny,
            np.spacing(np.minimum(abs(rounded), np.finfo(actual.dtype).max / 2)),
        )
        assert (abs(actual - exact) / unit)[finite].max() <= bound
    zeros = exact == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(exact[zeros]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound(name, dtype):
    oracle, reach, bound = FUNCTIONS[name]
    if dtype is np.float64 and name.startswith("Erf"):
        # These call the C library, and SciPy is no more precise than that.
        bound = 600
    x = arguments(dtype, reach)
    with np.errstate(all="ignore"):
        exact = oracle(x.astype(WIDE))
    assert_within_ulps(
        tf.function(lambda x: getattr(tf.raw_ops, name)(x=x))(x).numpy(), exact, bound
    )


@pytest.mark.parametrize("name", SPECIAL)
def test_special_function(name):
    x = arguments(np.float32, 100)
    x = np.append(x, 1 - abs(x[abs(x) < 1e-3]))
    # SciPy's own functions overflow to NaN, and lose the sign of zero.
    x = x[(abs(x) < 700) | (name[-1] in "ev")] + 0
    exact = getattr(scipy.special, SPECIAL[name])(x.astype(float))
    assert_within_ulps(tf.function(lambda x: getattr(tf.raw_ops, name)(x=x))(x).numpy(), exact, 8)


def test_expint():
    """It has a zero near 0.37, so its bound is not in units of the result."""
    x = arguments(np.float32, 10)
    exact = np.where((x < 0) | (x == np.inf), np.nan, scipy.special.expi(x.astype(float)))
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
    np.testing.assert_allclose(tf.function(tf.math.special.expint)(x), rounded, 1e-6, 5e-7)


@pytest.mark.parametrize(
    ("name", "oracle", "bound"), [("pow", np.power, 1), ("atan2", np.arctan2, 3)]
)
def test_function_of_two(name, oracle, bound):
    x, y = arguments(np.float32, 30), arguments(np.float32, 3)[::-1]
    special = np.float32([0, -0.0, 1, -1, 2, -2, 0.5, 3, np.inf, -np.inf, np.nan])
    x, y = (
        np.append(a, grid) for a, grid in zip((x, y), np.meshgrid(special, special), strict=True)
    )
    with np.errstate(all="ignore"):
        exact = oracle(x.astype(float), y.astype(float))
    assert_within_ulps(tf.function(getattr(tf, name))(x, y).numpy(), exact, bound)
