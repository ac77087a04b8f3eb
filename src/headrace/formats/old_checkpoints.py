"""The V1 checkpoint, in which a table holds the values themselves, and the choice of reader."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.core.errors import DataLossError, NotFoundError
from headrace.core.spec import Array
from headrace.formats import bundle, checkpoints, filesystem, table, tensors
from headrace.formats.checkpoints import Item, Reader, parsing
from headrace.formats.protos import message_class
from headrace.formats.slices import Slice

_Slices = message_class("checkpoint", "SavedTensorSlices")


def files_of(pattern: str) -> list[str]:
    """The files of a V1 checkpoint, which is named by a pattern if it is sharded."""
    paths = [pattern] if filesystem.exists(pattern) else filesystem.glob(pattern)
    return [path for path in paths if not filesystem.is_directory(path)]


def open_checkpoint(prefix: str) -> Reader:
    """A reader for a checkpoint of either format."""
    if bundle.exists(prefix):
        return bundle.BundleReader(prefix)
    if paths := files_of(prefix):
        return _TableReader(prefix, paths)
    raise NotFoundError(f"There is no checkpoint at {prefix}: {prefix}.index does not exist.")


def write(path: str, items: Sequence[Item]) -> None:
    sliced = [item._replace(part=item.part or Slice.whole(item.array.shape)) for item in items]
    header = _Slices(meta={"versions": {"producer": 1}})
    for name, (number, shape, parts) in checkpoints.catalogue(sliced).items():
        dims, slices = [{"size": size} for size in shape], [part.to_proto() for part in parts]
        header.meta.tensor.add(name=name, type=number, shape={"dim": dims}, slice=slices)
    rows = {b"": header.SerializeToString()}
    for name, array, dtype, part in sliced:
        assert part is not None
        row = _Slices(data={"name": name, "slice": part.to_proto()})
        tensors.list_elements(row.data.data, array, dtype)
        rows[part.key(name)] = row.SerializeToString()
    filesystem.write_bytes(path, table.encode(rows))


class _TableReader(Reader):
    def __init__(self, prefix: str, paths: list[str]) -> None:
        super().__init__(prefix)
        self._rows: dict[bytes, bytes] = {}
        for path in paths:
            if path.endswith(".index") or ".data-0" in path:
                raise DataLossError(
                    f"{path} is one file of a checkpoint. Give the prefix that its files share."
                )
            with parsing(path):
                rows = table.decode(filesystem.read_bytes(path))
                for meta in _Slices.FromString(rows.get(b"", b"")).meta.tensor:
                    tensor = checkpoints.stored(meta.type, meta.shape, meta.slice)
                    checkpoints.add(self.tensors, meta.name, tensor)
            self._rows |= rows

    def _read(self, name: str, part: Slice | None) -> Array:
        with parsing(self.prefix):
            if part is None or part.key(name) not in self._rows:
                raise ValueError(f"it lacks the values of {name}")
            proto = _Slices.FromString(self._rows[part.key(name)]).data.data
            proto.dtype = self.tensors[name].type_number
            proto.ClearField("tensor_shape")
            proto.tensor_shape.dim.add(size=part.size)
            if not part.size:
                return np.empty(part.shape, self.dtype(name).numpy)
            return tensors.stored_elements(proto)[0].reshape(part.shape)
