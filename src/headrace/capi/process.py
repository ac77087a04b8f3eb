"""The functions of c_api.h that concern the whole process, or that are out of scope."""

from __future__ import annotations

from headrace.capi.handles import Raw, encode, required
from headrace.capi.headers import C_API
from headrace.capi.tensors import CTensor
from headrace.formats.tensors import TensorProto
from headrace.formats.versions import TENSORFLOW_VERSION
from headrace.ops.reporting import LISTENERS

C_API.verbatim(
    "typedef struct TF_StringView { const char* data; size_t len; } TF_StringView;",
    "Borrowed text, which need not end in a NUL.",
)
C_API.native(
    "const char* TF_Version(void)",
    "The release of TensorFlow whose API this is.",
    f'return "{TENSORFLOW_VERSION}";',
)


@C_API.function("void TF_TensorFromProto(const TF_Buffer* proto, TF_Tensor* to, TF_Status* status)")
def tensor_from_proto(proto: bytes, to: CTensor) -> None:
    """Gives a tensor the type, shape and value of a serialised TensorProto."""
    to.become(CTensor.from_proto(TensorProto.FromString(proto)))


@C_API.function("void TF_RegisterLogListener(void (*listener)(const char*))")
def register_log_listener(listener: Raw) -> None:
    """Has the listener called with what PrintV2 would print, and with the failures of functions
    that have no status.
    """
    required(listener, "listener")
    LISTENERS.append(lambda message: listener(encode(message)))


C_API.declare("typedef struct TF_Library TF_Library;", "A library of ops.")
C_API.out_of_scope(
    "Op libraries are compiled against TensorFlow's C++ classes.",
    "TF_Library* TF_LoadLibrary(const char* library_filename, TF_Status* status)",
    "TF_Buffer TF_GetOpList(TF_Library* lib_handle)",
    "void TF_DeleteLibraryHandle(TF_Library* lib_handle)",
)
C_API.declare("typedef struct TF_Server TF_Server;", "A server in a cluster.")
C_API.out_of_scope(
    "Headrace does not speak TensorFlow's gRPC protocol.",
    "TF_Server* TF_NewServer(const void* proto, size_t proto_len, TF_Status* status)",
    "void TF_ServerStart(TF_Server* server, TF_Status* status)",
    "void TF_ServerStop(TF_Server* server, TF_Status* status)",
    "void TF_ServerJoin(TF_Server* server, TF_Status* status)",
    "const char* TF_ServerTarget(TF_Server* server)",
    "void TF_DeleteServer(TF_Server* server)",
)
