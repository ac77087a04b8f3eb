"""The functions of the experimental headers that link, and report TF_UNIMPLEMENTED."""

from __future__ import annotations

from headrace.capi.eager.headers import EAGER_EXPERIMENTAL, EXPERIMENTAL

_STATUS, _CONTEXT = "TF_Status* status", "TFE_Context* ctx"

EXPERIMENTAL.out_of_scope(
    "Headrace has a compiler of its own in place of XLA.",
    "unsigned char TF_SetXlaEnableLazyCompilation(unsigned char enable)",
    "unsigned char TF_SetTfXlaCpuGlobalJit(unsigned char enable)",
    "void TF_SetXlaAutoJitMode(const char* mode)",
    "unsigned char TF_GetXlaAutoJitEnabled(void)",
    "void TF_SetXlaMinClusterSize(int size)",
    "unsigned char TF_GetXlaConstantFoldingDisabled(void)",
    "void TF_SetXlaConstantFoldingDisabled(unsigned char disable)",
)
EXPERIMENTAL.out_of_scope(
    "Use a custom device.",
    f"TF_Library* TF_LoadPluggableDeviceLibrary(const char* library_filename, {_STATUS})",
    "void TF_DeletePluggableDeviceLibraryHandle(TF_Library* lib_handle)",
)
EXPERIMENTAL.declare("typedef struct TF_AttrBuilder TF_AttrBuilder;", "Some attributes of an op.")
_BUILDER = "TF_AttrBuilder* builder"
EXPERIMENTAL.out_of_scope(
    "It serves TensorFlow's own tests and tools.",
    f"TF_Tensor* TF_DequeueNamedTensor(TF_Session* session, int tensor_id, {_STATUS})",
    f"void TF_EnqueueNamedTensor(TF_Session* session, int tensor_id, TF_Tensor* t, {_STATUS})",
    "int TF_PickUnusedPortOrDie(void)",
    "TF_AttrBuilder* TF_NewAttrBuilder(const char* op_name)",
    f"void TF_DeleteAttrBuilder({_BUILDER})",
    f"void TF_AttrBuilderSetType({_BUILDER}, const char* name, TF_DataType value)",
    f"void TF_AttrBuilderSetTypeList({_BUILDER}, const char* name, const TF_DataType* all, int n)",
    f"void TF_AttrBuilderCheckCanRunOnDevice({_BUILDER}, const char* device_type, {_STATUS})",
)
EXPERIMENTAL.out_of_scope(
    "Collectives belong to the strategies of the Python API.",
    f"void TFE_EnableCollectiveOps({_CONTEXT}, const void* proto, size_t proto_len, {_STATUS})",
    f"void TFE_AbortCollectiveOps({_CONTEXT}, {_STATUS})",
    f"void TFE_CollectiveOpsCheckPeerHealth({_CONTEXT}, const char* task, int64_t ms, {_STATUS})",
)

EAGER_EXPERIMENTAL.out_of_scope(
    "Headrace keeps no such record.",
    f"void TFE_ContextGetGraphDebugInfo({_CONTEXT}, const char* name, TF_Buffer* buf, {_STATUS})",
    f"void TFE_GetExecutedOpNames({_CONTEXT}, TF_Buffer* buf, {_STATUS})",
)
_KEY = f"{_CONTEXT}, const char* key"
EAGER_EXPERIMENTAL.out_of_scope(
    "Headrace has no coordination service.",
    f"void TFE_InsertConfigKeyValue({_KEY}, const char* value, {_STATUS})",
    f"void TFE_GetConfigKeyValue({_KEY}, int64_t timeout_in_ms, TF_Buffer* value, {_STATUS})",
    f"void TFE_DeleteConfigKeyValue({_KEY}, {_STATUS})",
    f"void TFE_ReportErrorToCluster({_CONTEXT}, int code, const char* message, {_STATUS})",
    f"void TFE_GetTaskStates({_CONTEXT}, const TF_Buffer* tasks, void* states, {_STATUS})",
    f"void TFE_WaitAtBarrier({_CONTEXT}, const char* barrier_id, int64_t timeout_in_ms, {_STATUS})",
    f"void TFE_InitializeLocalOnlyContext({_CONTEXT}, int keep_alive_secs, const void* proto, "
    f"size_t proto_len, {_STATUS})",
)

# For each kind of metric: the most labels that it takes, how a cell changes, and by what type.
_METRICS = {
    "Counter": (2, "IncrementBy", "int64_t"),
    "IntGauge": (2, "Set", "int64_t"),
    "StringGauge": (4, "Set", "const char*"),
    "BoolGauge": (2, "Set", "bool"),
    "Sampler": (2, "Add", "double"),
}


def _monitoring() -> tuple[list[str], list[str]]:
    """The types and prototypes, which are alike for all kinds and numbers of labels."""
    stem = "TFE_Monitoring"
    types = [f"{stem}Buckets"]
    prototypes = [
        f"{stem}Buckets* {stem}NewExponentialBuckets(double scale, double growth, int count)",
        f"void {stem}DeleteBuckets({stem}Buckets* buckets)",
    ]
    for kind, (most_labels, verb, value) in _METRICS.items():
        types.append(cell := f"{stem}{kind}Cell")
        prototypes.append(f"void {cell}{verb}({cell}* cell, {value} value)")
        is_buffered = kind in ("StringGauge", "Sampler")
        result, output = ("void", ", TF_Buffer* buf") if is_buffered else (value, "")
        prototypes.append(f"{result} {cell}Value({cell}* cell{output})")
        buckets = f"{stem}Buckets* buckets, " if kind == "Sampler" else ""
        for count in range(most_labels + 1):
            types.append(metric := f"{stem}{kind}{count}")
            labels = "".join(f", const char* label{n + 1}" for n in range(count))
            prototypes += [
                f"{metric}* {stem}New{kind}{count}(const char* name, {buckets}{_STATUS}, "
                f"const char* description{labels})",
                f"void {stem}Delete{kind}{count}({metric}* metric)",
                f"{cell}* {stem}GetCell{kind}{count}({metric}* metric{labels})",
            ]
    return types, prototypes


_types, _prototypes = _monitoring()
EAGER_EXPERIMENTAL.declare(
    "\n".join(f"typedef struct {name} {name};" for name in _types), "Metrics and their cells."
)
EAGER_EXPERIMENTAL.out_of_scope("Headrace collects no metrics.", *_prototypes)
