"""What is known of a graph's tensors before it runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from headrace.capi.graphs import CGraph, COperation, Output, upstream
from headrace.capi.handles import Raw, read_array, write_array
from headrace.capi.headers import C_API
from headrace.composites.list_value import common_spec
from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec, dims_of
from headrace.formats.protos import Message, message_class
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.formats.tensors import decode_dtype, encode_shape
from headrace.graph.nodes import Node, Ref, by_name, in_order
from headrace.graph.resolving import known_dtype

HandleData = message_class("registry", "CppShapeInferenceResult.HandleData")

# A larger value decides no shape, and keeping it would double the memory of a model's weights.
_MOST_KEPT = 1 << 10
_HANDING_ON = {"Switch", "Exit", "NextIteration", "LoopCond", "ControlTrigger"}


def shape_from(dims: Raw, count: int) -> TensorShape:
    """A shape as C gives it, with -1 for an open rank or size."""
    if count == -1:
        return TensorShape(None)
    return TensorShape([None if size == -1 else size for size in read_array(dims, count, "dims")])


def sizes_of(shape: TensorShape) -> list[int]:
    return [-1 if size is None else size for size in shape] if shape.rank else []


def spec_of(output: Output) -> Spec:
    with output.oper.graph.lock:
        infer([output.oper])
        assert output.oper.specs is not None
        return output.oper.specs[output.port]


def infer(opers: Iterable[COperation]) -> None:
    """Sets the `specs` of the operations, and first of those that they depend on."""
    pending = {o.name: o for o in upstream(opers, is_done=lambda oper: oper.specs is not None)}
    nodes = (Node(n, o.node.op, [x.ref() for x in o.inputs]) for n, o in pending.items())
    for node in in_order(by_name(nodes)):
        pending[node.name].specs = inferred(pending[node.name])


def inferred(oper: COperation) -> list[Spec]:
    """Raises InvalidArgumentError for inputs or attributes that the op is sure to refuse."""
    unknown = [Spec(output.dtype, None) for output in oper.outputs()]
    if oper.op_def is None or any(_is_open(oper, name) for name in oper.node.attr):
        return unknown
    inputs = [
        source.oper.specs[source.port]
        if source.oper.specs and source.oper.op_def
        else Spec(known_dtype(number) or dtypes.variant, None)
        for source, number in zip(oper.inputs, oper.input_types(), strict=True)
    ]
    with oper.blamed():
        if (specs := _of_old_op(oper, [replace(x, value=None) for x in inputs])) is not None:
            return specs or unknown
    try:
        values = oper.graph.imported([oper], dict(zip(oper.inputs, inputs, strict=True))).values
    except ValueError as error:
        raise InvalidArgumentError(str(error).replace("Cannot import", "Cannot add", 1)) from None
    found = (values.get(Ref(oper.name, port)) for port in range(len(unknown)))
    return [
        _lightened(tensor.spec) if tensor is not None and tensor.dtype is open_.dtype else open_
        for tensor, open_ in zip(found, unknown, strict=True)
    ]


def _is_open(oper: COperation, attr_name: str) -> bool:
    """Whether it is a placeholder, or names a function that only an eager context may have."""
    value = oper.node.attr[attr_name]
    functions = () if attr_name.startswith("_") else (value.func, *value.list.func)
    names = {function.name for function in functions} - {""}
    return bool(value.placeholder or names - oper.graph.library.definitions.keys())


def _lightened(spec: Spec) -> Spec:
    return (
        spec if spec.value is None or spec.value.size <= _MOST_KEPT else replace(spec, value=None)
    )


def _of_old_op(oper: COperation, inputs: Sequence[Spec]) -> list[Spec] | None:
    """For the ops that cannot be imported alone. An empty list says that nothing is known."""
    kind, attr, scalar = Node("", oper.node.op, []).kind, oper.node.attr, TensorShape([])
    if kind in ("Switch", "LoopCond"):
        inputs[-1].shape.assert_is_compatible_with(scalar)
    if kind in _HANDING_ON:
        return list(inputs[:1]) * len(oper.types)
    if kind == "Enter":
        return list(inputs) if attr["is_constant"].b else []
    if kind == "Merge":
        return [reduce(common_spec, inputs), Spec(dtypes.int32, ())]
    if kind == "IsVariableInitialized":
        return [Spec(dtypes.bool, ())]
    if not oper.types or oper.types[0] < REF_OFFSET:
        return None
    if kind in ("Variable", "VariableV2"):
        if "shape" not in attr:
            raise ValueError("it lacks the attribute shape.")
        shape = TensorShape(attr["shape"].shape)
        is_open = kind == "Variable" and shape == scalar
        return [] if is_open else [Spec.of(Output(oper, 0).dtype, shape)]
    if kind == "Assign" and not attr["validate_shape"].b:
        return [inputs[1]]
    return [_merged(inputs[0], inputs[1].shape) if kind.startswith("Assign") else inputs[0]]


def _merged(spec: Spec, shape: TensorShape) -> Spec:
    return replace(spec, dims=dims_of(spec.shape.merge_with(shape)))


def _own_spec(graph: CGraph, output: Output) -> Spec:
    graph.own(output.oper)
    return spec_of(output)


def _set_spec(output: Output, spec: Spec) -> None:
    assert output.oper.specs is not None
    output.oper.specs[output.port] = spec


@C_API.function(
    "void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, "
    "int num_dims, TF_Status* status)"
)
def set_tensor_shape(graph: CGraph, output: Output, dims: Raw, num_dims: int) -> None:
    """Adds to what is known of a shape. -1 stands for an open size, or as `num_dims` for any."""
    with graph.lock:
        _set_spec(output, _merged(_own_spec(graph, output), shape_from(dims, num_dims)))


@C_API.function(
    "int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status)", failed=-1
)
def tensor_num_dims(graph: CGraph, output: Output) -> int:
    """The rank, or -1 if it is open."""
    rank = _own_spec(graph, output).rank
    return -1 if rank is None else rank


@C_API.function(
    "void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, "
    "TF_Status* status)"
)
def tensor_shape(graph: CGraph, output: Output, dims: Raw, num_dims: int) -> None:
    """Writes the sizes, with -1 for an open one. `num_dims` must be the rank."""
    if num_dims != (rank := tensor_num_dims(graph, output)):
        raise InvalidArgumentError(f"'{output}' has rank {rank}, but num_dims is {num_dims}.")
    write_array(dims, sizes_of(spec_of(output).shape), "dims")


@C_API.function("TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph, TF_Output output)")
def handle_shape_and_type(graph: CGraph, output: Output) -> bytes | None:
    """A HandleData that describes what a resource or variant holds, or NULL if that is unknown."""
    if (held := _own_spec(graph, output).contents) is None:
        return None
    item: Message = {"dtype": held.dtype.as_datatype_enum, "shape": encode_shape(held.shape)}
    return HandleData(is_set=True, shape_and_type=[item]).SerializeToString()


@C_API.function(
    "void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output, const void proto[proto_len], "
    "size_t proto_len, TF_Status* status)"
)
def set_handle_shape_and_type(graph: CGraph, output: Output, proto: bytes) -> None:
    """Says what a resource or variant holds, by a HandleData with at most one entry."""
    held = [
        Spec.of(decode_dtype(item.dtype), TensorShape(item.shape))
        for item in HandleData.FromString(proto).shape_and_type
    ]
    if len(held) > 1:
        raise NotImplementedError("A handle with several shapes and types is not implemented.")
    with graph.lock:
        _set_spec(output, replace(_own_spec(graph, output), contents=held[0] if held else None))


@C_API.function("void TF_SetRequireShapeInferenceFns(TF_Graph* graph, bool require)")
def require_shape_rules(graph: CGraph) -> None:
    """Makes no difference, since the shapes of every op can be inferred."""
