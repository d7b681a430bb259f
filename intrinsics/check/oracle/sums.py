"""Data that bring a sum to its greatest, or to a threshold, a limit or a step that follows it.

Independent elements give a long sum a narrow range of values, and seldom any one of them. The
steering need not be exact: the reference is evaluated on whatever data come of it. With no sum, a
wide integer is steered in its place, as it is often one that was made earlier.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from ...declare.description import Description
from ...symbolic.expr import Array, Expr, Load, Op, Reduce, loads, reduce_axes, walk
from ...symbolic.numeric import evaluate, is_float, operate
from ...symbolic.poly import Sym
from .data import is_polynomial
from .rounding import COMPARISONS, TO_WHOLE

Bounds = Callable[[Array], tuple[Any, Any]]
Total = Reduce | Load
Setting = dict[Load, np.ndarray]  # for each load, one value, or one for each term of the sum
_LIMITS = ("min", "max")
_MOST_TERMS, _MOST_SUMS, _MOST_TESTS = 1 << 16, 2, 6
_CHOICES, _STEPS = 384, 16  # for each term; and of each operation that has many
_PAIRS = 1 << 13  # enough to meet one byte in 256 beside an end of another input's range
_FEW_OUTPUTS = 128  # more reals than this straddle a limit by chance
_FINEST, _LARGEST = 2.0**-12, 2.0**40  # of a sum, which is worked out in float64


@dataclass(frozen=True)
class Steered:
    total: Total
    setting: Setting


def steered_sums(
    description: Description, values: Mapping[Sym, Any], bounds: Bounds, seed: int
) -> list[Steered]:
    """All outputs get the same terms, so that each path through the code meets each sum."""
    outputs = np.prod([values[axis.sym] for axis in description.axes])
    tests: dict[Total, list[Op]] = {}
    for op, total in _tests(description.value):
        if not (op.name in _LIMITS and is_float(total.dtype) and outputs >= _FEW_OUTPUTS):
            tests.setdefault(total, []).append(op)
    last = {**values, **{axis.sym: values[axis.sym] - 1 for axis in description.axes}}
    rng, found = np.random.default_rng(seed), []
    for total, ops in islice(tests.items(), _MOST_SUMS):
        if not 0 < np.prod([values[axis.sym] for axis in reduce_axes(total)]) <= _MOST_TERMS:
            continue
        with np.errstate(all="ignore"):
            terms = (
                _Element(total, bounds)
                if isinstance(total, Load)
                else _Terms(total, last, bounds, rng)
            )
            beside = _beside(ops, total, bounds, terms.most)
            edges = (_edges(op, total, beside, last, terms) for op in ops[:_MOST_TESTS])
            wanted = np.unique(np.concatenate(list(chain(*edges))))
            found += [Steered(total, beside | each) for each in terms.summing_to(wanted)]
    return found


def loudest(
    description: Description, values: Mapping[Sym, Any], pool: Callable[[Array], np.ndarray]
) -> list[dict[Array, np.ndarray]]:
    """For each integer sum, the two values in turn that make it greatest, and those for the least.

    A polynomial is left out, as it has both at the ends of the inputs' ranges.
    """
    rng, found = np.random.default_rng(0), []
    sums = (node for node in walk(description.value) if isinstance(node, Reduce))
    plain = (s for s in sums if s.name == "+" and not is_float(s.dtype) and not reduce_axes(s.body))
    for total in islice((s for s in dict.fromkeys(plain) if not is_polynomial(s)), _MOST_SUMS):
        pairs = {x.array: rng.choice(pool(x.array), (_PAIRS, 2)) for x in loads(total)}
        for each in pairs.values():
            each[: _PAIRS // 2, 1] = each[: _PAIRS // 2, 0]
        at = {**values, **{axis.sym: 0 for axis in description.all_axes}}
        at[total.axes[-1].sym] = np.arange(2)
        known = {}
        for load in loads(total):
            turns = np.broadcast_to(load.indices[-1].evaluate(at) if load.indices else 0, 2) % 2
            known[load] = _stored(pairs[load.array][:, turns], load.dtype)
        with np.errstate(all="ignore"):
            sizes = np.asarray(_value(total.body, known, at), np.float64).sum(-1)
        chosen = dict.fromkeys(end(sizes) for end in (np.argmax, np.argmin))
        found += [{array: each[n] for array, each in pairs.items()} for n in chosen if sizes[n]]
    return found


def term_positions(total: Total, values: Mapping[Sym, Any]) -> dict[Sym, np.ndarray]:
    if isinstance(total, Load):
        return {}
    lengths = [values[axis.sym] for axis in total.axes]
    return dict(
        zip((axis.sym for axis in total.axes), np.indices(lengths).reshape(len(lengths), -1))
    )


def _tests(formula: Expr) -> Iterator[tuple[Op, Total]]:
    """The operations that are not smooth, and depend on one plain sum or on a wide integer."""
    inside = {id(n) for r in walk(formula) if isinstance(r, Reduce) for n in walk(r.body)}
    ops = (n for n in walk(formula) if isinstance(n, Op) and id(n) not in inside)
    for op in dict.fromkeys(op for op in ops if op.name in (*COMPARISONS, *_LIMITS) or _steps(op)):
        total, *others = {n: None for n in walk(op) if isinstance(n, Reduce)} or [None]
        if total and not others and total.name == "+" and loads(total):
            yield op, total
        elif total is None:
            wide = (x for x in loads(op) if x.dtype in ("int32", "uint32", "int64", "uint64"))
            yield from ((op, load) for load in islice(wide, 1))


def _steps(op: Op) -> bool:
    if is_float(op.dtype):
        return op.name.rpartition(".")[2] in TO_WHOLE
    return op.name in ("/", "//", "%", ">>") or (op.name == "cast" and is_float(op.args[0].dtype))


def _value(expr: Expr, known: Mapping[Any, Any], values: Mapping[Sym, Any]) -> Any:
    if isinstance(expr, Load | Reduce):
        return known[expr]
    if isinstance(expr, Op) and expr.args:
        return operate(expr, [_value(arg, known, values) for arg in expr.args])
    return evaluate(expr, values)


def _stored(numbers: Any, dtype: str) -> np.ndarray:
    """As `operate` takes them."""
    return np.asarray(numbers).astype(dtype).astype("float64" if is_float(dtype) else dtype)


def _beside(ops: list[Op], total: Total, bounds: Bounds, most: float) -> Setting:
    """A bias or a scale. A real is a power of 2, which makes ties and keeps most sums in range."""
    small = 2.0 ** -np.clip(np.ceil(np.log2(most + 1)) - 9, 1, 12)
    others = {load for op in ops for load in loads(op)} - set(loads(total))
    wanted = {load: small if is_float(load.dtype) else 3 for load in others}
    return {x: _stored(np.clip(n, *bounds(x.array)), x.dtype) for x, n in wanted.items()}


class _Element:
    """As a sum of one term."""

    def __init__(self, load: Load, bounds: Bounds) -> None:
        self._load = load
        self.low, self.high = np.clip(np.array(bounds(load.array), float), -_LARGEST, _LARGEST)
        self.most = max(-self.low, self.high)

    def summing_to(self, targets: np.ndarray) -> list[Setting]:
        return [{self._load: _stored(target, self._load.dtype)} for target in targets]


class _Terms:
    """What each term of a sum comes to, under each of many choices for the elements in it."""

    def __init__(
        self, total: Reduce, values: Mapping[Sym, Any], bounds: Bounds, rng: np.random.Generator
    ) -> None:
        positions = term_positions(total, values)
        self._choices = {x: self._draw(x, bounds, rng) for x in dict.fromkeys(loads(total))}
        columns = {load: each[:, None] for load, each in self._choices.items()}
        table = np.asarray(_value(total.body, columns, {**values, **positions}), np.float64)
        table = np.where(np.isfinite(table), table, 0)
        self._count = len(next(iter(positions.values())))
        self._table = np.broadcast_to(table, (_CHOICES, self._count))
        self._quiet = np.broadcast_to(np.abs(table).argmin(0), self._count)
        ends = (np.broadcast_to(end(table, 0), self._count).sum() for end in (np.min, np.max))
        self.low, self.high = np.clip(list(ends), -_LARGEST, _LARGEST)
        self.most = max(-self.low, self.high)

    @staticmethod
    def _draw(load: Load, bounds: Bounds, rng: np.random.Generator) -> np.ndarray:
        """Every magnitude, and small numbers most often, so that any remainder can be made up."""
        low, high = bounds(load.array)
        low, high = (max(low, -16), min(high, 16)) if is_float(load.dtype) else (low, high)
        low, high = max(low, -(2**31)), min(high, 2**31 - 1)
        powers = 2.0 ** np.arange(np.log2(max(-low, high, 1)) + 1)
        pool = np.concatenate([powers, -powers, [0, 1, -1, low, high] * 4, np.arange(2, 12)])
        drawn = rng.choice(pool, _CHOICES)
        if is_float(load.dtype):  # fractions come last, as sums of whole numbers compare exactly
            drawn[-_CHOICES // 3 :] *= 2.0 ** -rng.integers(1, 11, _CHOICES // 3)
        return _stored(np.clip(drawn, *bounds(load.array)), load.dtype)

    def summing_to(self, targets: np.ndarray) -> list[Setting]:
        """Each term in turn is whichever leaves the least to do, without going too far."""
        quiet = self._table[self._quiet, np.arange(self._count)]
        left, chosen = targets - quiet.sum(), np.tile(self._quiet, (len(targets), 1))
        for term in range(self._count):
            gains = self._table[:, term] - quiet[term]
            after = left[:, None] - gains
            chosen[:, term] = np.where(after * left[:, None] < 0, np.inf, np.abs(after)).argmin(1)
            left = left - gains[chosen[:, term]]
            if not left.any():
                break
        return [{load: each[row] for load, each in self._choices.items()} for row in chosen]


def _edges(
    op: Op, total: Total, beside: Setting, values: Mapping[Sym, Any], terms: _Terms | _Element
) -> Iterator[np.ndarray]:
    """The sums on both sides of some of the places at which `op` changes its course."""

    def at(expr: Expr, sums: np.ndarray) -> np.ndarray:
        known: dict[Any, Any] = {load: _stored(0, load.dtype) for load in loads(total)}
        known |= beside
        known[total] = _stored(sums, total.dtype)
        return np.broadcast_to(np.asarray(_value(expr, known, values), np.float64), sums.shape)

    def passes(margin: int, sums: np.ndarray) -> np.ndarray:
        return at(op.args[0], sums) - at(op.args[1], sums) >= margin

    if _steps(op):
        courses = [partial(at, replace(op, name="//") if op.name == "%" else op)]
    else:
        courses = [partial(passes, margin) for margin in (0, 1, -1)]
    unit = _FINEST if is_float(total.dtype) else 1
    sizes = np.geomspace(unit, terms.most + 1, 64)
    grid = np.concatenate([sizes, -sizes, np.linspace(terms.low, terms.high, 64), [0]])
    grid = np.unique(np.rint(np.clip(grid, terms.low, terms.high) / unit))
    for course in courses:
        seen = course(grid * unit)
        changes = np.flatnonzero((seen[:-1] != seen[1:]) & np.isfinite(seen[:-1] + seen[1:]))
        changes = changes[:: len(changes) // _STEPS + 1]
        below, above = grid[changes], grid[changes + 1]
        while (above - below > 1).any():
            middles = (below + above) // 2
            is_below = course(middles * unit) == seen[changes]
            below, above = np.where(is_below, middles, below), np.where(is_below, above, middles)
        yield from (below * unit, above * unit)
        if is_float(total.dtype):  # the nearest are within rounding, and may not be compared
            yield from (above * unit * share for share in (31 / 32, 33 / 32))
