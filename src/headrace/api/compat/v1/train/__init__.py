"""tf.compat.v1.train: optimisers, the global step, and schedules for learning rates."""

from headrace.api.compat.v1._inheriting import inherit
from headrace.api.compat.v1.train._events import *  # noqa: F403
from headrace.api.compat.v1.train._optimizers import *  # noqa: F403
from headrace.api.compat.v1.train._schedules import *  # noqa: F403

__getattr__ = inherit(__name__, {"write_graph": "io.write_graph"})
