"""The static methods of Dataset that start a pipeline."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.api.data import _dataset
from headrace.api.data._functions import as_count, seeds
from headrace.composites.checks import require
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.core.tensor import Tensor, boxed
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.graph.func_graph import FuncGraph, trace
from headrace.ops.sizes import shape_of
from headrace.pipeline import sequencing, shuffling, sources, structure
from headrace.tracing.callbacks import Token, as_op_error, eager_py_func

_HANDLE = TensorSpec((), dtypes.variant)


def from_tensors(tensors: Any, name: str | None = None) -> _dataset.DatasetV2:
    """A dataset whose only element is this."""
    element = structure.normalized(tensors)
    spec = structure.spec_of(element)
    return _dataset.built(sources.Tensors, spec, structure.encode(spec, element), name=name)


def from_tensor_slices(tensors: Any, name: str | None = None) -> _dataset.DatasetV2:
    """A dataset of the rows of a tensor, or of a nest of tensors that have equally many."""
    if isinstance(tensors, list) and any(isinstance(x, _dataset.DatasetV2) for x in tensors[:1]):
        return from_list(tensors, name)
    element = structure.normalized(tensors)
    spec = structure.spec_of(element)
    row_spec, flat = structure.unbatched(spec), structure.encode(spec, element, by_rows=True)
    counts = {tensor.shape[0] for tensor in flat} - {None}
    if not flat or len(counts) > 1:
        raise ValueError(f"from_tensor_slices needs tensors with one number of rows, not {spec}.")
    return _dataset.built(sources.Slices, row_spec, flat, name=name)


def from_list(elements: Sequence[Any], name: str | None = None) -> _dataset.DatasetV2:
    """A dataset of these elements, whose shapes may differ."""
    if not isinstance(elements, list) or not elements:
        raise ValueError(f"from_list needs a list with elements in it, not {elements!r:.80}.")
    elements = list(map(structure.normalized, elements))
    spec, *others = map(structure.spec_of, elements)
    for other in others:
        spec = spec if other == spec else structure.common_spec(spec, other, "The elements")
    flat = [tensor for element in elements for tensor in structure.encode(spec, element)]
    return _dataset.built(sources.Elements, spec, flat, name=name)


def range_(*args: Any, **kwargs: Any) -> _dataset.DatasetV2:
    """The integers of Python's `range(*args)`. Takes the keywords `output_type` and `name`."""
    spec, name = TensorSpec((), kwargs.pop("output_type", dtypes.int64)), kwargs.pop("name", None)
    if not 1 <= len(args) <= 3 or kwargs:
        raise ValueError(f"range takes [start,] stop [, step], but was given {args} and {kwargs}.")
    bounds = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    return _dataset.built(sources.Range, spec, *map(as_count, bounds), name=name)


def counter(
    start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: str | None = None
) -> _dataset.DatasetV2:
    """Counts from `start` without end."""
    start, step = (
        OPS["Cast"](convert(x, hint=dtypes.int64), DstT=dtypes.int64) for x in (start, step)
    )
    stop = OPS["SelectV2"](step > 0, as_count(dtypes.int64.max), as_count(dtypes.int64.min))
    return range_(start, stop, step, output_type=dtype, name=name)


def random(
    seed: Any = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
) -> _dataset.DatasetV2:
    """Endless random integers of 32 bits, as int64."""
    inputs = *seeds(seed), shuffling.dummy_seed_generator()
    attrs = {"rerandomize_each_iteration": bool(rerandomize_each_iteration), "name": name}
    return _dataset.built(shuffling.Random, TensorSpec((), dtypes.int64), *inputs, **attrs)


def as_paths(paths: Any) -> Tensor:
    """A vector of strings, from any nest of paths or a tensor of them."""
    plain = nest.map_structure(lambda p: os.fspath(p) if isinstance(p, os.PathLike) else p, paths)
    if (tensor := convert(plain, hint=dtypes.string)).dtype is not dtypes.string:
        raise TypeError(f"The names of files must be strings, not {tensor.dtype.name}.")
    return OPS["Reshape"](tensor, [-1])


