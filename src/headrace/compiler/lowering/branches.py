"""If and Case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from headrace.compiler import ir
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering.carrying import Attempt, attempts, carrier, truth, with_leaves
from headrace.compiler.lowering.context import handles
from headrace.compiler.lowering.dense_lists import assemble, common_form, conformed, form_of, leaves
from headrace.compiler.values import UnsupportedError, Value
from headrace.core import dtypes
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph

if TYPE_CHECKING:
    from headrace.compiler.specialise import Specialiser

# Which result, and which of its leaves.
Slot = tuple[int, int]


@handles("If", "StatelessIf")
def _if(region: Specialiser, cond: Tensor, inputs: list[Tensor], **attrs: Any) -> list[Tensor]:
    index = OPS["Cast"](truth(cond), DstT=dtypes.int32)
    return _case(region, index, inputs, branches=(attrs["else_branch"], attrs["then_branch"]))


@handles("Case", "StatelessCase")
def _case(
    region: Specialiser,
    index: Value,
    inputs: list[Tensor],
    *,
    branches: Sequence[FuncGraph],
    **_: Any,
) -> list[Tensor]:
    if index.dims:
        raise UnsupportedError("its index is not a scalar")
    if (chosen := index.spec.constant) is not None:
        return region.call(branches[int(chosen) if 0 <= chosen < len(branches) else -1], inputs)
    amended: dict[Slot, Value] = {}
    for attempt in attempts(region):
        in_place = {slot: carrier(leaf, "Amended") for slot, leaf in amended.items()}
        swaps = {id(amended[slot]): held for slot, held in in_place.items()}
        given = [with_leaves(x, [swaps.get(id(leaf), leaf) for leaf in leaves(x)]) for x in inputs]
        results = []
        for branch in branches:
            with attempt.block():
                results.append(region.call(branch, given))
        amended = amended or _amended_inputs(inputs, results)
        if attempt.carries_all and len(in_place) == len(amended):
            break
    # After the branch a carrier holds its new value, but as a result it means the old one.
    old: dict[int, Any] = {id(in_place[slot]): leaf for slot, leaf in amended.items()}
    old |= {id(held): region.value_of(variable) for variable, held in attempt.carriers.items()}
    outputs, carriers = _merged(attempt, results, in_place, old)
    blocks = tuple(scope.block for scope in attempt.scopes)
    region.scope.block.steps.append(ir.Branch(index.buffer, blocks, attempt.results(carriers)))
    return outputs


def _merged(
    attempt: Attempt,
    results: Sequence[Sequence[Tensor]],
    in_place: dict[Slot, Value],
    old: dict[int, Value],
) -> tuple[list[Tensor], list[Value]]:
    """The outputs, and the carriers that hold the leaves on which the branches differ."""
    region, outputs = attempt.region, []
    carriers, choices = list(in_place.values()), []
    for number, options in enumerate(zip(*results, strict=True)):
        if all(option is options[0] for option in options):
            parts = [old.get(id(leaf), leaf) for leaf in leaves(options[0])]
            outputs.append(with_leaves(options[0], parts))
            continue
        form, alike, parts = reduce(common_form, map(form_of, options)), [], []
        for scope, option in zip(attempt.scopes, options, strict=True):
            with region.nested(scope):
                alike.append(leaves(conformed(region.writer("Branch"), option, form)))
        for place, (first, *others) in enumerate(zip(*alike, strict=True)):
            held = in_place.get((number, place))
            if all(leaf is first for leaf in others):
                held = old.get(id(first), first)
            else:
                if held is None or held.dims != first.dims:
                    held = Value.held_in(Buffer(first.dtype, first.dims, "Branch"), first.sizes)
                    carriers.append(held)
                choices.append((held, [first, *others]))
            parts.append(held)
        outputs.append(assemble(form, parts))
    for branch, scope in enumerate(attempt.scopes):
        attempt.close(scope, [(held, options[branch]) for held, options in choices])
    return outputs, carriers


def _amended_inputs(
    inputs: Sequence[Tensor], results: Sequence[Sequence[Tensor]]
) -> dict[Slot, Value]:
    """The inputs that a branch scatters into, if only one result comes of each.

    Such a result has to stay in the input's memory, or a loop around it would take quadratic time.
    """
    given = {leaf.made: leaf for x in inputs for leaf in leaves(x) if isinstance(leaf, Value)}
    slots: dict[Buffer, set[Slot]] = defaultdict(set)
    scattered = set()
    for outputs in results:
        for number, output in enumerate(outputs):
            for place, leaf in enumerate(leaves(output)):
                last = leaf.buffer if isinstance(leaf, Value) and leaf.dtype.is_numeric else None
                root = last
                while root is not None and root not in given:
                    root = root.base
                if root is not None:
                    slots[root].add((number, place))
                    scattered |= {root} - {last}
    return {
        min(own): given[root] for root, own in slots.items() if root in scattered and len(own) == 1
    }
