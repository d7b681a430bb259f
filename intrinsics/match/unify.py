"""Pairing a description's nodes with a tile's, in every order that `+` and `*` allow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from ..symbolic.bounds import Axis
from ..symbolic.expr import (
    COMMUTATIVE,
    Array,
    Expr,
    Index,
    Load,
    Op,
    Real,
    Reduce,
    Scalar,
    chain,
    compared,
    loads,
    walk,
)
from ..symbolic.nest import Block
from ..symbolic.numeric import CONVERSIONS, identity, is_float, limits
from ..symbolic.poly import Poly, Sym, poly
from ..symbolic.text import formula
from ..symbolic.values import without_idle_limit
from .stages import expand

_SMALL_FORMULA = 12  # nodes; anything larger that reads no tensor is compared as a table
_MAX_RANK = 8
_MAX_STEPS = 20_000  # a long sum of like terms has factorially many orders


@dataclass(frozen=True)
class Pairing:
    """What must correspond; in each pair the description's side comes first."""

    loads: tuple[tuple[Load, Load], ...] = ()
    axes: tuple[tuple[tuple[Axis, ...], tuple[Axis, ...]], ...] = ()
    indices: tuple[tuple[Poly, Poly], ...] = ()
    conditions: tuple[tuple[tuple[Poly, ...], tuple[Poly, ...]], ...] = ()
    tables: tuple[tuple[Expr, Expr], ...] = ()
    scalars: tuple[tuple[Sym, Expr], ...] = ()
    clashes: tuple[str, ...] = ()  # differences of type


