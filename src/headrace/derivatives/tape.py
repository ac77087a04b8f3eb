"""Reverse mode: the tape, which records op calls, and the pass that walks back over them.

A tape holds the inputs of each call, but its result only weakly. Whatever a gradient can reach is
an input of a later call or the target itself, so nothing needed is lost; and a result that the
program drops takes its record, and then its inputs' records, with it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeAlias
from weakref import ref

from headrace.core.op import Call, Op, dispatch
from headrace.core.registry import HOOKS
from headrace.core.state import Interceptor, remove, state, using_stack
from headrace.core.tensor import DeviceTensor, Tensor, executing_eagerly
from headrace.derivatives import sums
from headrace.derivatives.sums import DIFFERENTIABLE, Gradient, Total
from headrace.graph.operation import OWN_RULE, SymbolicTensor
from headrace.ops import movement

Grads: TypeAlias = Sequence[Tensor | None]

# `rule(backward, call, outputs, grads)` adds to the totals of the inputs that the pass wants.
Rule: TypeAlias = Callable[["Backward", Call, Sequence[Tensor], Grads], None]

# By op name, what a tape does instead of running and recording the call as it is.
RECORDERS: dict[str, Callable[[Tape, Call], Sequence[Tensor]]] = {}

# By op name, rules that take the place of an op's own because they work on the running totals.
RULES: dict[str, Rule] = {}

# The same, for passes that are part of a loop's gradient.
LOOP_RULES: dict[str, Rule] = {}

# These hand their gradient on as it is, even as slices.
_TRANSPARENT = frozenset({"Identity", "ReadVariableOp"})

_clock = itertools.count()


class Rewriter(Interceptor):
    """An interceptor that changes gradients, and so stays above the tapes that start under it."""


class Differentiator(Interceptor):
    """A tape or a forward accumulator."""

    def __init__(self) -> None:
        self.started = next(_clock)

    def start(self) -> None:
        self.started = next(_clock)
        stack = state.stack
        depth = len(stack)
        while depth and isinstance(stack[depth - 1], Rewriter):
            depth -= 1
        state.stack = (*stack[:depth], self, *stack[depth:])

    def stop(self) -> None:
        remove(self)

    def resumed(self) -> AbstractContextManager[None]:
        """A block whose ops it sees, even while it is handling a call."""
        return using_stack(*state.stack, self)

    def adopt(self, step: Step, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Copies of a step's outputs, whose dependence on its inputs is known here."""
        raise NotImplementedError


class Step:
    """A call with several outputs or a special rule.

    The rule may need outputs that the program drops or never sees. So the step holds them all, and
    the program gets copies: the step lives as long as any of these does.
    """

    __slots__ = ("call", "made", "outputs", "rule", "tape_started")

    def __init__(self, tape: Tape, call: Call, outputs: Sequence[Tensor], rule: Rule) -> None:
        self.call, self.outputs, self.rule = call, outputs, rule
        self.tape_started, self.made = tape.started, next(_clock)

    def visible_outputs(self) -> Sequence[Tensor]:
        """The outputs, in a form that every differentiator that saw the call can follow.

        Those that lay beneath the tape saw the outputs themselves. The others saw only copies.
        """
        outputs, stack = self.outputs, state.stack
        for depth, other in enumerate(stack):
            if isinstance(other, Differentiator) and self.tape_started <= other.started < self.made:
                with using_stack(*stack[:depth]):
                    outputs = other.adopt(self, outputs)
        return outputs


class Record(ref):
    """A weak reference to a tensor, with its id and the call that made it."""

    __slots__ = ("call", "key")
    call: Call
    key: int


class StepRecord(Record):
    """The Record of an output of a Step."""

    __slots__ = ("position", "step")
    position: int
    step: Step


# What made a tensor that is watched.
NO_CALL = Call(movement.identity, (), {})


