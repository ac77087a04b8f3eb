"""The functions of c_api.h that concern the whole process."""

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
