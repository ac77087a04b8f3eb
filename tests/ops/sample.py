"""One call of an op, written as data. `test_ops.py` derives every check from such samples.

Each module in `samples/` defines SAMPLES:

    SAMPLES = (
        Sample("Transpose", x=normal(2, 3, 4), perm=[2, 0, 1]),
        Sample("Transpose", x=normal(0, 3), perm=[1, 0], about="empty"),
        Sample("Transpose", x=normal(2, 3), perm=[0, 0], raises=InvalidArgumentError),
    )

An op's first sample is repeated in every dtype, so it should be an ordinary one.
"""

import copy
import importlib
import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from headrace.api.raw_ops._functions import keyword_for
from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.op import Op
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.signature import Arg
from headrace.core.tensor import EagerTensor

# Integer inputs that are data, whereas others such as `axis` and `shape` describe the computation.
_DATA_INDICES = frozenset({"indices", "labels", "segment_ids", "targets", "seed"})
_seeds = random.Random(0)


def _generator() -> np.random.Generator:
    return np.random.default_rng(_seeds.getrandbits(64))


def normal(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    values = _generator().standard_normal((2, *shape))
    is_complex = as_dtype(dtype).is_complex
    return np.array(values[0] + 1j * values[1] if is_complex else values[0], as_dtype(dtype).numpy)


def uniform(*shape: int, low: float = 0, high: float = 1, dtype: Any = np.float32) -> np.ndarray:
    return _generator().uniform(low, high, shape).astype(as_dtype(dtype).numpy)


def positive(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return uniform(*shape, low=0.5, high=3, dtype=dtype)


def integers(*shape: int, low: int = 0, high: int = 10, dtype: Any = np.int32) -> np.ndarray:
    return _generator().integers(low, high, shape).astype(as_dtype(dtype).numpy)


def booleans(*shape: int) -> np.ndarray:
    return np.array(uniform(*shape) < 0.5)


def distinct(*shape: int) -> np.ndarray:
    """Evenly spaced values in a random order, so that there are no ties."""
    count = math.prod(shape)
    return ((_generator().permutation(count) - count / 2 + 0.25) / 4).astype("f").reshape(shape)


class Sample:
    """An op's name, and its inputs and attributes under TensorFlow's names for them.

    about: what is special about it.
    raises: the exception type, if the input is bad.
    expect: the right outputs, where TensorFlow's are wrong. `about` says how.
    unlike_tensorflow: why TensorFlow is not asked at all.
    unlike_tensorflow_gradient: why it is not asked for the gradient.
    smooth: False at a kink or jump, where finite differences say nothing.
    sweep: whether, or in which dtypes, to repeat it. By default an op's first sample is, in all.
    tolerance: replaces the dtype's own, where that is tighter.
    """

    def __init__(
        self,
        op_name: str,
        /,
        *,
        about: str = "",
        raises: type[Exception] | None = None,
        expect: Any = None,
        unlike_tensorflow: str = "",
        unlike_tensorflow_gradient: str = "",
        smooth: bool = True,
        sweep: bool | frozenset[DType] | None = None,
        tolerance: float | None = None,
        **arguments: Any,
    ) -> None:
        self.op_name, self.arguments, self.about = op_name, arguments, about
        self.raises, self.expect, self.smooth = raises, expect, smooth
        self.like_tensorflow = not unlike_tensorflow and expect is None
        self.gradient_like_tensorflow = self.like_tensorflow and not unlike_tensorflow_gradient
        self.sweep, self.tolerance = sweep, tolerance
        self.label = op_name

    def __repr__(self) -> str:
        return f"{self.label} {self.about}".strip()

    @property
    def op(self) -> Op:
        return OPS[self.op_name]

    @cached_property
    def _bound(self) -> tuple[Sequence[Any], dict[str, Any]]:
        signature, given = self.op.signature, dict(self.arguments)
        values = [_keeping_dtype(given.pop(arg.name)) for arg in signature.inputs]
        attrs = {
            name: _as_attribute(value, signature.declared[name]) for name, value in given.items()
        }
        inputs, attrs = signature.bind(values, signature.complete(attrs))
        return inputs, dict(attrs)

    @property
    def inputs(self) -> Sequence[Any]:
        """Flat, as eager tensors."""
        return self._bound[0]

    @property
    def attrs(self) -> dict[str, Any]:
        return self._bound[1]

    @property
    def args(self) -> list[Arg]:
        """For each flat input, its place in the signature."""
        return [arg for arg in self.op.signature.inputs for _ in range(arg.length(self.attrs))]

    def is_structural(self, arg: Arg) -> bool:
        """Whether the input is an axis, a shape or the like, which programs give as a constant."""
        allowed = {arg.fixed} if arg.fixed else self.op.signature.allowed.get(arg.type, dtypes.ALL)
        return (
            dtypes.int32 in allowed
            and allowed <= dtypes.INTEGERS
            and (arg.name not in _DATA_INDICES and arg.name not in ("x", "y"))
        )

    def call(self, inputs: Sequence[Any], function: Callable[..., Any] | None = None) -> list[Any]:
        """The flat outputs of the op, or of its body, for these flat inputs."""
        return self.op.apply(function or self.op, inputs, self.attrs)

    def call_tensorflow(self, tf: Any, inputs: Sequence[Any]) -> list[Any]:
        return self.op.signature.flatten_outputs(self.bound_in_tensorflow(tf, inputs)())

    def bound_in_tensorflow(self, tf: Any, inputs: Sequence[Any]) -> Callable[[], Any]:
        signature = self.op.signature
        grouped = signature.group_inputs(inputs, self.attrs)
        keywords = {arg.name: value for arg, value in zip(signature.inputs, grouped, strict=True)}
        for name in signature.declared.keys() & self.arguments.keys():
            keywords[name] = _for_tensorflow(tf, self.attrs[name])
        keywords = {keyword_for(self.op, name): value for name, value in keywords.items()}
        return partial(getattr(tf.raw_ops, self.op_name), **keywords)

    @property
    def swept_type(self) -> str | None:
        """The type attribute of the op's data, if it has one."""
        open_args = (arg for arg in self.args if not arg.fixed and arg.count != "")
        return next((arg.type for arg in open_args if not self.is_structural(arg)), None)

    def with_inputs(self, change: Callable[[Arg, Any], Any]) -> "Sample":
        changed = copy.copy(self)
        changed._bound = list(map(change, self.args, self.inputs)), dict(self.attrs)
        return changed

    def in_dtype(self, dtype: DType) -> "Sample":
        """A sample like this one whose data has another dtype."""
        swept = self.swept_type
        changed = self.with_inputs(lambda arg, x: _recast(x, dtype) if arg.type == swept else x)
        if swept in changed.attrs:
            changed.attrs[swept] = dtype
        return changed

    def in_double_precision(self) -> "Sample":
        allowed = self.op.signature.allowed

        def widen(arg: Arg, x: Any) -> Any:
            wide = dtypes.complex128 if x.dtype.is_complex else dtypes.float64
            may = not arg.fixed and wide in allowed.get(arg.type, dtypes.ALL)
            return _recast(x, wide) if may and x.dtype in dtypes.INEXACT else x

        return self.with_inputs(widen)


def _keeping_dtype(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU":
        return EagerTensor(np.array(value), as_dtype(value.dtype))
    if isinstance(value, list | tuple) and any(isinstance(item, np.ndarray) for item in value):
        return [_keeping_dtype(item) for item in value]
    return value


def _as_attribute(value: Any, annotation: str) -> Any:
    if annotation.startswith("tuple[") and value is not None:
        return tuple(_as_attribute(item, annotation.removeprefix("tuple[")) for item in value)
    if annotation.startswith("TensorShape"):
        return TensorShape(value)
    return as_dtype(value) if annotation.startswith("DType") and value is not None else value


def _for_tensorflow(tf: Any, value: Any) -> Any:
    match value:
        case tuple():
            return [_for_tensorflow(tf, item) for item in value]
        case DType():
            return tf.as_dtype(value.name)
        case TensorShape():
            return tf.TensorShape(None if value.rank is None else value.as_list())
        case np.ndarray():
            return tf.make_tensor_proto(value)
    return value


def _recast(tensor: Any, dtype: DType) -> EagerTensor:
    """Values of another dtype that keep the order and signs, and are zero only where these are."""
    x, own = np.asarray(tensor), tensor.dtype
    if own is dtypes.string:
        x = np.arange(x.size).reshape(x.shape)
    if own.is_complex and not dtype.is_complex:
        x = x.real
    if dtype is dtypes.string:
        x = np.char.encode(x.astype(str))
    elif dtype.is_bool:
        x = x > 0
    elif dtype.is_integer:
        x = np.sign(x) * np.ceil(3 * abs(x)) if own in dtypes.INEXACT else x
        x = abs(x) if dtype.is_unsigned else x
    elif dtype.is_complex and not own.is_complex:
        x = x + 0.5j * np.flip(np.nan_to_num(x, posinf=1, neginf=-1))
    return EagerTensor(np.array(x).astype(dtype.numpy), dtype)


def load_samples() -> list[Sample]:
    samples: list[Sample] = []
    counts: dict[str, int] = {}
    for path in sorted(Path(__file__).with_name("samples").glob("[!_]*.py")):
        _seeds.seed(path.stem)
        for sample in importlib.import_module(f"ops.samples.{path.stem}").SAMPLES:
            number = counts[sample.op_name] = counts.get(sample.op_name, 0) + 1
            sample.label = f"{path.stem}-{sample.op_name}-{number}"
            if sample.sweep is None:
                sample.sweep = number == 1 and not sample.raises
            samples.append(sample)
    return samples
