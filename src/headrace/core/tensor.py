"""Tensors: the base class, and the kind that holds a value."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.device import Device, Local
from headrace.core.dtypes import DType
from headrace.core.errors import OperatorNotAllowedInGraphError
from headrace.core.operators import Operators
from headrace.core.registry import HOOKS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Spec
from headrace.core.state import current_tracer


class TensorLike:
    """The base of tensors and variables, including the variables of libraries such as Keras."""

    __slots__ = ()


class Tensor(Operators, TensorLike):
    """An immutable array of one dtype. An EagerTensor has a value; other kinds stand for one."""

    __slots__ = ("__dict__", "__weakref__", "dtype")
    dtype: DType
    spec: Spec

    @property
    def _array(self) -> Array:
        """The value, shared and never to be changed."""
        raise TypeError(
            f"{self!r} is out of scope: it belongs to a graph, and has no value out here. "
            "Return it from the function that made it."
        )

    @property
    def settled_spec(self) -> Spec:
        """The Spec, for a caller that builds ops from its value, which then cannot be fed."""
        return self.spec

    @property
    def shape(self) -> TensorShape:
        return self.spec.shape

    @property
    def ndim(self) -> int | None:
        return self.shape.rank

    @property
    def device(self) -> str:
        return ""

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Checks the shape against what is known, and in a graph adds to that knowledge."""
        self.shape.assert_is_compatible_with(shape)

    def __bool__(self) -> bool:
        raise OperatorNotAllowedInGraphError(
            f"Python cannot branch on {self!r}, which has no value until the graph runs. "
            "Use tf.cond or tf.while_loop, or let AutoGraph convert the enclosing function."
        )

    def __int__(self) -> int:
        """Keras takes int() of whatever tf.get_static_value knows, and ours knows more."""
        if self.shape.rank != 0 or (known := self.spec.constant) is None:
            raise TypeError(f"{self!r} is not a scalar whose value is known yet.")
        return int(known)

    def __len__(self) -> int:
        if self.shape.rank == 0:
            raise TypeError("A scalar tensor has no length.")
        if (length := self.shape[0]) is None:
            raise TypeError(f"The length of {self!r} is not known yet. Use tf.shape(x)[0].")
        return length

    def __iter__(self) -> Iterator[Any]:
        if self.shape.rank != 0 and self.shape[0] is None:
            raise OperatorNotAllowedInGraphError(
                f"Python cannot iterate over {self!r}, whose length is not known yet."
            )
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise NotImplementedError(f"NumPy cannot use {self!r}, which has no value yet.")


class EagerTensor(Tensor):
    """A tensor with a value. The constructor takes the array over: nothing may change it later."""

    __slots__ = ("_array",)
    _array: Array

    def __init__(self, array: Array, dtype: DType) -> None:
        self._array = array
        self.dtype = dtype

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return spec_of(self._array, self.dtype)

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self._array.shape)

    @property
    def ndim(self) -> int | None:
        return self._array.ndim

    @property
    def device(self) -> str:
        return Local.cpu_name()

    @property
    def backing_device(self) -> str:
        """The device that holds the value."""
        return self.device

    def numpy(self) -> Any:
        """A copy of the value: an array, or for rank 0 a scalar."""
        array = self._array
        if self.dtype.kind == "O" and self.dtype is not dtypes.string:
            raise TypeError(f"A tensor of dtype {self.dtype.name} has no NumPy value.")
        return array.copy() if array.ndim else array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A read-only view, unless a copy is asked for or needed."""
        array = np.array(self._array, dtype, order="K" if copy is False else "C", copy=copy)
        if array is self._array:
            array = array.view()
            array.flags.writeable = False
        return array

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        """A capsule of the form that consumers of every version take."""
        if stream is not None or dl_device not in (None, self.__dlpack_device__()):
            raise RuntimeError("DLPack gives this tensor on the CPU only, and without a stream.")
        return HOOKS["to_dlpack"](EagerTensor(self._array.copy(), self.dtype) if copy else self)

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's type and index of the CPU."""
        return 1, 0

    def __bool__(self) -> bool:
        return bool(self._array)

    def _scalar(self) -> Any:
        if self._array.ndim:
            raise TypeError(f"Only a scalar is a Python number, and this has shape {self.shape}.")
        return self._array[()]

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        return operator.index(self._scalar())

    def __copy__(self) -> EagerTensor:
        return self

    def __deepcopy__(self, memo: Any) -> EagerTensor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self._array.copy(), self.dtype)

    def __format__(self, format_spec: str) -> str:
        return format(self._array[()], format_spec)

    def __str__(self) -> str:
        value = _on_own_lines(str(self._array[()]))
        return f"tf.Tensor({value}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        value = _on_own_lines(repr(self._array) if self._array.ndim else format(self._array[()]))
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={value}>"


class DeviceTensor(EagerTensor):
    """A tensor whose value is held by a device, its `home`, in whatever form `payload` has.

    Only a tensor whose type is exactly EagerTensor is a plain value on the default CPU. The Spec
    of a resource needs its `contents`, and sizes that are not known are UNKNOWN.
    """

    __slots__ = ("_fetched", "_spec", "home", "payload")

    def __init__(self, home: Device, payload: Any, spec: Spec) -> None:
        self.home, self.payload, self._spec, self.dtype = home, payload, spec, spec.dtype
        self._fetched: Array | None = None

    @property
    def _array(self) -> Array:  # type: ignore[override]
        """The value, copied off the device when it is first needed."""
        if self._fetched is None:
            self._fetched = HOOKS["unobserved"](self.home.copy_out, self)._array
        return self._fetched

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return self._spec

    # They come from the Spec, so as not to fetch the value.
    shape, ndim = Tensor.shape, Tensor.ndim

    @property
    def device(self) -> str:
        return self.home.name


def _on_own_lines(text: str) -> str:
    return f"\n{text}" if "\n" in text else text


class AbstractTensor(Tensor):
    """A tensor of which there is nothing but the Spec."""

    __slots__ = ("spec",)

    def __init__(self, spec: Spec) -> None:
        self.spec, self.dtype = spec, spec.dtype

    def __repr__(self) -> str:
        return f"<tensor of shape {self.shape} and dtype {self.dtype.name}>"


def spec_of(array: Array, dtype: DType) -> Spec:
    """The Spec of a value. A resource or variant describes itself by a `contents` attribute."""
    if dtype.kind == "O" and dtype is not dtypes.string:
        contents = None if array.ndim else getattr(array[()], "contents", None)
        return Spec(dtype, array.shape, contents=contents)
    return Spec(dtype, array.shape, array)


def boxed(thing: object) -> Array:
    """The value of a scalar resource or variant tensor that holds this object."""
    array = np.empty((), object)
    array[()] = thing
    return array


def executing_eagerly() -> bool:
    """Whether ops run as they are called, instead of being added to a graph."""
    return current_tracer() is None
