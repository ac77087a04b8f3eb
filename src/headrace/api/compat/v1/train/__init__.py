"""tf.compat.v1.train: optimisers and their schedules, the Saver, and monitored sessions."""

from headrace.api.compat.v1._inheriting import inherit
from headrace.api.compat.v1.train._checkpoints import *  # noqa: F403
from headrace.api.compat.v1.train._events import *  # noqa: F403
from headrace.api.compat.v1.train._hooks import *  # noqa: F403
from headrace.api.compat.v1.train._monitored import *  # noqa: F403
from headrace.api.compat.v1.train._optimizers import *  # noqa: F403
from headrace.api.compat.v1.train._schedules import *  # noqa: F403

__getattr__ = inherit(__name__, {"write_graph": "io.write_graph"})
