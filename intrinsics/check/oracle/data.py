"""The kinds of data that a kernel is run on."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from ...declare.contract import Interval
from ...symbolic.expr import Expr, Index, Op, Real, Reduce, Scalar, chain, loads, walk
from ...symbolic.numeric import OPERATORS, evaluate, is_float, limits
from ...symbolic.poly import Sym
from .rounding import converts_to_integer

_ROUNDINGS = ("cast", "round", "nearbyint", "floor", "ceil", "trunc")
DIVISIONS = ("/", "//", "%", "fmod")
_LARGEST_WIDE = 2**6.5  # about where `exp` overflows float32


class Kind(str, Enum):
    """Small integers make any order of summation exact; each later kind shows what they hide."""

    SMALL = "small integers"
    ORDINARY = "ordinary values"
    NEGATIVE = "negative values"
    WIDE = "wide values"
    POSITIVE = "positive values"
    ZEROS = "values of which half are 0"
    RISING = "rising values"
    FALLING = "falling values"
    HUGE = "huge values"
    HALVES = "halves"
    TIES = "values halfway between two of the narrower type"
    THRESHOLDS = "values at the constants of the formula and the code"
    GREATEST = "the greatest values"
    LEAST = "the least values"
    LEAST_AND_GREATEST = "the least values against the greatest"
    GREATEST_AND_LEAST = "the greatest values against the least"
    HIGH = "values near the greatest"
    SIGNS = "1 and -1"
    SPIKES = "a few dominant values"
    # The rest have a structure, and are tried at a few sites.
    CONSTANT = "one value throughout"
    SPARSE = "values that are nearly all 0"
    RUN = "rows that start with a run of 1s"
    PEAK = "flat rows with one peak"
    SHARED_BITS = "integers that differ in a few bits"
    ALTERNATING = "the least and the greatest values in turn"
    LEVEL = "one value throughout, at a constant of the formula or the code"
    EVERY = "every value of the type in turn"
    NAN = "values of which some are NaN"
    # A wrong result on these alone is a warning.
    LARGE = "large values"
    WHOLE_RANGE = "values of every magnitude"
    ONE_SCALE = "values that are all very small or all very large"
    FAR_FROM_ZERO = "values close together, far from 0"
    MASKED = "values of which some are minus infinity"
    INFINITE = "values of which some are infinity"
    # A kind's place seeds its data, so later ones follow here.
    WEIGHTED = "the least and the greatest values, by the signs of their weights"
    STEERED = "values that bring a sum to a threshold or a step of the formula"
    SAME = "the same values in each input"
    MINUS_ZERO = "values of which some are -0"
    LOUDEST = "the values that make each term of a sum its greatest or its least"


SMALL, ORDINARY = Kind.SMALL, Kind.ORDINARY
INTEGER_ENDS = (Kind.GREATEST, Kind.LEAST, Kind.LEAST_AND_GREATEST, Kind.GREATEST_AND_LEAST)
EXTREME = tuple(Kind)[list(Kind).index(Kind.LARGE) : list(Kind).index(Kind.INFINITE) + 1]
EXTREME += (Kind.MINUS_ZERO,)


def kinds_for(formula: Expr, code_compares: bool) -> list[Kind]:
    reductions = {node.name for node in walk(formula) if isinstance(node, Reduce)}
    names = operations(formula)
    integers = {load.array for load in loads(formula) if not is_float(load.dtype)}
    kinds = [SMALL, ORDINARY, Kind.NEGATIVE, Kind.WIDE, Kind.POSITIVE, Kind.ZEROS]
    if reductions & {"min", "max"}:  # by chance, the winner is seldom at either end of a long row
        kinds += [Kind.RISING, Kind.FALLING]
    if "*" in reductions:  # a long product of anything else leaves the type's range
        kinds.append(Kind.SIGNS)
    if integers and "+" in reductions:  # equal values may sum exactly even in a float
        kinds.append(Kind.HIGH)
    if integers:
        kinds += INTEGER_ENDS[: 2 if len(integers) == 1 else 4]
    # Over their whole range, wide integers overflow in nearly every element.
    if is_plain_arithmetic(formula) or any(np.dtype(a.dtype).itemsize > 2 for a in integers):
        kinds.append(Kind.HUGE)
    if names & {*_ROUNDINGS} and (not reductions or names & {*_ROUNDINGS} != {"cast"}):
        kinds.append(Kind.HALVES)
    if not reductions and narrowest_cast(formula):
        kinds.append(Kind.TIES)
    if (
        code_compares
        or to_integers(formula)
        or names & {"min", "max", "if_then_else", "/", "//", "%"}
    ):
        kinds.append(Kind.THRESHOLDS)
    return kinds


def operations(formula: Expr) -> set[str]:
    return {node.name.rpartition(".")[2] for node in walk(formula) if isinstance(node, Op)}


def is_plain_arithmetic(formula: Expr) -> bool:
    is_element_wise = not any(isinstance(node, Reduce) for node in walk(formula))
    return is_element_wise and operations(formula) <= {*OPERATORS, *_ROUNDINGS, "fabs"}


def is_polynomial(formula: Expr) -> bool:
    """In its data, and but for padding."""
    on_data = (n for n in walk(formula) if isinstance(n, Op | Reduce) and loads(n))
    return {node.name for node in on_data} <= {"+", "-", "*", "cast", "if_then_else"}


def divides_by_data(formula: Expr) -> bool:
    divisions = (n for n in walk(formula) if isinstance(n, Op) and n.name in DIVISIONS)
    return any(loads(op.args[1]) for op in divisions if not is_float(op.dtype))


def equates_data(formula: Expr) -> bool:
    tests = (n for n in walk(formula) if isinstance(n, Op) and n.name in ("==", "!="))
    return any(all(map(loads, op.args)) for op in tests)


def is_contraction(formula: Expr) -> bool:
    """Whether it sums products of two inputs, beside which all else that it does is small."""
    sums = (node for node in walk(formula) if isinstance(node, Reduce) and node.name == "+")
    return any(
        sum(bool(loads(factor)) for factor in chain("*", node.body)) > 1
        and is_polynomial(node.body)
        and len({load.array for load in loads(node.body)}) > 1
        for node in sums
    )


def levels(near: Sequence[float], dtype: str, domain: Interval | None) -> np.ndarray:
    """The landmarks and their neighbours, as far as they are allowed."""
    low, high = bounds(dtype, domain)
    around = np.array(list(_neighbours(near, dtype)))
    return around[(low <= around) & (around <= high)]


def to_integers(formula: Expr) -> list[Op]:
    """Its conversions of real data."""
    return [n for n in walk(formula) if isinstance(n, Op) and converts_to_integer(n) and loads(n)]


def narrowest_cast(formula: Expr) -> str | None:
    casts = (n for n in walk(formula) if isinstance(n, Op) and n.name == "cast" and loads(n))
    types = {cast.dtype for cast in casts if is_float(cast.dtype)}
    return min(sorted(types), key=lambda dtype: ml_dtypes.finfo(dtype).nmant, default=None)


def landmarks(formula: Expr, values: Mapping[Sym, Any], compared: Sequence[float]) -> list[float]:
    """The constants and scalars that the formula, or the code, may compare its data with."""
    leaves = (n for n in walk(formula) if isinstance(n, Real | Scalar | Index))
    found = {0.0, *(float(evaluate(leaf, values)) for leaf in leaves), *compared}
    found |= {0.75 * limits(op.dtype)[1] for op in to_integers(formula)}  # past a signed conversion
    are_integers = not any(is_float(load.dtype) for load in loads(formula))
    largest = 2**53 if are_integers or is_plain_arithmetic(formula) else _LARGEST_WIDE
    return sorted({sign * n for n in found for sign in (1, -1) if abs(n) < largest})


def bounds(dtype: str, domain: Interval | None) -> tuple[Any, Any]:
    low, high = limits(dtype)
    if domain:
        low, high = max(low, domain[0]), min(high, domain[1])
    return (
        (low, high) if is_float(dtype) else (int(np.ceil(low)) if domain else low, int(high // 1))
    )


def generate(
    kind: Kind,
    count: int,
    dtype: str,
    domain: Interval | None,
    rng: np.random.Generator,
    near: Sequence[float] = (),
) -> np.ndarray:
    """`near` are the landmarks. Kinds that treat inputs unequally get those of the first."""
    low, high = bounds(dtype, domain)
    if kind in (Kind.RISING, Kind.FALLING):
        rising = np.sort(generate(ORDINARY, count, dtype, domain, rng))
        return rising if kind == Kind.RISING else rising[::-1].copy()
    if kind == Kind.SIGNS:
        return np.clip(rng.choice([-1, 1], count), low, high).astype(dtype)
    if kind == Kind.ZEROS:
        values = generate(SMALL, count, dtype, domain, rng)
        values[rng.integers(0, 2, count, bool)] = min(max(0, low), high)
        return values
    if kind == Kind.THRESHOLDS:
        usable = rng.permutation(levels(near, dtype, domain))
        return np.resize(usable if len(usable) else low, count).astype(dtype)
    if not is_float(dtype):
        return _integers(kind, count, dtype, low, high, rng)
    values = _reals(kind, count, dtype, rng)
    if not domain and kind in (SMALL, ORDINARY) and dtype == "float32":
        return values.astype(dtype)
    # Replace what falls outside, and let the wide round span all of a domain.
    kept = (low <= values) & (values <= high) & (kind != Kind.WIDE or not domain)
    if kept.all():
        return values.astype(dtype)
    if kind in EXTREME:
        return np.where(kept, values, generate(ORDINARY, count, dtype, domain, rng)).astype(dtype)
    low, high = max(low, -1e30), min(high, 1e30)
    values = np.where(kept, values, rng.uniform(low, high, count))
    if kind == Kind.WIDE and domain:
        values[rng.integers(count, size=2)] = low, high
    stored = values.astype(dtype)  # which may round out of the domain
    return np.where((low <= stored) & (stored <= high), stored, np.array((low + high) / 2, dtype))


def _neighbours(numbers: Sequence[float], dtype: str) -> Iterator[float]:
    step = float(ml_dtypes.finfo(dtype).eps) if is_float(dtype) else 0
    for number in numbers:
        yield from (number - 1, number, number + 1)
        if step and number:
            yield from (number * (1 - 8 * step), number * (1 + 8 * step))


def _integers(
    kind: Kind, count: int, dtype: str, low: int, high: int, rng: np.random.Generator
) -> np.ndarray:
    if kind in INTEGER_ENDS:
        return np.full(count, low if kind in (Kind.LEAST, Kind.LEAST_AND_GREATEST) else high, dtype)
    if kind == Kind.WIDE:  # the extremes are what saturate an intermediate result
        return np.array([low, high], dtype)[rng.integers(0, 2, count)]
    small = [n for n in (-3, -2, -1, 1, 2, 3) if low <= n <= high]
    if kind == SMALL and len(small) > 1:
        return np.array(small, dtype)[rng.integers(0, len(small), count, np.uint8)]
    ranges = {Kind.NEGATIVE: (low, -1), Kind.POSITIVE: (1, high), Kind.HALVES: (-300, 300)}
    ranges[Kind.HIGH] = high - high // 4, high
    start, end = ranges.get(kind, (low, high))
    start, end = max(low, start), min(high, end)
    integers = rng.integers(*((start, end) if start <= end else (low, high)), count, dtype, True)
    if kind == Kind.HUGE and dtype != "bool":  # every magnitude alike, not nearly all at the top
        shifts = rng.integers(0, 8 * integers.itemsize - 1, count, dtype)
        return np.clip(integers >> shifts, low, high)
    return integers


def largest_exponent(dtype: str) -> float:
    """Short of the very end, where another order of multiplying may overflow."""
    return float(np.log2(limits(dtype)[1])) - 4


def _reals(kind: Kind, count: int, dtype: str, rng: np.random.Generator) -> np.ndarray:
    top = largest_exponent(dtype)
    exponents = {
        Kind.WIDE: (6.5, -6.5),
        Kind.HUGE: (20, 6),
        Kind.LARGE: (min(top, 13), 6.5),
        Kind.WHOLE_RANGE: (top, -top / 2),
    }
    if kind == SMALL:  # no zeros, so that every term counts
        return np.array([-3.0, -2, -1, 1, 2, 3])[rng.integers(0, 6, count, np.uint8)]
    if kind == Kind.HALVES:  # and smaller fractions, which a scale may turn into halves
        return rng.integers(-9, 9, count, endpoint=True) / rng.choice([2, 2, 8, 32, 256], count)
    if kind in exponents:
        # Spread evenly, so that even a small tile meets both extremes with both signs.
        largest, least = exponents[kind]
        steps = np.linspace(largest, least, (count + 1) // 2)
        steps[1:] += rng.random(len(steps) - 1) * (largest - least) / len(steps)
        signs = np.tile(rng.permutation([-1, 1]), count // 2 + 1)[:count]
        sizes = np.exp2(steps).repeat(2)[:count]
        return rng.permutation(sizes * signs * rng.uniform(0.98, 1, count))
    low, high = {Kind.NEGATIVE: (-2, -0.25), Kind.POSITIVE: (0.25, 2)}.get(kind, (-1, 1))
    return rng.uniform(low, high, count)


def halfway(values: np.ndarray, narrow: str) -> np.ndarray:
    """Each moved to the middle between two values of `narrow`, where its own type has that."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    scale = 2.0 ** (ml_dtypes.finfo(narrow).nmant + 1)
    middles = np.ldexp((np.floor(fractions * scale) + 0.5) / scale, exponents)
    with np.errstate(all="ignore"):
        return np.where(
            middles.astype(values.dtype) == middles, middles.astype(values.dtype), values
        )


def garbage(count: int, dtype: str, rng: np.random.Generator) -> np.ndarray:
    """What memory that nothing has set may hold: NaN, or any integer."""
    if is_float(dtype):
        return np.full(count, np.nan, dtype)
    return generate(ORDINARY, count, dtype, None, rng)
