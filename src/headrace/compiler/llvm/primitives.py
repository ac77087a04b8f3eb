"""The loop IR's primitives, and its indices, as LLVM instructions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from headrace.compiler.index import Atom, Index, Least, Quotient, at_least_zero, terms_of
from headrace.compiler.llvm.builder import Builder, Value, integer
from headrace.core import dtypes
from headrace.core.dtypes import DType

# For floats, for signed integers, and for unsigned integers and bool.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {"abs": "fabs", "muladd": "fmuladd"} | {
    name: name for name in ("sqrt", "floor", "ceil", "rint", "trunc", "fma", "copysign")
}


def element_of(dtype: DType) -> str:
    """The type in registers. Half types are their bits."""
    return "i1" if dtype.is_bool else stored_as(dtype)


def stored_as(dtype: DType) -> str:
    return {dtypes.float32: "float", dtypes.float64: "double"}.get(dtype) or f"i{8 * dtype.size}"


def constant(dtype: DType, value: Any) -> Value:
    if dtype in dtypes.HALVES:
        return integer(int(np.array(value, dtype.numpy).view(np.uint16)), "i16")
    if dtype.is_floating:
        exact = struct.pack(">d", float(dtype.numpy.type(value)))
        return Value(f"0x{exact.hex().upper()}", element_of(dtype))
    return integer(int(value), element_of(dtype))


def compute(b: Builder, primitive: str, dtype: DType, arguments: Sequence[Value]) -> Value:
    """Applies a primitive to arguments of this dtype."""
    if primitive in _INSTRUCTIONS:
        column = 0 if dtype.is_floating else 1 if dtype.kind == "i" else 2
        return b.binary(_INSTRUCTIONS[primitive][column], *arguments)
    if primitive in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[primitive], *arguments)
    if primitive in ("max", "min"):
        return _extreme(b, primitive, dtype, *arguments)
    if primitive == "select":
        return b.select(*arguments)
    if primitive == "neg":
        (x,) = arguments
        return b.pure(f"fneg {x}", x.element, x.lanes, x)
    return _library_call(b, primitive + ("f" if dtype is dtypes.float32 else ""), arguments)


def _extreme(b: Builder, primitive: str, dtype: DType, x: Value, y: Value) -> Value:
    """The greater or lesser, and NaN if either is."""
    if not dtype.is_floating:
        return b.intrinsic(("s" if dtype.kind == "i" else "u") + primitive, x, y)
    if not y.name.startswith("%"):
        x, y = y, x
    # This form is one instruction on x86. It gives y when either is NaN.
    chosen = b.select(b.binary("fcmp ogt" if primitive == "max" else "fcmp olt", x, y), x, y)
    if x.name.startswith("0x") and x.name[3:6] != "FF8":
        return chosen
    return b.select(b.binary("fcmp uno", x, x), x, chosen)


def _library_call(b: Builder, function: str, arguments: Sequence[Value]) -> Value:
    first, *_ = vectors = b.alike(*arguments)
    element = first.element
    if not first.lanes:
        return b.here(b.call(function, element, *vectors), element)

    def one_lane(lane: Value, result: Value) -> list[Value]:
        scalars = [b.here(f"extractelement {vector}, {lane}", element) for vector in vectors]
        answer = b.here(b.call(function, element, *scalars), element)
        return [b.here(f"insertelement {result}, {answer}, {lane}", element, first.lanes)]

    return b.loop(integer(0), integer(first.lanes), 1, one_lane, [first])[0]


def cast(b: Builder, value: Value, source: DType, target: DType) -> Value:
    element = element_of(target)
    if target.is_bool:
        return compute(b, "ne", source, [value, constant(source, 0)])
    if source is dtypes.float16:
        return b.convert("fpext", b.convert("bitcast", value, "half"), element)
    if target is dtypes.float16:
        return b.convert("bitcast", b.convert("fptrunc", value, "half"), element)
    if source.is_floating and target.is_floating:
        return b.convert("fpext" if target.size > source.size else "fptrunc", value, element)
    if target.is_floating:
        return b.convert("sitofp" if source.kind == "i" else "uitofp", value, element)
    if source.is_floating:
        # Out of range, this gives what the processor gives, as NumPy and TensorFlow do.
        narrow = target.size < 4 or target is dtypes.int32
        wide = (
            dtypes.int32 if narrow else dtypes.uint64 if target is dtypes.uint64 else dtypes.int64
        )
        whole = b.convert("fptoui" if wide.is_unsigned else "fptosi", value, element_of(wide))
        return cast(b, b.pure(f"freeze {whole}", whole.element, whole.lanes, whole), wide, target)
    if value.element == element:
        return value
    if target.size < source.size:
        return b.convert("trunc", value, element)
    return b.convert("sext" if source.kind == "i" else "zext", value, element)


def across_lanes(b: Builder, primitive: str, dtype: DType, vector: Value) -> Value:
    """Reduces a vector to a scalar, by halves."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        parts = [b.shuffle(vector, vector, range(start, start + half)) for start in (0, half)]
        vector = compute(b, primitive, dtype, parts)
    return b.pure(f"extractelement {vector}, i32 0", vector.element, 0, vector)


def transposed(b: Builder, vectors: Sequence[Value]) -> list[Value]:
    """Turns a square of vectors about its diagonal, by exchanging ever smaller blocks."""
    rows, width = list(vectors), len(vectors)
    for block in (width >> shift for shift in range(1, width.bit_length())):
        low = [k - block + width if k & block else k for k in range(width)]
        high = [k + width if k & block else k + block for k in range(width)]
        for i in (i for i in range(width) if not i & block):
            pair = rows[i], rows[i + block]
            rows[i], rows[i + block] = b.shuffle(*pair, low), b.shuffle(*pair, high)
    return rows


def zeros(element: str, lanes: int) -> Value:
    return Value("zeroinitializer", element, lanes)


def terms(b: Builder, index: Index, atom_value: Callable[[Atom], Value]) -> list[Value]:
    """The values of an index's terms: the least changing first, but the constant last."""

    def value_of(atom: Atom) -> Value:
        if not isinstance(atom, Quotient | Least):
            return atom_value(atom)
        x, y = (index_value(b, part, atom_value) for part in atom.parts)
        if isinstance(atom, Least):
            return b.intrinsic("smin", x, y)
        # The floor of a negative quotient is the complement of that of the complement.
        if at_least_zero(atom.parts[0]):
            return b.binary("udiv", x, y)
        sign = b.binary("ashr", x, integer(63))
        return b.binary("xor", b.binary("udiv", b.binary("xor", x, sign), y), sign)

    values = []
    for monomial, factor in terms_of(index).items():
        if monomial:
            factors = [integer(factor)] * (factor != 1) + sorted(
                map(value_of, monomial), key=_order
            )
            values.append(reduce(lambda x, y: b.binary("mul", x, y), factors))
    return sorted(values, key=_order) + [integer(c) for c in [terms_of(index).get(())] if c]


def _order(value: Value) -> tuple[int, int]:
    return value.lanes, value.depth


def index_value(b: Builder, index: Index, atom_value: Callable[[Atom], Value]) -> Value:
    values = terms(b, index, atom_value)
    return reduce(lambda x, y: b.binary("add", x, y), values) if values else integer(0)
