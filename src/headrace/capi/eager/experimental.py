"""The rest of c_api_experimental.h: configurations, questions about ops, and checkpoints."""

from __future__ import annotations

from headrace.capi import buffers
from headrace.capi.eager.headers import EXPERIMENTAL as HEADER
from headrace.capi.eager.ops import find_op
from headrace.capi.functions import CFunction
from headrace.capi.graph_defs import CImportOptions, graph_def_of
from headrace.capi.graphs import CGraph
from headrace.capi.handles import Handle, Raw, c, deleter, required, write_array
from headrace.capi.sessions import ConfigProto, CSessionOptions, RunOptions
from headrace.capi.tensors import CTensor
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.formats.old_checkpoints import open_checkpoint
from headrace.formats.protos import Message


def _set_jit(config: Message, enable: bool) -> None:
    config.graph_options.optimizer_options.global_jit_level = "ON_1" if enable else "OFF"


@HEADER.function(
    "void TF_ImportGraphDefOptionsSetValidateColocationConstraints("
    "TF_ImportGraphDefOptions* options, unsigned char enable)"
)
def set_validate_colocation(options: CImportOptions, enable: bool) -> None:
    """Sets whether it is an error to be colocated with a node that the GraphDef lacks."""
    options.validate_colocation = enable


@HEADER.function(
    "TF_Buffer* TF_CreateConfig(unsigned char enable_xla_compilation, "
    "unsigned char gpu_memory_allow_growth, unsigned int num_cpu_devices)"
)
def create_config(
    enable_xla_compilation: bool, gpu_memory_allow_growth: bool, num_cpu_devices: int
) -> bytes:
    """A new buffer with a ConfigProto that has these settings."""
    config = ConfigProto(
        device_count={"CPU": num_cpu_devices},
        inter_op_parallelism_threads=1,
        gpu_options={"allow_growth": gpu_memory_allow_growth},
    )
    _set_jit(config, enable_xla_compilation)
    return buffers.serialised(config)


@HEADER.function("TF_Buffer* TF_CreateRunOptions(unsigned char enable_full_trace)")
def create_run_options(enable_full_trace: bool) -> bytes:
    """A new buffer with a RunOptions that has this level of tracing."""
    return buffers.serialised(RunOptions(trace_level="FULL_TRACE" if enable_full_trace else None))


@HEADER.function("void TF_EnableXLACompilation(TF_SessionOptions* options, unsigned char enable)")
def enable_xla(options: CSessionOptions, enable: bool) -> None:
    """A hint about speed, which has no effect: graphs are always compiled."""
    _set_jit(options.config, enable)


@HEADER.function("int TF_OpIsStateful(const char* op_type, TF_Status* status)")
def is_stateful(op_type: str) -> bool:
    """Whether the op has effects, or may give different results for the same inputs."""
    return find_op(op_type).stateful


@HEADER.function(
    "const char* TF_GetNumberAttrForOpListInput(const char* op_name, int input_index, "
    "TF_Status* status)"
)
def number_attr(op_name: str, input_index: int) -> str:
    """The name of the attribute that gives the length of an input."""
    inputs = find_op(op_name).signature.inputs
    if not 0 <= input_index < len(inputs):
        raise InvalidArgumentError(f"{op_name} has no input {input_index}.")
    if not (name := inputs[input_index].count):
        raise NotFoundError(f"No attribute gives the length of {op_name}'s input {input_index}.")
    return name


def _as_text(message: Message, length: Raw) -> Raw:
    required(length, "len")[0] = len(text := str(message).encode())
    copy = c.ffi.cast("char*", c.lib.calloc(len(text) + 1, 1))
    write_array(copy, text)
    return copy


@HEADER.function("const char* TF_GraphDebugString(TF_Graph* graph, size_t* len)")
def graph_text(graph: CGraph, len: Raw) -> Raw:
    """The GraphDef as text, for the caller to free."""
    return _as_text(graph_def_of(graph), len)


