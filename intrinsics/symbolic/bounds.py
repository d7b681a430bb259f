"""What the ranges of symbols imply about polynomials."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from .poly import (
    ZERO,
    Atom,
    Func,
    Poly,
    Sym,
    apply,
    poly,
    product,
    symbols_of,
    total,
    without_remainders,
)

Interval = tuple[float, float]
Ranges = Mapping[Sym, Interval]
_ANYTHING = (-math.inf, math.inf)


@dataclass(frozen=True)
class Axis:
    """A variable that runs from 0 up to, but not including, `extent`."""

    sym: Sym
    extent: Poly


def ranges_of(axes: Iterable[Axis], known: Ranges) -> dict[Sym, Interval]:
    ranges = dict(known)
    for axis in axes:
        ranges[axis.sym] = (0, interval(axis.extent, ranges)[1] - 1)
    return ranges


def interval(p: Poly, ranges: Ranges) -> Interval:
    """Numeric bounds that hold, though they may not be tight."""
    low: float = 0
    high: float = 0
    for monomial, factor in p.terms.items():
        term: Interval = (factor, factor)
        for atom in monomial:
            corners = [x * y if x and y else 0 for x in term for y in _atom_interval(atom, ranges)]
            term = min(corners), max(corners)
        low, high = low + term[0], high + term[1]
    return low, high


def _atom_interval(atom: Atom, ranges: Ranges) -> Interval:
    if isinstance(atom, Sym):
        return ranges.get(atom, _ANYTHING)
    a, b = interval(atom.a, ranges), interval(atom.b, ranges)
    if atom.op in ("min", "max"):
        pick = min if atom.op == "min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if b[0] <= 0:
        return _ANYTHING
    if atom.op == "%":
        return 0, b[1] - 1
    corners = [x // y if math.isfinite(x) else x for x in a for y in b]
    return min(corners), max(corners)


def simplify(p: Poly, ranges: Ranges) -> Poly:
    """Drop each `//`, `%`, `min` and `max` whose outcome the ranges decide."""

    def change(atom: Atom) -> Poly:
        if isinstance(atom, Sym):
            return poly(atom)
        a, b = simplify(atom.a, ranges), simplify(atom.b, ranges)
        if atom.op in ("min", "max"):
            low, high = interval(a - b, ranges)
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (atom.op == "min") else b
        elif (divisor := b.constant) and divisor > 0:
            joined = without_remainders(a)
            if all(isinstance(part, Sym) for part in joined.atoms()):
                a = joined  # the halves of a fused index, which is now split another way
            low, high = interval(a, ranges)
            if high - low < divisor and low // divisor == high // divisor:
                quotient = int(low // divisor)
                return poly(quotient) if atom.op == "//" else a - quotient * divisor
        return apply(atom.op, a, b)

    return p.rewrite(change) if any(isinstance(a, Func) for a in p.atoms()) else p


def extremes(p: Poly, axes: Iterable[Axis], ranges: Ranges) -> tuple[Poly, Poly] | None:
    """Lower and upper bounds over `axes`, in terms of the other symbols; None if we find none."""
    last = {axis.sym: axis.extent - 1 for axis in axes}
    found = _extremes(p, last, ranges)
    if found is None or any(not bound.symbols.isdisjoint(last) for bound in found):
        return None
    return simplify(found[0], ranges), simplify(found[1], ranges)


def greatest(p: Poly, axes: Collection[Axis], ranges: Ranges) -> Poly:
    """An upper bound over `axes`. There always is one, though it may be loose."""
    syms = {axis.sym for axis in axes}

    def magnitude(q: Poly) -> Poly:
        terms = q.terms.items()
        return total(abs(factor) * product(map(of_atom, term)) for term, factor in terms)

    def of_atom(atom: Atom) -> Poly:
        if ends := extremes(poly(atom), axes, ranges):
            return simplify(apply("max", -ends[0], ends[1]), ranges)
        if isinstance(atom, Sym):  # a loop whose length depends on another
            return magnitude(next(axis.extent for axis in axes if axis.sym is atom))
        return apply("max", magnitude(atom.a), magnitude(atom.b))

    if p.symbols.isdisjoint(syms):
        return p
    ends = extremes(p, axes, ranges)
    return ends[1] if ends else magnitude(p)


def _extremes(p: Poly, last: Mapping[Sym, Poly], ranges: Ranges) -> tuple[Poly, Poly] | None:
    low = high = ZERO
    for monomial, factor in p.collect(last).items():
        if not monomial:
            low, high = low + factor, high + factor
            continue
        ends = _atom_extremes(monomial[0], last, ranges) if len(monomial) == 1 else None
        least, most = interval(factor, ranges)
        if ends is None or least < 0 < most:
            return None
        low, high = low + factor * ends[least < 0], high + factor * ends[least >= 0]
    return low, high


def _atom_extremes(
    atom: Atom, last: Mapping[Sym, Poly], ranges: Ranges
) -> tuple[Poly, Poly] | None:
    if isinstance(atom, Sym):
        return ZERO, last[atom]
    if atom.op in ("//", "%") and (
        interval(atom.b, ranges)[0] <= 0 or not atom.b.symbols.isdisjoint(last)
    ):
        return None
    if atom.op == "%":
        return ZERO, atom.b - 1
    assert not symbols_of(atom).isdisjoint(last)
    a, b = _extremes(atom.a, last, ranges), _extremes(atom.b, last, ranges)
    if a is None or b is None:
        return None
    return apply(atom.op, a[0], b[0]), apply(atom.op, a[1], b[1])
