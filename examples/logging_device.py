"""A custom device that notes each op and function, and leaves the work to the CPU.

python examples/logging_device.py
"""

from collections.abc import Callable

import headrace as tf
from headrace.devices import Call, Device, DeviceTensor, forward, register, unused_name


class LoggingDevice(Device):
    """Each of its tensors has a tensor of the underlying device as its payload."""

    def __init__(self, underlying: str = "CPU:0", log: Callable[[str], None] = print) -> None:
        self.name, self.underlying, self.log = unused_name(), underlying, log

    def execute(self, call: Call) -> list[tf.Tensor]:
        self.log(call.op.name if call.function is None else f"function {call.function.name}")
        inputs = [tensor.payload if self.owns(tensor) else tensor for tensor in call.inputs]
        outputs = forward(Call(call.op, inputs, call.attrs), self.underlying)
        return [DeviceTensor(self, tensor, tensor.spec) for tensor in outputs]

    def copy_in(self, tensor: tf.Tensor) -> tf.Tensor:
        self.log("copy in")
        return DeviceTensor(self, tensor, tensor.spec)

    def copy_out(self, tensor: DeviceTensor) -> tf.Tensor:
        self.log("copy out")
        return tensor.payload


@tf.function
def halve(x):
    return x / 2


if __name__ == "__main__":
    device = LoggingDevice()
    register(device)
    with tf.device(device.name):
        weights = tf.Variable([1.0, 2.0])
    # No scope is needed from here on: an op with an input on a custom device runs there.
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(weights))
    print(halve(tape.gradient(loss, weights)).numpy())
