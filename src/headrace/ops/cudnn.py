"""cuDNN's recurrent layers. As in TensorFlow's CPU build, they can be traced and saved, not run.

Keras puts them into models beside a plain loop, which is what runs where there is no cuDNN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from headrace.core.dtypes import FLOATS
from headrace.core.errors import NotFoundError
from headrace.core.op import Call, Kind, Op
from headrace.core.spec import Dims, Spec
from headrace.core.tensor import Tensor
from headrace.ops import creation
from headrace.ops.arguments import check_choice

# The names of the ops, which a model must not depend on if it is to run.
NAMES: set[str] = set()

_INPUTS = "input: T, input_h: T, input_c: T, params: T"
_RESULTS = "output: T, output_h: T, output_c: T"
_GRADS = "output_backprop: T, output_h_backprop: T, output_c_backprop: T, reserve_space: T"
_BACKPROPS = "input_backprop: T, input_h_backprop: T, input_c_backprop: T, params_backprop: T"
_CHOICES = {
    "rnn_mode": ("lstm", "gru", "rnn_relu", "rnn_tanh"),
    "input_mode": ("linear_input", "skip_input", "auto_select"),
    "direction": ("unidirectional", "bidirectional"),
}
_COMMON = {name: choices[0] for name, choices in _CHOICES.items()}
_COMMON_NUMBERS = {"dropout": 0.0, "seed": 0, "seed2": 0}


def _define(signature: str, rule: Callable[..., Any], **own: Any) -> Op:
    def refuse(*inputs: Any, **attrs: Any) -> NoReturn:
        """Raises NotFoundError if it runs, because only cuDNN has a kernel for it."""
        raise NotFoundError(f"{op.name} cannot run here: only cuDNN, on a GPU, has its kernel.")

    op = Op(Kind.HOST, signature, refuse, stateful=True, T=FLOATS)
    op.signature.defaults = _COMMON | _COMMON_NUMBERS | own
    op.signature.declared = {key: type(v).__name__ for key, v in op.signature.defaults.items()}
    op.shape(rule)
    NAMES.add(op.name)
    return op


def _forward_shape(x: Spec, h: Spec, c: Spec, params: Spec, *lengths: Spec, **attrs: Any) -> Any:
    for name, choices in _CHOICES.items():
        check_choice(attrs[name], choices, f"CudnnRNN's {name}")
    steps, state = x.ranked(3, "CudnnRNN's input")[:2], h.ranked(3, "CudnnRNN's input_h")
    width = state[2] * (2 if attrs["direction"] == "bidirectional" else 1)
    cell = () if attrs["rnn_mode"] != "lstm" else c.dims if lengths else state
    return (*steps, width), state, cell, *[None] * (1 + len(lengths))


def _backward_shape(*inputs: Spec, **attrs: Any) -> list[Dims | None]:
    return [spec.dims for spec in inputs[:4]]


def _gradients(
    backward: Op, call: Call, outputs: Sequence[Tensor], grads: Sequence[Any], wanted: Any
) -> list[Tensor | None]:
    attrs = dict(call.attrs)
    if not attrs.pop("is_training"):
        raise ValueError(f"{call.op.name} has a gradient only with is_training=True.")
    pairs = zip(grads[:3], outputs[:3], strict=True)
    seeds = [creation.zeros_like(y) if grad is None else grad for grad, y in pairs]
    found = backward(*call.inputs, *outputs[:3], *seeds, *outputs[3:], **attrs)
    return [*found, *[None] * len(call.inputs[4:])]


def _pair(suffix: str, lengths: str, reserved: str, **own: Any) -> None:
    forward = f"CudnnRNN{suffix}({_INPUTS}{lengths}) -> {_RESULTS}, reserve_space: T{reserved}"
    inputs = f"{_INPUTS}{lengths}, {_RESULTS}, {_GRADS}{reserved}"
    backward = _define(
        f"CudnnRNNBackprop{suffix}({inputs}) -> {_BACKPROPS}", _backward_shape, **own
    )
    _define(forward, _forward_shape, is_training=True, **own).gradients(
        partial(_gradients, backward)
    )


_pair("", "", "")
_pair("V3", ", sequence_lengths: int32", ", host_reserved: int8", num_proj=0, time_major=True)
