"""What a `for` loop in a graph can run over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Any

from headrace.composites.batches import row_count
from headrace.composites.ragged import RaggedTensor
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.errors import OperatorNotAllowedInGraphError
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.carried import here
from headrace.graph.operation import SymbolicTensor


class Source:
    """A sequence whose position is a nest of tensors, which goes round the loop."""

    # Whether `advance` takes something from an iterator, and so must not follow a `break`.
    consumes = False

    def start(self) -> Any:
        raise NotImplementedError

    def has_item(self, position: Any) -> Tensor:
        """Has no effects, since it may be asked twice of one position."""
        raise NotImplementedError

    def item(self, position: Any) -> Any:
        raise NotImplementedError

    def advance(self, position: Any) -> Any:
        """The next position. It is asked for at the end of each pass."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise OperatorNotAllowedInGraphError(
            "Only a `for` statement can iterate over this, since its length is not known yet."
        )


# Pairs of a class, such as that of datasets, and what makes a Source of one of its instances.
SOURCE_MAKERS: list[tuple[type, Callable[[Any], Source]]] = []


class Counter(Source):
    """The integers of a tf.range, which is itself never computed."""

    def __init__(self, start: Tensor, limit: Tensor, delta: Tensor) -> None:
        self.first, self.limit, self.delta = start, limit, delta

    def start(self) -> Tensor:
        return self.first

    def has_item(self, position: Tensor) -> Tensor:
        if (known := self.delta.spec.ints()) is not None:
            return position < self.limit if known[0] > 0 else position > self.limit
        rising, falling = self.delta > 0, self.delta < 0
        return (rising & (position < self.limit)) | (falling & (position > self.limit))

    def item(self, position: Tensor) -> Any:
        return position

    def advance(self, position: Tensor) -> Tensor:
        return position + self.delta


class Rows(Counter):
    def __init__(self, tensor: Any) -> None:
        if tensor.shape.rank == 0:
            raise ValueError(f"A loop cannot run over the scalar {tensor!r}.{here()}")
        super().__init__(convert(0), convert(row_count(tensor)), convert(1))
        self.tensor = tensor

    def item(self, position: Tensor) -> Tensor:
        return self.tensor[position]


class Zipped(Source):
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, self.consumes = sources, any(source.consumes for source in sources)

    def _each(self, method: str, positions: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(self.sources, positions, strict=True)
        return tuple(getattr(source, method)(position) for source, position in pairs)

    def start(self) -> tuple[Any, ...]:
        return tuple(source.start() for source in self.sources)

    def has_item(self, position: Sequence[Any]) -> Tensor:
        return reduce(and_, self._each("has_item", position))

    def item(self, position: Sequence[Any]) -> tuple[Any, ...]:
        return self._each("item", position)

    def advance(self, position: Sequence[Any]) -> tuple[Any, ...]:
        return self._each("advance", position)


def source_of(iterable: Any) -> Source | None:
    """None for whatever Python should iterate over."""
    if executing_eagerly():
        return None
    if isinstance(iterable, Source):
        return iterable
    for kind, make_source in SOURCE_MAKERS:
        if isinstance(iterable, kind):
            return make_source(iterable)
    if not is_tensor_like(iterable):
        return Rows(iterable) if isinstance(iterable, RaggedTensor) else None
    tensor = convert(iterable)
    if isinstance(tensor, SymbolicTensor) and tensor.op.type == "Range" and tensor.dtype.is_integer:
        return Counter(*tensor.op.inputs)
    return Rows(tensor)
