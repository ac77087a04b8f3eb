"""tf.saved_model.load."""

from __future__ import annotations

from typing import Any

from headrace.core.errors import OpError
from headrace.core.state import using_stack
from headrace.formats import filesystem
from headrace.graph.graph import outermost_graph
from headrace.saving.models import layout, names
from headrace.saving.models.options import LoadOptions
from headrace.saving.models.sandbox import Sandbox


def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """Loads a SavedModel that any version of TensorFlow, Estimator, Keras or Headrace wrote.

    The result has the model's `signatures`, and the variables, functions and other objects that
    were saved as attributes. `tags` picks a graph if there are several. Unless `options` say that
    it is trusted, the model cannot write files, read outside its folder or call Python.
    """
    if outermost_graph() is not None:
        raise NotImplementedError(
            "tf.saved_model.load under a tf.Graph is not implemented. Call it eagerly, or use "
            "tf.compat.v1.saved_model.load."
        )
    options = options or LoadOptions()
    sandbox = Sandbox(filesystem.as_path(export_dir), options.trusted)
    # The model is several files, so if a save replaces it meanwhile they have to be read again.
    while True:
        version = _version(sandbox)
        try:
            with using_stack():
                model = _load(sandbox, tags, options)
        except (AssertionError, OpError, OSError):
            if _version(sandbox) == version:
                raise
        else:
            if _version(sandbox) == version:
                return model


def _version(sandbox: Sandbox) -> Any:
    with sandbox.loading():
        try:
            return filesystem.stat(layout.current(sandbox.folder, names.SAVED_MODEL_FILENAME_PB))
        except OpError:
            return None


def _load(sandbox: Sandbox, tags: Any, options: LoadOptions) -> Any:
    with sandbox.loading():
        path, model = layout.read(sandbox.folder)
    is_object_based = len(model.meta_graphs) == 1 and model.meta_graphs[0].HasField(
        "object_graph_def"
    )
    if (meta := layout.meta_graph_for(model, tags)) is None:
        kind = ValueError if tags is None or is_object_based else RuntimeError
        raise kind(layout.no_such_tags(sandbox.folder, model, tags))
    if is_object_based:
        from headrace.saving.models.objects import Objects

        root = Objects(path, meta, sandbox).load(options)
    else:
        from headrace.saving.models.graphs import Cutter, GraphModel

        root = GraphModel(Cutter(path, meta, sandbox), options)
    info = meta.meta_info_def
    vars(root).update(
        tensorflow_version=info.tensorflow_version,
        tensorflow_git_version=info.tensorflow_git_version,
    )
    return root
