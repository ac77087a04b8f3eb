"""The unified API, in which the same calls run ops or trace them into a function.

As in TensorFlow, its contexts, ops and tensors are those of the eager API under other names.
"""

from __future__ import annotations

from headrace.capi.eager.contexts import CContext, CContextOptions
from headrace.capi.eager.headers import UNIFIED
from headrace.capi.eager.ops import COp
from headrace.capi.eager.tensors import CHandle
from headrace.capi.handles import Handle, Raw, deleter
from headrace.capi.shapes import shape_from
from headrace.core.dtypes import DType
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.spec import Spec
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.formats.protos import Message
from headrace.graph.exporting import function_def, with_callees
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import SymbolicTensor
from headrace.graph.resolving import MOST_TENSORS

CContext.alias("TF_ExecutionContext", UNIFIED, "Runs ops, or traces them into a function.")
CHandle.alias("TF_AbstractTensor", UNIFIED, "An eager tensor, or one of a function being traced.")
COp.alias("TF_AbstractOp", UNIFIED, "A call. Cast it to TFE_Op* to set any kind of attribute.")

UNIFIED.declare(
    """
    typedef struct TF_Shape {
      int num_dims;
      int64_t* dim_sizes;
    } TF_Shape;
    """,
    "A shape. A size or a rank that is not known is -1.",
)


class _ClosedGraph(FuncGraph):
    """A function that has no inputs but its parameters. Eager tensors become constants in it."""

    def add_capture(self, tensor: Tensor) -> SymbolicTensor:
        if not isinstance(tensor, EagerTensor) or not tensor.dtype.is_numpy_compatible:
            raise InvalidArgumentError(
                f"{self.name} cannot use a resource from outside, or a tensor of another function. "
                "Pass it as a parameter."
            )
        return self._embed(EagerTensor(tensor._array.copy(), tensor.dtype))


class COutputList(Handle, name="TF_OutputList", header=UNIFIED):
    """Tensors. Deleting the list does not delete them."""

    def __init__(self) -> None:
        self.addresses: list[int] = []
        self.room = MOST_TENSORS


class CAbstractFunction(Handle, name="TF_AbstractFunction", header=UNIFIED):
    """A function that has been traced."""

    def __init__(self, definitions: list[Message]) -> None:
        self.definitions = definitions


for _kind in "ExecutionContext", "AbstractOp", "AbstractTensor", "OutputList", "AbstractFunction":
    deleter(UNIFIED, f"void TF_Delete{_kind}(TF_{_kind}* object)")


def _graph_of(context: CContext) -> FuncGraph:
    if context.graph is None:
        raise InvalidArgumentError("This needs a context from TF_CreateFunction, not an eager one.")
    return context.graph


@UNIFIED.function("void TF_SetTracingImplementation(const char* name, TF_Status* status)")
def set_tracing(name: str) -> None:
    """Accepts "graphdef" and "mlir", which trace in the same way."""
    if name not in ("graphdef", "mlir"):
        raise InvalidArgumentError(f'The tracers are "graphdef" and "mlir", and not {name!r}.')


@UNIFIED.function(
    "TF_ExecutionContext* TF_NewEagerExecutionContext(TFE_ContextOptions* options, "
    "TF_Status* status)"
)
def new_eager_context(options: CContextOptions) -> CContext:
    """A context that runs ops."""
    return CContext(options)


@UNIFIED.function("TF_ExecutionContext* TF_CreateFunction(const char* fn_name, TF_Status* status)")
def create_function(fn_name: str) -> CContext:
    """A context that traces ops, for one thread at a time. Eager tensors become constants."""
    context = CContext(CContextOptions())
    with using_stack():
        context.graph, context.is_plain = _ClosedGraph(fn_name), False
    context.graph.function_name = fn_name
    return context


@UNIFIED.function(
    "TF_AbstractTensor* TF_AddFunctionParameter(TF_ExecutionContext* func, TF_DataType dtype, "
    "TF_Shape shape, TF_Status* status)"
)
def add_parameter(func: CContext, dtype: DType, shape: Raw) -> CHandle:
    """Adds an input to the function."""
    spec = Spec.of(dtype, shape_from(shape.dim_sizes, shape.num_dims))
    return CHandle(_graph_of(func).add_argument(spec))


@UNIFIED.function(
    "TF_AbstractFunction* TF_FinalizeFunction(TF_ExecutionContext* ctx, TF_OutputList* outputs, "
    "TF_Status* status)"
)
def finalize(ctx: CContext, outputs: COutputList) -> CAbstractFunction:
    """The function that gives these outputs. Deletes the context, unless that is an eager one."""
    graph = _graph_of(ctx)
    ctx.release()
    graph.outputs = [graph.capture(CHandle.at(x, "An output").tensor) for x in outputs.addresses]
    return CAbstractFunction(list(map(function_def, with_callees([graph]))))


