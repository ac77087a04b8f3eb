"""Bounded queues of tuples of tensors, and their ops."""

from __future__ import annotations

import heapq
import itertools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.cancellation import wait_for
from headrace.core.dtypes import DType
from headrace.core.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    OutOfRangeError,
)
from headrace.core.op import host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.core.tensor import boxed
from headrace.pipeline.batching import padded
from headrace.pipeline.plan import Element, Run, require, rows_of, unboxed
from headrace.pipeline.shuffling import Words


class Queue:
    """First in, first out. Sizes that the shapes leave open are padded when stacking."""

    def __init__(
        self, types: Sequence[DType], shapes: Sequence[TensorShape], capacity: int
    ) -> None:
        self.types, self.shapes = types, shapes
        self.capacity = capacity if capacity >= 0 else 2**31
        self.items: Any = deque()
        self.closed = self.cancelled = False
        self.changed = threading.Condition()
        # So many elements stay in an open queue; and so many calls are waiting to add more.
        self.reserve = self.writers = 0

    def add(self, element: Element) -> None:
        self.items.append(element)

    def remove(self) -> Element:
        return self.items.popleft()

    def put_back(self, element: Element) -> None:
        self.items.appendleft(element)

    def _wait(self, condition: Callable[[], Any], timeout_ms: int) -> None:
        if not wait_for(self.changed, condition, None if timeout_ms < 0 else timeout_ms / 1000):
            raise DeadlineExceededError(f"The queue did not move for {timeout_ms} ms.")

    def _check(self, element: Element) -> None:
        require(
            [array.dtype for array in element] == [dtype.numpy for dtype in self.types],
            f"The queue holds tuples of {list(self.types)}.",
        )
        for array, shape in zip(element, self.shapes, strict=False):
            if not shape.is_compatible_with(array.shape):
                raise InvalidArgumentError(f"The queue needs shape {shape}, not {array.shape}.")

    def enqueue(self, elements: Sequence[Element], timeout_ms: int) -> None:
        for element in elements[:1]:
            self._check(element)
        with self.changed:
            if self.closed:
                raise CancelledError("The queue is closed.")
            self.writers += 1
            try:
                for element in elements:
                    self._wait(
                        lambda: self.cancelled or len(self.items) < self.capacity, timeout_ms
                    )
                    if self.cancelled:
                        raise CancelledError("The queue was closed while this waited for room.")
                    self.add(element)
                    self.changed.notify_all()
            finally:
                self.writers -= 1
                self.changed.notify_all()

    def dequeue(self, count: int, at_least: int, timeout_ms: int) -> list[Element]:
        def ready() -> bool:
            spare = len(self.items) - (0 if self.closed else self.reserve)
            return spare > 0 or (self.closed and not self.writers)

        taken: list[Element] = []
        with self.changed:
            try:
                while len(taken) < count:
                    self._wait(ready, timeout_ms)
                    if not self.items:
                        break
                    taken.append(self.remove())
                    self.changed.notify_all()
                if len(taken) < at_least:
                    raise OutOfRangeError(
                        f"The queue is closed, with {len(taken)} of the {count} elements asked for."
                    )
            except BaseException:
                for element in reversed(taken):
                    self.put_back(element)
                raise
        return taken

    def dequeue_stacked(self, count: int, at_least: int, timeout_ms: int) -> Run:
        require(self.shapes, "Only a queue that was given shapes can dequeue several elements.")
        require(count >= 0, f"A queue cannot give {count} elements.")
        elements = self.dequeue(count, min(count, at_least), timeout_ms)
        run = []
        for number, (dtype, shape) in enumerate(zip(self.types, self.shapes, strict=True)):
            if not elements:
                run.append(np.empty([0, *(size or 0 for size in shape)], dtype.numpy))
                continue
            sizes = [-1 if size is None else size for size in shape]
            fill = b"" if dtype is dtypes.string else 0
            run.append(padded([element[number] for element in elements], sizes, fill))
        return run

    def close(self, cancel: bool) -> None:
        with self.changed:
            self.closed, self.cancelled = True, self.cancelled or cancel
            self.changed.notify_all()


class _PriorityQueue(Queue):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.items, self._serial = [], itertools.count()

    def _check(self, element: Element) -> None:
        super()._check(element)
        require(not element[0].ndim, f"A priority is a scalar, unlike shape {element[0].shape}.")

    def add(self, element: Element) -> None:
        heapq.heappush(self.items, (element[0].item(), next(self._serial), element))

    def remove(self) -> Element:
        return heapq.heappop(self.items)[-1]

    put_back = add


