"""The usual tags of a meta graph."""

from __future__ import annotations

from headrace.saving.models.names import GPU, SERVING, TPU, TRAINING

__all__ = ["GPU", "SERVING", "TPU", "TRAINING"]
