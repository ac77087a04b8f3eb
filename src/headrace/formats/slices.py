"""Rectangular parts of a tensor, as checkpoints store partitioned variables."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.core.errors import InvalidArgumentError
from headrace.formats.protos import Message, message_class

_WHOLE_AXIS = (0, -1)
_SPEC = re.compile(r"((?:\d+ +)+)((?:-|\d+,\d+)(?::(?:-|\d+,\d+))*)")


@dataclass(frozen=True)
class Slice:
    """A start and a length on each axis of a tensor of `full_shape`. Length -1 is a whole axis."""

    full_shape: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]

    @staticmethod
    def whole(shape: Sequence[int]) -> Slice:
        return Slice(tuple(shape), (_WHOLE_AXIS,) * len(shape))

    @staticmethod
    def parse(spec: str) -> Slice | None:
        """Reads the form "4 6 0,2:-", the first two rows of a 4x6 tensor. Empty means all."""
        if not spec:
            return None
        if match := _SPEC.fullmatch(spec):
            axes = [axis.partition(",") for axis in match[2].split(":")]
            extents = [(int(start), int(size)) if size else _WHOLE_AXIS for start, _, size in axes]
            part = Slice(tuple(map(int, match[1].split())), tuple(extents))
            if part._fits():
                return part
        raise InvalidArgumentError(
            f"{spec!r} is not a shape followed by a slice that fits it, such as '4 6 0,2:-'."
        )

    @staticmethod
    def from_proto(proto: Message, shape: Sequence[int]) -> Slice:
        """Raises ValueError if the slice does not fit the shape."""
        extents = [(e.start, e.length if e.HasField("length") else -1) for e in proto.extent]
        part = Slice(tuple(shape), tuple(extents))
        if not part._fits():
            raise ValueError(f"the slice {extents} does not fit the shape {list(shape)}")
        return part

    def _fits(self) -> bool:
        return len(self.extents) == len(self.full_shape) and all(
            (start, length) == _WHOLE_AXIS or 0 <= start <= start + length <= size
            for (start, length), size in zip(self.extents, self.full_shape, strict=True)
        )

    def __str__(self) -> str:
        axes = ":".join(
            "-" if length < 0 else f"{start},{length}" for start, length in self.extents
        )
        return " ".join([*map(str, self.full_shape), axes])

    def to_proto(self) -> Message:
        extents = [{"start": s, "length": n} if n >= 0 else {} for s, n in self.extents]
        return message_class("checkpoint", "TensorSliceProto")(extent=extents)

    @property
    def shape(self) -> tuple[int, ...]:
        axes = zip(self.extents, self.full_shape, strict=True)
        return tuple(size if length < 0 else length for (_, length), size in axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def overlap(self, other: Slice) -> Slice:
        extents = []
        for (a, _), m, (b, _), n in zip(
            self.extents, self.shape, other.extents, other.shape, strict=True
        ):
            extents.append((max(a, b), max(0, min(a + m, b + n) - max(a, b))))
        return Slice(self.full_shape, tuple(extents))

    def within(self, outer: Slice) -> tuple[slice, ...]:
        """The index that picks this slice from an array that holds `outer`."""
        axes = zip(self.extents, outer.extents, self.shape, strict=True)
        return tuple(slice(a - origin, a - origin + n) for (a, _), (origin, _), n in axes)

    def key(self, name: str) -> bytes:
        """The table key of this slice of the named tensor, in an order-preserving code."""
        escaped = name.encode().replace(b"\0", b"\0\xff")
        rank = bytes([1, len(self.extents)]) if self.extents else b"\0"
        numbers = (_ordered(number) for extent in self.extents for number in extent)
        return b"".join([b"\0", escaped, b"\0\1", rank, *numbers])


def _ordered(number: int) -> bytes:
    """Two's complement in n bytes, with the first n bits inverted to give the length."""
    n = max(number, ~number).bit_length() // 7 + 1
    return (number % 256**n ^ (2**n - 1) << 7 * n).to_bytes(n, "big")
