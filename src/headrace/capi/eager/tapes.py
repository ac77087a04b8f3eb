"""The gradient tape, for contexts of either kind. TensorFlow has one only in C++."""

from __future__ import annotations

from typing import Any

from headrace.capi.declaring import Header
from headrace.capi.eager.contexts import CContext
from headrace.capi.eager.headers import UNIFIED
from headrace.capi.eager.tensors import CHandle
from headrace.capi.handles import Handle, Raw, deleter, required, write_array
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.tape import Tape, without

TAPE = Header(
    "headrace/tape.h",
    "Gradients, eagerly or in a function being traced. TensorFlow has no such header.",
    (UNIFIED.path,),
)


class CTape(Handle, name="HR_Tape", header=TAPE):
    """Records what one thread does with watched tensors in one context, until it is deleted."""

    def __init__(self, context: CContext) -> None:
        self.context, self.tape, self._active = context, Tape(), context.thread.tapes
        self._active.append(self.tape)
        context.is_plain = False

    def gradients(self, seeds: list[Any], sources: list[Tensor]) -> list[Tensor | None]:
        with without(self.tape):
            found = self.tape.gradients(seeds, sources)
            return [None if part is None else convert(part) for part in found]

    def release(self) -> None:
        super().release()
        self._active.remove(self.tape)


deleter(TAPE, "void HR_DeleteTape(HR_Tape* tape)")


@TAPE.function("HR_Tape* HR_NewTape(TF_ExecutionContext* ctx, TF_Status* status)")
def new_tape(ctx: CContext) -> CTape:
    """Starts a tape. A TFE_Context and its handles may be cast to the unified API's types."""
    return CTape(ctx)


@TAPE.function("void HR_TapeWatch(HR_Tape* tape, TF_AbstractTensor* tensor, TF_Status* status)")
def watch(tape: CTape, tensor: CHandle) -> None:
    """Follows a tensor of floats or complex numbers, or the handle of a variable, from now on."""
    if not sums.differentiable(tensor.tensor):
        raise InvalidArgumentError(f"A tensor of type {tensor.tensor.dtype.name} has no gradient.")
    tape.tape.watch(tensor.tensor)


def _seed(target: Tensor, seed: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if seed is not None and not (
        seed.dtype is target.dtype and seed.shape.is_compatible_with(target.shape)
    ):
        raise InvalidArgumentError(
            f"The seed is {seed.dtype.name} of shape {seed.shape}, "
            f"but the target is {target.dtype.name} of shape {target.shape}."
        )
    return target, seed


@TAPE.function(
    "void HR_TapeGradient(HR_Tape* tape, TF_AbstractTensor* target, TF_AbstractTensor* seed, "
    "int num_sources, TF_AbstractTensor* const sources[num_sources], "
    "TF_AbstractTensor** gradients, TF_Status* status)"
)
def gradient(
    tape: CTape, target: CHandle, seed: CHandle | None, sources: list[CHandle], gradients: Raw
) -> None:
    """For each source, a new tensor with the gradient of the sum of `target * seed`, or NULL if the
    target does not depend on it. The seed may be NULL, for ones. This can be called many times, and
    other tapes record it.
    """
    seeds = [_seed(target.tensor, None if seed is None else seed.tensor)]
    required(gradients, "gradients")
    dense = tape.context.within("", tape.gradients, seeds, [source.tensor for source in sources])
    write_array(gradients, [0 if part is None else CHandle(part).pointer() for part in dense])
