"""Integer expressions for sizes, loop extents and addresses.

An Index is a plain int or a polynomial in atoms. There is no remainder atom: `x % n` is
`x - n * (x // n)`, so that flattening what a reshape has unflattened cancels term by term.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

Index: TypeAlias = "int | Polynomial"
Monomial: TypeAlias = tuple["Atom", ...]
Binding: TypeAlias = Mapping[Any, Index]  # From atoms.

# Sizes 0 and 1 are always compiled in, so a run-time size is at least this.
LEAST_SIZE = 2
# What heuristics assume of a run-time size. The first call's sizes would be a poor guide.
NOMINAL_SIZE = 256

_serials = itertools.count()


class Atom:
    """A factor of a polynomial's term. Atoms are equal only if they are the same object."""

    parts: tuple[Index, ...] = ()

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.ranges: frozenset[Range] = frozenset().union(*map(ranges_in, self.parts))
        # Whether it depends on a loop or on data, and so is not a size.
        self.varies: bool = any(atom.varies for part in self.parts for atom in atoms_in(part))

    @property
    def index(self) -> Polynomial:
        return Polynomial({(self,): 1})

    def rebuilt(self, parts: Sequence[Index]) -> Index:
        """The same kind of atom on other parts."""
        raise NotImplementedError

    def bounds(self) -> tuple[Index, Index] | None:
        """Least and greatest value over all loop iterations, in terms of sizes."""
        raise NotImplementedError

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial


class Symbol(Atom):
    """A size that is given at run time."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number

    def __repr__(self) -> str:
        return f"n{self.number}"


class Range(Atom):
    """A loop variable that counts from 0 to `extent`."""

    def __init__(self, extent: Index) -> None:
        super().__init__()
        self.extent, self.ranges, self.varies = extent, frozenset({self}), True

    @cached_property
    def most(self) -> Index:
        """The greatest extent, since an inner loop's may depend on an outer one."""
        limits = bounds(self.extent)
        assert limits is not None
        return limits[1]

    def bounds(self) -> tuple[Index, Index] | None:
        return 0, self.most - 1

    def __repr__(self) -> str:
        return f"i{self.serial}"


class Compound(Atom):
    """An atom made of other indices. `of` gives one object for equal parts."""

    _made: ClassVar[MutableMapping[Any, Compound]] = weakref.WeakValueDictionary()
    source: Any

    @classmethod
    def of(cls, *parts: Index, source: Any = None) -> Polynomial:
        atom = cls._made.get(key := (cls, source, *parts))
        if atom is None:
            atom = object.__new__(cls)
            atom.parts, atom.source = parts, source
            Atom.__init__(atom)
            atom.varies |= source is not None
            cls._made[key] = atom
        return atom.index


