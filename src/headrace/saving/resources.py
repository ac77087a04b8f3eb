"""What a SavedModel makes anew when it is loaded: the paths of its files, and its resources."""

from __future__ import annotations

import os
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import Trackable
from headrace.graph.scopes import init_scope


class AssetPath(EagerTensor):
    """Functions capture this and do not embed it, so that a loader can give them another path."""

    __slots__ = ()


class Asset(Trackable):
    """A file that is copied into a SavedModel. It converts to a tensor that holds its path."""

    def __init__(self, path: Any) -> None:
        with init_scope():
            tensor = convert(
                os.fspath(path) if isinstance(path, os.PathLike) else path, dtypes.string
            )
        is_eager = isinstance(tensor, EagerTensor)
        self._path = AssetPath(tensor._array, dtypes.string) if is_eager else tensor

    @property
    def asset_path(self) -> Tensor:
        """Where the file is now: in a loaded model, that is inside the model's folder."""
        return self._path

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self._path


class TrackableResource(Trackable):
    """An object that owns a resource handle, which functions may capture and still be saved.

    A subclass defines `_create_resource`, and `_initialize` and `_destroy_resource` if it needs
    them. A SavedModel holds traces of all three, and its loader calls the first two.
    """

    _resource_handle: Tensor | None = None

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    @property
    def resource_handle(self) -> Any:
        """The handle, which is made on first use."""
        if self._resource_handle is None:
            with init_scope():
                self._resource_handle = self._create_resource()
        return self._resource_handle

    def _create_resource(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _create_resource.")

    def _initialize(self) -> Any:
        """Gives the resource its first contents."""

    def _destroy_resource(self) -> Any:
        """Frees the resource. Here the last reference to the handle does that unaided."""
