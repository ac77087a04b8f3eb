"""The nodes of a graph, and the tensors that they will produce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from headrace.core.op import Op
from headrace.core.registry import HOOKS
from headrace.core.signature import Attrs
from headrace.core.source import Place, user_place
from headrace.core.spec import Array, Spec, dims_of
from headrace.core.tensor import Tensor

if TYPE_CHECKING:
    from headrace.graph.func_graph import FuncGraph
    from headrace.graph.graph import Graph

# The attribute by which an IdentityN call has a rule of its own, in the form of `Op.gradients`.
OWN_RULE = "_gradient"
_READ_ONLY_SHAPES = frozenset({"Rank", "Shape", "ShapeN", "Size"})


class SymbolicTensor(Tensor):
    """An output of an operation in a graph."""

    __slots__ = ("op", "spec", "value_index")

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        self.op, self.value_index, self.spec, self.dtype = op, value_index, spec, spec.dtype

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    @property
    def device(self) -> str:
        return self.op.device

    @property
    def _array(self) -> Array:
        raise TypeError(self.out_of_scope())

    def out_of_scope(self) -> str:
        """The message for a use of this tensor outside its graph."""
        made = f"\n  It was made at {self.op.place}" if self.op.place else ""
        return (
            f"{self!r} is out of scope: it belongs to {self.graph}, and has no value outside it. "
            f"Return it from the function that made it, or keep it in a tf.Variable.{made}"
        )

    @property
    def settled_spec(self) -> Spec:
        pending = [self] if self.graph.is_prunable else []
        while pending:
            tensor = pending.pop()
            if tensor.spec.value is not None and self.graph.is_feedable(tensor):
                self.graph.prevent_feeding(tensor)
                pending += () if tensor.op.type in _READ_ONLY_SHAPES else tensor.op.inputs
        return self.spec

    def set_shape(self, shape: Any) -> None:
        self.spec = replace(self.spec, dims=dims_of(self.shape.merge_with(shape)))

    def consumers(self) -> list[Operation]:
        """The operations that take this tensor as an input."""
        return self.graph.consumers_of(self)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The value, computed in the given session or the default one."""
        return HOOKS["run_in_session"](self, feed_dict, session)

    # Outside functions, tensors are the keys of feed dictionaries, so they compare by identity.
    def __eq__(self, other: object) -> Any:
        return super().__eq__(other) if self.graph.compares_elements else self is other

    def __ne__(self, other: object) -> Any:
        return super().__ne__(other) if self.graph.compares_elements else self is not other

    def __hash__(self) -> int:
        return super().__hash__() if self.graph.compares_elements else id(self)

    def __copy__(self) -> SymbolicTensor:
        return self

    def __deepcopy__(self, memo: Any) -> SymbolicTensor:
        return self

    def __str__(self) -> str:
        shape = "" if self.shape.rank is None else f", shape={self.shape}"
        device = f", device={self.device}" if self.device else ""
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name}{device})'

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


class Operation:
    """A node of a graph: an op, its flat inputs and its attributes."""

    control_inputs: Sequence[Operation] = ()
    device = ""

    def __init__(
        self,
        graph: Graph,
        name: str,
        definition: Op,
        inputs: Sequence[SymbolicTensor],
        attrs: Attrs,
        specs: Sequence[Spec],
        called: Sequence[FuncGraph] = (),
    ) -> None:
        self.graph, self.name, self.definition, self.attrs = graph, name, definition, attrs
        self.inputs = tuple(inputs)
        self.outputs = [SymbolicTensor(self, index, spec) for index, spec in enumerate(specs)]
        self.place: Place | None = user_place()
        # The graphs among the attributes.
        self.called = called
        # Whether the op, or one in a graph that it calls, has effects or hidden state.
        self.stateful: bool = any(f.stateful for f in called) if called else definition.stateful

    @property
    def type(self) -> str:
        return self.definition.name

    @property
    def node_def(self) -> Any:
        from headrace.graph import exporting

        return exporting.node_def(self)

    @property
    def op_def(self) -> Any:
        from headrace.graph import exporting

        return exporting.op_def(self.definition.signature, self.definition.stateful)

    def get_attr(self, name: str) -> Any:
        """An attribute as a GraphDef holds it: text is bytes, and shapes and tensors are protos."""
        from headrace.graph.attr_values import plain_value

        if name not in (attr := self.node_def.attr):
            raise ValueError(f"{self!r} has no attribute {name!r}, only {', '.join(sorted(attr))}.")
        return plain_value(attr[name])

    def values(self) -> tuple[SymbolicTensor, ...]:
        return tuple(self.outputs)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Runs the operation in the given session or the default one."""
        HOOKS["run_in_session"](self, feed_dict, session)

    def __str__(self) -> str:
        return str(self.node_def)

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"
