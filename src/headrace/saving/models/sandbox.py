"""The one place that decides what a loaded model may do.

Unless it is trusted, a model may read inside its own folder and nothing else: it writes no file,
reaches no other filesystem and calls no Python. Its ops are swapped for guarded twins as they are
imported, so the limits follow them into whatever graph they are copied to. An op is refused when
it runs, since most models hold a saver that nothing calls.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import PermissionDeniedError
from headrace.core.op import Kind, Op
from headrace.formats import filesystem
from headrace.formats.stores import WARDEN, local_path

_WRITERS = """CreateSummaryDbWriter CreateSummaryFileWriter DatasetToTFRecord MergeV2Checkpoints
    Save SaveDataset SaveDatasetV2 SaveSlices SaveV2 SnapshotDataset SnapshotDatasetV2 WriteFile"""
_FORBIDDEN = {
    **dict.fromkeys(_WRITERS.split(), "write a file"),
    **dict.fromkeys(("EagerPyFunc", "PyFunc", "PyFuncStateless"), "call Python"),
    "DatasetFromGraph": "run a graph that it builds as it goes",
}
# The inputs by which a dataset is told of files that it opens later, perhaps on another thread.
_PATH_INPUTS = frozenset({"filename", "filenames", "path", "pattern", "patterns"})
_REMEDY = "load it with options=tf.saved_model.LoadOptions(trusted=True)"


class Sandbox:
    def __init__(self, folder: str, trusted: bool, remedy: str = _REMEDY) -> None:
        self.folder, self.trusted, self.remedy = folder, trusted, remedy
        local = local_path(folder)
        self._root = None if local is None else os.path.realpath(local)

    def admit(self, op: Op, attr: Mapping[str, Any]) -> Op:
        """The op to run for a node of the model that has these attributes."""
        if self.trusted:
            return op
        warden, deed = _Warden(self, f"Its {op.name} op"), _FORBIDDEN.get(op.name)
        if "output_stream" in attr and attr["output_stream"].s.startswith(b"file://"):
            deed = "write a file"
        if deed is not None:
            return replaced_kernel(op, lambda *inputs, **attrs: warden.refuse(deed))
        if not _may_open_files(op):
            return op
        twin = _twin(op)
        twin.numpy_kernel = op.numpy_kernel and warden.watching(op, op.numpy_kernel)
        twin.body = op.body and warden.watching(op, op.body)
        return twin

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Holds the loader itself to the same limits, since any of the files may be a link."""
        token = WARDEN.set(None if self.trusted else _Warden(self, "Loading it"))
        try:
            yield
        finally:
            WARDEN.reset(token)

    def check_asset(self, path: str) -> None:
        """Its path is handed to the program, and saving the model again copies what it holds."""
        if not self.trusted:
            _Warden(self, "Loading it").check_tree(path)

    def contains(self, path: str) -> bool:
        if self._root is None:
            stem = self.folder.rstrip("/") + "/"
            rest = (path + "/").removeprefix(stem)
            return (
                (path + "/").startswith(stem) and ".." not in rest.split("/") and "::" not in rest
            )
        if (local := local_path(path)) is None:
            return False
        real = os.path.realpath(local)
        # A pipe or a device gives what does not lie in the folder.
        is_special = os.path.exists(real) and not (os.path.isfile(real) or os.path.isdir(real))
        return os.path.join(real, "").startswith(os.path.join(self._root, "")) and not is_special


class _Warden:
    """What the filesystem consults while one of the model's ops runs."""

    def __init__(self, sandbox: Sandbox, actor: str) -> None:
        self._sandbox, self._actor = sandbox, actor

    def check_read(self, path: str) -> None:
        if not self._sandbox.contains(path):
            self.refuse(f"read {path!r}, which is not inside its folder or is a link out of it")

    def check_tree(self, path: str) -> None:
        """For a path that will be opened unwatched, and may be a directory with links in it."""
        self.check_read(path)
        for directory, folders, files in os.walk(local_path(path) or ""):
            for name in *folders, *files:
                self.check_read(os.path.join(directory, name))

    def refuse(self, deed: str) -> NoReturn:
        raise PermissionDeniedError(
            f"The model in {self._sandbox.folder} is not trusted. {self._actor} would {deed}. "
            f"To allow that, {self._sandbox.remedy}."
        )

    def watching(self, op: Op, kernel: Callable[..., Any]) -> Callable[..., Any]:
        is_lazy = "Dataset" in op.name or op.name == "MatchingFiles"
        paths = [
            n for n, arg in enumerate(op.signature.inputs) if is_lazy and arg.name in _PATH_INPUTS
        ]

        def watched(*inputs: Any, **attrs: Any) -> Any:
            for place in paths:
                for path in filter(None, np.ravel(inputs[place])):
                    if op.name.startswith("CacheDataset"):
                        self.refuse("write a file")
                    self.check_tree(filesystem.as_path(path))
            token = WARDEN.set(self)
            try:
                return kernel(*inputs, **attrs)
            finally:
                WARDEN.reset(token)

        return watched


def _may_open_files(op: Op) -> bool:
    signature = op.signature
    has_text = any(arg.fixed is dtypes.string for arg in (*signature.inputs, *signature.outputs))
    return has_text or any(name.endswith("_file") for name in signature.declared)


def _twin(op: Op) -> Op:
    """`copy.copy` would give the registered op itself, as unpickling does."""
    twin = object.__new__(type(op))
    vars(twin).update(vars(op))
    return twin


def replaced_kernel(op: Op, kernel: Callable[..., Any]) -> Op:
    """A twin of the op that has its name and shapes, and runs this kernel and nothing else."""
    twin = _twin(op)
    twin.kind, twin.numpy_kernel, twin.body, twin.foldable = Kind.HOST, kernel, None, False
    return twin
