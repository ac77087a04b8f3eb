"""tf.train: checkpoints, moving averages, and the Example protos."""

from headrace.api.train import _examples, experimental
from headrace.api.train._averages import ExponentialMovingAverage
from headrace.api.train._coordinator import Coordinator
from headrace.api.train._examples import *  # noqa: F403
from headrace.cluster.spec import ClusterSpec
from headrace.cluster.spec import proto_class as _proto_class
from headrace.saving.checkpoint import Checkpoint, CheckpointOptions
from headrace.saving.checkpoint_state import (
    checkpoints_iterator,
    get_checkpoint_state,
    latest_checkpoint,
)
from headrace.saving.inspection import (
    CheckpointView,
    TrackableView,
    list_variables,
    load_checkpoint,
    load_variable,
)
from headrace.saving.manager import CheckpointManager

__all__ = [
    "Checkpoint",
    "CheckpointManager",
    "CheckpointOptions",
    "CheckpointView",
    "ClusterDef",
    "ClusterSpec",
    "Coordinator",
    "ExponentialMovingAverage",
    "JobDef",
    "ServerDef",
    "TrackableView",
    "checkpoints_iterator",
    "experimental",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
]
__all__ += _examples.__all__

ClusterDef = _proto_class("ClusterDef")
JobDef = _proto_class("JobDef")
ServerDef = _proto_class("ServerDef")
