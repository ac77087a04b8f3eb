"""Ops that make lookup tables, and use them through their handles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import INDEX, STRING, DType, string
from headrace.core.errors import InvalidArgumentError, OutOfRangeError
from headrace.core.op import Kind, Op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import boxed
from headrace.ops import strings
from headrace.ops.table import DenseTable, StaticTable, Table
from headrace.ops.text import packed, raw

# What a column number may be instead, in a text file.
LINE_NUMBER, WHOLE_LINE = -1, -2

_HANDLE = "table_handle: resource"
_KEYS = INDEX | STRING
_SCALAR = TensorShape([])


def _table_op(signature: str, dims: Any = (), **options: Any) -> Callable[[Any], Op]:
    """Decorates the kernel of an op whose outputs have these sizes, whatever its inputs."""

    def define(kernel: Callable[..., Any]) -> Op:
        op = Op(Kind.HOST, signature, kernel, stateful=True, **options).without_gradient()
        op.shape(lambda *inputs, **attrs: dims)
        return op

    return define


def _table_of(handle: Array) -> Table:
    if handle.ndim or not isinstance(table := handle[()], Table):
        raise InvalidArgumentError(f"A lookup table's handle is needed, but this holds {handle}.")
    return table


def _value_shape(shape: TensorShape) -> tuple[int, ...]:
    if not shape.is_fully_defined() or len(shape) > 1 or shape.num_elements() == 0:
        raise InvalidArgumentError(f"A table holds scalars or vectors, not shape {shape}.")
    return tuple(shape.as_list())


@_table_op(f"HashTableV2() -> {_HANDLE}", key_dtype=_KEYS)
def hash_table(
    *,
    key_dtype: DType,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
) -> Array:
    """The handle of a new table that is to be initialised once."""
    return boxed(StaticTable(key_dtype, value_dtype))


@_table_op(f"MutableHashTableV2() -> {_HANDLE}", key_dtype=_KEYS)
def mutable_hash_table(
    *,
    key_dtype: DType,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
) -> Array:
    """The handle of a new, empty table of scalars."""
    return boxed(Table(key_dtype, value_dtype))


@_table_op(f"MutableHashTableOfTensorsV2() -> {_HANDLE}", key_dtype=_KEYS)
def mutable_hash_table_of_tensors(
    *,
    key_dtype: DType,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    value_shape: TensorShape = _SCALAR,
) -> Array:
    """The handle of a new, empty table of vectors."""
    return boxed(Table(key_dtype, value_dtype, _value_shape(value_shape)))


_RESERVED = "empty_key: key_dtype, deleted_key: key_dtype"


@_table_op(f"MutableDenseHashTableV2({_RESERVED}) -> {_HANDLE}", key_dtype=_KEYS)
def mutable_dense_hash_table(
    empty_key: Array,
    deleted_key: Array,
    *,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    value_shape: TensorShape = _SCALAR,
    initial_num_buckets: int = 1 << 17,
    max_load_factor: float = 0.8,
) -> Array:
    """The handle of a new, empty table in which two keys are reserved."""
    values = value_dtype, _value_shape(value_shape)
    return boxed(DenseTable(empty_key, deleted_key, values, initial_num_buckets, max_load_factor))


@mutable_dense_hash_table.shape
def _dense_table_shape(
    empty: Spec, deleted: Spec, *, initial_num_buckets: int, max_load_factor: float, **_: Any
) -> Dims:
    dims = merge_dims(empty.dims, deleted.dims, "A table's empty and deleted keys")
    if dims is not None and (len(dims) > 1 or 0 in dims):
        raise InvalidArgumentError(f"A table's keys are scalars or vectors, not of shape {dims}.")
    if initial_num_buckets < 4 or initial_num_buckets.bit_count() != 1:
        raise InvalidArgumentError(
            f"The number of buckets must be a power of 2 from 4 up, not {initial_num_buckets}."
        )
    if not 0 < max_load_factor < 1:
        raise InvalidArgumentError(f"max_load_factor must be in (0, 1), not {max_load_factor}.")
    return ()


@_table_op(f"AnonymousHashTable() -> {_HANDLE}", key_dtype=_KEYS)
def anonymous_hash_table(*, key_dtype: DType, value_dtype: DType) -> Array:
    """HashTableV2, except that a session does not keep the table."""
    return boxed(StaticTable(key_dtype, value_dtype))


@_table_op(f"AnonymousMutableHashTable() -> {_HANDLE}", key_dtype=_KEYS)
def anonymous_mutable_hash_table(*, key_dtype: DType, value_dtype: DType) -> Array:
    """MutableHashTableV2, except that a session does not keep the table."""
    return boxed(Table(key_dtype, value_dtype))


@_table_op(f"AnonymousMutableHashTableOfTensors() -> {_HANDLE}", key_dtype=_KEYS)
def anonymous_mutable_hash_table_of_tensors(
    *, key_dtype: DType, value_dtype: DType, value_shape: TensorShape = _SCALAR
) -> Array:
    """MutableHashTableOfTensorsV2, except that a session does not keep the table."""
    return boxed(Table(key_dtype, value_dtype, _value_shape(value_shape)))


@_table_op(f"AnonymousMutableDenseHashTable({_RESERVED}) -> {_HANDLE}", key_dtype=_KEYS)
def anonymous_mutable_dense_hash_table(
    empty_key: Array,
    deleted_key: Array,
    *,
    value_dtype: DType,
    value_shape: TensorShape = _SCALAR,
    initial_num_buckets: int = 1 << 17,
    max_load_factor: float = 0.8,
) -> Array:
    """MutableDenseHashTableV2, except that a session does not keep the table."""
    values = value_dtype, _value_shape(value_shape)
    return boxed(DenseTable(empty_key, deleted_key, values, initial_num_buckets, max_load_factor))


anonymous_mutable_dense_hash_table.shape(_dense_table_shape)


@_table_op(f"LookupTableFindV2({_HANDLE}, keys: Tin, default_value: Tout) -> values: Tout", None)
def lookup_table_find(handle: Array, keys: Array, default: Array) -> Array:
    """The value of each key, or the default where it has none."""
    return _table_of(handle).find(keys, default)


@_table_op(f"LookupTableInsertV2({_HANDLE}, keys: Tin, values: Tout)")
def lookup_table_insert(handle: Array, keys: Array, values: Array) -> None:
    """Adds entries, in place of any that have the same keys."""
    _table_of(handle).insert(keys, values)


@_table_op(f"LookupTableRemoveV2({_HANDLE}, keys: Tin)")
def lookup_table_remove(handle: Array, keys: Array) -> None:
    """Removes those of the keys that are present."""
    _table_of(handle).remove(keys)


@_table_op(f"LookupTableSizeV2({_HANDLE}) -> size: int64")
def lookup_table_size(handle: Array) -> int:
    """The number of entries."""
    return len(_table_of(handle).entries)


@_table_op(f"LookupTableExportV2({_HANDLE}) -> keys: Tkeys, values: Tvalues", (None, None))
def lookup_table_export(handle: Array, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    """All keys and all values."""
    table = _table_of(handle)
    if (Tkeys, Tvalues) != (table.key_dtype, table.value_dtype):
        raise InvalidArgumentError(
            f"The table maps {table.key_dtype.name} to {table.value_dtype.name}, "
            f"not {Tkeys.name} to {Tvalues.name}."
        )
    return table.export()


@_table_op(f"LookupTableImportV2({_HANDLE}, keys: Tin, values: Tout)")
def lookup_table_import(handle: Array, keys: Array, values: Array) -> None:
    """Makes these the table's only entries."""
    _table_of(handle).load(keys, values)


