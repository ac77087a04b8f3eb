"""Reshapes the loops of each store so that addresses are linear and reductions short."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from headrace.compiler import ir
from headrace.compiler.fusion import factors
from headrace.compiler.index import (
    Binding,
    Index,
    Quotient,
    Range,
    atoms_in,
    ceil_div,
    coefficient,
    flatten,
    least,
    nominal,
    product,
    ranges_in,
    stride,
    substitute,
)
from headrace.compiler.ir import Block, Buffer, Store
from headrace.core import dtypes

# The terms in a block of a long sum: along memory, across it, and in a contraction. Shorter sums
# are more accurate, can go to different threads, and keep their operands in cache.
_ALONG, _ACROSS, _CONTRACTED = 4096, 128, 512
_FEW_ROWS = 16


def tidy(block: Block) -> Block:
    steps: list[object] = []
    for step in block.steps:
        if isinstance(step, Store) and not step.unrolled:
            steps += _in_blocks(_coalesced(_without_divisions(step)))
        elif isinstance(step, ir.Control):
            steps.append(replace(step, blocks=tuple(map(tidy, step.blocks))))
        else:
            steps.append(step)
    return Block(steps, block.updates)


def _all_indices(store: Store) -> set[Index]:
    inner = (part for index in store.indices for atom in atoms_in(index) for part in atom.parts)
    return {*store.indices, *inner}


def _swapping(
    old: Sequence[Range], new: Sequence[Range]
) -> Callable[[Sequence[Range]], list[Range]]:
    def loops(ranges: Sequence[Range]) -> list[Range]:
        if old[0] not in ranges:
            return list(ranges)
        at = ranges.index(old[0])
        return [*ranges[:at], *new, *ranges[at + len(old) :]]

    return loops


def _without_divisions(store: Store) -> Store:
    """Splits a loop whose variable is divided by a factor of its extent."""
    for atom in (atom for index in store.indices for atom in atoms_in(index)):
        if not isinstance(atom, Quotient):
            continue
        numerator, divisor = atom.parts
        for loop in sorted(atom.ranges):
            step = coefficient(numerator, loop)
            if step == 0 or not isinstance(step, int) or divisor % abs(step) != 0:
                continue
            period = divisor // abs(step)
            if period not in (1, loop.extent) and loop.extent % period == 0:
                outer, inner = Range(loop.extent // period), Range(period)
                binding = {loop: outer.index * period + inner.index}
                return _without_divisions(store.rebound(binding, _swapping([loop], [outer, inner])))
    return store


def _coalesced(store: Store) -> Store:
    """Merges neighbouring loops that only ever walk memory as one."""
    indices = _all_indices(store)
    reduced = store.reduction.ranges if store.reduction else ()
    for outer, inner in (*pairwise(store.ranges), *pairwise(reduced)):
        if all(coefficient(i, outer) == coefficient(i, inner) * inner.extent for i in indices):
            both = Range(outer.extent * inner.extent)
            binding: Binding = {outer: 0, inner: both.index}
            return _coalesced(store.rebound(binding, _swapping([outer, inner], [both])))
    return store


def with_more_rows(store: Store) -> Store | None:
    """The store with its two outer loops as one, if the first is too short to share out."""
    loops = [loop for loop in store.ranges if loop is not store.unrolled]
    if len(loops) < 3 or nominal(loops[0].extent) >= _FEW_ROWS:
        return None
    if any(ranges_in(loop.extent) for loop in store.all_ranges):
        return None
    outer, inner = loops[:2]
    both = Range(outer.extent * inner.extent)
    binding = {outer: both.index // inner.extent, inner: both.index % inner.extent}
    return store.rebound(binding, _swapping([outer, inner], [both]))


def _in_blocks(store: Store, again: bool = True) -> list[Store]:
    """Splits a long reduction into one over blocks of its outer loop, and one over the blocks."""
    reduction = store.reduction
    if reduction is not None and again and _sums_rows_of_any_length(store, reduction):
        # Such rows are mostly short, and a wider accumulator keeps them to one pass.
        wide = dtypes.float64 if reduction.dtype is dtypes.float32 else reduction.dtype
        total = ir.Reduce(wide, "add", reduction.ranges, reduction.body.cast(wide))
        return [store.with_reduction(total.cast(reduction.dtype))]
    if reduction is None or (rows := _block_rows(store, reduction, again)) is None:
        return [store]
    first, *rest = reduction.ranges
    blocks = Range(ceil_div(first.extent, rows))
    even = first.extent % rows == 0
    inside = Range(rows if even else least(rows, first.extent - blocks.index * rows))
    binding = {first: blocks.index * rows + (inside.index if rows > 1 else 0)}
    body = ir.rewrite(reduction.body, lambda index: substitute(index, binding))
    ranges = (inside, *rest) if rows > 1 else tuple(rest)

    # Blocks of a sum along memory stay beside their row; otherwise each is a band of all rows.
    loops = (*store.ranges, blocks) if runs_along(reduction) else (blocks, *store.ranges)
    dims = tuple(loop.extent for loop in loops)
    partial = Buffer(reduction.dtype, dims, f"{store.buffer.origin}Blocks")
    offset = flatten([loop.index for loop in loops], dims)
    value = replace(reduction, ranges=ranges, body=body)
    partials = Store(partial, (offset,), loops, value, sources=store.sources)

    block = Range(blocks.extent)
    over_blocks = replace(
        reduction, ranges=(block,), body=partial[(substitute(offset, {blocks: block.index}),)]
    )
    totals = store.with_reduction(over_blocks)
    first_pass = _in_blocks(partials) if rows == 1 else [partials]
    # A run-time length is split twice, whatever it turns out to be.
    further = again or isinstance(block.extent, int)
    return first_pass + (_in_blocks(totals, again=False) if further else [totals])


def _sums_rows_of_any_length(store: Store, reduction: ir.Reduce) -> bool:
    length = product(loop.extent for loop in reduction.ranges)
    rows = bool(store.ranges) and not isinstance(length, int) and not ranges_in(length)
    return rows and reduction.primitive == "add" and runs_along(reduction)


def runs_along(reduction: ir.Reduce) -> bool:
    if _is_contraction(reduction):
        return False
    loads = [node for node in ir.walk(reduction.body) if isinstance(node, ir.Load)]
    return all(stride(load.position[0], reduction.ranges[-1]) in (0, 1) for load in loads)


def _is_contraction(reduction: ir.Reduce) -> bool:
    pair = factors(reduction)
    return pair is not None and len({ranges_in(load.position[0]) for load in pair}) == 2


def _block_rows(store: Store, reduction: ir.Reduce, first_pass: bool) -> int | None:
    """How many turns of the reduction's outer loop make a block, or None to leave it whole."""
    length = product(loop.extent for loop in reduction.ranges)
    terms, turns = nominal(length), nominal(reduction.ranges[0].extent)
    if _is_contraction(reduction):
        # The partial results should not outweigh the operands.
        operands = sum(nominal(load.buffer.size) for load in factors(reduction) or ())
        results = nominal(product(loop.extent for loop in store.ranges))
        most = max(_CONTRACTED, terms * 2 * results // operands)
    else:
        most = _ALONG if first_pass and runs_along(reduction) else _ACROSS
    # At a run-time length, blocks are there for accuracy, or to give threads something to share.
    open_ended = not isinstance(reduction.ranges[0].extent, int) and not _is_contraction(reduction)
    open_ended &= reduction.primitive == "add" or not store.ranges
    if terms <= 4 * most and not open_ended:
        return None
    rows = max(1, most * turns // terms)
    if isinstance(reduction.ranges[0].extent, int):
        return math.ceil(turns / math.ceil(turns / rows))
    return rows
