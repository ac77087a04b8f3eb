"""What every place where ops run has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from headrace.core.spec import Array

if TYPE_CHECKING:
    from headrace.core.op import Call
    from headrace.core.tensor import DeviceTensor, Tensor

LOCALHOST = "/job:localhost/replica:0/task:0"
CPU_NAME = f"{LOCALHOST}/device:CPU:0"

# Takes the values of a function graph's inputs, captures included, and returns its outputs'.
Runner: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]


class Local:
    """What this process is called. `table.rename_task` changes it, on joining a cluster."""

    task: ClassVar[str] = LOCALHOST

    @classmethod
    def cpu_name(cls, index: int = 0) -> str:
        return f"{cls.task}/device:CPU:{index}"


class Device(ABC):
    """Runs ops and owns their results, which are DeviceTensors whose `home` it is.

    Its methods are called outside all tapes and scopes, so the ops that they use run at once,
    unobserved. They may be called from several threads.
    """

    # In full, as in "/job:localhost/replica:0/task:0/device:CUSTOM:0".
    name: str
    # A custom device stands in front of others. Its tensors draw ops to it without a scope, it gets
    # each function whole, and it is not among the logical devices. Hardware and remote tasks get
    # the ops of their scopes and of their resources, and their own part of a function.
    is_custom: bool = True

    @abstractmethod
    def execute(self, call: Call) -> Sequence[Tensor]:
        """Runs an op, or the graph `call.function`, and returns tensor objects that are new.

        The inputs are not copied first: any of them may live on another device.
        """

    @abstractmethod
    def copy_in(self, tensor: Tensor) -> Tensor:
        """A tensor of this device with the value of one that lives elsewhere."""

    @abstractmethod
    def copy_out(self, tensor: DeviceTensor) -> Tensor:
        """The value of one of this device's tensors on another device, usually the CPU."""

    def owns(self, tensor: Tensor) -> bool:
        """Whether the tensor is a DeviceTensor of this device."""
        return getattr(tensor, "home", None) is self

    def synchronize(self) -> None:  # noqa: B027
        """Waits for work that `execute` left running, and raises its first error."""

    def clear_error(self) -> None:  # noqa: B027
        """Forgets an error that `synchronize` would raise."""