class Tape(Differentiator):
    """Records the calls that depend on watched tensors."""

    def __init__(self, watches_variables: bool = False) -> None:
        super().__init__()
        self.watches_variables = watches_variables
        self.variables: dict[int, Any] = {}
        # By the id of each tensor that depends on a watched one, in the order they were made.
        self.records: dict[int, Record] = {}
        self._watched: list[Tensor] = []
        records = self.records
        self._forget: Callable[[Any], Any] = lambda record: records.pop(record.key, None)

    @staticmethod
    def watching(tensors: Iterable[Tensor]) -> Tape:
        tape = Tape()
        for tensor in tensors:
            tape.watch(tensor)
        return tape

    def __del__(self) -> None:
        # The records' callbacks refer to the table, and that cycle must not wait for the collector.
        self.clear()

    def clear(self) -> None:
        self.records.clear()
        self._watched.clear()

    def tracks(self, tensor: Tensor) -> bool:
        return id(tensor) in self.records

    def watch(self, tensor: Tensor) -> None:
        if id(tensor) not in self.records and sums.differentiable(tensor):
            self._watched.append(tensor)
            self._enter(Record(tensor), tensor, NO_CALL)

    def watch_variable(self, variable: Any) -> None:
        self.variables[id(variable)] = variable
        self.watch(variable.handle)

    def variable_used(self, variable: Any) -> None:
        if self.watches_variables and id(variable) not in self.variables and variable.trainable:
            self.watch_variable(variable)

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        records = self.records
        for tensor in call.inputs:
            if id(tensor) in records:
                break
        else:
            return dispatch(call)
        op = call.op
        if op.name in RECORDERS:
            return tuple(RECORDERS[op.name](self, call))
        if not op.differentiable:
            return dispatch(call)
        if op.stateful and must_be_expanded(op):
            with self.resumed():
                return expand(call)
        return self.note(call, dispatch(call))

    def note(self, call: Call, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Records an ordinary call that has run, and returns its outputs."""
        if len(outputs) != 1:
            return tuple(self.record(call, outputs, apply_rule))
        (output,) = outputs
        if output.dtype in DIFFERENTIABLE:
            self._enter(Record(output, self._forget), output, call)
        return outputs

    def _enter(self, record: Record, tensor: Tensor, call: Call) -> None:
        record.call = call
        record.key = key = id(tensor)
        self.records[key] = record

    def record(
        self, call: Call, outputs: Sequence[Tensor], rule: Rule, shown: int | None = None
    ) -> list[Tensor]:
        """Records a call that has run, and returns its outputs, or the first `shown` of them."""
        # In a graph, hidden outputs may be saved for the gradient of an enclosing call or loop.
        recorded = outputs[:shown] if executing_eagerly() else outputs
        return self._hand_out(Step(self, call, outputs, rule), recorded)[:shown]

    def adopt(self, step: Step, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not any(map(self.tracks, step.call.inputs)):
            return outputs
        # A graph's tensors would be handed out as they are, and these may have records already.
        return self._hand_out(step, [copy(tensor) for tensor in outputs])

    def _hand_out(self, step: Step, outputs: Sequence[Tensor]) -> list[Tensor]:
        results = list(outputs)
        for position, tensor in enumerate(outputs):
            if sums.differentiable(tensor):
                if not isinstance(tensor, SymbolicTensor):
                    results[position] = tensor = copy(tensor)
                record = StepRecord(tensor, self._forget)
                record.step, record.position = step, position
                self._enter(record, tensor, step.call)
        return results

    def gradients(
        self, seeds: Iterable[tuple[Tensor, Any]], sources: Sequence[Tensor], consume: bool = False
    ) -> list[Gradient | None]:
        """The gradient of each source, from pairs of a target and its gradient or None for ones."""
        backward = Backward(self, sources)
        for target, seed in seeds:
            if backward.wants(target):
                backward.add(target, sums.filled(target, 1) if seed is None else seed)
        if consume:
            self.clear()
        return backward.run()


def copy(tensor: Tensor) -> Tensor:
    """Another tensor with the same value, on the same device."""
    call = Call(movement.identity, (tensor,), {})
    if not isinstance(tensor, DeviceTensor):
        return dispatch(call)[0]
    with HOOKS["device_scope"](tensor.device):
        return dispatch(call)[0]


class Backward:
    """One pass from targets to sources. It lets go of each call once it is past it.

    surveying: the pass only serves to find what gradients may need, so rules that fail are skipped.
    in_loop: it is part of a loop's gradient, where adding a dense tensor for each slice costs
        time quadratic in the trip count.
    """

    def __init__(
        self, tape: Tape, sources: Sequence[Tensor], surveying: bool = False, in_loop: bool = False
    ) -> None:
        self.sources, self.surveying, self.in_loop = sources, surveying, in_loop
        self.totals: dict[int, Total] = {}
        self.skipped = False
        # The ids of the sources, and of the tensors that depend on one.
        self.useful = useful = {id(source) for source in sources if tape.tracks(source)}
        # In the order they were made, those tensors and what made each. A Step comes before its
        # outputs, with None for the tensor.
        self._tensors: list[Any] = []
        self._makers: list[Call | StepRecord | Step] = []
        steps = set()
        for key, record in tape.records.copy().items():
            for tensor in record.call.inputs:
                if id(tensor) in useful:
                    break
            else:
                continue
            if (output := record()) is None:
                continue
            if type(record) is StepRecord and record.step not in steps:
                steps.add(record.step)
                self._tensors.append(None)
                self._makers.append(record.step)
            useful.add(key)
            self._tensors.append(output)
            self._makers.append(record if type(record) is StepRecord else record.call)

    @staticmethod
    def towards(sources: Sequence[Tensor]) -> Backward:
        """A pass over no calls, for a rule to be applied to."""
        return Backward(Tape.watching(sources), sources)

    def wants(self, tensor: Tensor) -> bool:
        return id(tensor) in self.useful

    def add(self, tensor: Tensor, part: Any) -> None:
        """Adds to the tensor's gradient, unless the part is None or the gradient is not wanted."""
        if part is not None and (key := id(tensor)) in self.useful:
            self.totals[key] = sums.add(self.totals.get(key), part)

    def underlying(self, tensor: Tensor) -> Tensor:
        """In a loop, the tensor or variable that this copies, whose total is the carried one."""
        while (
            self.in_loop and isinstance(tensor, SymbolicTensor) and tensor.op.type in _TRANSPARENT
        ):
            tensor = tensor.op.inputs[0]
        return tensor

    def take(self, tensor: Tensor) -> Tensor | None:
        """Removes the tensor's gradient so far, for a rule that will put back a larger one."""
        total = self.totals.pop(id(tensor), None)
        return None if total is None else sums.dense(total)

    def run(self) -> list[Gradient | None]:
        totals, tensors, makers = self.totals, self._tensors, self._makers
        sources = {id(source) for source in self.sources}
        found: dict[int, Gradient | None] = {}
        gathered: dict[Step, list[Tensor | None]] = {}
        while makers:
            output, maker = tensors.pop(), makers.pop()
            if type(maker) is Step and maker in gathered:
                self._apply(maker.rule, maker.call, maker.visible_outputs(), gathered.pop(maker))
            if (total := totals.pop(key := id(output), None)) is None:
                continue
            if key in sources:
                found[key] = sums.settled(total)
            if type(maker) is Call:
                self._propagate(maker, output, total)
            elif type(maker) is StepRecord:
                if maker.step not in gathered:
                    gathered[maker.step] = [None] * len(maker.step.outputs)
                grads = gathered[maker.step]
                grads[maker.position] = sums.dense(sums.add(grads[maker.position], total))
        found |= {key: sums.settled(totals[key]) for key in sources & totals.keys()}
        return [found.get(id(source)) for source in self.sources]

    def _propagate(self, call: Call, output: Tensor, total: Total) -> None:
        """Does what `apply_rule` would, in fewer steps for the commonest kinds of op."""
        inputs, attrs, totals, useful = call.inputs, call.attrs, self.totals, self.useful
        if call.op.name in _TRANSPARENT:
            self.add(inputs[0], total)
            return
        grad = sums.dense(total) if isinstance(total, list) else total
        rules = _rules_by_position(call.op)
        if rules is None or self.surveying or self.in_loop:
            self._apply(apply_rule, call, (output,), (grad,))
            return
        for position, rule in rules:
            if (key := id(inputs[position])) in useful:
                part = rule(grad, output, *inputs, **attrs)
                if key not in totals and isinstance(part, Tensor):
                    totals[key] = part
                elif part is not None:
                    totals[key] = sums.add(totals.get(key), part)

    def _apply(self, rule: Rule, call: Call, outputs: Sequence[Tensor], grads: Grads) -> None:
        try:
            rule(self, call, outputs, grads)
        except Exception:
            if not self.surveying:
                raise
            self.skipped = True


def expand(call: Call) -> tuple[Tensor, ...]:
    """Runs a composite op's body in its place."""
    assert call.op.body is not None
    return tuple(call.op.apply(call.op.body, call.inputs, call.attrs))


def must_be_expanded(op: Op) -> bool:
    """Whether the op's gradient is that of a body which, having effects, cannot be run again."""
    has_rule = op.input_gradients or op.joint_gradient or not op.differentiable
    return op.stateful and op.body is not None and not has_rule


@cache
def _rules_by_position(op: Op) -> list[tuple[int, Callable[..., Any]]] | None:
    """Each input's rule, if the op has no lists and nothing but such rules."""
    signature = op.signature
    plain = signature.single and not signature.takes_lists and op.name not in RULES
    if not plain or not op.input_gradients:
        return None
    rules, args = op.input_gradients, enumerate(signature.inputs)
    return [(position, rules[arg.name]) for position, arg in args if arg.name in rules]


def apply_rule(backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads) -> None:
    """The Rule of any call that holds no graph."""
    rule = LOOP_RULES.get(call.op.name) if backward.in_loop else None
    (rule or RULES.get(call.op.name, apply_op_rule))(backward, call, outputs, grads)


def apply_op_rule(backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads) -> None:
    """The Rule that follows from the op's definition."""
    op = call.op
    wanted = [backward.wants(tensor) for tensor in call.inputs]
    if (joint := call.attrs.get(OWN_RULE, op.joint_gradient)) is not None:
        parts = joint(call, outputs, grads, wanted)
    elif op.input_gradients:
        parts = _by_input_rules(call, outputs, grads, wanted)
    elif op.body is not None:
        parts = _by_body(call, grads, wanted)
    else:
        raise LookupError(
            f"The op {op.name} has no gradient. If none is needed, pass its result through "
            "tf.stop_gradient; otherwise supply one with tf.custom_gradient."
        )
    for tensor, part in zip(call.inputs, parts, strict=True):
        backward.add(tensor, part)


def with_zeros(grads: Grads, outputs: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients, with zeros for the outputs that could have had one."""
    return [
        sums.zeros(output) if grad is None and sums.differentiable(output) else grad
        for grad, output in zip(grads, outputs, strict=True)
    ]


def _by_input_rules(
    call: Call, outputs: Sequence[Tensor], grads: Grads, wanted: Sequence[bool]
) -> list[Any]:
    signature, attrs = call.op.signature, call.attrs
    grad = signature.group_outputs(with_zeros(grads, outputs), attrs)
    arguments = grad, signature.group_outputs(outputs, attrs)
    arguments += tuple(signature.group_inputs(call.inputs, attrs))
    parts: list[Any] = [None] * len(call.inputs)
    end = len(parts)
    # The last input goes first. An update such as TensorListSetItem reads its item's gradient from
    # a buffer that its first input's gradient overwrites, and in this order needs no copy of it.
    for arg in reversed(signature.inputs):
        start, rule = end - arg.length(attrs), call.op.input_gradients.get(arg.name)
        if rule is not None and any(wanted[start:end]):
            part = rule(*arguments, **signature.keywords(attrs))
            if part is not None:
                parts[start:end] = [part] if arg.count is None else part
        end = start
    return parts


def _by_body(call: Call, grads: Grads, wanted: Sequence[bool]) -> list[Any]:
    sources = {id(x): x for x, want in zip(call.inputs, wanted, strict=True) if want}
    tape = Tape.watching(sources.values())
    with tape.resumed():
        outputs = expand(call)
    seeds = [(y, grad) for y, grad in zip(outputs, grads, strict=True) if grad is not None]
    found = dict(zip(sources, tape.gradients(seeds, [*sources.values()], True), strict=True))
    # A tensor that is passed twice gets its whole gradient once.
    return [found.pop(id(tensor), None) for tensor in call.inputs]


def without(interceptor: Interceptor) -> AbstractContextManager[None]:
    """A block in which the interceptor sees nothing."""
    return using_stack(*(other for other in state.stack if other is not interceptor))