@UNIFIED.function(
    "void TF_ExecutionContextRegisterFunction(TF_ExecutionContext* ctx, "
    "TF_AbstractFunction* function, TF_Status* status)"
)
def register_function(ctx: CContext, function: CAbstractFunction) -> None:
    """Adds the function to a context of either kind. Its name can then be used as an op's type."""
    ctx.functions.add(function.definitions)


@UNIFIED.function("TF_AbstractOp* TF_NewAbstractOp(TF_ExecutionContext* ctx)")
def new_op(ctx: CContext) -> COp:
    """An op that has no type yet."""
    return COp(ctx, None)


@UNIFIED.function(
    "void TF_AbstractOpSetOpType(TF_AbstractOp* op, const char* op_type, TF_Status* status)"
)
def set_type(op: COp, op_type: str) -> None:
    """Sets the op or function to call. This comes before its other settings."""
    if op.node_name is not None:
        raise FailedPreconditionError(f"The op {op.node_name} already has a type.")
    op.reset(op_type)


@UNIFIED.function(
    "void TF_AbstractOpSetOpName(TF_AbstractOp* op, const char* op_name, TF_Status* status)"
)
def set_name(op: COp, op_name: str) -> None:
    """Names an op that is to be traced. Without this, it is named after its type."""
    _graph_of(op.context)
    if op.name is None or op.node_name is not None:
        raise FailedPreconditionError("An op is named once, after its type has been set.")
    op.node_name = op_name


@UNIFIED.function(
    "void TF_AbstractOpSetAttrType(TF_AbstractOp* op, const char* attr_name, TF_DataType value, "
    "TF_Status* status)"
)
def set_attr_type(op: COp, attr_name: str, value: DType) -> None:
    """Sets an attribute to a type."""
    op.set(attr_name, ("type", False, value))


@UNIFIED.function(
    "void TF_ExecuteOperation(TF_AbstractOp* op, int num_inputs, "
    "TF_AbstractTensor* const inputs[num_inputs], TF_OutputList* outputs, TF_Status* status)"
)
def execute(op: COp, inputs: list[CHandle], outputs: COutputList) -> None:
    """Runs or traces the op. The list then holds its outputs, for the caller to delete."""
    op.inputs = inputs
    outputs.addresses = [CHandle(tensor).pointer() for tensor in op.execute(outputs.room)]


@UNIFIED.function("TF_OutputList* TF_NewOutputList(void)")
def new_list() -> COutputList:
    """An empty list, with room for any op's outputs."""
    return COutputList()


@UNIFIED.function(
    "void TF_OutputListSetNumOutputs(TF_OutputList* outputs, int num_outputs, TF_Status* status)"
)
def set_length(outputs: COutputList, num_outputs: int) -> None:
    """Cuts the list, or pads it with NULL. An op with more outputs than this then fails."""
    if not 0 <= num_outputs <= MOST_TENSORS:
        raise InvalidArgumentError(f"A list cannot have {num_outputs} outputs.")
    outputs.room = num_outputs
    outputs.addresses = (outputs.addresses + [0] * num_outputs)[:num_outputs]


@UNIFIED.function("int TF_OutputListNumOutputs(TF_OutputList* outputs)", failed=-1)
def length(outputs: COutputList) -> int:
    """The length."""
    return len(outputs.addresses)


@UNIFIED.function("TF_AbstractTensor* TF_OutputListGet(TF_OutputList* outputs, int i)")
def item(outputs: COutputList, i: int) -> Raw:
    """An item, or NULL if there is none at this index."""
    return outputs.addresses[i] if 0 <= i < len(outputs.addresses) else 0


@UNIFIED.function(
    "void TF_OutputListPushBack(TF_OutputList* outputs, TF_AbstractTensor* tensor, "
    "TF_Status* status)"
)
def append(outputs: COutputList, tensor: CHandle) -> None:
    """Adds an item at the end."""
    outputs.addresses.append(tensor.address)


@UNIFIED.function(
    "TFE_TensorHandle* TF_AbstractTensorGetEagerTensor(TF_AbstractTensor* t, TF_Status* status)"
)
@UNIFIED.function(
    "TF_AbstractTensor* TF_CreateAbstractTensorFromEagerTensor(TFE_TensorHandle* t, "
    "TF_Status* status)"
)
def as_eager_tensor(t: CHandle) -> CHandle:
    """The same eager tensor as the other type. Delete only one of the two."""
    if not isinstance(t.tensor, EagerTensor):
        raise InvalidArgumentError("The tensor belongs to a function, and has no value.")
    return t


@UNIFIED.function(
    "TFE_Context* TF_ExecutionContextGetTFEContext(TF_ExecutionContext* ctx, TF_Status* status)"
)
def as_eager_context(ctx: CContext) -> CContext:
    """The same eager context as the other type. Delete only one of the two."""
    if ctx.graph is not None:
        raise InvalidArgumentError("The context traces a function, and is not an eager one.")
    return ctx
