"""What gradients, forward mode and vectorisation all need to know of the ops that hold graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from headrace.core import dtypes
from headrace.core.op import Call
from headrace.core.registry import OPS
from headrace.core.spec import Spec
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.rerun import rerun
from headrace.graph.branches import call_case, call_if
from headrace.graph.carried import share_captures
from headrace.graph.func_graph import FuncGraph, trace
from headrace.graph.loops import call_while
from headrace.graph.operation import SymbolicTensor

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCH_OPS = ("If", "StatelessIf", "Case", "StatelessCase")
LOOP_OPS = ("While", "StatelessWhile")

# Stateful ops that change nothing.
READS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
)


def branches_of(call: Call) -> Sequence[FuncGraph]:
    attrs = call.attrs
    return attrs.get("branches") or (attrs["then_branch"], attrs["else_branch"])


def choose(
    like: Call, role: str, function: Callable[..., Sequence[Tensor]], options: Iterable[Any]
) -> list[Tensor]:
    """Branches as an If or Case does, to `function(option)` with one option for each branch."""
    pairs = zip(branches_of(like), options, strict=True)
    graphs = [
        trace(f"{role}_{old.name}", lambda o=option: list(function(o))) for old, option in pairs
    ]
    selector, inputs = like.inputs[0], share_captures(graphs)
    if "branches" in like.attrs:
        return call_case(selector, graphs, inputs, like.name)
    return call_if(selector, graphs[0], graphs[1], inputs, like.name)


def repeat(
    name: str,
    test: Callable[..., Any],
    step: Callable[..., Any],
    initial: Sequence[Tensor],
    specs: Sequence[Spec],
) -> list[Tensor]:
    """Adds a While op whose variables keep these Specs. Both functions take a list of them."""
    slots = [[replace(spec, value=None) for spec in specs]]
    cond, body = trace(f"{name}_cond", test, slots), trace(f"{name}_body", step, slots)
    captures = share_captures([body, cond])
    body.outputs += body.internal_captures
    return call_while(cond, body, [*initial, *captures])[: len(initial)]


class Loop:
    """A While call. Its inputs are either carried from pass to pass, or the same in every pass."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.cond: FuncGraph = call.attrs["cond"]
        self.body: FuncGraph = call.attrs["body"]
        pairs = enumerate(zip(self.body.inputs, self.body.outputs, strict=True))
        self.carried = [position for position, (x, y) in pairs if _original(y) is not x]

    def pick(self, items: Sequence[Any]) -> list[Any]:
        """Of one item for each input, those of the carried ones."""
        return [items[position] for position in self.carried]

    def spread(self, values: Sequence[Tensor]) -> list[Tensor]:
        """All the loop's inputs, given a list that begins with the carried ones."""
        return with_items(self.call.inputs, self.carried, values)

    def specs(self) -> list[Spec]:
        """What holds of each input in every pass."""
        return [slot.spec for slot in self.body.inputs]

    def test(self, values: Sequence[Tensor]) -> list[Tensor]:
        return rerun(self.cond, self.spread(values))

    def dependents(self, positions: Iterable[int]) -> set[int]:
        """These inputs, and those that come to depend on them differentiably as the loop runs."""
        found, sources = set(positions), influences(self.body)
        while more := {j for j in self.carried if j not in found and sources[j] & found}:
            found |= more
        return found


def with_items(items: Sequence[Any], positions: Sequence[int], values: Iterable[Any]) -> list[Any]:
    """A copy of the items, with the first values put at the positions."""
    result = list(items)
    for position, value in zip(positions, values, strict=False):
        result[position] = value
    return result


def _original(tensor: SymbolicTensor) -> SymbolicTensor:
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def influences(graph: FuncGraph) -> list[set[int]]:
    """For each output, the positions of the inputs from which a derivative may reach it."""
    bits = {id(x): 1 << i for i, x in enumerate(graph.inputs) if sums.differentiable(x)}
    for operation in graph.operations:
        reaching = 0
        for tensor in operation.inputs:
            reaching |= bits.get(id(tensor), 0)
        if reaching and operation.definition.differentiable:
            bits |= {id(y): reaching for y in operation.outputs if sums.differentiable(y)}
    masks = [bits.get(id(tensor), 0) for tensor in graph.outputs]
    return [{i for i in range(mask.bit_length()) if mask >> i & 1} for mask in masks]


class SteadyReads:
    """The reads in some graphs of variables that none of them changes.

    One read beside the op that calls the graphs gives the same value, so these need not be saved.
    """

    def __init__(self, graphs: Sequence[FuncGraph]) -> None:
        changed = set().union(*map(_changed_inputs, graphs))
        self._reads: dict[FuncGraph, list[tuple[Tensor, int]]] = {}
        for graph in graphs:
            steady = {key: at for key, at in _handles(graph).items() if at not in changed}
            reads = (op for op in graph.operations if op.type == "ReadVariableOp")
            self._reads[graph] = [
                (op.outputs[0], steady[id(op.inputs[0])])
                for op in reads
                if id(op.inputs[0]) in steady
            ]
        self.positions = sorted({at for reads in self._reads.values() for _, at in reads})

    def inside(self, graph: FuncGraph) -> list[Tensor]:
        return [tensor for tensor, _ in self._reads[graph]]

    def outside(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Reads the variables, whose handles are among the graphs' inputs."""
        handles = (inputs[position] for position in self.positions)
        return [OPS["ReadVariableOp"](x, dtype=sums.gradient_spec(x).dtype) for x in handles]

    def paired(self, graph: FuncGraph, values: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each read inside the graph, with the one from outside."""
        by_position = dict(zip(self.positions, values, strict=True))
        return [(tensor, by_position[at]) for tensor, at in self._reads[graph]]


def _handles(graph: FuncGraph) -> dict[int, int]:
    """By the id of each handle that is an input or a copy of one, that input's position."""
    origins = {id(x): i for i, x in enumerate(graph.inputs) if x.dtype is dtypes.resource}
    for operation in graph.operations:
        if operation.type in ("Identity", "IdentityN", *LOOP_OPS):
            pairs = zip(operation.inputs, operation.outputs, strict=True)
            origins |= {id(y): origins[id(x)] for x, y in pairs if id(x) in origins}
    return origins


def _changed_inputs(graph: FuncGraph) -> set[int]:
    origins, changed = _handles(graph), set()
    for operation in graph.operations:
        if not operation.stateful or operation.type in READS:
            continue
        used = operation.inputs
        if operation.called:
            passed = used[len(used) - len(operation.called[0].inputs) :]
            used = tuple(passed[i] for inner in operation.called for i in _changed_inputs(inner))
        for tensor in used:
            if id(tensor) in origins:
                changed.add(origins[id(tensor)])
            elif tensor.dtype is dtypes.resource:
                # A handle of unknown origin may be any of them.
                return set(origins.values())
    return changed


def has_effects(graph: FuncGraph) -> bool:
    """Whether the graph does more with state than read it."""
    return graph.stateful and any(
        any(map(has_effects, op.called)) if op.called else op.type not in READS
        for op in graph.operations
        if op.stateful
    )
