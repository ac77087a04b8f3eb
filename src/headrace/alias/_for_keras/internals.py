"""What Keras calls by a private path, and no public function does already."""

from __future__ import annotations

from typing import Any

import headrace as tf
from headrace.core.state import State
from headrace.ops.sizes import sizes

_SPECS = ("IndexedSlicesSpec", "OptionalSpec", "RaggedTensorSpec", "SparseTensorSpec", "TensorSpec")


def async_wait() -> None:
    """Returns once no op is pending, which is at once: each has ended when its call returns."""


class Context:
    """The runtime, as `clear_session` sees it."""

    def clear_kernel_cache(self) -> None:
        """Frees nothing. A function's code goes with the function, and shared code is bounded."""


def is_op_determinism_enabled() -> bool:
    return State.deterministic


def disable_op_determinism() -> None:
    State.deterministic = False


def spec_name(cls: type) -> str:
    """The name by which files refer to a class of TypeSpec."""
    if cls.__name__ not in _SPECS or getattr(tf, cls.__name__) is not cls:
        raise ValueError(f"Files have no name for the TypeSpec {cls.__name__}.")
    return f"tf.{cls.__name__}"


def spec_class(name: str) -> type:
    if name.removeprefix("tf.") not in _SPECS:
        raise ValueError(f"No TypeSpec is named {name!r}.")
    return getattr(tf, name.removeprefix("tf."))


def dynamic_update_slice(operand: Any, update: Any, indices: Any, name: str | None = None) -> Any:
    """Overwrites the block that starts at `indices`, moved back as far as it must be to fit."""
    operand = tf.convert_to_tensor(operand)
    update = tf.convert_to_tensor(update, operand.dtype)
    starts = tf.cast(tf.convert_to_tensor(indices), tf.int32)
    if operand.ndim != update.ndim or not starts.shape.is_compatible_with([operand.ndim]):
        raise tf.errors.InvalidArgumentError(
            f"An operand of shape {operand.shape} needs an update of its rank and an index for "
            f"each axis, but their shapes are {update.shape} and {starts.shape}."
        )
    if operand.ndim == 0:
        return tf.identity(update, name)
    places = [
        tf.range(part) + tf.maximum(tf.minimum(starts[axis], whole - part), 0)
        for axis, (whole, part) in enumerate(zip(sizes(operand), sizes(update), strict=True))
    ]
    grid = tf.stack(tf.meshgrid(*places, indexing="ij"), axis=-1)
    return tf.tensor_scatter_nd_update(operand, grid, update, name=name)


def sparse_product(a: tf.SparseTensor, b: tf.SparseTensor, type: Any) -> tf.SparseTensor:
    """The product of sparse matrices, computed densely. Entries that cancel are kept."""

    def product(*factors: tf.SparseTensor) -> Any:
        left, right = (tf.sparse.to_dense(tf.sparse.reorder(x)) for x in factors)
        return tf.matmul(left, right)

    values = product(a, b)
    indices = tf.where(
        product(*(x.with_values(tf.ones_like(x.values, tf.float32)) for x in (a, b)))
    )
    return tf.SparseTensor(indices, tf.gather_nd(values, indices), tf.shape(values, tf.int64))


def from_sparse_matrix(sparse_matrix: tf.SparseTensor, type: Any) -> tf.SparseTensor:
    """A sparse matrix is a SparseTensor here, so there is no layout to change."""
    return tf.cast(sparse_matrix, type)