@HEADER.function("char* TF_FunctionDebugString(TF_Function* function, size_t* len)")
def function_text(function: CFunction, len: Raw) -> Raw:
    """The FunctionDef as text, for the caller to free."""
    return _as_text(function.definition, len)


@HEADER.function(
    "void TF_GraphRemoveFunction(TF_Graph* graph, const char* name, TF_Status* status)"
)
def remove_function(graph: CGraph, name: str) -> None:
    """Removes a function from the graph."""
    with graph.lock:
        if name not in graph.library.definitions:
            raise InvalidArgumentError(f"There is no function named {name} to remove.")
        graph.library.forget(name)
        graph.edits += 1


HEADER.native(
    "void TF_MakeInternalErrorStatus(TF_Status* status, const char* message)",
    "Sets the status to TF_INTERNAL.",
    "TF_SetStatus(status, TF_INTERNAL, message);",
)
HEADER.native(
    "void TF_InitMain(const char* usage, int* argc, char*** argv)",
    "Has no effect, since the library needs no initialisation.",
    "",
)


class CReader(Handle, name="TF_CheckpointReader", header=HEADER):
    """An open checkpoint."""

    def __init__(self, prefix: str) -> None:
        self.reader = open_checkpoint(prefix)
        self.names = sorted(self.reader.tensors)

    def release(self) -> None:
        super().release()
        self.reader.close()


deleter(HEADER, "void TF_DeleteCheckpointReader(TF_CheckpointReader* reader)")
_NAMED = "TF_CheckpointReader* reader, const char* name"


@HEADER.function(
    "TF_CheckpointReader* TF_NewCheckpointReader(const char* filename, TF_Status* status)"
)
def new_reader(filename: str) -> CReader:
    """Opens the checkpoint that has this prefix."""
    return CReader(filename)


@HEADER.function("int TF_CheckpointReaderSize(TF_CheckpointReader* reader)")
def tensor_count(reader: CReader) -> int:
    """The number of tensors."""
    return len(reader.names)


@HEADER.function(
    "const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader* reader, int index)"
)
def name_at(reader: CReader, index: int) -> str | None:
    """A tensor's name, in sorted order, or NULL if there are not so many."""
    return reader.names[index] if 0 <= index < len(reader.names) else None


@HEADER.function(f"int TF_CheckpointReaderHasTensor({_NAMED})")
def has_tensor(reader: CReader, name: str) -> bool:
    """Whether a tensor has this name."""
    return name in reader.reader.tensors


@HEADER.function(f"TF_DataType TF_CheckpointReaderGetVariableDataType({_NAMED})")
def tensor_type(reader: CReader, name: str) -> DType:
    """A tensor's type, or 0 if there is no such tensor."""
    return reader.reader.dtype(name)


@HEADER.function(f"int TF_CheckpointReaderGetVariableNumDims({_NAMED})", failed=-1)
def tensor_rank(reader: CReader, name: str) -> int:
    """A tensor's rank, or -1 if there is no such tensor."""
    return len(reader.reader.describe(name).shape)


@HEADER.function(
    f"void TF_CheckpointReaderGetVariableShape({_NAMED}, int64_t* dims, int num_dims, "
    "TF_Status* status)"
)
def tensor_shape(reader: CReader, name: str, dims: Raw, num_dims: int) -> None:
    """Writes a tensor's sizes. `num_dims` must be its rank."""
    if num_dims != len(shape := reader.reader.describe(name).shape):
        raise InvalidArgumentError(f"{name} has rank {len(shape)}, but num_dims is {num_dims}.")
    write_array(dims, list(shape), "dims")


@HEADER.function(f"TF_Tensor* TF_CheckpointReaderGetTensor({_NAMED}, TF_Status* status)")
def read_tensor(reader: CReader, name: str) -> CTensor:
    """A tensor's value, for the caller to delete."""
    return CTensor.of(reader.reader.read(name), reader.reader.dtype(name))
