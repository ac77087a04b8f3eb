"""Makes signatures of the functions that `tf.saved_model.save` is given, or finds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec
from headrace.saving.models import names
from headrace.tracing.concrete import ConcreteFunction
from headrace.tracing.function import Function, Options

_DEFAULT_ATTRIBUTE = "_default_save_signature"


def chosen(signatures: Any, children: Mapping[str, Any]) -> dict[str, ConcreteFunction]:
    """The trace behind each signature. Given none, a root's only fit function is the default."""
    if signatures is None:
        signatures = children.get(_DEFAULT_ATTRIBUTE)
    if signatures is None:
        fit = [trace for trace in map(_trace_of, children.values()) if trace and not _flaw(trace)]
        signatures = fit[0] if len(fit) == 1 else {}
    if not isinstance(signatures, Mapping):
        signatures = {names.DEFAULT_SERVING_SIGNATURE_DEF_KEY: signatures}
    traces = {}
    for key, function in signatures.items():
        if (trace := _trace_of(function)) is None:
            raise ValueError(
                f"The signature {key!r} must be a concrete function, or a tf.function that has an "
                f"input_signature, not {function!r:.80}."
            )
        if flaw := _flaw(trace):
            raise ValueError(f"{trace.graph.name} cannot be the signature {key!r}: {flaw}.")
        traces[key] = trace
    return traces


def _trace_of(function: Any) -> ConcreteFunction | None:
    if isinstance(function, Function) and function.input_signature is not None:
        return function.get_concrete_function()
    return function if isinstance(function, ConcreteFunction) else None


def _flaw(trace: ConcreteFunction) -> str | None:
    if any(tensor.dtype is dtypes.resource for tensor in trace.graph.arguments):
        return "it takes a variable, and a signature takes only tensors"
    if not trace.graph.outputs:
        return "it returns no tensor"
    for key, value in _named(trace.graph.structured_outputs).items():
        if not isinstance(key, str) or not isinstance(value, Tensor | CompositeTensor):
            return f"its result {key!r} is {value!r:.80}, and a signature gives only named tensors"
    return None


def _named(outputs: Any) -> dict[Any, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    if hasattr(outputs, "_asdict"):
        return outputs._asdict()
    items = outputs if isinstance(outputs, list | tuple) else [outputs]
    return {f"output_{number}": item for number, item in enumerate(items)}


def wrapped(trace: ConcreteFunction) -> ConcreteFunction:
    """A function that takes the trace's tensors by keyword, and returns a dict."""
    keys = trace.flat_names
    slots = zip(keys, trace.graph.arguments, strict=True)

    def signature_wrapper(**inputs: Tensor) -> dict[str, Any]:
        return _named(trace.call_flat([inputs[key] for key in keys]))

    specs = {key: TensorSpec(slot.shape, slot.dtype, key) for key, slot in slots}
    return Function(signature_wrapper, Options(autograph=False)).get_concrete_function(**specs)


def output_specs(outputs: Any) -> Any:
    """A spec in place of each tensor of a trace's results, named by its place in them."""
    specs: list[Any] = []
    for path, leaf in nest.flatten_with_paths(outputs):
        if isinstance(leaf, Tensor):
            specs.append(TensorSpec(leaf.shape, leaf.dtype, "/".join(map(str, path)) or None))
        else:
            specs.append(leaf._type_spec if isinstance(leaf, CompositeTensor) else None)
    return nest.pack_sequence_as(outputs, specs)
