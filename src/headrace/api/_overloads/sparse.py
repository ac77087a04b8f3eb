"""The part of the dense API that takes sparse tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.api import debugging, math
from headrace.api.sparse import _counting
from headrace.api.top import tensors
from headrace.api.top.math import cast
from headrace.composites.ragged import RaggedTensor
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.overloading import overload

sparse = partial(overload, kinds=SparseTensor)


def _on_values(function: Any, x: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
    return x.with_values(function(x.values, *args, **kwargs))


# These take zero to zero, so the elements that are absent stay so.
for _dense in (
    cast,
    math.abs,
    math.negative,
    math.sign,
    math.square,
    math.sqrt,
    math.erf,
    math.tanh,
):
    sparse(_dense)(partial(_on_values, _dense))


@sparse(tensors.shape)
def shape(input: SparseTensor, out_type: Any = None, name: Any = None) -> Any:
    return cast(input.dense_shape, out_type or dtypes.int32, name)


@sparse(tensors.size)
def size(input: SparseTensor, out_type: Any = None, name: Any = None) -> Any:
    return cast(math.reduce_prod(input.dense_shape), out_type or dtypes.int32, name)


@sparse(tensors.rank)
def rank(input: SparseTensor, name: Any = None) -> Any:
    return tensors.size(input.dense_shape, name=name)


@sparse(debugging.assert_type)
def assert_type(tensor: SparseTensor, *args: Any, **kwargs: Any) -> Any:
    return debugging.assert_type(tensor.values, *args, **kwargs)


overload(math.bincount, (SparseTensor, RaggedTensor))(_counting.dense_bincount)