def list_files(
    file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None
) -> _dataset.DatasetV2:
    """The names of the files that match one or more patterns, by default in random order."""
    patterns = as_paths(file_pattern)
    found = OPS["MatchingFiles"](patterns)
    count = shape_of(found, dtypes.int64)[0]
    require(count > 0, "No files match", patterns)
    dataset = from_tensor_slices(found, name)
    return dataset.shuffle(count, seed) if shuffle is None or shuffle else dataset


def zip_(*args: Any, datasets: Any = None, name: str | None = None) -> _dataset.DatasetV2:
    """Elements laid out as the nest of datasets is, until one of those ends."""
    if bool(args) == (datasets is not None):
        raise TypeError("zip takes its datasets either as positional arguments or as `datasets`.")
    datasets = datasets if not args else args[0] if len(args) == 1 else args
    spec = structure.map_leaves(
        lambda leaf: _dataset.as_dataset(leaf, "Each input of zip").element_spec, datasets
    )
    inputs = nest.flatten(datasets)
    variants = [dataset._variant_tensor for dataset in inputs]
    return _dataset.built(sequencing.Zip, spec, variants, after=inputs, name=name)


def from_generator(
    generator: Callable[..., Iterable[Any]],
    output_types: Any = None,
    output_shapes: Any = None,
    args: Any = None,
    output_signature: Any = None,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """What `generator(*args)` yields, which must fit the signature. Each pass calls it anew."""
    if not callable(generator):
        raise TypeError(f"from_generator needs a function that gives an iterable, not {generator}.")
    if output_signature is None and output_types is not None:
        spec = legacy_spec(output_types, output_shapes)
    elif output_signature is None or output_types is not None or output_shapes is not None:
        raise TypeError("Give either output_signature, or output_types and perhaps output_shapes.")
    else:
        spec = structure.map_leaves(_checked_spec, output_signature)
    arguments = [convert(arg) for arg in args or ()]
    leaves, types = nest.flatten(spec), structure.described(spec)["output_types"]

    def begin(arrays: Sequence[Array]) -> list[Array]:
        return [boxed(iter(generator(*(x.copy() if x.ndim else x[()] for x in arrays))))]

    def advance(arrays: Sequence[Array]) -> list[Array]:
        values = nest.flatten_up_to(spec, next(arrays[0].item()))
        fitted = [
            _fitted(*pair, output_types is not None) for pair in zip(values, leaves, strict=True)
        ]
        return [tensor._array for tensor in structure.encode(leaves, fitted)]

    init = trace("begin", lambda: _python(begin, arguments, [dtypes.variant]))
    graphs: dict[str, FuncGraph] = {
        "init_func": init,
        "next_func": trace("advance", lambda x: _python(advance, [x], types), [_HANDLE]),
        "finalize_func": trace("end", lambda x: x, [_HANDLE]),
    }
    captures = init.external_captures, (), ()
    return _dataset.built(sources.Generator, spec, *captures, name=name, **graphs)


def legacy_spec(output_types: Any, output_shapes: Any) -> Any:
    """The specs that a nest of dtypes and one of shapes describe."""
    types = nest.flatten(structure.map_leaves(dtypes.as_dtype, output_types))
    shapes = [None] * len(types)
    if output_shapes is not None:
        shapes = nest.flatten_up_to(output_types, output_shapes)
    return nest.pack_sequence_as(
        output_types, list(map(TensorSpec, map(TensorShape, shapes), types))
    )


def _checked_spec(leaf: Any) -> TypeSpec:
    if not isinstance(leaf, TypeSpec):
        raise TypeError(f"output_signature must be made of TypeSpecs, but has {leaf!r:.80}.")
    return leaf


def _python(function: Callable[..., Any], inputs: Sequence[Tensor], types: Any) -> list[Tensor]:
    def guarded(arrays: Sequence[Array]) -> list[Array]:
        with as_op_error():
            return function(arrays)

    return eager_py_func(inputs, token=Token.of(guarded), Tout=tuple(types))


def _fitted(value: Any, spec: Any, casts: bool) -> Any:
    """What a generator yielded for one component. `output_types` casts as NumPy would."""
    if casts and spec.dtype is not dtypes.string:
        value = np.asarray(value, spec.dtype.numpy)
    value = structure.normalized_leaf(value, spec)
    if not spec.is_compatible_with(structure.NoneTensorSpec() if value is None else value):
        raise TypeError(f"The generator yielded {structure.spec_of(value)} in place of {spec}.")
    return value
