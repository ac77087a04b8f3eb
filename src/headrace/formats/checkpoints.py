"""What the two checkpoint formats share: named tensors, each stored whole or in slices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
from google.protobuf.message import DecodeError

from headrace.core.dtypes import DType
from headrace.core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from headrace.core.spec import Array
from headrace.formats.protos import Message
from headrace.formats.slices import Slice
from headrace.formats.tensors import decode_dtype


class Item(NamedTuple):
    """A tensor to be written or, with `part`, a slice of one."""

    name: str
    array: Array
    dtype: DType
    part: Slice | None = None


class Stored(NamedTuple):
    """What a checkpoint knows of a tensor. `parts` is empty if it is stored whole."""

    type_number: int
    shape: tuple[int, ...]
    parts: list[Slice]


@contextmanager
def parsing(path: str) -> Iterator[None]:
    """Turns a parser's complaints into an error that names the file."""
    try:
        yield
    except (ValueError, DecodeError) as error:
        raise DataLossError(f"The checkpoint file {path} is damaged: {error}.") from None


def stored(type_number: int, shape: Message, parts: Iterable[Message]) -> Stored:
    dims = tuple(dim.size for dim in shape.dim)
    if min(dims, default=0) < 0:
        raise ValueError(f"a tensor has the shape {list(dims)}")
    return Stored(type_number, dims, [Slice.from_proto(part, dims) for part in parts])


def catalogue(items: Iterable[Item]) -> dict[str, Stored]:
    """Checks that the items can be written together, and describes the tensors that they make."""
    tensors: dict[str, Stored] = {}
    for name, array, dtype, part in items:
        if not name:
            raise InvalidArgumentError("A tensor in a checkpoint needs a name.")
        if not dtype.is_numpy_compatible:
            raise UnimplementedError(f"Saving {name}, of dtype {dtype.name}, is not implemented.")
        if part is not None and part.shape != array.shape:
            raise InvalidArgumentError(
                f"The slice of {name} has shape {part.shape}, but its value has {array.shape}."
            )
        shape, parts = (array.shape, []) if part is None else (part.full_shape, [part])
        add(tensors, name, Stored(dtype.as_datatype_enum, shape, parts))
    return tensors


def add(tensors: dict[str, Stored], name: str, new: Stored) -> None:
    """Adds a tensor, or more slices of one."""
    known = tensors.setdefault(name, new)
    if known is new:
        return
    if not (known.parts and new.parts) or known[:2] != new[:2] or set(new.parts) & set(known.parts):
        raise InvalidArgumentError(f"A checkpoint cannot hold two tensors named {name}.")
    known.parts.extend(new.parts)


class Reader:
    """An open checkpoint. It keeps giving the same values if its files are replaced or removed."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.tensors: dict[str, Stored] = {}

    def _read(self, name: str, part: Slice | None) -> Array:
        """A tensor that is stored whole, or one of the stored slices of another."""
        raise NotImplementedError

    def close(self) -> None:
        """Releases the files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def describe(self, name: str) -> Stored:
        if name not in self.tensors:
            raise NotFoundError(f"The checkpoint {self.prefix} has no tensor named {name}.")
        return self.tensors[name]

    def dtype(self, name: str) -> DType:
        number = self.describe(name).type_number
        try:
            return decode_dtype(number)
        except TypeError:
            raise UnimplementedError(
                f"{name} in {self.prefix} has DataType {number}, which is not implemented."
            ) from None

    def read(self, name: str, part: Slice | None = None) -> Array:
        """A new array with the tensor, or with any slice of it, however it was cut when saved."""
        _, shape, parts = self.describe(name)
        if not self.dtype(name).is_numpy_compatible:
            raise UnimplementedError(
                f"{name} in {self.prefix} is private state of TensorFlow's, such as an iterator's "
                "position, and cannot be read. Restore the checkpoint without that object."
            )
        whole = Slice.whole(shape)
        wanted = part or whole
        if wanted.full_shape != shape:
            raise InvalidArgumentError(
                f"{name} has shape {shape} in {self.prefix}, not {wanted.full_shape}."
            )
        if not parts:
            array = self._read(name, None)
            return array if wanted.shape == shape else array[wanted.within(whole)].copy()
        needed = [held for held in parts if held.overlap(wanted).size]
        if len(needed) == 1 and needed[0].shape == wanted.shape == wanted.overlap(needed[0]).shape:
            return self._read(name, needed[0])
        return self._assemble(name, wanted, needed)

    def _assemble(self, name: str, wanted: Slice, parts: list[Slice]) -> Array:
        gaps = DataLossError(f"The slices of {name} in {self.prefix} do not cover it exactly.")
        if sum(held.overlap(wanted).size for held in set(parts)) != wanted.size:
            raise gaps
        # Reading first shows that the file really holds as much as it claims.
        pieces = [(held, self._read(name, held)) for held in set(parts)]
        array = np.empty(wanted.shape, self.dtype(name).numpy)
        filled = np.zeros(wanted.shape, bool)
        while pieces:
            held, piece = pieces.pop()
            common = held.overlap(wanted)
            array[common.within(wanted)] = piece[common.within(held)]
            filled[common.within(wanted)] = True
        if not filled.all():
            raise gaps
        return array