class Quotient(Compound):
    def rebuilt(self, parts: Sequence[Index]) -> Index:
        return parts[0] // parts[1]

    def bounds(self) -> tuple[Index, Index] | None:
        limits = bounds(self.parts[0])
        return limits and (limits[0] // self.parts[1], limits[1] // self.parts[1])

    def __repr__(self) -> str:
        return "(({}) // ({}))".format(*self.parts)


class Least(Compound):
    def rebuilt(self, parts: Sequence[Index]) -> Index:
        return least(*parts)

    def bounds(self) -> tuple[Index, Index] | None:
        a, b = map(bounds, self.parts)
        return a and b and (least(a[0], b[0]), least(a[1], b[1]))

    def __repr__(self) -> str:
        return "min({}, {})".format(*self.parts)


class Datum(Compound):
    """An element of the integer buffer `source`, clamped to [0, limit). Parts: limit, position."""

    def rebuilt(self, parts: Sequence[Index]) -> Index:
        return Datum.of(*parts, source=self.source)

    def bounds(self) -> tuple[Index, Index] | None:
        return 0, self.parts[0] - 1

    def __repr__(self) -> str:
        return f"{self.source}{list(self.parts[1:])}"


class Polynomial:
    """A sum of integer multiples of products of atoms. Never a constant: those are ints."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None

    def __add__(self, other: Index) -> Index:
        terms = self.terms.copy()
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, int):
            return self if other == 1 else from_terms({m: f * other for m, f in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for (a, f), (b, g) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(a + b))
            terms[monomial] = terms.get(monomial, 0) + f * g
        return from_terms(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return _quotient(other, self)

    def __mod__(self, other: Index) -> Index:
        return self - other * (self // other)

    def __rmod__(self, other: Index) -> Index:
        return other - self * (other // self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        return " + ".join(
            "*".join(map(str, (factor,) * (factor != 1 or not monomial) + monomial))
            for monomial, factor in self.terms.items()
        ).replace("+ -", "- ")


def terms_of(index: Index) -> dict[Monomial, int]:
    return index.terms if isinstance(index, Polynomial) else {(): index} if index else {}


def from_terms(terms: dict[Monomial, int]) -> Index:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Polynomial(terms) if any(terms) else terms.get((), 0)


def atoms_in(index: Index) -> Iterator[Atom]:
    """Every atom, those inside other atoms included."""
    for monomial in terms_of(index):
        for atom in monomial:
            yield atom
            for part in atom.parts:
                yield from atoms_in(part)


def ranges_in(index: Index) -> frozenset[Range]:
    return frozenset().union(*[atom.ranges for monomial in terms_of(index) for atom in monomial])


def substitute(index: Index, binding: Binding) -> Any:
    if isinstance(index, int) or not binding:
        return index
    terms: dict[Monomial, int] = {}
    for monomial, factor in index.terms.items():
        if len(monomial) < 2 and not (monomial and (monomial[0].parts or monomial[0] in binding)):
            terms[monomial] = terms.get(monomial, 0) + factor
            continue
        term: Index = factor
        for atom in monomial:
            if atom in binding:
                term *= binding[atom]
            elif atom.parts:
                term *= atom.rebuilt([substitute(part, binding) for part in atom.parts])
            else:
                term *= atom.index
        for new, multiple in terms_of(term).items():
            terms[new] = terms.get(new, 0) + multiple
    return from_terms(terms)


def nominal(size: Index) -> int:
    """A typical value of a size or extent, for heuristics."""
    return size if isinstance(size, int) else max(_typical(size), 1)


def _typical(index: Index) -> int:
    def value(atom: Atom) -> int:
        parts = [_typical(part) for part in atom.parts]
        if isinstance(atom, Quotient):
            return parts[0] // max(parts[1], 1)
        return NOMINAL_SIZE if isinstance(atom, Symbol) else min(parts, default=0)

    return sum(factor * math.prod(map(value, atoms)) for atoms, factor in terms_of(index).items())


def coefficient(index: Index, loop: Range) -> Index:
    """The factor of the loop variable, leaving aside its uses inside other atoms."""
    return from_terms(
        {_without(m, (loop,)) or (): f for m, f in terms_of(index).items() if loop in m}
    )


def stride(index: Index, loop: Range) -> Index | None:
    """By how much one step of the loop moves the index, or None if that varies."""
    atoms = (atom for monomial in terms_of(index) for atom in monomial)
    if any(atom is not loop and loop in atom.ranges for atom in atoms):
        return None
    return coefficient(index, loop)


def bounds(index: Index) -> tuple[Index, Index] | None:
    """Least and greatest value over all loop iterations, in terms of sizes, if they are evident."""
    low: Index = 0
    high: Index = 0
    for monomial, factor in terms_of(index).items():
        moving = [atom for atom in monomial if atom.varies]
        scale = from_terms({tuple(atom for atom in monomial if atom not in moving): factor})
        limits = moving[0].bounds() if moving else (1, 1)
        if limits is None or len(moving) > 1:
            return None
        if moving and not _size_at_least_zero(scale):
            if not _size_at_least_zero(-scale):
                return None
            limits = limits[::-1]
        low, high = low + scale * limits[0], high + scale * limits[1]
    return low, high


def at_least_zero(index: Index) -> bool:
    """Whether the index is evidently never negative."""
    limits = bounds(index)
    return limits is not None and _size_at_least_zero(limits[0])


def is_within(index: Index, limit: Index) -> bool:
    """Whether evidently 0 <= index < limit."""
    limits = bounds(index)
    return limits is not None and all(map(_size_at_least_zero, (limits[0], limit - 1 - limits[1])))


def _size_at_least_zero(size: Index) -> bool:
    lowest = 0
    for monomial, factor in terms_of(size).items():
        if monomial and factor < 0:
            return False
        if all(isinstance(atom, Symbol) for atom in monomial):
            lowest += factor * LEAST_SIZE ** len(monomial)
        elif not all(_size_at_least_zero(part) for atom in monomial for part in atom.parts):
            return False
    return lowest >= 0


def least(a: Index, b: Index) -> Index:
    return a if at_least_zero(b - a) else b if at_least_zero(a - b) else Least.of(a, b)


def greatest(a: Index, b: Index) -> Index:
    return -least(-a, -b)


def ceil_div(a: Index, b: Index) -> Any:
    return (a + b - 1) // b


def product(factors: Iterable[Index]) -> Any:
    return math.prod(factors)


def flatten(position: Sequence[Index], dims: Sequence[Index]) -> Index:
    """The row-major offset of a position."""
    offset: Index = 0
    for coordinate, size in zip(position, dims, strict=True):
        offset = offset * size + coordinate
    return offset


def unflatten(offset: Index, dims: Sequence[Index]) -> tuple[Index, ...]:
    """The position at a row-major offset that lies inside `dims`."""
    position = []
    for axis in reversed(range(len(dims))):
        above = offset // dims[axis] if any(size != 1 for size in dims[:axis]) else 0
        position.append(0 if dims[axis] == 1 else offset - above * dims[axis])
        offset = above
    return tuple(reversed(position))


def _without(monomial: Monomial, atoms: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in atoms:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _split(index: Index, divisor: Index) -> tuple[Index, Index]:
    """`(whole, rest)` with `index = whole * divisor + rest`, taking out what divides evenly."""
    lead, scale = max(terms_of(divisor).items(), key=lambda term: (len(term[0]), term[0]))
    terms = {}
    for monomial, factor in terms_of(index).items():
        left = _without(monomial, lead)
        if left is not None and (factor % scale == 0 or not monomial):
            terms[left] = factor // scale
    whole = from_terms(terms)
    return whole, index - whole * divisor


def _quotient(index: Index, divisor: Index) -> Index:
    """The floor of a division by a positive size."""
    whole, rest = _split(index, divisor)
    if is_within(rest, divisor):
        return whole
    if is_within(rest + divisor, divisor):
        return whole - 1
    match list(terms_of(rest).items()):
        case [((Quotient(parts=(inner, first)),), 1)]:
            return whole + inner // (first * divisor)
    if isinstance(divisor, int):
        # (4 * i + j) // 8 is i // 2 if j < 4.
        for common in sorted({math.gcd(f, divisor) for f in terms_of(rest).values()} - {1})[::-1]:
            coarse, fine = _split(rest, common)
            if is_within(fine, common):
                return whole + coarse // (divisor // common)
    return whole + Quotient.of(rest, divisor)
