"""The variables, tables and queues that a context finds by their `shared_name`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.device import Device
from headrace.core.op import Call, Op, evaluate
from headrace.core.spec import Array
from headrace.core.tensor import EagerTensor, Tensor
from headrace.devices.table import DEFAULT_CPU
from headrace.saving.models.sandbox import replaced_kernel

# The name by which TensorFlow's own programs ask for a resource that is not shared.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def is_shared(op: Op, name: str | None) -> bool:
    """Whether an op with this `shared_name` gives the handle of a resource that has a name."""
    outputs = [arg.fixed for arg in op.signature.outputs]
    return bool(name) and name != _ANONYMOUS and outputs == [dtypes.resource]


class Resources(dict[tuple[Any, ...], tuple[Tensor, ...]]):
    def find(
        self, call: Call, device: Device, make: Callable[[Call], tuple[Tensor, ...]]
    ) -> tuple[Tensor, ...]:
        """What the first call of this op gave, with this name on this device."""
        key = call.op, device, call.attrs.get("container"), call.attrs["shared_name"]
        return self.get(key) or self.setdefault(key, make(call))

    def finding(self, op: Op) -> Op:
        """A twin of the op for graphs, which gives the handle that an eager call would."""

        def kernel(*arrays: Array, **attrs: Any) -> Array:
            inputs = [EagerTensor(array, dtypes.as_dtype(array.dtype)) for array in arrays]
            return self.find(Call(op, inputs, attrs), DEFAULT_CPU, evaluate)[0]._array

        return replaced_kernel(op, kernel)
