"""TensorFlow 2, rebuilt in Python around its own LLVM compiler: `import headrace as tf`."""

from headrace.core.registry import HOOKS, OPS

OPS.providers += ["headrace.ops"]
HOOKS.providers += ["headrace.ops", "headrace.devices.cpu"]
