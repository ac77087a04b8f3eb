"""tf.__internal__: what TensorFlow offers to libraries such as Keras, and not to programs."""

from headrace.core.tensor import EagerTensor
from headrace.core.type_spec import CompositeTensor
from headrace.graph.func_graph import FuncGraph

__all__ = ["CompositeTensor", "EagerTensor", "FuncGraph"]
