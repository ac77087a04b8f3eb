"""SignatureDefs for the three methods that TensorFlow Serving offers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headrace.api.compat.v1.saved_model.utils import build_tensor_info
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.formats.protos import Message
from headrace.formats.tensors import encode_tensor
from headrace.saving.models import names
from headrace.saving.models.signatures import SignatureDef

__all__ = [
    "build_signature_def",
    "classification_signature_def",
    "is_valid_signature",
    "predict_signature_def",
    "regression_signature_def",
]

# For the methods whose tensors are fixed: the dtype of each input, and of each possible output.
_FIXED: dict[str, tuple[dict[str, DType], dict[str, DType]]] = {
    names.CLASSIFY_METHOD_NAME: (
        {names.CLASSIFY_INPUTS: dtypes.string},
        {
            names.CLASSIFY_OUTPUT_CLASSES: dtypes.string,
            names.CLASSIFY_OUTPUT_SCORES: dtypes.float32,
        },
    ),
    names.REGRESS_METHOD_NAME: (
        {names.REGRESS_INPUTS: dtypes.string},
        {names.REGRESS_OUTPUTS: dtypes.float32},
    ),
}


def build_signature_def(
    inputs: Mapping[str, Message] | None = None,
    outputs: Mapping[str, Message] | None = None,
    method_name: str | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Message:
    """A SignatureDef of these TensorInfos. `defaults` are constant values for inputs."""
    signature = SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)
    for key, default in (defaults or {}).items():
        spec = convert(default).spec
        if spec.constant is None:
            raise ValueError(f"The default for {key} must be a constant, not {default!r:.80}.")
        signature.defaults[key].CopyFrom(encode_tensor(spec.constant, spec.dtype))
    return signature


def _signature(method: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Message:
    if not inputs or not outputs:
        raise ValueError(f"A signature for {method} needs inputs and outputs.")
    for tensors, types in zip((inputs, outputs), _FIXED.get(method, ()), strict=False):
        for key, tensor in tensors.items():
            if not isinstance(tensor, Tensor) or tensor.dtype is not types[key]:
                raise ValueError(
                    f"For {method}, {key} must be a {types[key].name} tensor, not {tensor!r:.80}."
                )
    infos = [{k: build_tensor_info(t) for k, t in part.items()} for part in (inputs, outputs)]
    return build_signature_def(infos[0], infos[1], method)


def predict_signature_def(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Message:
    """A signature from any named tensors to any others."""
    return _signature(names.PREDICT_METHOD_NAME, inputs, outputs)


def regression_signature_def(examples: Tensor, predictions: Tensor) -> Message:
    """A signature from serialised Examples to float32 predictions."""
    inputs, outputs = {names.REGRESS_INPUTS: examples}, {names.REGRESS_OUTPUTS: predictions}
    return _signature(names.REGRESS_METHOD_NAME, inputs, outputs)


def classification_signature_def(
    examples: Tensor, classes: Tensor | None, scores: Tensor | None
) -> Message:
    """A signature from serialised Examples to the names of classes, their scores, or both."""
    given = {names.CLASSIFY_OUTPUT_CLASSES: classes, names.CLASSIFY_OUTPUT_SCORES: scores}
    outputs = {key: tensor for key, tensor in given.items() if tensor is not None}
    return _signature(names.CLASSIFY_METHOD_NAME, {names.CLASSIFY_INPUTS: examples}, outputs)


def is_valid_signature(signature_def: Message | None) -> bool:
    """Whether TensorFlow Serving could serve the signature by one of its methods."""
    if signature_def is None or not signature_def.inputs or not signature_def.outputs:
        return False
    if (method := signature_def.method_name) not in _FIXED:
        return method == names.PREDICT_METHOD_NAME
    sides = zip((signature_def.inputs, signature_def.outputs), _FIXED[method], strict=True)
    return all(
        key in types and info.dtype == types[key].as_datatype_enum
        for infos, types in sides
        for key, info in infos.items()
    )