class _ShufflingQueue(Queue):
    def __init__(self, reserve: int, seed: int, seed2: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        require(
            0 <= reserve < self.capacity,
            f"min_after_dequeue must be 0 or more and below the capacity, but is {reserve}.",
        )
        self.items, self.reserve = [], reserve
        self._words = Words(seed, seed2 if seed or seed2 else int.from_bytes(os.urandom(8)))

    def remove(self) -> Element:
        items, chosen = self.items, self._words.take(1)[0] % len(self.items)
        items[chosen], items[-1] = items[-1], items[chosen]
        return items.pop()

    put_back = Queue.add


_shared: weakref.WeakValueDictionary[tuple[str, str], Queue] = weakref.WeakValueDictionary()


def _handle(queue: Queue, container: str, shared_name: str) -> Array:
    return boxed(_shared.setdefault((container, shared_name), queue) if shared_name else queue)


def _fifo(
    *,
    component_types: tuple[DType, ...],
    shapes: tuple[TensorShape, ...] = (),
    capacity: int = -1,
    container: str = "",
    shared_name: str = "",
) -> Array:
    """A queue that gives its elements in the order in which they came."""
    return _handle(Queue(component_types, shapes, capacity), container, shared_name)


fifo_queue = host_op("FIFOQueueV2() -> handle: resource", stateful=True)(_fifo)
padding_fifo_queue = host_op("PaddingFIFOQueueV2() -> handle: resource", stateful=True)(_fifo)


@host_op("PriorityQueueV2() -> handle: resource", stateful=True)
def priority_queue(
    *,
    component_types: tuple[DType, ...] = (),
    shapes: tuple[TensorShape, ...],
    capacity: int = -1,
    container: str = "",
    shared_name: str = "",
) -> Array:
    """A queue whose elements start with an int64, and which gives the least of those first."""
    shapes = (TensorShape([]), *shapes) if shapes else ()
    queue = _PriorityQueue((dtypes.int64, *component_types), shapes, capacity)
    return _handle(queue, container, shared_name)


@host_op("RandomShuffleQueueV2() -> handle: resource", stateful=True)
def random_shuffle_queue(
    *,
    component_types: tuple[DType, ...],
    shapes: tuple[TensorShape, ...] = (),
    capacity: int = -1,
    min_after_dequeue: int = 0,
    seed: int = 0,
    seed2: int = 0,
    container: str = "",
    shared_name: str = "",
) -> Array:
    """A queue that gives its elements in random order."""
    queue = _ShufflingQueue(min_after_dequeue, seed, seed2, component_types, shapes, capacity)
    return _handle(queue, container, shared_name)


def _queue(handle: Array) -> Queue:
    return unboxed(handle, Queue, "a queue")


@host_op("QueueEnqueueV2(handle: resource, components: *Tcomponents)", stateful=True)
def enqueue(handle: Array, components: list[Array], *, timeout_ms: int = -1) -> None:
    """Adds one element, when there is room."""
    _queue(handle).enqueue([components], timeout_ms)


@host_op("QueueEnqueueManyV2(handle: resource, components: *Tcomponents)", stateful=True)
def enqueue_many(handle: Array, components: list[Array], *, timeout_ms: int = -1) -> None:
    """Adds the rows of the components as elements."""
    shapes = [array.shape for array in components]
    require(
        all(shapes) and len({shape[0] for shape in shapes}) == 1,
        f"enqueue_many needs tensors with one number of rows, but the shapes are {shapes}.",
    )
    _queue(handle).enqueue(rows_of(components), timeout_ms)


_GIVES = "-> components: *component_types"


@host_op(f"QueueDequeueV2(handle: resource) {_GIVES}", stateful=True)
def dequeue(handle: Array, *, component_types: tuple[DType, ...], timeout_ms: int = -1) -> Element:
    """Takes one element, when there is one."""
    return _queue(handle).dequeue(1, 1, timeout_ms)[0]


@host_op(f"QueueDequeueManyV2(handle: resource, n: int32) {_GIVES}", stateful=True)
def dequeue_many(
    handle: Array, n: Array, *, component_types: tuple[DType, ...], timeout_ms: int = -1
) -> Run:
    """Takes n elements, stacked."""
    return _queue(handle).dequeue_stacked(n.item(), n.item(), timeout_ms)


@host_op(f"QueueDequeueUpToV2(handle: resource, n: int32) {_GIVES}", stateful=True)
def dequeue_up_to(
    handle: Array, n: Array, *, component_types: tuple[DType, ...], timeout_ms: int = -1
) -> Run:
    """Takes n elements, stacked, or as many as a closed queue has left."""
    return _queue(handle).dequeue_stacked(n.item(), 1, timeout_ms)


@host_op("QueueCloseV2(handle: resource)", stateful=True)
def close(handle: Array, *, cancel_pending_enqueues: bool = False) -> None:
    """Refuses further elements."""
    _queue(handle).close(cancel_pending_enqueues)


@host_op("QueueSizeV2(handle: resource) -> size: int32", stateful=True)
def size(handle: Array) -> int:
    """The number of elements in the queue."""
    return len(_queue(handle).items)


@host_op("QueueIsClosedV2(handle: resource) -> is_closed: bool", stateful=True)
def is_closed(handle: Array) -> bool:
    """Whether the queue has been closed."""
    return _queue(handle).closed


for _op in (fifo_queue, padding_fifo_queue, priority_queue, random_shuffle_queue, size, is_closed):
    _op.shape(lambda *_, **__: ())
for _op in (enqueue, enqueue_many, dequeue, dequeue_many, dequeue_up_to):
    _op.without_gradient()
