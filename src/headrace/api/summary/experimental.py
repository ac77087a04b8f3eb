"""tf.summary.experimental."""

from headrace.api.summary._writers import get_step, set_step, summary_scope, write_raw_pb

__all__ = ["get_step", "set_step", "summary_scope", "write_raw_pb"]
