"""The signs with which a formula sums its integers, as a filter or a transform does.

Such a sum is at its greatest when each element is at the end of its range that matches its sign,
which random data never are. That is where an intermediate result proves too narrow.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from ...declare.description import Description
from ...match.sites import CallSite
from ...symbolic.expr import Array, Expr, Load, Op, Reduce, loads, reads_data, walk
from ...symbolic.numeric import evaluate, is_float
from ...symbolic.poly import Sym

Signs = dict[Array, np.ndarray]  # 1, 0 or -1 for each element
_MOST_SUMS, _PLACES = 8, 8
_KEEP_THE_ORDER = ("cast", "+", "min", "max", "round", "nearbyint", "floor", "ceil", "trunc")


def mixed_signs(description: Description, site: CallSite, seed: int) -> list[Signs]:
    """For each sum that both adds and subtracts elements of one input, at a few places."""
    lengths = {axis.sym: site.values[axis.sym] for axis in description.all_axes}
    sums = (each for each in dict.fromkeys(_sums(description.value)) if _has_many_integers(each))
    rng, found = np.random.default_rng(seed), []
    for total in islice(sums, _MOST_SUMS):
        places = [dict.fromkeys(lengths, 0), {sym: n - 1 for sym, n in lengths.items()}]
        places += [{s: int(rng.integers(n)) for s, n in lengths.items()} for _ in range(2, _PLACES)]
        for place in {tuple(place.values()): place for place in places}.values():
            signs = _signs(total, site, {**site.values, **place})
            if any(each.min() < 0 < each.max() for each in signs.values()):
                found.append(signs)
    return found


def _sums(expr: Expr, is_part: bool = False) -> Iterator[Expr]:
    """The whole, and what each operation that is not monotonic is given."""
    if not is_part:
        yield expr
    if isinstance(expr, Reduce):
        yield from _sums(expr.body, expr.name == "+")
    elif isinstance(expr, Op):
        for arg in filter(reads_data, expr.args):
            yield from _sums(arg, _is_monotonic(expr))


def _has_many_integers(expr: Expr) -> bool:
    integers = [load for load in loads(expr) if not is_float(load.dtype)]
    return len(integers) > (0 if any(isinstance(node, Reduce) for node in walk(expr)) else 2)


def _is_monotonic(op: Op) -> bool:
    name, with_data = op.name.rpartition(".")[2], [reads_data(arg) for arg in op.args]
    if name in ("<<", ">>", "/", "//"):
        return not with_data[1]
    if name == "if_then_else":
        return not with_data[0]
    return name in (*_KEEP_THE_ORDER, "-") or (name == "*" and sum(with_data) == 1)


def _signs(total: Expr, site: CallSite, place: Mapping[Sym, Any]) -> Signs:
    weights: dict[Array, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for load, at, weight in _weighted(total, site, place, np.ones(())):
            shape = site.shape(load.array)
            indices = (np.clip(i.evaluate(at), 0, n - 1) for i, n in zip(load.indices, shape))
            *spread, weight = np.broadcast_arrays(*indices, weight)
            np.add.at(weights.setdefault(load.array, np.zeros(shape)), tuple(spread), weight)
    return {array: np.sign(np.nan_to_num(each)) for array, each in weights.items()}


def _weighted(
    expr: Expr, site: CallSite, at: Mapping[Sym, Any], weight: np.ndarray
) -> Iterator[tuple[Load, Mapping[Sym, Any], np.ndarray]]:
    """Each load with its positions and weights, which have a dimension for each axis summed."""

    def value(constant: Expr) -> np.ndarray:
        return np.asarray(evaluate(constant, at), np.float64)

    if isinstance(expr, Load) and not is_float(expr.dtype):
        yield expr, at, weight
    elif isinstance(expr, Reduce) and expr.name == "+":
        for axis in expr.axes:
            positions = np.arange(site.values[axis.sym]).reshape(-1, *[1] * weight.ndim)
            at, weight = {**at, axis.sym: positions}, weight[None]
        yield from _weighted(expr.body, site, at, weight)
    elif isinstance(expr, Op) and reads_data(expr) and _is_monotonic(expr):
        for number, arg in enumerate(expr.args):
            if not reads_data(arg):
                continue
            share = -weight if expr.name == "-" and number else weight
            if expr.name == "if_then_else":
                share = weight * (value(expr.args[0]) == (number == 1))
            for other in (each for each in expr.args if not reads_data(each)):
                if expr.name == "*":
                    share = share * value(other)
                elif expr.name in ("/", "//"):
                    share = share / value(other)
                elif expr.name in ("<<", ">>"):
                    share = share * 2.0 ** (value(other) if expr.name == "<<" else -value(other))
            yield from _weighted(arg, site, at, share)
