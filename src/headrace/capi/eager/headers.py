"""The headers of the eager API."""

from __future__ import annotations

from headrace.capi.declaring import Header
from headrace.capi.headers import C_API

EAGER = Header("tensorflow/c/eager/c_api.h", "Ops that run as they are called.", (C_API.path,))
EAGER_EXPERIMENTAL = Header(
    "tensorflow/c/eager/c_api_experimental.h",
    "Executors, cancellation, custom devices and clusters.",
    (EAGER.path,),
)
EXPERIMENTAL = Header(
    "tensorflow/c/c_api_experimental.h",
    "Configurations, checkpoints and shape inference.",
    (EAGER.path,),
)
UNIFIED = Header(
    "tensorflow/c/eager/c_api_unified_experimental.h",
    "One way to call ops, whether they run at once or are traced into a function.",
    (EAGER.path,),
)