class Unifier:
    def __init__(self, tables: Mapping[Array, Block]) -> None:
        self._tables = tables
        self._steps = 0

    def pair(self, wanted: Expr, found: Expr, so_far: Pairing) -> Iterator[Pairing]:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            return
        if isinstance(found, Reduce) and not found.axes and not isinstance(wanted, Reduce):
            if isinstance(wanted, Op) and any(isinstance(x, Reduce) for x in chain("*", wanted)):
                yield from self._commutative(wanted, found, so_far)  # a lone term, scaled by 1
            found = found.body
        if loads(wanted):
            yield from self._structure(wanted, found, so_far)
            return
        if isinstance(found, Load) and found.array in self._tables:
            found = expand(found, self._tables[found.array])
        if loads(found):
            return
        if isinstance(wanted, Scalar):
            yield replace(so_far, scalars=(*so_far.scalars, (wanted.sym, found)))
        elif isinstance(wanted, Real) and isinstance(found, Real):
            if same_real(wanted, found):
                yield so_far
        elif (whole := _as_integers(wanted, found)) is not None:
            yield replace(so_far, indices=(*so_far.indices, whole))
        else:
            if not any(islice(walk(wanted), _SMALL_FORMULA, None)):
                yield from self._structure(wanted, found, so_far)
            yield replace(so_far, tables=(*so_far.tables, (wanted, found)))

    def _structure(self, wanted: Expr, found: Expr, so_far: Pairing) -> Iterator[Pairing]:
        wanted = _canonical(wanted)
        found = _as_quotient(found) if _is(wanted, "/") else _canonical(found)
        if _is(wanted, "cast") or _is(found, "cast"):
            yield from self._casts(wanted, found, so_far)
        elif isinstance(wanted, Load):
            if isinstance(found, Load):
                yield from pair_loads(wanted, found, so_far)
        elif isinstance(wanted, Reduce):
            if isinstance(found, Reduce) and found.name == wanted.name:
                axes, body = found.axes, found.body
            else:  # a reduction over one element
                axes, body = (), found
            paired = replace(so_far, axes=(*so_far.axes, (wanted.axes, axes)))
            yield from self.pair(wanted.body, body, paired)
        elif isinstance(wanted, Op):
            if wanted.name in COMMUTATIVE:
                yield from self._commutative(wanted, found, so_far)
            elif wanted.name == "if_then_else" and (bounds := _bounds(wanted.args[0])):
                yield from self._padded(wanted, bounds, found, so_far)
            elif isinstance(found, Op) and found.name == wanted.name:
                if wanted.name in CONVERSIONS and wanted.dtype != found.dtype:
                    clash = f"has {formula(wanted, brief=True)} where the loops have {found.dtype}"
                    so_far = replace(so_far, clashes=(*so_far.clashes, clash))
                if len(wanted.args) == len(found.args):
                    yield from self._in_order(wanted.args, found.args, so_far)

    def _casts(self, wanted: Expr, found: Expr, so_far: Pairing) -> Iterator[Pairing]:
        inner = [
            e.args[0] if isinstance(e, Op) and e.name == "cast" else e for e in (wanted, found)
        ]
        for paired in self.pair(inner[0], inner[1], so_far):
            if wanted.dtype != found.dtype or inner[0].dtype != inner[1].dtype:
                ours, theirs = formula(wanted, brief=True), formula(found, brief=True)
                clash = f"has {ours} ({wanted.dtype}) where the loops have {theirs} ({found.dtype})"
                paired = replace(paired, clashes=(*paired.clashes, clash))
            yield paired

    def _padded(
        self, wanted: Op, bounds: tuple[Poly, ...], found: Expr, so_far: Pairing
    ) -> Iterator[Pairing]:
        if (
            isinstance(found, Op)
            and found.name == wanted.name
            and (theirs := _bounds(found.args[0]))
        ):
            theirs = tuple(_in_steps_of_an_index(p, found.args[1]) for p in theirs)
            paired = replace(so_far, conditions=(*so_far.conditions, (bounds, theirs)))
            yield from self._in_order(wanted.args[1:], found.args[1:], paired)
        else:  # the loops need no padding
            paired = replace(so_far, conditions=(*so_far.conditions, (bounds, ())))
            yield from self.pair(wanted.args[1], found, paired)

    def _in_order(
        self, wanted: tuple[Expr, ...], found: tuple[Expr, ...], so_far: Pairing
    ) -> Iterator[Pairing]:
        if not wanted:
            yield so_far
            return
        for paired in self.pair(wanted[0], found[0], so_far):
            yield from self._in_order(wanted[1:], found[1:], paired)

    def _commutative(self, wanted: Op, found: Expr, so_far: Pairing) -> Iterator[Pairing]:
        ours, theirs = (sorted(chain(wanted.name, e), key=_offsets) for e in (wanted, found))
        # A free factor or limit that the loops lack takes the value that changes nothing.
        missing = len(ours) - len(theirs)
        if 0 <= missing <= sum(map(_is_variable, ours)):
            yield from self._any_order(ours, theirs, _neutral(wanted), so_far)

    def _any_order(
        self, ours: list[Expr], theirs: list[Expr], neutral: Expr, so_far: Pairing
    ) -> Iterator[Pairing]:
        if not ours:
            yield so_far
            return
        options = [(other, theirs[:n] + theirs[n + 1 :]) for n, other in enumerate(theirs)]
        if len(ours) > len(theirs) and _is_variable(ours[0]):
            options.append((neutral, theirs))
        for other, rest in options:
            for paired in self.pair(ours[0], other, so_far):
                yield from self._any_order(ours[1:], rest, neutral, paired)


def pair_loads(wanted: Load, found: Load, so_far: Pairing) -> Iterator[Pairing]:
    if all(
        theirs.array is found.array for ours, theirs in so_far.loads if ours.array is wanted.array
    ):
        clashes = so_far.clashes
        if wanted.dtype != found.dtype:
            ours, theirs = wanted.array.name, found.array.name
            clashes += (f"takes `{ours}` as {wanted.dtype}, but `{theirs}` is {found.dtype}",)
        yield replace(so_far, loads=(*so_far.loads, (wanted, found)), clashes=clashes)


def same_real(a: Real, b: Real) -> bool:
    """Equal, but for the rounding of a constant to their type."""
    return math.isclose(a.value, b.value, rel_tol=precision(a.dtype, b.dtype))


