"""The states of cursors, and elements, as bytes. Reading them back runs no code."""

from __future__ import annotations

import base64
import json
from collections import deque
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.pipeline.sources import Listed
from headrace.pipeline.variants import RaggedValue, variants_of

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, deque)}


def dumps(state: Any) -> bytes:
    return json.dumps(_tagged(state), separators=(",", ":")).encode()


def loads(data: bytes) -> Any:
    try:
        return _rebuilt(json.loads(data))
    except (ValueError, TypeError, KeyError):
        raise errors.DataLossError(
            "The saved state of this input pipeline is damaged, or was not written by Headrace."
        ) from None


def _tagged(value: Any) -> Any:
    """A scalar as it is, and anything else as a list that starts with the name of its kind."""
    match value:
        case None | int() | float() | str():
            return value
        case bytes():
            return ["bytes", base64.b64encode(value).decode()]
        case np.ndarray() if value.dtype == object:
            return ["objects", value.shape, *map(_tagged, value.flat)]
        case np.ndarray():
            return ["array", value.shape, value.dtype.name, _tagged(value.tobytes())]
        case dict():
            return ["dict", *map(_tagged, value.items())]
        case RaggedValue():
            return ["ragged", *map(_tagged, value)]
        case Listed():
            return ["dataset", *map(_tagged, value.elements)]
        case errors.OpError():
            return ["error", value.error_code, value.message]
        case list() | tuple() | set() | deque():
            return [type(value).__name__, *map(_tagged, value)]
    raise errors.FailedPreconditionError(
        f"The input pipeline holds a {type(value).__name__}, which cannot be saved."
    )


def _rebuilt(item: Any) -> Any:
    match item:
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["objects", shape, *items]:
            return variants_of(list(map(_rebuilt, items))).reshape(shape)
        case ["array", shape, dtype, data]:
            return np.frombuffer(_rebuilt(data), dtypes.as_dtype(dtype).numpy).reshape(shape)
        case ["dict", *pairs]:
            return dict(map(_rebuilt, pairs))
        case ["ragged", *parts]:
            return RaggedValue(*map(_rebuilt, parts))
        case ["dataset", *elements]:
            return Listed(list(map(_rebuilt, elements)))
        case ["error", code, message]:
            return errors.class_for_code(code)(message)
        case [kind, *items]:
            return _COLLECTIONS[kind](map(_rebuilt, items))
    return item
