"""Loads a SavedModel into a graph and a session."""

from __future__ import annotations

import os

import numpy as np

from headrace.capi import buffers
from headrace.capi.graph_defs import CImportOptions, import_into
from headrace.capi.graphs import CGraph
from headrace.capi.handles import Raw, encode
from headrace.capi.headers import C_API
from headrace.capi.running import Plan, needed
from headrace.capi.sessions import CSession, CSessionOptions, check_run
from headrace.capi.tensors import CTensor
from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.saving.models import layout
from headrace.saving.models.library import ModelLibrary
from headrace.saving.models.sandbox import Sandbox

_TRUST = "HEADRACE_TRUST_MODELS"


@C_API.function(
    "TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* session_options, "
    "const TF_Buffer* run_options, const char* export_dir, const char* const tags[tags_len], "
    "int tags_len, TF_Graph* graph, TF_Buffer* meta_graph_def, TF_Status* status)"
)
def load_session(
    session_options: CSessionOptions,
    run_options: bytes | None,
    export_dir: str,
    tags: list[str],
    graph: CGraph,
    meta_graph_def: Raw,
) -> CSession:
    """Fills an empty graph with the model's that has these tags, and gives a session in which it
    is restored. `meta_graph_def` is NULL, or gets the MetaGraphDef.
    """
    timeout_ms = check_run(run_options, None)
    session = CSession(graph, session_options)
    sandbox = Sandbox(export_dir, os.environ.get(_TRUST) == "1", remedy=f"set {_TRUST}=1")
    with sandbox.loading():
        if not layout.contains_saved_model(export_dir):
            raise NotFoundError(f"There is no saved_model.pb or .pbtxt in {export_dir}.")
        path, model = layout.read(export_dir)
        if (meta := layout.meta_graph_for(model, tags)) is None:
            raise NotFoundError(layout.no_such_tags(export_dir, model, tags))
        restores = layout.has_variables(export_dir, meta)
    # Taken now, since importing completes the nodes in place.
    described = buffers.serialised(meta) if meta_graph_def else None
    with graph.lock:
        if graph.operations or graph.library.definitions:
            raise InvalidArgumentError("A SavedModel has to be loaded into an empty graph.")
        try:
            _restore(session, ModelLibrary(path, meta, sandbox), restores, timeout_ms)
            if described is not None:
                buffers.fill(meta_graph_def, described)
        except BaseException:
            graph.empty()
            raise
    return session


def _restore(
    session: CSession, library: ModelLibrary, has_variables: bool, timeout_ms: int
) -> None:
    graph, meta, assets = session.graph, library.meta, dict(library.asset_files())
    library.producer, graph.library = graph.library.producer, library
    with library.importing():
        options = CImportOptions(validate_colocation=False)
        import_into(graph, meta.graph_def, options, check_shapes=False)
    if has_variables:
        prefix = {
            meta.saver_def.filename_tensor_name: layout.variables_prefix(library.sandbox.folder)
        }
        _run_once(session, meta.saver_def.restore_op_name, prefix | assets, timeout_ms)
    for name in layout.init_ops(meta):
        _run_once(session, name, assets, timeout_ms)


def _run_once(session: CSession, target: str, paths: dict[str, str], timeout_ms: int) -> None:
    feeds = list(map(session.output_named, paths))
    values = [CTensor.of(np.array(encode(path), object), dtypes.string) for path in paths.values()]
    opers = needed(feeds, [], [session.operation_named(target)])
    Plan(session.runtime, opers, feeds, [])(values, timeout_ms)
