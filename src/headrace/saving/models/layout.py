"""The files of a SavedModel, and the parts of a meta graph that every loader looks for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from google.protobuf.message import DecodeError

from headrace.core.errors import DataLossError, NotFoundError
from headrace.formats import bundle, commits, filesystem
from headrace.formats.filesystem import join
from headrace.formats.protos import LARGEST_MESSAGE, Message, message_class
from headrace.graph.freezing import VARIABLE_OPS
from headrace.saving.models import fingerprints, names

SavedModel = message_class("saved_model", "SavedModel")
AssetFileDef = message_class("meta_graph", "AssetFileDef")


class DamagedModelError(DataLossError, OSError):
    """A model's file makes no sense. TensorFlow raises OSError for one that it cannot parse."""

    def __init__(self, path: str, reason: object) -> None:
        super().__init__(f"{path} is truncated, altered or of another format: {reason}")

    def __reduce__(self) -> tuple[Any, ...]:
        return DataLossError, (self.message,)


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turns the errors that nonsense in a parsed message causes into one that names its file."""
    try:
        yield
    except (DecodeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise DamagedModelError(path, error) from error


def anchor(folder: str) -> str:
    return join(folder, names.SAVED_MODEL_FILENAME_PB)


def current(folder: str, *parts: str) -> str:
    """Where one of the model's files lies, even after a save that was cut short."""
    return commits.current(join(folder, *parts), anchor(folder))


def variables_prefix(folder: str) -> str:
    return join(folder, names.VARIABLES_DIRECTORY, names.VARIABLES_FILENAME)


def graph_file(folder: str) -> str | None:
    """The name of the model's binary or text file, if the folder has one."""
    candidates = names.SAVED_MODEL_FILENAME_PB, names.SAVED_MODEL_FILENAME_PBTXT
    return next(
        (name for name in candidates if commits.exists(join(folder, name), anchor(folder))), None
    )


def contains_saved_model(export_dir: Any) -> bool:
    """Whether the folder has a saved_model.pb or saved_model.pbtxt. It does not read the file."""
    return graph_file(filesystem.as_path(export_dir)) is not None


def read_file(folder: str, name: str) -> bytes:
    with commits.open_read(join(folder, name), anchor(folder)) as file:
        if file.size() > LARGEST_MESSAGE:
            raise DamagedModelError(file.path, "it is larger than any protocol buffer.")
        return file.read()


def read(folder: str) -> tuple[str, Message]:
    """The path of the model's file, and the SavedModel message in it."""
    if (name := graph_file(folder)) is None:
        raise OSError(f"There is no SavedModel in {folder}: it has no saved_model.pb or .pbtxt.")
    path, data = join(folder, name), read_file(folder, name)
    with blaming(path):
        model = parse(SavedModel, data, as_text=name.endswith(".pbtxt"))
        if not model.meta_graphs:
            raise ValueError("it holds no graph.")
        # Other writers' checksums are of no use: some are not of the file's bytes.
        if model.meta_graphs[0].meta_info_def.tensorflow_git_version == names.WRITER:
            with suppress(NotFoundError):
                fingerprints.check(data, read_file(folder, names.FINGERPRINT_FILENAME))
    return path, model


def read_fingerprint(export_dir: Any) -> fingerprints.Fingerprint:
    """The hashes that were saved with a model. Raises FileNotFoundError if it has none."""
    folder = filesystem.as_path(export_dir)
    try:
        data = read_file(folder, names.FINGERPRINT_FILENAME)
    except NotFoundError as error:
        raise FileNotFoundError(error.message) from None
    with blaming(join(folder, names.FINGERPRINT_FILENAME)):
        return fingerprints.Fingerprint.from_proto(fingerprints.FingerprintDef.FromString(data))


def parse(kind: Any, data: bytes, as_text: bool) -> Message:
    if not as_text:
        return kind.FromString(data)
    from google.protobuf import text_format

    try:
        pool = kind.DESCRIPTOR.file.pool
        return text_format.Parse(data, kind(), allow_unknown_field=True, descriptor_pool=pool)
    except text_format.ParseError as error:
        raise ValueError(f"{error!s:.300}") from None


def meta_graph_for(model: Message, tags: str | Iterable[str] | None) -> Message | None:
    """The meta graph with just these tags or, given None, the only one."""
    if tags is None:
        return model.meta_graphs[0] if len(model.meta_graphs) == 1 else None
    wanted = {tags} if isinstance(tags, str) else set(tags)
    return next((m for m in model.meta_graphs if set(m.meta_info_def.tags) == wanted), None)


def no_such_tags(folder: str, model: Message, tags: Any) -> str:
    found = ", ".join(str(sorted(meta.meta_info_def.tags)) for meta in model.meta_graphs)
    return f"The model in {folder} has graphs tagged {found}. Ask for one of those, not {tags!r}."


def signatures_of(meta: Message) -> dict[str, Message]:
    """The signatures that can be called, by name."""
    hidden = names.INIT_OP_SIGNATURE_KEY, names.TRAIN_OP_SIGNATURE_KEY
    return {key: meta.signature_def[key] for key in sorted(meta.signature_def) if key not in hidden}


def has_variables(folder: str, meta: Message) -> bool:
    """Whether the graph's saver has anything to restore. One that has not wrote no files."""
    return bool(meta.saver_def.restore_op_name) and (
        bundle.exists(variables_prefix(folder))
        or any(node.op in VARIABLE_OPS for node in meta.graph_def.node)
    )


def init_ops(meta: Message) -> list[str]:
    """The names of the ops to run once the variables have been restored."""
    if (key := names.INIT_OP_SIGNATURE_KEY) in meta.signature_def:
        return [meta.signature_def[key].outputs[key].name]
    return listed_nodes(meta, names.MAIN_OP_KEY) or listed_nodes(meta, names.LEGACY_INIT_OP_KEY)


def listed_nodes(meta: Message, key: str) -> list[str]:
    return list(meta.collection_def[key].node_list.value) if key in meta.collection_def else []


def asset_files(folder: str, meta: Message) -> list[tuple[str, str]]:
    """For each asset: the name of the tensor that takes its path, and the path."""
    assets = list(meta.asset_file_def)
    if not assets and names.ASSETS_KEY in meta.collection_def:
        packed = meta.collection_def[names.ASSETS_KEY].any_list.value
        assets = [AssetFileDef.FromString(item.value) for item in packed]
    home = folder if "://" in folder else os.path.abspath(folder)
    return [(a.tensor_info.name, current(home, names.ASSETS_DIRECTORY, a.filename)) for a in assets]


def asset_name(path: str, taken: dict[str, str]) -> str:
    """The name for a copy of this file. `taken` maps names to their sources, and gains this one."""
    name = base = os.path.basename(path.rstrip("/"))
    count = 0
    while taken.setdefault(name, path) != path:
        name = f"{base}_{(count := count + 1)}"
    return name


def copy_assets(sources: dict[str, str], folder: str) -> None:
    filesystem.make_directories(home := join(folder, names.ASSETS_DIRECTORY))
    for name, source in sources.items():
        if not filesystem.is_directory(source):
            filesystem.copy(source, join(home, name), overwrite=True)
            continue
        for directory, _, files in filesystem.walk(source):
            twin = join(home, name, directory[len(source) :].lstrip("/"))
            filesystem.make_directories(twin)
            for file in files:
                filesystem.copy(join(directory, file), join(twin, file), overwrite=True)
