"""A run of operations that can be one region, with its variants for different shapes."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from headrace.compiler import debug
from headrace.compiler.arguments import Arguments, Key, generalised
from headrace.compiler.launch import Launch
from headrace.compiler.lowering.lists import OutgrownError
from headrace.compiler.region import Region
from headrace.compiler.sizes import Guards
from headrace.compiler.specialise import Specialiser
from headrace.compiler.values import InterpretError, NeedsInputError, UnsupportedError
from headrace.core.cell import UPDATE_LOCK
from headrace.core.errors import OpError
from headrace.core.profiling import timed
from headrace.core.spec import Array
from headrace.core.tensor import Tensor
from headrace.graph.operation import Operation, SymbolicTensor

# Beyond these, shapes that fit no variant are interpreted, and launches are worked out afresh.
_MOST_VARIANTS, _MOST_FAILURES, _MOST_LAUNCHES = 64, 8, 4096
_shape = attrgetter("shape")
# LLVM's bindings are not thread-safe, and tracing is bound by the GIL anyway.
_COMPILING = threading.RLock()
os.register_at_fork(
    before=_COMPILING.acquire,
    after_in_parent=_COMPILING.release,
    after_in_child=_COMPILING._at_fork_reinit,  # type: ignore[attr-defined]
)


@contextmanager
def _deeper_stack() -> Iterator[None]:
    """Passes recurse over expressions, whose depth fusion bounds, however deep the caller is."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 4000)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class StuckError(Exception):
    """Only the first `count` operations can be in one region."""

    def __init__(self, count: int) -> None:
        self.count = count


class Segment:
    """Compiles its operations for the inputs that it is run on.

    The first `patience` sets of shapes are compiled as they are. After that, a size that has been
    seen to vary is a run-time size. With no patience, all sizes are. If the first call finds an
    operation that cannot be compiled, a `divisible` segment raises StuckError.
    """

    def __init__(
        self,
        operations: Sequence[Operation],
        inputs: Sequence[SymbolicTensor],
        outputs: Sequence[SymbolicTensor],
        patience: int,
        divisible: bool = True,
    ) -> None:
        self.operations, self.inputs, self.outputs = operations, [*inputs], [*outputs]
        self._patience, self._divisible = patience, divisible
        self._arguments = Arguments([tensor.dtype for tensor in inputs])
        self._variants: list[tuple[Key, Region]] = []
        self._failures = 0
        self._launches: dict[Key, Launch | None] = {}
        # The same by the keys of `glance`, and by shapes alone for those that use no variable.
        self._glanced: dict[Hashable, Launch] = {}
        self._simple: dict[Hashable, Launch] = {}

    def run(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """The outputs, or None if these inputs have to be interpreted."""
        if self._simple and (launch := self.simple_launch(arrays)):
            return launch.run(arrays)
        while True:
            try:
                with UPDATE_LOCK:
                    glance, values = self._arguments.glance(arrays)
                    if (launch := self._glanced.get(glance)) is None:
                        launch, values = self._find(glance, arrays)
                    if launch is not None:
                        gathered = launch.region.gather(values)
                        if launch.region.assigns:
                            return launch.run(values, *gathered)
                if launch is not None:
                    return launch.run(values, *gathered)
            except OutgrownError as error:
                assert launch is not None
                launch.region.grow(launch, error)
                self._forget_launches()
                continue
            except InterpretError:
                return None
            with _COMPILING, _deeper_stack():
                # Another thread may have opened an input, or done this already.
                key, values = self._arguments.describe(arrays)
                if key not in self._launches:
                    self._prepare(key, values)
                elif self._launches[key] is None:
                    return None

    def simple_launch(self, arrays: Sequence[Array]) -> Launch | None:
        """The launch that inputs of these shapes have had, if it needs nothing but them."""
        return self._simple.get((*map(_shape, arrays),))

    def _find(self, glance: Hashable, arrays: Sequence[Array]) -> tuple[Launch | None, list[Any]]:
        """Looks the launch up by all that it depends on, and notes a quicker way to it."""
        key, values = self._arguments.describe(arrays)
        launch = self._launches.get(key)
        if launch and glance is not None and not self._arguments.opened:
            is_simple = launch.region.is_simple and not key.rest
            (self._simple if is_simple else self._glanced)[glance] = launch
        return launch, values

    def _forget_launches(self) -> None:
        self._launches, self._glanced, self._simple = {}, {}, {}

    def _prepare(self, key: Key, values: Sequence[Any]) -> None:
        """Records a launch for the key, or opens one more input, after which keys differ."""
        if len(self._launches) >= _MOST_LAUNCHES:
            self._forget_launches()
        fitting = (
            region.launch(key.sizes) for its, region in self._variants if its.rest == key.rest
        )
        launch = next(filter(None, fitting), None)
        if (
            launch is None
            and len(self._variants) < _MOST_VARIANTS
            and self._failures < _MOST_FAILURES
        ):
            try:
                with timed("compiling"):
                    self._variants.append((key, self._compile(key, values)))
                launch = self._variants[-1][1].launch(key.sizes)
            except NeedsInputError as error:
                self._arguments.opened += (error.inputs[0],)
                return
            except StuckError:
                if self._divisible and not self._variants:
                    raise
                self._failures += 1
            except OpError:
                pass  # The interpreter will raise it again, in its turn and with the real sizes.
        self._launches[key] = launch

    def _compile(self, key: Key, arrays: Sequence[Any]) -> Region:
        region = Specialiser(Guards())
        earlier = [its for its, _ in self._variants]
        pattern = generalised(key, earlier, self._patience, region.guards)
        inputs = self._arguments.abstract(region, pattern, arrays)
        values = dict(zip(map(id, self.inputs), inputs, strict=True))

        def value_of(tensor: SymbolicTensor) -> Tensor:
            """Constants are not among the operations or the inputs."""
            if id(tensor) not in values:
                values[id(tensor)] = region.run(tensor.op, ())[0]
            return values[id(tensor)]

        for count, operation in enumerate(self.operations):
            try:
                results = region.run(operation, list(map(value_of, operation.inputs)))
            except (NeedsInputError, UnsupportedError) as error:
                closed = [
                    n for n in getattr(error, "inputs", ()) if n not in self._arguments.opened
                ]
                if closed and not self._variants:
                    raise NeedsInputError(closed) from None
                debug.show("graph", f"{operation.type} ends a region: {error}".__str__)
                raise StuckError(count) from None
            values.update(zip(map(id, operation.outputs), results, strict=True))
        return Region(region, pattern, list(map(value_of, self.outputs)))
