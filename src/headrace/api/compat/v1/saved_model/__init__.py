"""tf.compat.v1.saved_model: SavedModels that are loaded into a session, or built from one."""

from __future__ import annotations

from headrace.api.compat.v1._inheriting import inherit
from headrace.api.compat.v1.saved_model.builder import SavedModelBuilder as Builder
from headrace.api.compat.v1.saved_model.builder import simple_save
from headrace.api.compat.v1.saved_model.loader import load, maybe_saved_model_directory
from headrace.api.compat.v1.saved_model.signature_def_utils import (
    build_signature_def,
    classification_signature_def,
    is_valid_signature,
    predict_signature_def,
    regression_signature_def,
)
from headrace.api.compat.v1.saved_model.utils import build_tensor_info, get_tensor_from_tensor_info
from headrace.saving.models.names import LEGACY_INIT_OP_KEY, MAIN_OP_KEY

__all__ = [
    "LEGACY_INIT_OP_KEY",
    "MAIN_OP_KEY",
    "Builder",
    "build_signature_def",
    "build_tensor_info",
    "classification_signature_def",
    "get_tensor_from_tensor_info",
    "is_valid_signature",
    "load",
    "maybe_saved_model_directory",
    "predict_signature_def",
    "regression_signature_def",
    "simple_save",
]

__getattr__ = inherit(__name__, {"load_v2": "saved_model.load"})
