"""Loads a SavedModel into a session."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from headrace.formats import filesystem
from headrace.formats.protos import Message
from headrace.saving import meta_graph
from headrace.saving.models import layout
from headrace.saving.models.layout import contains_saved_model as maybe_saved_model_directory
from headrace.saving.models.library import ModelLibrary
from headrace.saving.models.options import LoadOptions
from headrace.saving.models.sandbox import Sandbox
from headrace.tracing.session import Session

__all__ = ["load", "maybe_saved_model_directory"]


def load(
    sess: Session,
    tags: Iterable[str],
    export_dir: Any,
    import_scope: str | None = None,
    *,
    clear_devices: bool = False,
    input_map: Mapping[str, Any] | None = None,
    options: LoadOptions | None = None,
) -> Message:
    """Adds the graph with these tags to the session's, restores it, and returns its MetaGraphDef.

    Unless `options` say that it is trusted, the model cannot write files, read outside its folder
    or call Python.
    """
    options = options or LoadOptions()
    sandbox = Sandbox(folder := filesystem.as_path(export_dir), options.trusted)
    with sandbox.loading():
        path, model = layout.read(folder)
        if (meta := layout.meta_graph_for(model, tags)) is None:
            raise RuntimeError(layout.no_such_tags(folder, model, tags))
        restores = layout.has_variables(folder, meta)
    library = ModelLibrary(path, meta, sandbox)
    assets = library.asset_files()
    with library.importing(), sess.graph.as_default():
        scope = meta_graph.add_to_graph(meta, clear_devices, import_scope, input_map or {}, library)
    if restores and not options.experimental_skip_checkpoint:
        feeds = {scope + meta.saver_def.filename_tensor_name: layout.variables_prefix(folder)}
        sess.run(scope + meta.saver_def.restore_op_name, feeds)
    for name in layout.init_ops(meta):
        sess.run(scope + name, {scope + tensor: file for tensor, file in assets})
    return meta
