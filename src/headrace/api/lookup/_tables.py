"""The classes of lookup table."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

from headrace.api.lookup._initializers import TableInitializerBase, lasting
from headrace.composites.ragged import RaggedTensor
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.op import Op
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.trackable import Trackable
from headrace.graph.graph import GraphKeys, newest_operation, outermost_graph
from headrace.graph.operation import Operation
from headrace.graph.scopes import init_scope
from headrace.ops import elementwise, hashing, lookup, strings
from headrace.saving.resources import TrackableResource


class LookupInterface(Trackable):
    """A table from keys of one dtype to values of another."""

    def __init__(self, key_dtype: Any, value_dtype: Any, name: str) -> None:
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)
        self.name = name

    def lookup(self, keys: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def size(self, name: str | None = None) -> Tensor:
        raise NotImplementedError

    def _keys(self, keys: Any) -> Tensor:
        if is_tensor_like(keys) and keys.dtype is not self.key_dtype:
            raise TypeError(f"The table has {self.key_dtype.name} keys, not {keys.dtype.name}.")
        return convert(keys, self.key_dtype)

    def _map_keys(self, function: Callable[[Tensor], Tensor], keys: Any) -> Any:
        """Applies a function to keys that are dense, ragged or sparse."""
        if isinstance(keys, RaggedTensor | SparseTensor):
            return keys.with_values(self._map_keys(function, keys.values))
        return function(self._keys(keys))


class _HashTable(LookupInterface, TrackableResource):
    """A table that owns a resource."""

    def __init__(
        self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str, anonymous: bool
    ) -> None:
        super().__init__(key_dtype, value_dtype, name)
        self._default_value = lasting(default_value, self.value_dtype)
        self._is_anonymous, self._key_shape = anonymous, TensorShape([])
        # TensorFlow shares all tables of one name within a process, even those of different models.
        self._shared_name = f"{name}_{uuid.uuid4()}"

    def _open(self) -> None:
        with init_scope():
            self._resource_handle = self._create_resource()

    def _handle_from(self, shared: Op, anonymous: Op, *inputs: Tensor, **attrs: Any) -> Tensor:
        attrs |= {"value_dtype": self.value_dtype, "name": self.name}
        if self._is_anonymous:
            return anonymous(*inputs, **attrs)
        return shared(*inputs, shared_name=self._shared_name, **attrs)

    def _find(self, keys: Tensor, default: Tensor, name: str | None) -> Tensor:
        values = lookup.lookup_table_find(self.resource_handle, keys, default, name=name)
        if values.shape.rank is None and keys.shape.rank is not None:
            outer = keys.shape[: keys.shape.rank - len(self._key_shape)]
            values.set_shape(outer.concatenate(self._default_value.shape))
        return values

    def size(self, name: str | None = None) -> Tensor:
        """The number of entries, as int64."""
        return lookup.lookup_table_size(self.resource_handle, name=name)

    def export(self, name: str | None = None) -> tuple[Tensor, Tensor]:
        """All keys and all values, in no promised order."""
        return lookup.lookup_table_export(
            self.resource_handle, Tkeys=self.key_dtype, Tvalues=self.value_dtype, name=name
        )


class StaticHashTable(_HashTable):
    """A table that its initializer fills once. Other keys give `default_value`."""

    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        types = initializer.key_dtype, initializer.value_dtype
        super().__init__(*types, default_value, name or "hash_table", experimental_is_anonymous)
        self._default_value.shape.assert_is_compatible_with([])
        self._initializer = initializer
        if isinstance(initializer, Trackable):
            self._track_trackable(initializer, "_initializer")
        self._open()
        self.initializer = self._initialize()

    def _create_resource(self) -> Tensor:
        ops = lookup.hash_table, lookup.anonymous_hash_table
        return self._handle_from(*ops, key_dtype=self.key_dtype)

    def _initialize(self) -> Operation | None:
        return self._initializer.initialize(self)

    @property
    def default_value(self) -> Tensor:
        return self._default_value

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key, in a dense, ragged or sparse tensor like that of the keys."""
        return self._map_keys(lambda flat: self._find(flat, self._default_value, name), keys)


