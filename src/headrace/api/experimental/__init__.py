"""Names that TensorFlow has not declared stable."""

from headrace.api.data._iterators import Optional
from headrace.api.experimental import extension_type
from headrace.api.experimental._dispatch import (
    dispatch_for_api,
    dispatch_for_binary_elementwise_apis,
    dispatch_for_unary_elementwise_apis,
    unregister_dispatch_for,
)
from headrace.api.experimental._execution import (
    async_clear_error,
    async_scope,
    function_executor_type,
)
from headrace.api.experimental._plugins import register_filesystem_plugin
from headrace.composites.extension_type import (
    BatchableExtensionType,
    ExtensionType,
    ExtensionTypeBatchEncoder,
    ExtensionTypeSpec,
)
from headrace.composites.ragged import RowPartition
from headrace.composites.ragged.shape import DynamicRaggedShape

__all__ = [
    "BatchableExtensionType",
    "DynamicRaggedShape",
    "ExtensionType",
    "ExtensionTypeBatchEncoder",
    "ExtensionTypeSpec",
    "Optional",
    "RowPartition",
    "async_clear_error",
    "async_scope",
    "dispatch_for_api",
    "dispatch_for_binary_elementwise_apis",
    "dispatch_for_unary_elementwise_apis",
    "extension_type",
    "function_executor_type",
    "register_filesystem_plugin",
    "unregister_dispatch_for",
]
