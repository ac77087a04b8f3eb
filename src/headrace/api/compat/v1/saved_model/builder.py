"""Writes a session's graph and variables as a SavedModel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from headrace.api.compat.v1.saved_model.signature_def_utils import predict_signature_def
from headrace.formats import commits, filesystem
from headrace.formats.protos import Message
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys
from headrace.graph.operation import Operation
from headrace.saving.models import layout, names
from headrace.saving.saver import Saver
from headrace.tracing.session import Session

__all__ = ["SavedModelBuilder", "simple_save"]


class SavedModelBuilder:
    """Collects tagged versions of the default graph, which share one set of variables.

    The folder must be new or empty. It becomes a model when `save` is called.
    """

    def __init__(self, export_dir: Any) -> None:
        self._folder = filesystem.as_path(export_dir)
        if filesystem.exists(self._folder) and filesystem.list_directory(self._folder):
            raise AssertionError(f"{self._folder} is not empty. Name another folder, or empty it.")
        filesystem.make_directories(self._folder)
        self._model = layout.SavedModel(saved_model_schema_version=names.SAVED_MODEL_SCHEMA_VERSION)
        self._assets: dict[str, str] = {}

    def add_meta_graph_and_variables(
        self,
        sess: Session,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Message] | None = None,
        assets_collection: Iterable[Any] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        """Adds the first graph, and writes the session's variables."""
        if self._model.meta_graphs:
            raise AssertionError("The variables have been saved. Add more by add_meta_graph.")
        saver = saver or Saver(allow_empty=True)
        parts = signature_def_map, assets_collection, main_op or legacy_init_op
        meta = self._described(tags, *parts, clear_devices, strip_default_attrs, saver)
        prefix = layout.variables_prefix(self._folder)
        filesystem.make_directories(filesystem.parent(prefix))
        saver.save(sess, prefix, write_meta_graph=False, write_state=False)
        self._model.meta_graphs.append(meta)

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Message] | None = None,
        assets_collection: Iterable[Any] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        """Adds another graph, under other tags."""
        if not self._model.meta_graphs:
            raise AssertionError("The first graph is added by add_meta_graph_and_variables.")
        saver = saver or Saver(allow_empty=True)
        parts = signature_def_map, assets_collection, main_op or legacy_init_op
        meta = self._described(tags, *parts, clear_devices, strip_default_attrs, saver)
        self._model.meta_graphs.append(meta)

    def _described(
        self,
        tags: Iterable[str],
        signatures: Mapping[str, Message] | None,
        assets: Iterable[Any] | None,
        main_op: Operation | None,
        clear_devices: bool,
        strip_default_attrs: bool,
        saver: Saver,
    ) -> Message:
        if not isinstance(main_op, Operation | None):
            raise TypeError(f"The main op must be an Operation, not {main_op!r:.80}.")
        meta = saver.export_meta_graph(
            clear_devices=clear_devices, strip_default_attrs=strip_default_attrs
        )
        meta.meta_info_def.tags.extend(tags)
        for key, signature in (signatures or {}).items():
            _check_signature(key, signature)
            meta.signature_def[key].ParseFromString(signature.SerializeToString())
        for key in names.ASSETS_KEY, *([names.MAIN_OP_KEY] if main_op else []):
            meta.collection_def.pop(key, None)
        if main_op is not None:
            meta.collection_def[names.MAIN_OP_KEY].node_list.value.append(main_op.name)
        for tensor in assets or ():
            if getattr(getattr(tensor, "op", None), "type", None) != "Const":
                raise TypeError(f"An asset is a constant that holds a path, not {tensor!r:.80}.")
            source = filesystem.as_path(tensor.op.attrs["value"].item())
            name = layout.asset_name(source, self._assets)
            meta.asset_file_def.add(filename=name, tensor_info={"name": tensor.name})
        return meta

    def save(self, as_text: bool = False, experimental_image_format: bool = False) -> bytes:
        """Writes the graphs and assets, and returns the path of the file that has the graphs."""
        if experimental_image_format:
            raise NotImplementedError("experimental_image_format is not implemented.")
        name = names.SAVED_MODEL_FILENAME_PBTXT if as_text else names.SAVED_MODEL_FILENAME_PB
        model = self._model
        data = str(model).encode() if as_text else model.SerializeToString(deterministic=True)
        with commits.replacing(layout.anchor(self._folder)) as staging:
            if self._assets:
                layout.copy_assets(self._assets, staging)
            filesystem.write_bytes(filesystem.join(staging, name), data, durable=False)
        return filesystem.join(self._folder, name).encode()


def _check_signature(key: str, signature: Message) -> None:
    if key in (names.INIT_OP_SIGNATURE_KEY, names.TRAIN_OP_SIGNATURE_KEY):
        raise KeyError(f"The signature key {key!r} is reserved.")
    for name, info in (*signature.inputs.items(), *signature.outputs.items()):
        encoding = info.WhichOneof("encoding")
        if encoding is None or (encoding != "composite_tensor" and not info.dtype):
            raise AssertionError(f"In the signature {key!r}, {name!r} lacks a name or a dtype.")


def simple_save(
    session: Session,
    export_dir: Any,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    legacy_init_op: Operation | None = None,
) -> None:
    """Writes a model for serving, whose default signature maps these inputs to these outputs."""
    signatures = {names.DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
    assets = default_graph().get_collection(GraphKeys.ASSET_FILEPATHS)
    builder = SavedModelBuilder(export_dir)
    builder.add_meta_graph_and_variables(
        session, [names.SERVING], signatures, assets, legacy_init_op, clear_devices=True
    )
    builder.save()
