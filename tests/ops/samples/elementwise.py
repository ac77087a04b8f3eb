import numpy as np

from headrace.core.dtypes import REALS
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from ops.sample import Sample, booleans, distinct, integers, normal, positive, uniform

inf, nan = np.inf, np.nan
EDGES = np.float32([0, -0.0, 1, -1, 1e-20, 100, -100, inf, -inf, nan])
DOUBLE = normal(3, dtype="complex128")
HALFWAY = np.float32([-2.5, -1.5, -0.5, 0.3, 0.5, 1.5, 2.7])

EVERYWHERE = "Neg Abs Sign Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid Erf Erfc Square"
POSITIVE = "Sqrt Rsqrt Reciprocal Inv Log Log1p Lgamma"
BELOW_ONE = "Asin Acos Atanh"
ARITHMETIC = "AddV2 Add Sub Mul RealDiv Div SquaredDifference DivNoNan MulNoNan"
STEPPED = "FloorDiv FloorMod TruncateDiv TruncateMod Mod"
COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"


def complex_normal(*shape):
    return normal(*shape, dtype="complex64")


def at_edges(name, **arguments):
    reason = "At poles and infinities, equivalent formulas give different NaNs."
    return Sample(name, about="edges", smooth=False, unlike_tensorflow_gradient=reason, **arguments)


