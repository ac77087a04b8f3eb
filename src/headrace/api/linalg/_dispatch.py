"""How the functions of tf.linalg recognise a LinearOperator, which is defined in terms of them."""

from typing import Any


def is_operator(value: Any) -> bool:
    return hasattr(type(value), "_linop_adjoint")
