"""The methods of Dataset that write it to a folder and read it back."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from headrace.api.data import _dataset
from headrace.api.data._functions import as_count, traced_scalar
from headrace.api.data._groups import giving_dataset
from headrace.composites.checks import scoped
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.formats import filesystem
from headrace.pipeline import storage, structure
from headrace.pipeline.plan import plan_in

_SPEC_FILE = "dataset_spec.pb"


def save(
    self: _dataset.DatasetV2,
    path: Any,
    compression: str | None = None,
    shard_func: Callable[..., Any] | None = None,
    checkpoint_args: Any = None,
) -> None:
    """Writes the elements to a folder, each to the shard that `shard_func` gives as an int64."""
    from headrace.saving.models import structures

    if checkpoint_args:
        raise NotImplementedError("Dataset.save's checkpoint_args are not implemented.")
    path, spec = os.fsdecode(path), self.element_spec
    shard = traced_scalar("shard_func", shard_func or (lambda *_: as_count(0)), spec, dtypes.int64)
    attrs: dict[str, Any] = {"shard_func": shard.graph, "use_shard_func": shard_func is not None}
    attrs |= {"compression": compression or "", **structure.described(spec)}
    storage.save_dataset(self._variant_tensor, path, shard.captures, **attrs)
    filesystem.make_directories(path)
    filesystem.write_bytes(
        filesystem.join(path, _SPEC_FILE), structures.encode(spec).SerializeToString()
    )


def load(
    path: Any,
    element_spec: Any = None,
    compression: str | None = None,
    reader_func: Callable[..., Any] | None = None,
    wait: bool = False,
) -> _dataset.DatasetV2:
    """A saved dataset. `reader_func` makes one dataset of a dataset of the shards."""
    path = os.fsdecode(path)
    while wait and not filesystem.exists(filesystem.join(path, _SPEC_FILE)):
        time.sleep(1)
    if element_spec is None:
        from headrace.saving.models import structures

        data = filesystem.read_bytes(filesystem.join(path, _SPEC_FILE))
        element_spec = structures.decode(structures.StructuredValue.FromString(data))
    shards = _dataset.DatasetSpec(_dataset.DatasetSpec(element_spec))
    read = giving_dataset("reader_func", reader_func or _in_turn, shards)
    attrs = {"reader_func": read.graph, "compression": compression or ""}
    return _dataset.built(storage.Load, element_spec, path, read.captures, **attrs)


def _in_turn(shards: _dataset.DatasetV2) -> _dataset.DatasetV2:
    return shards.interleave(lambda shard: shard, os.cpu_count())


def fingerprint(self: _dataset.DatasetV2) -> Tensor:
    """A uint64 that is the same for pipelines of the same stages, functions and values."""
    from headrace.pipeline.fingerprints import fingerprint_of

    return convert(fingerprint_of(plan_in(self._variant_tensor._array)), dtypes.uint64)


@scoped
def snapshot(
    self: _dataset.DatasetV2,
    path: Any,
    compression: str | None = "AUTO",
    reader_func: Callable[..., Any] | None = None,
    shard_func: Callable[..., Any] | None = None,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """The elements, read from a folder under `path`. They are saved there now, unless they were."""
    folder = filesystem.join(path, f"{self.fingerprint()}")
    if not filesystem.exists(filesystem.join(folder, _SPEC_FILE)):
        self.save(folder, compression, shard_func)
    return load(folder, self.element_spec, compression, reader_func).with_options(self._options)
