"""The ops that write and read checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import InvalidArgumentError, OpError
from headrace.core.op import host_op
from headrace.core.spec import Array, Dims, Spec
from headrace.formats import bundle, filesystem, old_checkpoints
from headrace.formats.checkpoints import Item, Reader
from headrace.formats.old_checkpoints import open_checkpoint
from headrace.formats.slices import Slice


def _text(scalar: Array, what: str = "A checkpoint's path") -> str:
    if scalar.size != 1:
        raise InvalidArgumentError(f"{what} must be one string, but has shape {scalar.shape}.")
    return filesystem.as_path(scalar.item())


def _rows(names: Array, specs: Array | None, count: int) -> list[tuple[str, Slice | None]]:
    if names.size != count or (specs is not None and specs.size != count):
        raise InvalidArgumentError(
            f"{count} tensors need as many names and slices, but there are {names.size} names"
            + ("." if specs is None else f" and {specs.size} slices.")
        )
    parts = [None] * count if specs is None else [Slice.parse(s.decode()) for s in specs.flat]
    return [(name.decode(), part) for name, part in zip(names.flat, parts, strict=True)]


def _items(names: Array, specs: Array | None, arrays: Sequence[Array]) -> list[Item]:
    items = []
    for (name, part), array in zip(_rows(names, specs, len(arrays)), arrays, strict=True):
        if array.dtype == object and array.size and not isinstance(array.flat[0], bytes):
            raise InvalidArgumentError(f"{name} is a resource or variant, and cannot be saved.")
        items.append(Item(name, array, as_dtype(array.dtype), part))
    return items


def _read(reader: Reader, name: str, part: Slice | None, dtype: DType) -> Array:
    if reader.dtype(name) is not dtype:
        raise InvalidArgumentError(
            f"{name} is {reader.dtype(name).name} in {reader.prefix}, not {dtype.name}."
        )
    return reader.read(name, part)


@host_op(
    "SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, tensors: *dtypes)",
    stateful=True,
)
def save(prefix: Array, names: Array, specs: Array, tensors: Sequence[Array]) -> None:
    """Writes tensors, or slices of them, as a bundle."""
    bundle.write(_text(prefix), _items(names, specs, tensors))


@host_op(
    "RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string) -> tensors: *dtypes",
    stateful=True,
)
def restore(prefix: Array, names: Array, specs: Array, *, dtypes: tuple[DType, ...]) -> list[Array]:
    """Reads tensors, or slices of them, from a checkpoint of either format."""
    rows = _rows(names, specs, len(dtypes))
    with open_checkpoint(_text(prefix)) as reader:
        return [_read(reader, *row, dtype) for row, dtype in zip(rows, dtypes, strict=True)]


@restore.shape
def _restore_shape(
    prefix: Spec, names: Spec, specs: Spec, *, dtypes: tuple[DType, ...]
) -> list[Dims | None]:
    if specs.value is None or specs.value.size != len(dtypes):
        return [None] * len(dtypes)
    parts = [Slice.parse(spec.decode()) for spec in specs.value.flat]
    return [None if part is None else part.shape for part in parts]


@host_op(
    "MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string)", stateful=True
)
def merge_checkpoints(
    prefixes: Array,
    destination: Array,
    *,
    delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
) -> None:
    """Makes one bundle of several."""
    sources, target = [filesystem.as_path(prefix) for prefix in prefixes.flat], _text(destination)
    present = [source for source in sources if bundle.exists(source)]
    if not present or (present != sources and not allow_missing_files):
        missing = ", ".join(source for source in sources if source not in present)
        raise InvalidArgumentError(f"MergeV2Checkpoints finds no checkpoint at [{missing}].")
    bundle.merge(present, target)
    for directory in set(map(filesystem.parent, sources)) if delete_old_dirs else ():
        with suppress(OpError):
            if not filesystem.list_directory(directory):
                filesystem.remove_tree(directory)


@host_op("ShardedFilename(basename: string, shard: int32, num_shards: int32) -> filename: string")
def sharded_filename(basename: Array, shard: Array, count: Array) -> bytes:
    """The name of one shard."""
    return b"%s-%05d-of-%05d" % (basename.item(), shard.item(), count.item())


@host_op("ShardedFilespec(basename: string, num_shards: int32) -> filename: string")
def sharded_filespec(basename: Array, count: Array) -> bytes:
    """The pattern that matches every shard."""
    return b"%s-?????-of-%05d" % (basename.item(), count.item())


@sharded_filename.shape
@sharded_filespec.shape
def _scalar_of_scalars(*inputs: Spec) -> Dims:
    if any(spec.rank for spec in inputs):
        shapes = ", ".join(str(spec.shape) for spec in inputs)
        raise InvalidArgumentError(f"A shard's name is made of scalars, not of shapes {shapes}.")
    return ()


@host_op("Save(filename: string, tensor_names: string, data: *T)", stateful=True)
def save_v1(filename: Array, names: Array, data: Sequence[Array]) -> None:
    """Writes tensors as a V1 checkpoint."""
    old_checkpoints.write(_text(filename), _items(names, None, data))


@host_op(
    "SaveSlices(filename: string, tensor_names: string, shapes_and_slices: string, data: *T)",
    stateful=True,
)
def save_slices(filename: Array, names: Array, specs: Array, data: Sequence[Array]) -> None:
    """Writes slices of tensors as a V1 checkpoint."""
    old_checkpoints.write(_text(filename), _items(names, specs, data))


@host_op("Restore(file_pattern: string, tensor_name: string) -> tensor: dt", stateful=True)
def restore_v1(pattern: Array, name: Array, *, dt: DType, preferred_shard: int = -1) -> Array:
    """Reads one tensor."""
    with open_checkpoint(_text(pattern)) as reader:
        return _read(reader, _text(name, "A tensor's name"), None, dt)


@host_op(
    "RestoreSlice(file_pattern: string, tensor_name: string, shape_and_slice: string)"
    " -> tensor: dt",
    stateful=True,
)
def restore_slice(
    pattern: Array, name: Array, spec: Array, *, dt: DType, preferred_shard: int = -1
) -> Array:
    """Reads one slice of a tensor."""
    with open_checkpoint(_text(pattern)) as reader:
        return _read(reader, *_rows(name, spec, 1)[0], dt)


@restore_v1.shape
@restore_slice.shape
def _unknown_shape(*inputs: Spec, **attrs: Any) -> None:
    return None


for _op in save, save_v1, save_slices, restore, restore_v1, restore_slice, merge_checkpoints:
    _op.without_gradient()
