"""tf.train."""

from headrace.api.train._examples import *  # noqa: F403
