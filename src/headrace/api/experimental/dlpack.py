"""tf.experimental.dlpack: tensors that share their memory with other libraries."""

from headrace.devices.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
