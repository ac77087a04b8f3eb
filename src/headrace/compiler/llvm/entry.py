"""Emits a region's entry: the one native function that Python calls, as `entry(arrays, log)`.

The tuple holds the arena, the run-time sizes, the prepared memory, and then the external buffers.
The log is an empty array unless kernels are to be timed. The result is 0, STRIDED, or the number of
the check that failed, counting from 1 in program order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from headrace.compiler import ir
from headrace.compiler.bands import THREADED_WORK
from headrace.compiler.fingerprint import Fingerprint
from headrace.compiler.index import Atom, Index, Symbol, nominal
from headrace.compiler.ir import Block, Buffer
from headrace.compiler.llvm.builder import Builder, Value, integer
from headrace.compiler.llvm.kernels import emit_kernel
from headrace.compiler.llvm.primitives import index_value, stored_as
from headrace.compiler.memory import Layout
from headrace.compiler.schedule import Kernel
from headrace.compiler.storage import Homes
from headrace.compiler.target import Target
from headrace.compiler.timing import Site, site_of

# CPython's and NumPy's layouts: a tuple's items follow its header, and so does an array's pointer.
_ITEMS, _DATA = tuple.__basicsize__, object.__basicsize__
# After an array's pointer come its rank, sizes, strides, base, dtype and flags.
_SIZES, _FLAGS, _C_CONTIGUOUS = _DATA + 16, _DATA + 48, 1
# The result when nothing was done, because an input is not contiguous.
STRIDED = -1
_MARK = """
define internal void @mark(ptr %log, i64 %number) nounwind noinline {
  %timed = icmp ne ptr %log, null
  br i1 %timed, label %time, label %done
time:
  %mark = load ptr, ptr %log
  call void %mark(ptr %log, i64 %number)
  br label %done
done:
  ret void
}
"""
# A loop looks for Ctrl-C after this much work, which takes some milliseconds.
_WORK_BETWEEN_POLLS = 1 << 26
_LEAST_KERNEL_WORK = 256


@dataclass
class Entry:
    text: str = ""
    kernels: dict[str, str] = field(default_factory=dict)  # From each one's text to its symbol.
    sites: list[Site] = field(default_factory=list)


def _work(block: Block) -> int:
    kernels = (step for step in ir.all_steps(block) if isinstance(step, Kernel))
    return sum(max(nominal(kernel.work), _LEAST_KERNEL_WORK) for kernel in kernels)


class Emitter:
    """Makes its `entry`. The first so many external buffers are `inputs`, which may be strided."""

    def __init__(
        self,
        block: Block,
        homes: Homes,
        layout: Layout,
        external: Sequence[Buffer],
        inputs: int,
        target: Target,
    ) -> None:
        self.homes, self.layout, self.target = homes, layout, target
        self.external = {buffer: 3 + place for place, buffer in enumerate(external)}
        self.b, self.entry, self.most_arguments, self.checks = Builder(), Entry(), 1, 0
        self.emitted: dict[str, tuple[str, list[int]]] = {}
        b = self.b
        self.tuple, log = (self._fetch(Value("%given", "ptr"), at, "ptr") for at in (0, 8))
        is_timed = b.binary(
            "icmp ne", self._fetch(self._fetch(log, _SIZES, "ptr"), 0, "i64"), integer(0)
        )
        self.log = b.select(is_timed, self._fetch(log, _DATA, "ptr"), Value("null", "ptr"))
        flags = integer(_C_CONTIGUOUS, "i32")
        for place in range(3, 3 + inputs):
            flags = b.binary("and", flags, self._fetch(self._item(place), _FLAGS, "i32"))
        b.branch(b.binary("icmp eq", flags, integer(0, "i32")), lambda: self._leave(STRIDED))
        self.arena = self._array(0)
        self.budget = b.here("alloca i64", "ptr")
        b.do(f"store i64 {_WORK_BETWEEN_POLLS}, {self.budget}")
        # Releasing the GIL costs little, but getting it back from a busy thread takes 5 ms.
        brief = _work(block) < THREADED_WORK and not any(
            isinstance(step, ir.Loop)
            or (isinstance(step, Kernel) and not isinstance(step.work, int))
            for step in ir.all_steps(block)
        )
        self.thread = None if brief else b.here(b.call("PyEval_SaveThread", "ptr"), "ptr")
        self._tabulate_offsets()
        self._block(block)
        self._take_gil()
        self._leave(0)
        text = (
            b.module("define ptr @entry(ptr %self, ptr %given, i64 %count)", "unreachable") + _MARK
        )
        room = f"entry:\n  %arguments = alloca i64, i32 {self.most_arguments}\n"
        self.entry.text = text.replace("entry:\n", room, 1)

    def _tabulate_offsets(self) -> None:
        """An offset sums the sizes of all slots before it, so each is worked out only once."""
        b, starts = self.b, [*self.layout.offsets.values(), self.layout.scratch_start]
        varying = dict.fromkeys(start for start in starts if not isinstance(start, int))
        self.places = {start: 8 * place for place, start in enumerate(varying)}
        self.offsets = b.here(f"alloca i64, i32 {max(len(varying), 1)}", "ptr")
        previous: Index = 0
        for start, place in self.places.items():
            value = b.binary("add", self._offset(previous), self._size(start - previous))
            b.do(f"store {value}, {self._at(self.offsets, integer(place))}")
            previous = start

    def _offset(self, start: Index) -> Value:
        if isinstance(start, int):
            return integer(start)
        return self._fetch(self.offsets, self.places[start], "i64")

    def _leave(self, status: int) -> None:
        self.b.leave(self.b.here(self.b.call("PyLong_FromLong", "ptr", integer(status)), "ptr"))

    def _mark(self, number: int) -> None:
        self.b.do(f"call void @mark({self.log}, i64 {number})")

    def _take_gil(self) -> None:
        self._mark(0)
        if self.thread:
            self.b.do(self.b.call("PyEval_RestoreThread", "void", self.thread))

    def _fetch(self, pointer: Value, offset: int, element: str) -> Value:
        # Each use loads afresh: thousands of values kept alive would slow register allocation.
        return self.b.here(f"load {element}, {self._at(pointer, integer(offset))}", element)

    def _at(self, pointer: Value, offset: Value) -> Value:
        return self.b.here(f"getelementptr i8, {pointer}, {offset}", "ptr")

    def _item(self, place: int) -> Value:
        return self._fetch(self.tuple, _ITEMS + 8 * place, "ptr")

    def _array(self, place: int) -> Value:
        return self._fetch(self._item(place), _DATA, "ptr")

    def _symbol(self, symbol: Atom) -> Value:
        assert isinstance(symbol, Symbol)
        return self._fetch(self._array(1), 8 * symbol.number, "i64")

    def _size(self, size: Index) -> Value:
        return index_value(self.b, size, self._symbol)

    def _pointer(self, buffer: Buffer) -> Value:
        home = self.homes.of(buffer)
        if home in self.external:
            return self._array(self.external[home])
        if home in self.layout.prepared:
            return self._at(self._array(2), integer(self.layout.prepared[home]))
        return self._at(self.arena, self._offset(self.layout.offsets[home]))

    def _scalar(self, buffer: Buffer) -> Value:
        return self._fetch(self._pointer(buffer), 0, stored_as(buffer.dtype))

    def _block(self, block: Block) -> None:
        for step in block.steps:
            if isinstance(step, Kernel):
                self._launch(step)
            elif isinstance(step, ir.Check):
                self._check(step)
            elif isinstance(step, ir.Loop):
                self._loop(step)
            else:
                self._branch(self._scalar(step.selector), step.blocks, 0)

    def _launch(self, kernel: Kernel) -> None:
        b, arguments = self.b, Value("%arguments", "ptr")
        structure = Fingerprint(kernel, is_whole=False)
        self.entry.sites.append(site_of(kernel))
        self._mark(len(self.entry.sites))
        if structure.digest not in self.emitted:
            text, needs = emit_kernel(kernel, self.target)
            self.emitted[structure.digest] = text, list(map(structure.number, needs))
        text, numbers = self.emitted[structure.digest]
        needs = [structure.met[number] for number in numbers]
        name = self.entry.kernels.setdefault(text, f"kernel{len(self.entry.kernels)}")
        self.most_arguments = max(self.most_arguments, len(needs))
        for place, need in enumerate(needs):
            value = self._pointer(need) if isinstance(need, Buffer) else self._symbol(need)
            b.do(f"store {value}, {self._at(arguments, integer(8 * place))}")
        tasks = self._size(kernel.tasks)
        scratch = self._at(self.arena, self._offset(self.layout.scratch_start))
        alone = b.call(name, "void", arguments, integer(0), tasks, scratch)
        if kernel.tasks == 1 or (isinstance(kernel.work, int) and kernel.work < THREADED_WORK):
            return b.do(alone)
        each = self._size(self.layout.scratch_bytes)
        shared = b.call(
            "pool_run", "void", Value(f"@{name}", "ptr"), arguments, tasks, scratch, each
        )
        if isinstance(kernel.work, int):
            return b.do(shared)
        small = b.binary("icmp slt", self._size(kernel.work), integer(THREADED_WORK))
        b.branch(small, lambda: b.do(alone), lambda: b.do(shared))

    def _check(self, check: ir.Check) -> None:
        b, witness = self.b, self._scalar(check.witness)
        self.checks += 1

        def fail() -> None:
            b.do(f"store {witness}, {self.arena}")
            self._take_gil()
            self._leave(self.checks)

        b.branch(b.binary("icmp ne", witness, integer(ir.PASSED)), fail)

    def _loop(self, loop: ir.Loop) -> None:
        b, (test, body) = self.b, loop.blocks

        def proceed() -> None:
            self._block(body)
            self._poll(_work(test) + _work(body) + _LEAST_KERNEL_WORK)

        def turn() -> list[Value]:
            self._block(test)
            holds = b.binary("icmp ne", self._scalar(loop.selector), integer(0, "i8"))
            b.branch(holds, proceed)
            return [holds]

        b.repeat(None, [], turn)

    def _poll(self, work: int) -> None:
        b = self.b
        left = b.binary("sub", self._fetch(self.budget, 0, "i64"), integer(work))
        b.do(f"store {left}, {self.budget}")

        def look() -> None:
            b.do(f"store i64 {_WORK_BETWEEN_POLLS}, {self.budget}")
            self._take_gil()
            # Entering Python runs signal handlers too. The caller finds any exception set.
            check, null = b.external("check_cancelled"), Value("null", "ptr")
            result = b.here(b.call("PyObject_CallNoArgs", "ptr", check), "ptr")
            b.branch(b.binary("icmp eq", result, null), lambda: b.leave(null))
            b.do(b.call("Py_DecRef", "void", result))
            b.do(b.call("PyEval_SaveThread", "ptr"))

        b.branch(b.binary("icmp slt", left, integer(0)), look)

    def _branch(self, selector: Value, blocks: Sequence[Block], first: int) -> None:
        """Finds the block by bisection. Compared as unsigned, a negative selector is too large."""
        if len(blocks) == 1:
            return self._block(blocks[0])
        half = len(blocks) // 2
        self.b.branch(
            self.b.binary("icmp ult", selector, integer(first + half, "i32")),
            lambda: self._branch(selector, blocks[:half], first),
            lambda: self._branch(selector, blocks[half:], first + half),
        )
