"""The gradient of If and Case.

The backward op branches in the same way, and computes again whatever is pure in the branch taken.
So the forward op changes only if a branch has effects whose results its gradient needs. These
become extra outputs, for which the other branches give filler.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core.op import Call, dispatch
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.control import BRANCH_OPS, SteadyReads, branches_of, choose, influences
from headrace.derivatives.rerun import rerun
from headrace.derivatives.split import Request, Split, positions
from headrace.derivatives.tape import RECORDERS, Backward, Grads, Tape
from headrace.graph.carried import filler


def _record_branches(tape: Tape, call: Call) -> Sequence[Tensor]:
    gradient = _BranchGradient(call, positions(map(tape.tracks, call.inputs[1:])))
    return tape.record(call, gradient.run_forward(call), gradient, gradient.shown)


RECORDERS |= dict.fromkeys(BRANCH_OPS, _record_branches)


class _BranchGradient:
    """The Rule of one If or Case, whose outputs are those of `run_forward`."""

    def __init__(self, call: Call, tracked: tuple[int, ...]) -> None:
        self.splits = [Split(graph, tracked) for graph in branches_of(call)]
        self.shown = self.splits[0].shown
        self.reads = SteadyReads([split.forward for split in self.splits])
        # For each branch, where the outputs of its forward graph are among those of the op.
        self.places: dict[Split, list[int]] = {}
        self.end = self.shown
        for split in self.splits:
            given = [*split.forward.inputs, *self.reads.inside(split.forward)]
            request = Request(split.reached(), tracked, complete=True)
            split.save(request, given, cheap=lambda operation: True)
            start, self.end = self.end, self.end + len(split.saved)
            self.places[split] = [*range(self.shown), *range(start, self.end)]

    def run_forward(self, call: Call) -> list[Tensor]:
        """The results, what each branch saves, and the variables that the branches read."""
        inputs = call.inputs[1:]

        def branch(taken: Split) -> list[Tensor]:
            results = rerun(taken.forward, inputs)
            outputs, saved = results[: self.shown], results[self.shown :]
            for split in self.splits:
                outputs += saved if split is taken else [filler(x.spec) for x in split.saved]
            return outputs

        saves = self.end > self.shown
        outputs = choose(call, "forward", branch, self.splits) if saves else dispatch(call)
        return [*outputs, *self.reads.outside(inputs)]

    def __call__(
        self, backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads
    ) -> None:
        inputs, values = call.inputs[1:], outputs[self.end :]
        for position, grad in zip(self.reads.positions, grads[self.end :], strict=True):
            backward.add(inputs[position], grad)
        seeded = {split: positions(grads[k] for k in self.places[split]) for split in self.splits}
        reached: set[int] = set()
        for split in self.splits:
            sources = influences(split.forward)
            reached.update(*(sources[position] for position in seeded[split]))
        wanted = tuple(position for position in sorted(reached) if backward.wants(inputs[position]))
        if not wanted:
            return
        owners = [backward.underlying(inputs[position]) for position in wanted]
        totals = [backward.take(owner) if backward.in_loop else None for owner in owners]
        continued = tuple(wanted[index] for index in positions(totals))

        def branch(split: Split) -> list[Any]:
            request = Request(seeded[split], wanted, continued, True, backward.in_loop)
            places = self.places[split]
            seeds: list[Any] = [grads[places[position]] for position in request.seeded]
            seeds += [total for total in totals if total is not None]
            given = self.reads.paired(split.forward, values)
            given += zip(split.forward.inputs, inputs, strict=True)
            saved = [outputs[place] for place in places[self.shown :]]
            return split.backward(request, seeds, given, saved, backward.surveying)

        found = choose(Call(call.op, call.inputs, call.attrs), "backward", branch, self.splits)
        for owner, grad in zip(owners, found, strict=True):
            grad.set_shape(sums.gradient_spec(owner).shape)
            backward.add(owner, grad)
