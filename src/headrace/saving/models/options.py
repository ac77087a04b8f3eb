"""The options of saving and loading a model."""

from __future__ import annotations

import enum
from dataclasses import KW_ONLY, dataclass
from typing import Any


class VariablePolicy(enum.Enum):
    """What a SavedModel records of where its variables live."""

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"

    @staticmethod
    def from_obj(obj: Any) -> VariablePolicy:
        """The policy, given it, its value in any case, or None."""
        return VariablePolicy(obj.lower() if isinstance(obj, str) else obj)


@dataclass
class LoadOptions:
    """How `tf.saved_model.load` is to load a model.

    allow_partial_checkpoint: variables that the checkpoint lacks are left without values.
    experimental_skip_checkpoint: all variables are.
    experimental_load_function_aliases: the result has a dict `function_aliases`.
    trusted: the model may write files, read anywhere and call Python. TensorFlow lacks this option.
    """

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False
    _: KW_ONLY
    trusted: bool = False

    def __post_init__(self) -> None:
        self.experimental_variable_policy = _policy(self.experimental_variable_policy)


@dataclass
class SaveOptions:
    """How `tf.saved_model.save` is to write a model.

    namespace_whitelist: the namespaces of custom ops that may be saved. Headrace has no such ops.
    save_debug_info: the line of source that made each op is written to the folder `debug`.
    function_aliases: names under which tools can find these tf.functions or concrete functions.
    experimental_debug_stripper: Assert and CheckNumerics ops are left out.
    experimental_custom_gradients: gradients given by `tf.custom_gradient` are saved too.
    experimental_skip_saver: the graph gets no ops by which a session restores its variables.
    extra_tags: tags for the graph besides "serve".
    """

    namespace_whitelist: list[str] | None = None
    save_debug_info: bool = False
    function_aliases: dict[str, Any] | None = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool | None = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: list[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.namespace_whitelist, list | None):
            raise TypeError(
                f"namespace_whitelist must be a list, not {self.namespace_whitelist!r}."
            )
        if self.experimental_image_format or self.experimental_sharding_callback:
            raise NotImplementedError(
                "experimental_image_format and experimental_sharding_callback are not implemented."
            )
        self.function_aliases = self.function_aliases or {}
        self.experimental_variable_policy = _policy(self.experimental_variable_policy)


def _policy(given: Any) -> VariablePolicy:
    if (policy := VariablePolicy.from_obj(given)) is VariablePolicy.EXPAND_DISTRIBUTED_VARIABLES:
        raise NotImplementedError(f"The variable policy {policy.name} is not implemented.")
    return policy
