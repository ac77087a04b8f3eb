"""Applies an op's shape rule to eager tensors, and remembers what it has accepted.

Most rules read only shapes, and most others only small integers besides. So a rule is first shown
no more than that. If it asks for more, it is shown more from then on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from typing import Any, NoReturn

from headrace.core.errors import InvalidArgumentError
from headrace.core.signature import Attrs, Signature
from headrace.core.spec import MOST_SIZES, Spec
from headrace.core.tensor import Tensor

_MOST_REMEMBERED = 256


class _Shown(IntEnum):
    SHAPES = 0
    SIZES = 1
    EVERYTHING = 2


class _Hidden:
    """Stands for a value, and raises on any use."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise LookupError

    __getattr__ = __eq__ = __ne__ = __bool__ = __array__ = __format__ = _refuse


_HIDDEN: Any = _Hidden()


class Checker:
    def __init__(self, signature: Signature, rule: Callable[..., Any]) -> None:
        self._signature, self._rule = signature, rule
        self._shown = _Shown.EVERYTHING if signature.is_opaque else _Shown.SHAPES
        self._accepted: set[Hashable] = set()

    def check(self, inputs: Sequence[Tensor], attrs: Attrs) -> None:
        shown = self._shown
        if shown is not _Shown.EVERYTHING:
            parts: list[Any] = [*attrs.items()]
            for tensor in inputs:
                array = tensor._array
                parts += (
                    tensor.dtype,
                    array.shape,
                    shown and _holds_sizes(tensor) and array.tobytes(),
                )
            try:
                if (key := tuple(parts)) not in self._accepted:
                    self._apply([_veiled(tensor, shown) for tensor in inputs], attrs)
                    if len(self._accepted) >= _MOST_REMEMBERED:
                        self._accepted = set()
                    self._accepted.add(key)
                return
            except Exception:
                pass  # The whole inputs will tell whether they are wrong, or the rule needs them.
        self._apply([tensor.spec for tensor in inputs], attrs)
        if shown is not _Shown.EVERYTHING:
            self._shown, self._accepted = _Shown(shown + 1), set()

    def _apply(self, specs: list[Spec], attrs: Attrs) -> None:
        signature = self._signature
        try:
            self._rule(*signature.group_inputs(specs, attrs), **signature.keywords(attrs))
        except InvalidArgumentError as error:
            raise error from None


def _holds_sizes(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "ib" and tensor._array.size <= MOST_SIZES


def _veiled(tensor: Tensor, shown: _Shown) -> Spec:
    spec = tensor.spec
    if shown and _holds_sizes(tensor):
        return spec
    if spec.value is None:
        return Spec(spec.dtype, spec.dims, contents=_HIDDEN)
    return Spec(spec.dtype, spec.dims, _HIDDEN)
