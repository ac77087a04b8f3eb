"""The results of calls that are still in a queue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core.device import Device
from headrace.core.dtypes import DType
from headrace.core.spec import Array, Spec
from headrace.core.tensor import DeviceTensor, Tensor


class PendingTensor(DeviceTensor):
    """An output whose dtype and device are known. Asking for more waits, and may raise."""

    __slots__ = ("_outputs", "_position", "_result")

    def __init__(
        self, home: Device, dtype: DType, outputs: Callable[[], Sequence[Tensor]], position: int
    ) -> None:
        self.home, self.dtype, self._position = home, dtype, position
        self._outputs: Callable[[], Sequence[Tensor]] | None = outputs

    def result(self) -> Tensor:
        """The tensor that the call has given."""
        if (outputs := self._outputs) is not None:
            self._result = outputs()[self._position]
            # The call's other outputs need not live as long as this one.
            self._outputs = None
        return self._result

    @property
    def payload(self) -> Any:
        return self.result().payload  # type: ignore[attr-defined]

    @property
    def _array(self) -> Array:  # type: ignore[override]
        return self.result()._array

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return self.result().spec

    @property
    def backing_device(self) -> str:
        return self.result().backing_device  # type: ignore[attr-defined]


def settled(tensor: Tensor) -> Tensor:
    """The tensor itself, unless it is pending."""
    return settled(tensor.result()) if type(tensor) is PendingTensor else tensor