SAMPLES = (
    *(Sample(name, x=distinct(2, 3)) for name in EVERYWHERE.split()),
    *(Sample(name, x=positive(2, 3)) for name in POSITIVE.split()),
    *(Sample(name, x=uniform(2, 3, low=-0.9, high=0.9)) for name in BELOW_ONE.split()),
    Sample("Acosh", x=1 + positive(2, 3)),
    *(at_edges(name, x=EDGES) for name in f"{EVERYWHERE} {POSITIVE} {BELOW_ONE} Acosh".split()),
    *(Sample(name, x=complex_normal(3)) for name in ("Neg", "Exp", "Log", "Tanh", "Asin", "Acosh")),
    Sample("Sign", x=complex_normal(3), unlike_tensorflow_gradient="It gives zeros."),
    *(Sample(name, x=HALFWAY, smooth=False) for name in ("Floor", "Ceil", "Round", "Rint")),
    *(Sample(name, x=EDGES) for name in ("IsNan", "IsInf", "IsFinite")),
    *(Sample(name, x=distinct(2, 1, 3), y=distinct(2, 1)) for name in ARITHMETIC.split()),
    *(Sample(name, x=complex_normal(2, 3), y=complex_normal(3)) for name in ("Mul", "RealDiv")),
    Sample(
        "SquaredDifference",
        x=complex_normal(3),
        y=complex_normal(3),
        unlike_tensorflow_gradient="It lets the imaginary part of a real result have an effect.",
    ),
    Sample("AddV2", x=normal(0, 3), y=normal(3), about="empty"),
    Sample("AddV2", x=normal(), y=normal(), about="scalars"),
    Sample("AddV2", x=normal(2), y=normal(3), raises=InvalidArgumentError),
    Sample("Mul", x=normal(2), y=integers(2), raises=InvalidArgumentError),
    Sample("Add", x=["a", "b"], y="c", about="strings"),
    *(at_edges(name, x=EDGES[:, None], y=EDGES) for name in ("RealDiv", "DivNoNan", "MulNoNan")),
    *(Sample(name, x=[[7.3], [-7.3]], y=[2.0, -2.0, 1.5]) for name in STEPPED.split()),
    *(Sample(name, x=[1], y=[0], raises=InvalidArgumentError) for name in ("FloorDiv", "FloorMod")),
    *(
        Sample(name, x=[1], y=[0], raises=InvalidArgumentError, unlike_tensorflow="InternalError.")
        for name in ("TruncateDiv", "TruncateMod")
    ),
    Sample("FloorDiv", x=[1.0, -1.0, 0.0, 1.0], y=[0.0, 0.0, 0.0, 0.1], about="rounded quotient"),
    Sample("Pow", x=positive(2, 3), y=positive(3)),
    Sample("Pow", x=complex_normal(3), y=complex_normal(3)),
    Sample("Pow", x=[-2.0, 0.0, 3.0], y=2.0, smooth=False, about="bases without a logarithm"),
    Sample("Pow", x=[2], y=[-1], raises=InvalidArgumentError),
    *(Sample(name, x=distinct(2, 3), y=distinct(3)) for name in ("Maximum", "Minimum", "Atan2")),
    Sample("Maximum", x=[1.0, 2.0], y=[1.0, 3.0], smooth=False, about="a tie goes to x"),
    Sample("Minimum", x=[1.0, 2.0], y=[1.0, 3.0], smooth=False, about="a tie goes to x"),
    Sample("Maximum", x=[nan, 1.0], y=[1.0, nan], smooth=False, about="NaN"),
    Sample("Minimum", x=[nan, 1.0], y=[1.0, nan], smooth=False, about="NaN"),
    *(Sample(name, x=[[1.0], [2.0]], y=[-1.0, 1.0, 3.0]) for name in COMPARISONS.split()),
    *(Sample(name, x=EDGES[:, None], y=EDGES, about="edges") for name in COMPARISONS.split()),
    Sample("Equal", x=[1, 2], y=[1, 2, 3], raises=InvalidArgumentError),
    Sample("LogicalNot", x=booleans(4)),
    *(Sample(name, x=booleans(4, 1), y=booleans(4)) for name in ("LogicalAnd", "LogicalOr")),
    Sample("Invert", x=integers(4, low=-9)),
    *(
        Sample(name, x=integers(2, 3, low=-99, high=99), y=integers(3, high=7))
        for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift")
    ),
    *(Sample(name, x=[[-8], [1]], y=[-1, 31, 40]) for name in ("LeftShift", "RightShift")),
    Sample("SelectV2", condition=booleans(4, 1), t=normal(3), e=normal()),
    Sample("SelectV2", condition=booleans(2), t=normal(3), e=0.0, raises=InvalidArgumentError),
    Sample("Select", condition=booleans(2, 3), t=normal(2, 3), e=normal(2, 3)),
    Sample("Select", condition=[True, False], t=normal(2, 2), e=normal(2, 2), about="rows"),
    Sample("Select", condition=True, t=normal(2), e=normal(2), about="one condition"),
    Sample("Select", condition=booleans(2), t=normal(2), e=normal(1), raises=InvalidArgumentError),
    Sample("Cast", x=3 * normal(5), DstT="float64"),
    *(
        Sample("Cast", x=HALFWAY + 3, DstT=dtype, smooth=False, about=dtype)
        for dtype in ("int32", "uint8", "float16", "bfloat16", "complex64")
    ),
    Sample("Cast", x=EDGES, DstT="bool"),
    Sample("Cast", x=[300, -1], DstT="uint8", about="wraps around"),
    Sample("Cast", x=["1"], DstT="int32", raises=UnimplementedError),
    Sample("Bitcast", input=normal(2, 3), type="uint8"),
    Sample("Bitcast", input=normal(2, 3), type="int32"),
    Sample("Bitcast", input=integers(3, 2), type="int64"),
    Sample("Bitcast", input=integers(2, 3), type="int64", raises=InvalidArgumentError),
    Sample("Conj", input=complex_normal(3)),
    *(
        Sample(name, input=DOUBLE, Tout="float64", sweep=False)
        for name in ("Real", "Imag", "Angle")
    ),
    Sample("ComplexAbs", x=DOUBLE, Tout="float64", sweep=False),
    Sample("ComplexAbs", x=complex_normal(3), smooth=False, about="single precision"),
    Sample("Complex", real=DOUBLE.real[:, None], imag=DOUBLE.imag, Tout="complex128", sweep=False),
    Sample("Complex", real=[1.0], imag=[inf], smooth=False, about="infinite part"),
    Sample("AddN", inputs=[normal(2, 3), normal(2, 3), normal(2, 3)]),
    Sample("AddN", inputs=[normal(2)], about="one input"),
    Sample("AddN", inputs=[normal(2), normal(1)], raises=InvalidArgumentError),
    Sample("ClipByValue", t=distinct(2, 4), clip_value_min=-0.5, clip_value_max=0.5, sweep=REALS),
)
