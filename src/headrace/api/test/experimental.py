"""tf.test.experimental."""

from headrace.devices.executor import synchronize

__all__ = ["sync_devices"]


def sync_devices() -> None:
    """Waits for the ops that this thread has queued, and raises their first error."""
    synchronize()
