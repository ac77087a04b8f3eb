"""Datasets saved in TensorFlow's layout: shards of records, a TensorProto to a component."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import DataLossError, NotFoundError, UnimplementedError
from headrace.core.op import host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.core.tensor import boxed
from headrace.formats import filesystem
from headrace.formats.records import RecordReader, RecordWriter
from headrace.graph.func_graph import FuncGraph
from headrace.pipeline.files import Files
from headrace.pipeline.iterators import start
from headrace.pipeline.plan import Cursor, Plan, Run, dataset_op, plan_in
from headrace.pipeline.sources import Listed

METADATA = "snapshot.metadata"
_VERSION = 2


def _metadata_class() -> Any:
    from headrace.formats.protos import message_class

    return message_class("snapshot", "SnapshotMetadataRecord")


def _compression(name: str) -> str:
    return "" if name in ("NONE", "AUTO") else name


@host_op(
    "SaveDatasetV2(input_dataset: variant, path: string, shard_func_other_args: *Tshard_func_args)"
    " -> handle: variant",
    stateful=True,
)
def save_dataset(
    dataset: Array,
    path: Array,
    captures: list[Array],
    *,
    compression: str = "",
    shard_func: FuncGraph,
    use_shard_func: bool = True,
    output_types: tuple[DType, ...],
    output_shapes: tuple[TensorShape, ...],
) -> Array:
    """Writes the elements to a new folder under `path`, and then points the metadata at that."""
    from headrace.formats.tensors import pack_tensor

    if dtypes.variant in output_types:
        raise UnimplementedError("Only a dataset of dense tensors can be saved.")
    run_id, count = str(int.from_bytes(os.urandom(8))), 0
    folder = filesystem.join(path.item(), run_id)
    filesystem.make_directories(folder)
    writers: dict[int, RecordWriter] = {}
    with ExitStack() as files:
        for element in start(plan_in(dataset)):
            shard = shard_func.run([*element, *captures])[0].item() if use_shard_func else 0
            if shard not in writers:
                filesystem.make_directory(place := filesystem.join(folder, f"{shard:08}.shard"))
                name = filesystem.join(place, "00000000.snapshot")
                writers[shard] = files.enter_context(RecordWriter(name, _compression(compression)))
            for array in element:
                writers[shard].write(pack_tensor(array).SerializeToString())
            count += 1
    metadata = _metadata_class()(
        run_id=run_id,
        creation_timestamp=time.time_ns() // 1000,
        version=_VERSION,
        dtype=[dtype.as_datatype_enum for dtype in output_types],
        num_elements=count,
        finalized=True,
    )
    filesystem.write_bytes(filesystem.join(path.item(), METADATA), metadata.SerializeToString())
    return dataset


save_dataset.without_gradient().shape(lambda *_, **__: ())


def _decoded(record: bytes, path: bytes) -> Array:
    from google.protobuf.message import DecodeError

    from headrace.formats.tensors import TensorProto, decode_tensor

    try:
        return decode_tensor(TensorProto.FromString(record))
    except (DecodeError, ValueError) as error:
        raise DataLossError(f"A record of {os.fsdecode(path)} is not a tensor: {error}") from None


@dataclass(frozen=True, eq=False)
class _Shard(Files):
    filenames: Array
    compression_type: str
    width: int
    buffer_size: int = 0

    def blocks(self, path: bytes) -> Iterator[Run]:
        with RecordReader(path, self.compression_type) as reader:
            while records := reader.read_many(self.width):
                if len(records) < self.width:
                    raise DataLossError(f"{os.fsdecode(path)} ends within an element.")
                yield [_decoded(record, path)[None] for record in records]


@dataset_op(
    "LoadDataset(path: string, reader_func_other_args: *Treader_func_args)",
    stateful=True,
    lacks=["metadata"],
)
class Load(Plan):
    """What `reader_func` makes of a dataset that has a dataset for each saved shard."""

    path: str
    captures: list[Array]
    _: KW_ONLY
    compression: str = ""
    reader_func: FuncGraph

    def __post_init__(self) -> None:
        if self.saved.version != _VERSION:
            raise UnimplementedError(f"{self.path} is a dataset of version {self.saved.version}.")
        if not self.saved.run_id.isalnum():
            raise DataLossError(f"{self.path} names {self.saved.run_id!r} as one of its folders.")

    @cached_property
    def saved(self) -> Any:
        if not filesystem.exists(name := filesystem.join(self.path, METADATA)):
            raise NotFoundError(f"{self.path} holds no saved dataset: it lacks {METADATA}.")
        return _metadata_class().FromString(filesystem.read_bytes(name))

    def open(self) -> Cursor:
        def listed(folder: str, suffix: str) -> list[str]:
            return filesystem.glob(filesystem.join(filesystem.escape(folder), f"*{suffix}"))

        folder, shards = filesystem.join(self.path, self.saved.run_id), []
        for shard in listed(folder, ".shard"):
            names = np.array(listed(shard, ".snapshot"), object)
            shards.append(_Shard(names, _compression(self.compression), len(self.saved.dtype)))
        every = boxed(Listed([[boxed(shard)] for shard in shards]))
        return plan_in(self.reader_func.run([every, *self.captures])[0]).open()

    def cardinality(self) -> int:
        return self.saved.num_elements


@host_op(
    "DatasetToTFRecord(input_dataset: variant, filename: string, compression_type: string)",
    stateful=True,
)
def dataset_to_tfrecord(dataset: Array, filename: Array, compression_type: Array) -> None:
    """Writes a dataset of strings as a TFRecord file."""
    with RecordWriter(filename.item(), compression_type.item()) as writer:
        for (record,) in start(plan_in(dataset)):
            writer.write(record.item())