@_table_op(f"InitializeTableV2({_HANDLE}, keys: Tkey, values: Tval)")
def initialize_table(handle: Array, keys: Array, values: Array) -> None:
    """Gives a static table its entries."""
    _table_of(handle).load(keys, values)


@_table_op(f"InitializeTableFromTextFileV2({_HANDLE}, filename: string)")
def initialize_table_from_text_file(
    handle: Array,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    """Gives a static table an entry for each line. `offset` is added to line numbers."""
    table = _table_of(handle)
    if isinstance(table, StaticTable) and table.loaded:
        return
    path = filename.item().decode(errors="surrogateescape")
    lines = _vocabulary_lines(path, vocab_size)

    def column(index: int, dtype: DType) -> Array:
        if index == LINE_NUMBER:
            return np.arange(offset, offset + len(lines), dtype=np.int64)
        fields = packed(lines if index == WHOLE_LINE else _fields(lines, delimiter, index, path))
        return fields if dtype is string else strings.parsed(fields, dtype)

    table.load(column(key_index, table.key_dtype), column(value_index, table.value_dtype))


@initialize_table_from_text_file.shape
def _text_file_shape(
    handle: Spec, filename: Spec, *, key_index: int, value_index: int, delimiter: str, **_: int
) -> None:
    filename.ranked(0, "The name of a vocabulary file")
    if min(key_index, value_index) < WHOLE_LINE or len(raw(delimiter)) != 1:
        raise InvalidArgumentError(
            "A vocabulary file needs columns from -2 up and a delimiter of one byte, but has "
            f"columns {key_index} and {value_index} and the delimiter {delimiter!r}."
        )


def _vocabulary_lines(path: str, count: int) -> list[bytes]:
    """The first `count` lines, or all if that is negative, however the file's lines end."""
    from headrace.formats.lines import lines_in_blocks

    if not (lines := [line for block in lines_in_blocks(path) for line in block]):
        raise OutOfRangeError(f"The vocabulary file {path} is empty.")
    lines = lines[: None if count < 0 else count]
    if b"" in lines:
        raise InvalidArgumentError(f"Line {lines.index(b'') + 1} of {path} is empty.")
    if len(lines) < count:
        raise InvalidArgumentError(f"vocab_size is {count}, but {path} has {len(lines)} lines.")
    return lines


def _fields(lines: list[bytes], delimiter: str, index: int, path: str) -> list[bytes]:
    rows = [line.split(raw(delimiter)) for line in lines]
    for number, row in enumerate(rows, 1):
        if len(row) <= index:
            raise InvalidArgumentError(f"Line {number} of {path} has no column {index}: {row}")
    return [row[index] for row in rows]
