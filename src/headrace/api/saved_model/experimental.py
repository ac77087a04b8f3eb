"""tf.saved_model.experimental."""

from __future__ import annotations

from headrace.saving.models.fingerprints import Fingerprint
from headrace.saving.models.layout import read_fingerprint
from headrace.saving.models.options import VariablePolicy
from headrace.saving.resources import TrackableResource

__all__ = ["Fingerprint", "TrackableResource", "VariablePolicy", "read_fingerprint"]
