"""TF_AddGradients: imports what the targets depend on, differentiates, and adds the new nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.capi import shapes
from headrace.capi.graph_defs import CImportOptions, import_into
from headrace.capi.graphs import CGraph, COperation, Output, unique, upstream
from headrace.capi.handles import Raw, required, write_array
from headrace.capi.headers import C_API
from headrace.capi.operations import editing
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.state import using_stack
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.formats.versions import GRAPH_DEF_VERSION
from headrace.graph import exporting
from headrace.graph.attr_values import AttrValue
from headrace.graph.nodes import CONTROL, Ref
from headrace.graph.operation import Operation, SymbolicTensor


class _Differentiation:
    """The Python graph of what some tensors depend on, and the way back from it."""

    def __init__(self, graph: CGraph, tensors: Sequence[Output]) -> None:
        def is_given(output: Output) -> bool:
            return output.type > REF_OFFSET or output.oper.op_def is None

        self.graph = graph
        self.opers = upstream(
            [output.oper for output in tensors],
            is_done=lambda oper: any(map(is_given, oper.outputs())),
        )
        used = [*tensors, *(source for oper in self.opers for source in oper.inputs)]
        self._given = {x: shapes.spec_of(x) for x in used if x.oper not in self.opers}
        self.builder = graph.imported(self.opers, self._given)
        values = self.builder.values
        # By the identity of a Python tensor or operation, what it is in the C graph.
        self._originals = {id(self.tensor(output)): output for output in self._given}
        for oper in self.opers:
            for output in *oper.outputs(), Output(oper, CONTROL):
                if (value := values.get(output.ref())) is not None:
                    self._originals.setdefault(id(value), output)
        self._effects = [
            (oper, operation)
            for oper in self.opers
            if (operation := values.get(Ref(oper.name, CONTROL))) and operation.stateful
        ]

    def tensor(self, output: Output) -> SymbolicTensor:
        if (tensor := self.builder.values.get(output.ref(self._given))) is None:
            raise InvalidArgumentError(f"'{output}' is inside a loop or branch.")
        return tensor

    def take_back(self, tensors: Sequence[SymbolicTensor], prefix: str) -> list[Output]:
        """Adds to the C graph what these tensors need and it lacks."""
        # The tape replaces a call by one that also returns what its gradient needs. If the call
        # has effects it must not run twice, so its node is left to hand on the new one's results.
        replaced = [(oper, new) for oper, new in self._effects if not new.stateful]
        wanted = [*tensors, *(source for _, new in replaced for source in new.inputs)]
        options = CImportOptions(prefix)
        graph_def = exporting.GraphDef(versions={"producer": GRAPH_DEF_VERSION})

        def ref(value: SymbolicTensor | Operation) -> Ref:
            if (original := self._originals.get(id(value))) is not None:
                options.mapped[original.ref([original])] = original
                return original.ref([original])
            if isinstance(value, Operation):
                return Ref(value.name, CONTROL)
            return Ref(value.op.name, value.value_index)

        new = self._new_operations(wanted)
        for operation in new:
            graph_def.node.append(exporting.node_def(operation))
            sources: list[Any] = [*operation.inputs, *operation.control_inputs]
            graph_def.node[-1].input[:] = [str(ref(source)) for source in sources]
        called = exporting.with_callees(f for operation in new for f in operation.called)
        known = self.graph.library.definitions
        missing = [function for function in called if function.function_name not in known]
        graph_def.library.function.extend(map(exporting.function_def, missing))
        options.return_outputs = list(map(ref, wanted))
        outputs = iter(import_into(self.graph, graph_def, options, check_shapes=False).outputs)
        results = [next(outputs) for _ in tensors]
        for oper, operation in replaced:
            _hand_on(oper, [next(outputs) for _ in operation.inputs])
        return results

    def _new_operations(self, tensors: Sequence[SymbolicTensor]) -> list[Operation]:
        pending: list[Any] = list(tensors)
        needed = set()
        while pending:
            if id(value := pending.pop()) not in self._originals:
                operation = value if isinstance(value, Operation) else value.op
                if operation not in needed:
                    needed.add(operation)
                    pending += *operation.inputs, *operation.control_inputs
        return [operation for operation in self.builder.graph.operations if operation in needed]


def _hand_on(oper: COperation, results: list[Output]) -> None:
    with editing(oper.graph, oper):
        oper.node.op, oper.op_def = "IdentityN", oper.graph.op_def("IdentityN")
        oper.node.ClearField("attr")
        oper.node.attr["T"].CopyFrom(AttrValue(list={"type": oper.types}))
        oper.connect(results, [])


def _gradients(
    graph: CGraph, prefix: str, ys: list[Output], xs: list[Output], seeds: list[Output] | None
) -> list[Output | None]:
    from headrace.derivatives.symbolic import tape_between

    graph.own(*(output.oper for output in (*ys, *xs, *(seeds or ()))))
    reached = upstream(y.oper for y in ys)
    if apart := [x for x in xs if x.oper not in reached]:
        raise InvalidArgumentError(f"No target depends on '{apart[0]}', so it has no gradient.")
    work = _Differentiation(graph, [*ys, *xs, *(seeds or ())])
    targets, sources = list(map(work.tensor, ys)), list(map(work.tensor, xs))
    starts = [None] * len(ys) if seeds is None else list(map(work.tensor, seeds))
    with using_stack(work.builder.graph):
        tape = tape_between(work.builder.graph, targets, sources)
        try:
            grads = tape.gradients(list(zip(targets, starts, strict=True)), sources)
        except LookupError as error:
            raise NotFoundError(str(error)) from None
        dense = [work.builder.graph.capture(convert(grad)) for grad in grads if grad is not None]
    outputs = iter(work.take_back(dense, prefix))
    return [None if grad is None else next(outputs) for grad in grads]


_ARGUMENTS = (
    "TF_Output y[ny], int ny, TF_Output x[nx], int nx, TF_Output dx[ny], TF_Status* status, "
    "TF_Output* dy"
)


@C_API.function(f"void TF_AddGradientsWithPrefix(TF_Graph* g, const char* prefix, {_ARGUMENTS})")
@C_API.function(f"void TF_AddGradients(TF_Graph* g, {_ARGUMENTS})")
def add_gradients(
    g: CGraph,
    y: list[Output],
    x: list[Output],
    dx: list[Output] | None,
    dy: Raw,
    *,
    prefix: str | None = None,
) -> None:
    """Adds the gradient of the sum of `y` for each `x`, and writes them in `dy`. `dx` is NULL, or
    has a weight for each `y`. The new nodes go in the scope `prefix`, by default "gradients".
    """
    required(dy, "dy")
    with g.lock:
        if prefix is not None and g.is_taken(prefix):
            raise InvalidArgumentError(f"The graph already has the name or scope {prefix!r}.")
        grads = _gradients(g, prefix or unique("gradients", g.is_taken), y, x, dx)
    write_array(dy, [(0, -1) if grad is None else grad.to_c() for grad in grads])
