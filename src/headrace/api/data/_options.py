"""tf.data.Options. All of them are hints: elements always come in the same order."""

from __future__ import annotations

import copy
import enum
from typing import Any, ClassVar, Self


class AutoShardPolicy(enum.IntEnum):
    """How a dataset is divided among workers."""

    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    """What saving a pipeline does about state that lies outside it."""

    WARN = 0
    IGNORE = 1
    FAIL = 2


class AutotuneAlgorithm(enum.Enum):
    """How TensorFlow would tune a pipeline."""

    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class _Group:
    """Settings with fixed names and types. One that has not been set is None."""

    _types: ClassVar[dict[str, type]]
    _defaults: ClassVar[dict[str, Any]] = {}
    _synonyms: ClassVar[dict[str, str]] = {}
    _frozen = False

    def __init__(self) -> None:
        for name, kind in self._types.items():
            vars(self)[name] = kind() if issubclass(kind, _Group) else self._defaults.get(name)

    def __getattr__(self, name: str) -> Any:
        if name not in self._synonyms:
            raise AttributeError(f"{type(self).__name__} has no option {name}.")
        return getattr(self, self._synonyms[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if self._frozen:
            raise ValueError("A dataset's options cannot be changed. Use with_options.")
        getattr(self, name)
        name = self._synonyms.get(name, name)
        if not isinstance(value, kind := self._types[name]):
            raise TypeError(f"The option {name} is a {kind.__name__}, which {value!r} is not.")
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in self._types
        )

    def _merged(self, other: Self, frozen: bool) -> Self:
        merged = type(self)()
        for name in self._types:
            ours, theirs = getattr(self, name), getattr(other, name)
            if isinstance(ours, _Group):
                vars(merged)[name] = ours._merged(theirs, frozen)
            else:
                vars(merged)[name] = copy.copy(
                    ours if theirs is self._defaults.get(name) else theirs
                )
        vars(merged)["_frozen"] = frozen
        return merged


def _named(kind: type, names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), kind)


class AutotuneOptions(_Group):
    """Budgets for tuning."""

    _types = {"enabled": bool, "autotune_algorithm": AutotuneAlgorithm} | _named(
        int, "cpu_budget ram_budget initial_parallelism min_parallelism"
    )


class DistributeOptions(_Group):
    """How a distribution strategy divides the dataset."""

    _types: ClassVar = {"auto_shard_policy": AutoShardPolicy, "num_devices": int}
    _defaults: ClassVar = {"auto_shard_policy": AutoShardPolicy.AUTO}


class OptimizationOptions(_Group):
    """Switches for TensorFlow's rewrites of a pipeline."""

    _types = _named(
        bool,
        """apply_default_optimizations filter_fusion filter_parallelization inject_prefetch
        map_and_batch_fusion map_and_filter_fusion map_fusion map_parallelization noop_elimination
        parallel_batch seq_interleave_prefetch shuffle_and_repeat_fusion""",
    )


class ServiceOptions(_Group):
    """Settings for the tf.data service."""

    _types = _named(bool, "pinned")


class ThreadingOptions(_Group):
    """Limits on threads."""

    _types = _named(int, "max_intra_op_parallelism private_threadpool_size")


class Options(_Group):
    """Settings for a whole pipeline, which `Dataset.with_options` attaches."""

    _types: ClassVar = {
        "autotune": AutotuneOptions,
        "dataset_name": str,
        "experimental_distribute": DistributeOptions,
        "experimental_external_state_policy": ExternalStatePolicy,
        "experimental_optimization": OptimizationOptions,
        "experimental_service": ServiceOptions,
        "framework_type": list,
        "threading": ThreadingOptions,
        **_named(bool, "deterministic experimental_slack experimental_symbolic_checkpoint"),
        "experimental_warm_start": bool,
    }
    _synonyms: ClassVar = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }

    def merge(self, options: Options) -> Options:
        """New options, in which whatever the other has set takes the place of this one's."""
        if not isinstance(options, Options):
            raise TypeError(f"Options can be merged only with Options, not {options!r:.80}.")
        return self._merged(options, frozen=False)
