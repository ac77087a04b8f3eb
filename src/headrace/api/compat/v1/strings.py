"""tf.compat.v1.strings, in which splitting gives a SparseTensor by default."""

from __future__ import annotations

from typing import Any

import headrace as tf
from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit
from headrace.ops import strings

__getattr__ = inherit(
    __name__,
    {
        **_tables.STRINGS,
        "length": "strings.length input name unit",
        "to_hash_bucket": "strings.to_hash_bucket string_tensor>input num_buckets name input",
        "to_number": "strings.to_number string_tensor>input out_type name input",
    },
)


def _wants_sparse(result_type: str) -> bool:
    if result_type not in ("SparseTensor", "RaggedTensor"):
        raise ValueError(f"result_type must be SparseTensor or RaggedTensor, not {result_type!r}.")
    return result_type == "SparseTensor"


def split(
    input: Any = None,
    sep: Any = None,
    maxsplit: int = -1,
    result_type: str = "SparseTensor",
    source: Any = None,
    name: str | None = None,
) -> Any:
    """Splits each string as Python does. A scalar counts as a vector of one."""
    texts: Any = source if input is None else input
    if not isinstance(texts, tf.RaggedTensor) and tf.convert_to_tensor(texts).shape.rank == 0:
        texts = tf.reshape(texts, [1])
    tokens = tf.strings.split(texts, sep, maxsplit, name)
    return tokens.to_sparse() if _wants_sparse(result_type) else tokens


def _string_split(
    source: Any,
    sep: Any = None,
    skip_empty: bool = True,
    delimiter: Any = None,
    result_type: str = "SparseTensor",
    name: str | None = None,
) -> Any:
    """Splits each string of a vector at every byte that is in `sep`, by default a space."""
    stops = next(given for given in (sep, delimiter, " ") if given is not None)
    tokens = tf.SparseTensor(*strings.string_split(source, stops, skip_empty=skip_empty, name=name))
    return tokens if _wants_sparse(result_type) else tf.RaggedTensor.from_sparse(tokens)
