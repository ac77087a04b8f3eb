"""tf.test.experimental."""

__all__ = ["sync_devices"]


def sync_devices() -> None:
    """Waits for all ops to finish, which on the CPU they have by the time they return."""
