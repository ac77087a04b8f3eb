"""Chooses which buffers exist. The others are inlined where they are loaded, or dropped."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from headrace.compiler import debug, ir
from headrace.compiler.index import (
    Datum,
    Index,
    Quotient,
    atoms_in,
    flatten,
    nominal,
    product,
    ranges_in,
    substitute,
    terms_of,
)
from headrace.compiler.ir import Block, Buffer, Expr, Load, Store, cost

# Bounds the size of one kernel, and with it compile time and the depth of recursion.
MOST_NODES = 900
MOST_DEPTH = 120
# Arithmetic worth repeating to save a store and a load.
CHEAP = 2
LONG_EPILOGUE = 16


@dataclass(eq=False)
class Root:
    """A store that stays, and takes in the definitions that are inlined."""

    store: Store
    block: Block
    nodes: int
    cost: int
    reduces: bool


class Site(NamedTuple):
    """Where a root loads a buffer, directly or through inlined definitions."""

    root: Root
    position: tuple[Index, ...]
    conditional: bool
    contracted: bool


def fuse(block: Block) -> Block:
    """Returns the block with only the stores that stay. Their positions become flat offsets."""
    fusion = _Fusion(block)
    fusion.decide(block)
    return fusion.rebuilt(block)


def factors(reduction: ir.Reduce | None) -> tuple[Load, Load] | None:
    """The two loads, if this is a floating-point sum of their products."""
    match reduction:
        case ir.Reduce(dtype, "add", _, ir.Apply(_, "mul", (Load() as a, Load() as b))):
            return (a, b) if dtype.is_floating else None
    return None


class _Fusion:
    def __init__(self, block: Block) -> None:
        self.pieces = Counter(buffer for step in ir.all_steps(block) for buffer in ir.writes(step))
        self.sites: dict[Buffer, dict[Site, int]] = defaultdict(dict)
        self.pinned: dict[Buffer, str] = {}
        self.updated_later: set[Buffer] = set()
        self.inlined: dict[Buffer, Store] = {}
        self.kept: set[object] = set()
        self.sources: dict[Store, list[int]] = defaultdict(list)

    def decide(self, block: Block) -> None:
        """Goes backwards, so that every use of a buffer is known when its turn comes."""
        self.pinned |= dict.fromkeys(block.updates.values(), "it is a result")
        for step in reversed(block.steps):
            if isinstance(step, Store):
                self._decide_store(step, block)
            elif isinstance(step, ir.Check):
                self.pinned[step.witness] = "it is checked"
                self.kept.add(step)
            else:
                self.pinned[step.selector] = "it steers control flow"
                for inner in reversed(step.blocks):
                    self.decide(inner)
                self.kept.add(step)
            if step in self.kept:
                bases = [buffer.base for buffer in ir.writes(step) if buffer.base]
                self.updated_later.update(bases)
                self.pinned |= dict.fromkeys(bases, "it is updated")

    def _decide_store(self, store: Store, block: Block) -> None:
        sites = self.sites[store.buffer]
        if not sites and store.buffer not in self.pinned:
            return
        reason = self._reason_to_keep(store, block)
        debug.show(
            "fusion", lambda: f"{store.buffer}: " + (f"kept, {reason}" if reason else "inlined")
        )
        if reason:
            self.kept.add(store)
            root = Root(
                store, block, len(store.nodes), cost(store.nodes), store.reduction is not None
            )
            self._note_loads(store, Site(root, store.position, False, False), 0, {})
            return
        self.inlined[store.buffer] = store
        for site, depth in sites.items():
            self.sources[site.root.store][:0] = store.sources if cost(store.nodes) else ()
            site.root.nodes += len(store.nodes)
            site.root.cost += cost(store.nodes)
            site.root.reduces |= store.reduction is not None
            self._note_loads(store, site, depth + 1, _binding(store, site.position))

    def _note_loads(self, store: Store, site: Site, depth: int, binding: dict) -> None:
        guarded = any(isinstance(node, ir.Within) for node in store.nodes)
        pair = factors(store.reduction) or ()
        # Only a product whose operands are reused along some loop needs them to be plain arrays.
        reused = len({ranges_in(flatten(load.position, load.buffer.dims)) for load in pair}) > 1
        for load in store.loads:
            if load not in store.nodes:
                self.pinned[load.buffer] = "it holds indices"
                continue
            position = tuple(substitute(index, binding) for index in load.position)
            contracted = site.contracted or (reused and load in pair) or bool(store.unrolled)
            use = Site(site.root, position, site.conditional or guarded, contracted)
            self.sites[load.buffer][use] = max(depth, self.sites[load.buffer].get(use, 0))

    def _reason_to_keep(self, store: Store, block: Block) -> str | None:
        buffer, sites = store.buffer, self.sites[store.buffer]
        if buffer in self.pinned:
            return self.pinned[buffer]
        if self.pieces[buffer] > 1 or buffer.base or _extent(store) != buffer.size:
            return "it is written in pieces"
        if isinstance(store.value, ir.Const):
            return None
        if store.unrolled:
            return "its elements are computed together"
        if any(site.root.block is not block for site in sites):
            return "a loop or branch reads it"
        sources = self.updated_later.intersection(load.buffer for load in store.loads)
        if any(nominal(source.size) > nominal(buffer.size) for source in sources):
            # Reading it after the update would force a copy of the whole source.
            return "it is part of something that is then updated"
        if max(sites.values()) >= MOST_DEPTH or any(
            site.root.nodes + len(store.nodes) > MOST_NODES for site in sites
        ):
            return "its reader is large enough"
        if isinstance(store.value, Load) and len(store.loads) == 1:
            return None
        if any(site.contracted for site in sites):
            return "a contraction reads it"
        repeats = sum(map(_evaluations, sites)) / nominal(buffer.size)
        if store.reduction:
            (site, *others) = sites
            atoms = [atom for index in site.position for atom in atoms_in(index)]
            if others or repeats != 1 or site.root.reduces or site.conditional:
                return "it is a reduction with no place in its reader"
            if (
                _spread(site)
                or site.root.store.combine
                or any(isinstance(a, Quotient | Datum) for a in atoms)
            ):
                return "it is a reduction that is read out of order"
            if factors(store.reduction) and site.root.cost > LONG_EPILOGUE:
                return "its reader is too long to repeat for each register of a tile"
            return None
        if len(sites) == 1 and repeats <= 1 and not _spread(*sites):
            return None
        large = {load.buffer for load in store.loads if load.buffer.size == buffer.size}
        if cost(store.nodes) > CHEAP or len(large) > 1:
            return "it would be computed more than once"
        # Cheap steps add up along a chain, and a cheap step after a costly one is stored as well.
        if any(self.pieces[source] for source in large) and cost(store.nodes):
            return "it is as good a place to store as its input"
        return None

    def rebuilt(self, block: Block) -> Block:
        steps = []
        for step in block.steps:
            if step not in self.kept:
                continue
            if isinstance(step, Store):
                value = self._expanded(step.value, {}, {})
                value = ir.rewrite(value, _flat_data, _flat_load)
                position = (_flat_data(flatten(step.position, step.buffer.dims)),)
                sources = tuple(dict.fromkeys([*self.sources[step], *step.sources]))
                step = replace(step, position=position, value=value, sources=sources)
            elif isinstance(step, ir.Control):
                step = replace(step, blocks=tuple(map(self.rebuilt, step.blocks)))
            steps.append(step)
        return Block(steps, block.updates)

    def _expanded(self, value: Expr, binding: dict, done: dict) -> Expr:
        def on_node(node: Expr) -> Expr:
            if not isinstance(node, Load):
                return node
            key = node.buffer, node.position
            if key not in done:
                store = self.inlined.get(node.buffer)
                done[key] = (
                    self._expanded(store.value, _binding(store, node.position), done)
                    if store
                    else node
                )
            return done[key]

        return ir.rewrite(value, lambda index: substitute(index, binding), on_node)


def _extent(store: Store) -> Index:
    return product(loop.extent for loop in store.ranges)


def _binding(store: Store, position: tuple[Index, ...]) -> dict:
    """The values of a whole definition's ranges at which it gives this element."""
    own = [wanted for wanted, size in zip(position, store.buffer.dims, strict=True) if size != 1]
    return dict(zip(store.ranges, own, strict=True))


def _evaluations(site: Site) -> int:
    """How often the site's element is needed. It counts once for loops that do not move it."""
    moving = frozenset().union(*map(ranges_in, site.position))
    return nominal(product(loop.extent for loop in moving))


def _spread(site: Site) -> bool:
    """Whether the site is read again on each turn of one of its root's loops."""
    moving = frozenset().union(*map(ranges_in, site.position))
    return not moving.issuperset(site.root.store.ranges)


def _flat_load(node: Expr) -> Expr:
    if isinstance(node, Load):
        return node.buffer[(flatten(node.position, node.buffer.dims),)]
    return node


def _flat_data(index: Index) -> Index:
    """The index, with flat offsets in the loads of indices from data."""
    total: Index = 0
    for monomial, factor in terms_of(index).items():
        term: Index = factor
        for atom in monomial:
            parts = [_flat_data(part) for part in atom.parts]
            if isinstance(atom, Datum):
                parts[1:] = [flatten(parts[1:], atom.source.dims)]
            term *= atom.rebuilt(parts) if parts else atom.index
        total += term
    return total
