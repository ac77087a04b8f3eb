"""`headrace predict`."""

from __future__ import annotations

import argparse
import io
import json
import sys
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.cli import sources
from headrace.cli.commands import UsageError
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.errors import NotFoundError
from headrace.core.spec import Array
from headrace.core.tensor import Tensor
from headrace.formats import filesystem
from headrace.saving.models import loading, names
from headrace.saving.models.options import LoadOptions
from headrace.saving.models.sandbox import Sandbox
from headrace.tracing.concrete import ConcreteFunction

_FORMATS = (".npy", ".npz", ".json")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output and not arguments.output.endswith(_FORMATS):
        raise UsageError(f"The output's name must end in {', '.join(_FORMATS)}.")
    function = _signature(_signatures(arguments), arguments.signature)
    results = _arrays(function(**_inputs(function, arguments.inputs)))
    if arguments.output:
        filesystem.write_bytes(arguments.output, _encoded(results, arguments.output))
    if arguments.json:
        print(_as_json(results))
    elif not arguments.output:
        from headrace.cli.tables import shape_text, table

        rows = (
            (name, a.dtype, shape_text(a.shape), np.array2string(a, 50, threshold=24))
            for name, a in results.items()
        )
        table(("output", "dtype", "shape", "value"), rows)


def _signatures(arguments: argparse.Namespace) -> Mapping[str, ConcreteFunction]:
    path, options = arguments.path, LoadOptions(trusted=arguments.trusted)
    if (folder := sources.model_folder(path)) is not None:
        if arguments.fetch:
            raise UsageError("--fetch is for a GraphDef. Choose a SavedModel's --signature.")
        tags = arguments.tags and arguments.tags.split(",")
        return getattr(loading.load(folder, tags, options), "signatures", {})
    if not sources.is_graph_def(path):
        raise NotFoundError(f"There is no SavedModel or GraphDef at {path}.")
    if arguments.tags:
        raise UsageError("--tags is for a SavedModel.")
    from headrace.saving.models.graphs import Cutter, GraphModel

    # A lone file has no folder of its own, and may read nothing.
    sandbox = Sandbox(path, options.trusted)
    cutter = Cutter(path, sources.graph_as_model(path, arguments.fetch), sandbox)
    return GraphModel(cutter, options).signatures


def _signature(signatures: Mapping[str, ConcreteFunction], key: str | None) -> ConcreteFunction:
    if key is None:
        only = len(signatures) == 1
        key = next(iter(signatures)) if only else names.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    if key not in signatures:
        raise UsageError(f"The model has no signature {key!r}. It has {sorted(signatures)}.")
    return signatures[key]


def _inputs(function: ConcreteFunction, texts: Sequence[str]) -> dict[str, Tensor]:
    slots = dict(zip(function.flat_names, function.graph.arguments, strict=True))
    given: dict[str, Any] = {}
    for text in texts:
        name, equals, source = text.partition("=")
        if equals and (name in slots or not filesystem.exists(text)):
            given[name] = _read(source)
        elif isinstance(value := _read(text), dict):
            given |= value
        elif len(slots) == 1:
            given[next(iter(slots))] = value
        else:
            raise UsageError(f"Write NAME={text}, where NAME is one of {list(slots)}.")
    given = {key if key in slots else key.removesuffix(":0"): item for key, item in given.items()}
    if given.keys() != slots.keys():
        raise UsageError(f"The model takes the inputs {list(slots)}, but was given {list(given)}.")
    return {name: _tensor(name, given[name], slot) for name, slot in slots.items()}


def _read(source: str) -> Any:
    """An array, a JSON value, or a dict of either."""
    try:
        if source.endswith((".npy", ".npz")):
            loaded = np.load(io.BytesIO(filesystem.read_bytes(source)), allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        if source == "-":
            return json.load(sys.stdin)
        if source.endswith(".json"):
            return json.loads(filesystem.read_bytes(source))
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile) as error:
        reason = "pickled data is never loaded" if "pickle" in str(error) else error
        raise ValueError(f"Cannot read {source}: {reason}.") from None
    try:
        return json.loads(source)
    except ValueError:
        raise UsageError(f"{source!r} is neither JSON nor a .npy, .npz or .json file.") from None


def _tensor(name: str, value: Any, slot: Tensor) -> Tensor:
    try:
        tensor = convert(value, slot.dtype)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The input {name} must be {slot.dtype.name}. {error}") from None
    if not slot.shape.is_compatible_with(tensor.shape):
        raise UsageError(f"The input {name} must have shape {slot.shape}, not {tensor.shape}.")
    return tensor


def _arrays(results: Mapping[str, Any]) -> dict[str, Array]:
    """Arrays that need no pickling. A composite tensor gives one for each of its components."""
    arrays = {}
    for key, value in results.items():
        parts = [part for part in nest.flatten(value, expand_composites=True) if part is not None]
        for number, part in enumerate(parts):
            array = np.asarray(part.numpy())
            if part.dtype is dtypes.string:
                array = array.astype(bytes)
            elif part.dtype is dtypes.bfloat16:
                array = array.astype(np.float32)
            arrays[key if len(parts) == 1 else f"{key}/{number}"] = array
    return arrays


def _encoded(results: Mapping[str, Array], path: str) -> bytes:
    if path.endswith(".json"):
        return f"{_as_json(results)}\n".encode()
    buffer = io.BytesIO()
    if path.endswith(".npz"):
        # np.savez would take an output named "file" for its own parameter.
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
    elif len(results) == 1:
        np.save(buffer, next(iter(results.values())), allow_pickle=False)
    else:
        raise UsageError(f"A .npy file holds one array, but there are {list(results)}. Use .npz.")
    return buffer.getvalue()


def _as_json(results: Mapping[str, Array]) -> str:
    """Strict JSON: bytes are text, a complex number is a pair, and NaN and infinity are strings."""

    def plain(value: Any) -> Any:
        match value:
            case list():
                return list(map(plain, value))
            case bytes():
                return value.decode(errors="backslashreplace")
            case complex():
                return plain([value.real, value.imag])
            case float() if not np.isfinite(value):
                return json.dumps(value)
        return value

    return json.dumps({name: plain(array.tolist()) for name, array in results.items()})
