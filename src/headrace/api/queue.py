"""tf.queue: bounded queues of tensors, shared between threads or between runs of a graph."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from headrace.api.random._seeds import get_seed
from headrace.core import dtypes as types_
from headrace.core.conversion import convert
from headrace.core.op import Op
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.graph.branches import switch
from headrace.graph.graph import newest_operation
from headrace.graph.operation import Operation
from headrace.graph.scopes import init_scope
from headrace.pipeline import queues

__all__ = ["FIFOQueue", "PaddingFIFOQueue", "PriorityQueue", "QueueBase", "RandomShuffleQueue"]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shape_list(shapes: Any, may_pad: bool = False) -> list[TensorShape] | None:
    if shapes is None:
        return None
    is_one = isinstance(shapes, TensorShape) or all(
        size is None or isinstance(size, int) for size in shapes
    )
    listed = [TensorShape(shape) for shape in ([shapes] if is_one else shapes)]
    if not all(s.rank is not None if may_pad else s.is_fully_defined() for s in listed):
        needed = "have a rank" if may_pad else "be fully defined"
        raise ValueError(f"The shapes of this queue must {needed}, unlike {listed}.")
    return listed


class QueueBase:
    """A queue of tuples of tensors or, if it has `names`, of dicts of them."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Tensor) -> None:
        self._dtypes, self._queue_ref = [types_.as_dtype(dtype) for dtype in dtypes], queue_ref
        self._shapes = [
            TensorShape(s) for s in ([None] * len(dtypes) if shapes is None else shapes)
        ]
        self._names = None if names is None else _listed(names)
        self._name = getattr(getattr(queue_ref, "op", None), "name", None)
        for what, listed in (("shapes", self._shapes), ("names", self._names)):
            if listed is not None and len(listed) != len(dtypes):
                raise ValueError(f"The queue has {len(dtypes)} dtypes, but {len(listed)} {what}.")

    dtypes = property(operator.attrgetter("_dtypes"), doc="The type of each component.")
    shapes = property(operator.attrgetter("_shapes"), doc="The shape of each component.")
    names = property(operator.attrgetter("_names"), doc="The name of each component, or None.")
    name = property(operator.attrgetter("_name"), doc="The name of the queue's op.")
    queue_ref = property(operator.attrgetter("_queue_ref"), doc="The handle.")

    @staticmethod
    def from_list(index: Any, queues: Sequence[QueueBase]) -> QueueBase:
        """The queue that `index` picks when the graph runs."""
        if not isinstance(queues, list) or not queues:
            raise TypeError(f"from_list needs a list of queues, not {queues!r:.80}.")
        first = queues[0]
        if any((queue.dtypes, queue.names) != (first.dtypes, first.names) for queue in queues):
            raise TypeError("The queues must have the same dtypes and names.")
        columns = zip(*(queue.shapes for queue in queues), strict=True)
        shapes = [column[0].most_specific_common_supertype(column[1:]) for column in columns]
        branches = [partial(getattr, queue, "queue_ref") for queue in queues]
        return QueueBase(first.dtypes, shapes, first.names, switch(convert(index), branches))

    def _components(self, vals: Any, skipped_axes: int) -> list[Tensor]:
        if isinstance(vals, Mapping) != bool(self._names):
            raise ValueError("A queue takes dicts if it has names, and otherwise tensors.")
        if self._names and sorted(vals) != sorted(self._names):
            raise ValueError(f"The queue has the names {self._names}, not {list(vals)}.")
        values = [vals[name] for name in self._names] if self._names else _listed(vals)
        tensors = list(map(convert, values, self._dtypes))
        for tensor, shape in zip(tensors, self._shapes, strict=False):
            tensor.shape.with_rank_at_least(skipped_axes)[skipped_axes:].assert_is_compatible_with(
                shape
            )
        return tensors

    def _taken(self, op: Op, *inputs: Any, outer: Sequence[int | None], name: str | None) -> Any:
        tensors = op(self._queue_ref, *inputs, component_types=tuple(self._dtypes), name=name)
        for tensor, shape in zip(tensors, self._shapes, strict=True):
            tensor.set_shape(TensorShape(outer) + shape)
        if self._names:
            return dict(zip(self._names, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tensors

    def enqueue(self, vals: Any, name: str | None = None) -> Operation | None:
        """Adds one element, and waits while the queue is full."""
        queues.enqueue(self._queue_ref, self._components(vals, 0), name=name)
        return newest_operation()

    def enqueue_many(self, vals: Any, name: str | None = None) -> Operation | None:
        """Adds an element for each row of the components."""
        queues.enqueue_many(self._queue_ref, self._components(vals, 1), name=name)
        return newest_operation()

    def dequeue(self, name: str | None = None) -> Any:
        """Takes one element. Waits while there is none, unless the queue is closed."""
        return self._taken(queues.dequeue, outer=[], name=name)

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Takes n elements, stacked. Raises OutOfRangeError if a closed queue has fewer."""
        n = convert(n, types_.int32)
        return self._taken(queues.dequeue_many, n, outer=n.spec.ints() or [None], name=name)

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """Like `dequeue_many`, except that a closed queue gives whatever it has left."""
        return self._taken(queues.dequeue_up_to, n, outer=[None], name=name)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Refuses further elements and, if asked, those that are waiting for room."""
        queues.close(self._queue_ref, cancel_pending_enqueues=cancel_pending_enqueues, name=name)
        return newest_operation()

    def is_closed(self, name: str | None = None) -> Tensor:
        """Whether the queue has been closed."""
        return queues.is_closed(self._queue_ref, name=name)

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements in the queue."""
        return queues.size(self._queue_ref, name=name)


def _new(
    op: Op, capacity: int, dtypes: Any, shapes: Any, shared_name: str | None, **attrs: Any
) -> tuple[list[Any], list[TensorShape] | None, Tensor]:
    listed = [types_.as_dtype(dtype) for dtype in _listed(dtypes)]
    shapes = _shape_list(shapes, may_pad=op is queues.padding_fifo_queue)
    attrs |= {"component_types": tuple(listed), "shapes": tuple(shapes or ())}
    with init_scope():
        return listed, shapes, op(capacity=int(capacity), shared_name=shared_name or "", **attrs)


class FIFOQueue(QueueBase):
    """Gives its elements in the order in which they came."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        op = queues.fifo_queue
        dtypes, shapes, handle = _new(op, capacity, dtypes, shapes, shared_name, name=name)
        super().__init__(dtypes, shapes, names, handle)


class PaddingFIFOQueue(QueueBase):
    """A FIFOQueue whose shapes may have open sizes, which `dequeue_many` pads with zeros."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:
        op = queues.padding_fifo_queue
        dtypes, shapes, handle = _new(op, capacity, dtypes, shapes, shared_name, name=name)
        super().__init__(dtypes, shapes, names, handle)


class PriorityQueue(QueueBase):
    """Its elements start with an int64 priority, and the one with the least comes out first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "priority_queue",
    ) -> None:
        op = queues.priority_queue
        types, shapes, handle = _new(op, capacity, types, shapes, shared_name, name=name)
        super().__init__([types_.int64, *types], shapes and [(), *shapes], names, handle)


class RandomShuffleQueue(QueueBase):
    """Gives its elements in random order, and until it is closed keeps `min_after_dequeue`."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        first, second = get_seed(seed)
        attrs = {"min_after_dequeue": min_after_dequeue, "seed": first or 0, "seed2": second or 0}
        op = queues.random_shuffle_queue
        dtypes, shapes, handle = _new(op, capacity, dtypes, shapes, shared_name, name=name, **attrs)
        super().__init__(dtypes, shapes, names, handle)
