"""Looking into checkpoints and object graphs without restoring anything."""

from __future__ import annotations

from typing import Any

from headrace.core.dtypes import DType
from headrace.core.tensor import EagerTensor
from headrace.formats import bundle, filesystem
from headrace.formats.filesystem import PathLike, as_path
from headrace.formats.old_checkpoints import open_checkpoint
from headrace.formats.protos import message_class
from headrace.saving.checkpoint_state import latest_checkpoint
from headrace.saving.object_graph import GRAPH_KEY, ObjectGraph, trackable_children
from headrace.saving.restoration import read_object_graph


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


class CheckpointReader:
    """Reads a checkpoint's tensors by key."""

    def __init__(self, filepattern: PathLike) -> None:
        self._reader = open_checkpoint(as_path(filepattern))

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _text(tensor_str) in self._reader.tensors

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """The value: an array, or for rank 0 a scalar."""
        array = self._reader.read(_text(tensor_str))
        return array if array.ndim else EagerTensor(array, self._dtype(tensor_str)).numpy()

    def _dtype(self, name: str | bytes) -> DType:
        return self._reader.dtype(_text(name))

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(tensor.shape) for name, tensor in self._reader.tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._dtype(name) for name in self._reader.tensors}

    def debug_string(self) -> bytes:
        """A line for each tensor, with its key, type and shape."""
        types = message_class("graph", "TensorProto").DESCRIPTOR.fields_by_name["dtype"].enum_type
        return "".join(
            f"{name} ({types.values_by_number[number].name}) [{','.join(map(str, shape))}]\n"
            for name, (number, shape, _) in self._reader.tensors.items()
        ).encode()


def prefix_in(ckpt_dir_or_file: PathLike) -> str:
    """The prefix itself or, given a directory, that of its latest checkpoint."""
    path = as_path(ckpt_dir_or_file)
    if not filesystem.is_directory(path) or bundle.exists(path):
        return path
    if (latest := latest_checkpoint(path)) is None:
        raise ValueError(f"The directory {path} has no `checkpoint` file that names a checkpoint.")
    return latest


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """A reader for a checkpoint, or for the latest one in a directory."""
    return CheckpointReader(prefix_in(ckpt_dir_or_file))


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """The value at one key of a checkpoint."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """A checkpoint's keys in order, each with its shape."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


class TrackableView:
    """The objects that a checkpoint of `root` would hold."""

    def __init__(self, root: Any) -> None:
        self._root = root

    @property
    def root(self) -> Any:
        return self._root

    @classmethod
    def children(cls, obj: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """An object's children by name."""
        return trackable_children(obj, save_type, **kwargs)

    def descendants(self) -> list[Any]:
        """The root and all that it leads to, breadth first."""
        return ObjectGraph(self.root, self.children, with_slots=False).nodes


class CheckpointView:
    """The objects of a saved checkpoint, by number. The root is 0."""

    def __init__(self, save_path: PathLike) -> None:
        with open_checkpoint(as_path(save_path)) as reader:
            if GRAPH_KEY not in reader.tensors:
                raise ValueError(f"{reader.prefix} is a checkpoint of names, not of objects.")
            self._nodes = read_object_graph(reader).nodes

    def children(self, node_id: int) -> dict[str, int]:
        """A node's children by name."""
        return {edge.local_name: edge.node_id for edge in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        """The root and all that it leads to, breadth first."""
        order, seen = [0], {0}
        for number in order:
            new = [n for n in dict.fromkeys(self.children(number).values()) if n not in seen]
            order += new
            seen.update(new)
        return order

    def match(self, obj: Any) -> dict[int, Any]:
        """The object that each node would be restored into, for those that have one."""
        if not hasattr(obj, "_trackable_children"):
            raise ValueError(f"Only a trackable object can match a checkpoint, not {obj!r:.80}.")
        matched, order = {0: obj}, [0]
        for number in order:
            children = trackable_children(matched[number])
            for name, child in self.children(number).items():
                if name in children and child not in matched:
                    matched[child] = children[name]
                    order.append(child)
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """The matches, the nodes without an object, and the objects without a node."""
        matched = self.match(obj)
        found = set(map(id, matched.values()))
        return (
            matched,
            [number for number in self.descendants() if number not in matched],
            [node for node in TrackableView(obj).descendants() if id(node) not in found],
        )
