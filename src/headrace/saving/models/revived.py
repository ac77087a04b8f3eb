"""What a saved object becomes when its class is gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core.conversion import convert
from headrace.core.trackable import AutoTrackable, DictWrapper, ListWrapper
from headrace.formats.protos import Message
from headrace.graph.scopes import init_scope
from headrace.saving.models import names
from headrace.saving.models.signatures import SignatureMap
from headrace.saving.resources import TrackableResource

_CONTAINERS: dict[str, type] = {
    names.DICT_OBJECT: DictWrapper,
    names.LIST_OBJECT: ListWrapper,
    names.TUPLE_OBJECT: ListWrapper,
    names.SIGNATURE_MAP_OBJECT: SignatureMap,
}


class UserObject(AutoTrackable):
    """An object of a loaded model. Its attributes are saved variables, functions and objects."""


class _Callable:
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class _Optimizer:
    _self_slots: dict[tuple[int, str], Any]

    def get_slot_names(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self._self_slots))

    def get_slot(self, var: Any, slot_name: str) -> Any:
        return self._self_slots[id(var), slot_name]


class _Stateful:
    """Has values, which saved functions give and take.

    Under the empty name the functions deal in a dict. Under any other, one gives a list of records,
    whose names extend the checkpoint key that it is passed, and the other takes their tensors.
    """

    _saveable_name: str
    _self_saveables: dict[str, tuple[Any, Any]]

    def _serialize_to_tensors(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, (save, _) in self._self_saveables.items():
            values |= self._records(name, save) if name else save()
        return values

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        for name, (save, restore) in self._self_saveables.items():
            if name:
                restore(*[restored_tensors[key] for key in self._records(name, save)])
            else:
                restore(restored_tensors)

    def _records(self, name: str, save: Any) -> dict[str, Any]:
        stem = name.removeprefix(self._saveable_name)
        with init_scope():
            keys = [record["name"].numpy().decode() for record in save(convert(stem))]
        return {
            key: record["tensor"] for key, record in zip(keys, save(convert(stem)), strict=True)
        }


def user_object(proto: Message) -> Any:
    """An object with no children yet, whose class has the abilities that the saved one had."""
    if (container := _CONTAINERS.get(proto.user_object.identifier)) is not None:
        return container()
    abilities = {
        _Callable: any(edge.local_name == "__call__" for edge in proto.children),
        _Optimizer: bool(proto.slot_variables),
        _Stateful: bool(proto.saveable_objects),
        UserObject: True,
        TrackableResource: proto.HasField("resource"),
    }
    bases = tuple(base for base, needed in abilities.items() if needed)
    if bases == (UserObject,):
        return UserObject()
    stem = next(iter(proto.saveable_objects)) if len(proto.saveable_objects) == 1 else ""
    return type("UserObject", bases, {"_saveable_name": stem, "__module__": __name__})()


def equip(made: Any, proto: Message, objects: Sequence[Any]) -> None:
    """Gives an object the slot variables and checkpoint functions that its class relies on."""
    if proto.slot_variables:
        made._self_slots = {
            (id(objects[slot.original_variable_node_id]), slot.slot_name): objects[
                slot.slot_variable_node_id
            ]
            for slot in proto.slot_variables
        }
    if proto.saveable_objects:
        made._self_saveables = {
            name: (objects[saved.save_function], objects[saved.restore_function])
            for name, saved in proto.saveable_objects.items()
        }
