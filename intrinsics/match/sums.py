"""One form for a sum of integers, whose terms TVM's simplifier regroups in the loops."""

from collections.abc import Iterator

from ..symbolic.expr import Expr, Index, Op, chain, combine, reads_data, transform
from ..symbolic.numeric import is_float
from ..symbolic.poly import ZERO, Poly, poly


def with_flat_sums(expr: Expr) -> Expr:
    """Each as its distinct terms times their coefficients. Integers wrap, so that is exact."""
    return transform(expr, _flattened)


def _flattened(expr: Expr) -> Expr:
    if not isinstance(expr, Op) or expr.name not in ("+", "-", "*"):
        return expr
    if is_float(expr.dtype) or expr.dtype == "bool" or not reads_data(expr):
        return expr
    gathered: dict[Expr | None, Poly] = {}
    for term, coefficient in _terms(expr, poly(1)):
        gathered[term] = gathered.get(term, ZERO) + coefficient
    parts: list[Expr] = []
    for term, coefficient in gathered.items():
        if coefficient:
            factor = Index(coefficient, expr.dtype)
            parts.append(factor if term is None else Op("*", (term, factor), expr.dtype))
    return combine("+", parts, expr.dtype) if parts else Index(ZERO, expr.dtype)


def _terms(expr: Expr, scale: Poly) -> Iterator[tuple[Expr | None, Poly]]:
    """None stands for the constant term."""
    if isinstance(expr, Index):
        yield None, scale * expr.poly
    elif isinstance(expr, Op) and expr.name in ("+", "-") and len(expr.args) > 1:
        for number, arg in enumerate(expr.args):
            yield from _terms(arg, -scale if number and expr.name == "-" else scale)
    elif isinstance(expr, Op) and expr.name == "*":
        others: list[Expr] = []
        for factor in chain("*", expr):
            if isinstance(factor, Index):
                scale = scale * factor.poly
            else:
                others.append(factor)
        if len(others) == 1:
            yield from _terms(others[0], scale)
        else:
            yield combine("*", others, expr.dtype) if others else None, scale
    else:
        yield expr, scale