def precision(*dtypes: str) -> float:
    return 2**-52 if set(dtypes) == {"float64"} else 2**-23


def _as_integers(wanted: Expr, found: Expr) -> tuple[Poly, Poly] | None:
    """Both as integers, where a `te.var` of the default type may have been cast to a real."""
    if (
        isinstance(wanted, Op)
        and wanted.name == "cast"
        and isinstance(found, Real)
        and found.value.is_integer()
    ):
        wanted, found = wanted.args[0], Index(poly(int(found.value)))
    return (
        (wanted.poly, found.poly)
        if isinstance(wanted, Index) and isinstance(found, Index)
        else None
    )


def _is(expr: Expr, name: str) -> bool:
    return isinstance(expr, Op) and expr.name == name


def _is_variable(expr: Expr) -> bool:
    return isinstance(expr, Scalar) or (isinstance(expr, Index) and isinstance(expr.poly.atom, Sym))


def _neutral(op: Op) -> Expr:
    if not is_float(op.dtype):
        return Index(poly(identity(op.name, op.dtype)), op.dtype)
    return Real({"min": math.inf, "max": -math.inf}.get(op.name, float(op.name == "*")), op.dtype)


def _canonical(expr: Expr) -> Expr:
    """The form in which TVM's simplifier may leave the loops, though not the description."""
    expr = without_idle_limit(expr)
    if not isinstance(expr, Op) or len(expr.args) != 2:
        return expr
    first, second = expr.args
    if expr.name == "/" and isinstance(second, Real) and math.frexp(second.value)[0] == 0.5:
        return Op("*", (first, Real(1 / second.value, expr.dtype)), expr.dtype)
    if expr.name == "-" and _is_zero(first) and isinstance(second, Op) and second.name == "-":
        return replace(second, args=second.args[::-1])
    if expr.name in ("<", "!="):  # of an unsigned element with 0
        zero, other = (first, second) if expr.name == "<" else (second, first)
        element = other.args[0] if isinstance(other, Op) and other.name == "cast" else other
        is_widened = (
            not is_float(other.dtype) and limits(other.dtype)[1] >= limits(element.dtype)[1]
        )
        if _is_zero(zero) and isinstance(element, Load) and "uint" in element.dtype and is_widened:
            return Op("!=", (element, zero), expr.dtype)
    return expr


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, Index) and not expr.poly


def _as_quotient(expr: Expr) -> Expr:
    """The reverse, for a description that divides by a variable."""
    if isinstance(expr, Op) and expr.name == "*" and len(expr.args) == 2:
        factor = expr.args[1]
        if isinstance(factor, Real) and math.frexp(factor.value)[0] == 0.5:
            return Op("/", (expr.args[0], Real(1 / factor.value, expr.dtype)), expr.dtype)
    return expr


def _bounds(condition: Expr) -> tuple[Poly, ...]:
    """The `p` of each `p >= 0` in a conjunction; nothing if it has other terms."""
    parts = [compared(part, ">=0") for part in chain("and", condition)]
    return () if any(p is None for p in parts) else tuple(p for p in parts if p is not None)


def _in_steps_of_an_index(bound: Poly, guarded: Expr) -> Poly:
    """TVM turns `4y + 2h < 102` into `2y + h < 51`, though the index keeps its common factor."""

    def step(p: Poly) -> int:
        return math.gcd(*(factor for symbols, factor in p.terms.items() if symbols)) or 1

    indices = [index for load in loads(guarded) for index in load.indices]
    for factor in (1, *(max(step(index) // step(bound), 1) for index in indices)):
        scaled = bound * factor
        if any((scaled + i * sign).constant is not None for i in indices for sign in (1, -1)):
            return scaled
    return bound


def _offsets(expr: Expr) -> list[int]:
    """Orders the terms of a stencil alike on both sides, so that the first order tried fits."""
    offsets = [index.terms.get((), 0) for load in loads(expr)[:1] for index in load.indices]
    return [0] * (_MAX_RANK - len(offsets)) + offsets
