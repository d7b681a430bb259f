"""The values that an integer formula can take, whatever its data."""

from collections.abc import Callable
from itertools import product
from operator import add, mul, rshift, sub

from .expr import Expr, Index, Op
from .numeric import is_float, limits

# Each has its extremes at the corners of its operands' ranges.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "+": add,
    "-": sub,
    "*": mul,
    ">>": rshift,
    "min": min,
    "max": max,
}


def value_range(expr: Expr) -> tuple[int, int]:
    """The whole of its type, if nothing narrower is sure."""
    if isinstance(expr, Index) and expr.poly.constant is not None:
        return expr.poly.constant, expr.poly.constant
    least, most = limits(expr.dtype)
    if not isinstance(expr, Op) or any(is_float(arg.dtype) for arg in expr.args):
        return least, most
    ranges, corners = list(map(value_range, expr.args)), [least, most]
    if expr.name == "cast":
        corners = list(ranges[0])
    elif expr.name == ">>" and not 0 <= ranges[1][0] <= ranges[1][1] < 64:
        return least, most
    elif expr.name in _MONOTONIC and len(ranges) == 2:
        corners = [_MONOTONIC[expr.name](a, b) for a, b in product(*ranges)]
    low, high = min(corners), max(corners)
    return (low, high) if least <= low and high <= most else (least, most)


def without_idle_limit(expr: Expr) -> Expr:
    """The operand of an integer `min` or `max` that always wins, if one does."""
    if not isinstance(expr, Op) or expr.name not in ("min", "max") or is_float(expr.dtype):
        return expr
    for lesser, greater in (expr.args, expr.args[::-1]) if len(expr.args) == 2 else ():
        winner, loser = (lesser, greater) if expr.name == "min" else (greater, lesser)
        if isinstance(loser, Index) and value_range(lesser)[1] <= value_range(greater)[0]:
            return without_idle_limit(winner)
    return expr