class StaticVocabularyTable(LookupInterface):
    """A table of int64 ids, in which other keys are hashed to the ids that follow its own."""

    def __init__(
        self,
        initializer: TableInitializerBase | None,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"num_oov_buckets must be positive, but is {num_oov_buckets}.")
        own = dtypes.string if initializer is None else initializer.key_dtype
        key_dtype = as_dtype(lookup_key_dtype or own)
        self._table: StaticHashTable | None = None
        if initializer is not None:
            _check_vocabulary(own, initializer.value_dtype, key_dtype)
            table = self._table = StaticHashTable(initializer, -1, None, experimental_is_anonymous)
            self.initializer = table.initializer
            self._track_trackable(initializer, "_initializer")
            self._track_trackable(table, "_table")
        default_name = "hash_bucket" if initializer is None else "hash_table"
        super().__init__(key_dtype, dtypes.int64, (name or default_name).rstrip("/"))
        self._num_oov_buckets = int(num_oov_buckets)

    @property
    def resource_handle(self) -> Tensor | None:
        return None if self._table is None else self._table.resource_handle

    def size(self, name: str | None = None) -> Tensor:
        """The number of ids: those of the vocabulary, and the buckets."""
        known = convert(0, dtypes.int64) if self._table is None else self._table.size()
        return elementwise.add(known, self._num_oov_buckets, name=name)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The id of each key, in a dense, ragged or sparse tensor like that of the keys."""

        def ids_of(keys: Tensor) -> Tensor:
            text = keys if keys.dtype is dtypes.string else strings.as_string(keys)
            buckets = hashing.string_to_hash_bucket_fast(text, num_buckets=self._num_oov_buckets)
            if (table := self._table) is None:
                return buckets
            ids = table.lookup(elementwise.cast_to(keys, table.key_dtype))
            known = elementwise.not_equal(ids, -1)
            return elementwise.select(known, ids, buckets + table.size(), name=name)

        return self._map_keys(ids_of, keys)


def _check_vocabulary(keys: DType, values: DType, looked_up: DType) -> None:
    if keys not in (dtypes.int64, dtypes.string) or values is not dtypes.int64:
        raise TypeError(
            f"A vocabulary maps string or int64 to int64, not {keys.name} to {values.name}."
        )
    if not (looked_up is keys or (looked_up.is_integer and keys.is_integer)):
        raise TypeError(f"A vocabulary of {keys.name} cannot look up {looked_up.name}.")


class _MutableTable(_HashTable):
    _saveable_name = "table"

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Operation | None:
        """Adds entries, in place of any that have the same keys."""
        keys, values = convert(keys, self.key_dtype), convert(values, self.value_dtype)
        lookup.lookup_table_insert(self.resource_handle, keys, values, name=name)
        return newest_operation()

    def remove(self, keys: Any, name: str | None = None) -> Operation | None:
        """Removes those of the keys that are present."""
        lookup.lookup_table_remove(self.resource_handle, self._keys(keys), name=name)
        return newest_operation()

    def _offer_to_saver(self) -> None:
        if (graph := outermost_graph()) is not None:
            self.name = self.resource_handle.op.name
            graph.add_to_collection(GraphKeys.SAVEABLE_OBJECTS, self)

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return dict(zip(("-keys", "-values"), self.export(), strict=True))

    def _restore_from_tensors(self, restored: dict[str, Tensor]) -> Operation | None:
        lookup.lookup_table_import(self.resource_handle, restored["-keys"], restored["-values"])
        return newest_operation()


class MutableHashTable(_MutableTable):
    """A table that can be changed. Its values have the shape of `default_value`.

    `checkpoint` concerns only TensorFlow 1's Saver: an object's tables are always saved with it.
    """

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        name = name or "MutableHashTable"
        super().__init__(key_dtype, value_dtype, default_value, name, experimental_is_anonymous)

        self._open()
        if checkpoint:
            self._offer_to_saver()

    def _create_resource(self) -> Tensor:
        if (shape := self._default_value.shape).rank == 0:
            ops = lookup.mutable_hash_table, lookup.anonymous_mutable_hash_table
            return self._handle_from(*ops, key_dtype=self.key_dtype)
        ops = lookup.mutable_hash_table_of_tensors, lookup.anonymous_mutable_hash_table_of_tensors
        return self._handle_from(*ops, key_dtype=self.key_dtype, value_shape=shape)

    def lookup(
        self, keys: Any, dynamic_default_values: Any = None, name: str | None = None
    ) -> Tensor:
        """The value of each key. `dynamic_default_values` is one default, or one for each key."""
        default = self._default_value if dynamic_default_values is None else dynamic_default_values
        return self._find(convert(keys, self.key_dtype), convert(default, self.value_dtype), name)


class DenseHashTable(_MutableTable):
    """A table that can be changed, whose keys may be vectors, and in which two keys are reserved.

    It is exported as rows of buckets, with `empty_key` in those that are free.
    """

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        name = name or "MutableDenseHashTable"
        super().__init__(key_dtype, value_dtype, default_value, name, experimental_is_anonymous)
        self._reserved = lasting(empty_key, key_dtype), lasting(deleted_key, key_dtype)
        self._key_shape = self._reserved[0].shape
        self._buckets = initial_num_buckets
        self._open()
        if checkpoint:
            self._offer_to_saver()

    def _create_resource(self) -> Tensor:
        ops = lookup.mutable_dense_hash_table, lookup.anonymous_mutable_dense_hash_table
        attrs: dict[str, Any] = {"value_shape": self._default_value.shape}
        if self._buckets is not None:
            attrs["initial_num_buckets"] = self._buckets
        return self._handle_from(*ops, *self._reserved, **attrs)

    def lookup(self, keys: Any, name: str | None = None) -> Tensor:
        """The value of each key."""
        return self._find(convert(keys, self.key_dtype), self._default_value, name)

    insert_or_assign = _MutableTable.insert
    erase = _MutableTable.remove
