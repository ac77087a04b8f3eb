"""The objects that checkpoints follow."""

from headrace.core.trackable import AutoTrackable, Trackable, no_automatic_dependency_tracking, wrap

__all__ = ["AutoTrackable", "Trackable", "no_automatic_dependency_tracking", "wrap"]
