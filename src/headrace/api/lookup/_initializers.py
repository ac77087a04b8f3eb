"""Where the entries of a static table come from."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.trackable import Trackable
from headrace.graph.graph import GraphKeys, current_graph, newest_operation
from headrace.graph.operation import Operation
from headrace.graph.scopes import init_scope
from headrace.ops import lookup
from headrace.ops.text import as_attribute
from headrace.saving.resources import Asset


class TableInitializerBase(Trackable):
    """Fills a table whose keys and values have these dtypes."""

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self._key_dtype, self._value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    def initialize(self, table: Any) -> Operation | None:
        """Fills the table or, in a graph, gives the op that does."""
        if (table.key_dtype, table.value_dtype) != (self.key_dtype, self.value_dtype):
            raise TypeError(
                f"The table maps {table.key_dtype.name} to {table.value_dtype.name}, but its "
                f"initializer maps {self.key_dtype.name} to {self.value_dtype.name}."
            )
        self._fill(table.resource_handle)
        if (operation := newest_operation()) is not None:
            operation.graph.add_to_collection(GraphKeys.TABLE_INITIALIZERS, operation)
        return operation

    def _fill(self, handle: Any) -> None:
        raise NotImplementedError


def lasting(value: Any, dtype: Any = None) -> Any:
    """The value as a tensor that, unless it is one already, outlives the function being traced."""
    dtype = None if dtype is None else as_dtype(dtype)
    if any(map(is_tensor_like, nest.flatten(value))):
        return convert(value, dtype)
    with init_scope():
        return convert(value, dtype)


class KeyValueTensorInitializer(TableInitializerBase):
    """Fills a table from a tensor of keys and a tensor of their values."""

    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: str | None = None,
    ) -> None:
        self._keys, self._values = lasting(keys, key_dtype), lasting(values, value_dtype)
        self._name = name or "key_value_init"
        super().__init__(self._keys.dtype, self._values.dtype)

    def _fill(self, handle: Any) -> None:
        lookup.lookup_table_import(handle, self._keys, self._values, name=self._name)


class TextFileIndex:
    """What a key or value may be, other than a column of its line."""

    WHOLE_LINE = lookup.WHOLE_LINE
    LINE_NUMBER = lookup.LINE_NUMBER


class TextFileInitializer(TableInitializerBase):
    """Fills a table with an entry for each line of a file, or for the first `vocab_size`.

    Each index is a column's number or a TextFileIndex. Line numbers start at `value_index_offset`.
    """

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if isinstance(filename, str | bytes | None) and not filename:
            raise ValueError("TextFileInitializer needs the name of a file.")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"vocab_size must be positive, but is {vocab_size}.")
        _check_column(key_index, self.key_dtype, "key")
        _check_column(value_index, self.value_dtype, "value")
        asset = filename if isinstance(filename, Asset) else Asset(filename)
        self._filename = self._track_trackable(asset, "_filename")
        self._name = name or "text_file_init"
        self._attrs: dict[str, Any] = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": -1 if vocab_size is None else vocab_size,
            "delimiter": as_attribute(delimiter),
            "offset": value_index_offset,
        }

    def _fill(self, handle: Any) -> None:
        filename = convert(self._filename, dtypes.string)
        graph = current_graph()
        if graph is not None and not graph.building_function and filename.spec.constant is not None:
            filename = graph.capture(filename)
            graph.add_to_collection(GraphKeys.ASSET_FILEPATHS, filename)
        lookup.initialize_table_from_text_file(handle, filename, name=self._name, **self._attrs)


def _check_column(index: int, dtype: DType, what: str) -> None:
    if index < lookup.WHOLE_LINE:
        raise ValueError(f"{what}_index must be a column or a TextFileIndex, but is {index}.")
    if index == lookup.LINE_NUMBER and dtype is not dtypes.int64:
        raise ValueError(f"Line numbers are int64, but {what}_dtype is {dtype.name}.")
    if index == lookup.WHOLE_LINE and dtype not in dtypes.INTEGERS | dtypes.STRING:
        raise ValueError(f"A whole line is a string or integer, but {what}_dtype is {dtype.name}.")
