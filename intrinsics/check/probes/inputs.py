"""Inputs of special kinds, one input at a time and all together."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from ...symbolic.expr import Array, Expr, Op, Reduce, walk
from ...symbolic.numeric import is_float
from ..oracle.contents import SAME_VALUES, Draw
from ..oracle.data import (
    EXTREME,
    INTEGER_ENDS,
    Kind,
    divides_by_data,
    equates_data,
    is_contraction,
    is_polynomial,
    operations,
)
from ..oracle.patterns import PATTERNS, suits
from ..sites.footprint import OutsideShape
from ..sites.sizes import resized, size_variables
from ..trial import Fill, PreparedSite, Run

_VALUES_WANTED, _MOST_VARIANTS = 128, 6  # of each kind, over the rounds of a small tile
_MOST_INPUTS, _MOST_SAME = 8, 64
_STEERED_WORK, _LEAST_STEERED = 1 << 23, 24  # operations over all such runs; and runs
_LONG = 1 << 12  # terms
# Kinds that all inputs get at once: after each has had it alone, or in place of that.
_ALSO_TOGETHER = (Kind.CONSTANT, Kind.FAR_FROM_ZERO, Kind.LEVEL, Kind.MINUS_ZERO)
_ONLY_TOGETHER = (Kind.SHARED_BITS, Kind.EVERY, Kind.WEIGHTED, Kind.SAME, Kind.LOUDEST)
_MOST_ROUNDS = 512  # to go through every value of the inputs
_MOST_COMBINATIONS = 1 << 16  # likewise, in one call
_TRACED_WORK = 1 << 16
_SECONDS = 3  # a loop that reduces an argument may never end


def structured_failure(site: PreparedSite, role: str, branches_on_data: bool) -> Run | None:
    """On data as ordinary as any: constant rows, sparse rows, nearly equal integers."""
    formula, kinds = site.description.value, [Kind.CONSTANT]
    reductions = [node for node in walk(formula) if isinstance(node, Reduce)]
    has_reduction = bool(reductions)
    if branches_on_data or not is_polynomial(formula):
        kinds += [Kind.SHARED_BITS, *([Kind.SPARSE, Kind.RUN, Kind.PEAK] if has_reduction else [])]
    if not is_polynomial(formula) and not is_contraction(formula):
        # A level fills a counter. After plain sums, a constant of the formula meets no input.
        sums_first = has_reduction and all(map(is_polynomial, reductions))
        kinds += [] if sums_first and not branches_on_data else [Kind.LEVEL]
        kinds.append(Kind.ALTERNATING if has_reduction else Kind.EVERY)
    kinds += [Kind.WEIGHTED, Kind.LOUDEST]
    if divides_by_data(formula) or equates_data(formula):
        kinds.append(Kind.SAME)
    if _tests_for_nan(formula):
        kinds.append(Kind.NAN)
    is_traced = branches_on_data and site.work <= _TRACED_WORK
    for turn, draw in enumerate(_draws(site, kinds)):
        trial = site.trial(role, draw, turn)
        is_many = draw.kind in (Kind.LEVEL, Kind.EVERY)
        first = [replace(trial, traced=True)] if is_traced and not is_many else []
        if failure := site.first_failure([*first, trial]):
            return failure
    return _lengthened_failure(site, role) if Kind.EVERY in kinds else None


def _lengthened_failure(site: PreparedSite, role: str) -> Run | None:
    """A tile too short to go through every value. A longer call finds those worth giving it."""
    count, values = len(site.footprints[site.description.output].cells), _combinations(site)
    if not _MOST_ROUNDS * count < values <= _MOST_COMBINATIONS:
        return None
    contract = site.kernel.contract
    for sym in size_variables(contract):
        longer = resized(
            contract, site.site, sym, site.site.values[sym] * math.ceil(values / count)
        )
        if longer is None or site.cost_at(longer) > 2 * values:
            continue
        with suppress(OutsideShape):
            long = site.at(longer)
            output = long.footprints[site.description.output]
            if len(output.cells) < values:  # its rows overlap
                continue
            run = long.run(long.trial(role, Draw(Kind.EVERY), 0), min(1, site.timeout))
            # The kernel need not be right at that length, so only the real tile counts.
            wrong = np.sort(output.cells_at(np.zeros((), bool) if run.wrong is None else run.wrong))
            rounds = islice(dict.fromkeys(int(n) // count for n in wrong), _MOST_ROUNDS // 8)
            return site.first_failure(site.trial(role, Draw(Kind.EVERY, n), 0) for n in rounds)
    return None


def _combinations(site: PreparedSite) -> float:
    """Of one value from each input."""
    inputs = site.description.inputs
    if not inputs or not all(suits(Kind.EVERY, each.dtype) for each in inputs):
        return math.inf
    return int(256 ** sum(np.dtype(each.dtype).itemsize for each in inputs))


def steered_failure(site: PreparedSite, role: str) -> Run | None:
    """With a sum at each threshold that follows it, and at some steps of a rounding."""
    count, most = len(site.maker.steered), max(_STEERED_WORK // site.work, _LEAST_STEERED)
    variants = np.random.default_rng(site.seed).permutation(count)[:most].tolist()
    return site.first_failure(site.trial(role, Draw(Kind.STEERED, n), n) for n in variants)


def long_reduction_failure(site: PreparedSite, role: str) -> Run | None:
    """On the data that fill a counter or an index soonest, if the description's types hold."""
    values, draws = site.site.values, []
    for node in dict.fromkeys(n for n in walk(site.description.value) if isinstance(n, Reduce)):
        if is_float(node.dtype) or math.prod(values[axis.sym] for axis in node.axes) < _LONG:
            continue
        suited = (*INTEGER_ENDS, Kind.HIGH) if node.name == "+" else (Kind.RISING, Kind.FALLING)
        draws += [Draw(kind) for kind in site.kinds if kind in suited]
        draws += [Draw(Kind.LOUDEST, n) for n in range(len(site.maker.loudest))]
    defined = (draw for draw in dict.fromkeys(draws) if site.drawn(draw)[1].is_defined)
    return site.first_failure(site.trial(role, draw, 0) for draw in defined)


def start_failure(site: PreparedSite, role: str) -> Run | None:
    """An update may take 0 for "nothing yet". That shows where all terms are to one side of it."""
    if role != "update" or site.kernel.contract.reduction in (None, "+"):
        return None
    trials = (site.trial(role, Draw(kind), 0) for kind in (Kind.NEGATIVE, Kind.POSITIVE))
    return site.first_failure(replace(trial, fill=Fill.ZEROS) for trial in trials)


def extreme_failure(site: PreparedSite, role: str) -> Run | None:
    """On reals over their type's whole range, and infinite ones."""
    for turn, draw in enumerate(_draws(site, EXTREME)):
        if failure := site.failure(site.trial(role, draw, turn), min(_SECONDS, site.timeout)):
            return failure
    return None


def _draws(site: PreparedSite, kinds: Sequence[Kind]) -> Iterator[Draw]:
    for kind in kinds:
        suited = [array for array in site.description.inputs if suits(kind, array.dtype)]
        subjects: list[Array | None] = [*suited[:_MOST_INPUTS]]
        if len(suited) > 1 and kind in _ALSO_TOGETHER:
            subjects.append(None)
        elif suited and kind in _ONLY_TOGETHER:
            subjects = [None]
        for subject in subjects:
            variants = range(_variants(site, kind, subject or suited[0]))
            yield from (Draw(kind, variant, subject) for variant in variants)


def _variants(site: PreparedSite, kind: Kind, array: Array) -> int:
    if kind in PATTERNS:
        return PATTERNS[kind][1]
    if kind == Kind.WEIGHTED:
        return 2 * len(site.maker.signs)
    if kind == Kind.LOUDEST:
        return len(site.maker.loudest)
    if kind == Kind.SAME:
        return 1 + min(math.ceil(SAME_VALUES / len(site.footprints[array].cells)), _MOST_SAME)
    if kind == Kind.LEVEL:
        return len(site.maker.levels(array))
    if kind == Kind.EVERY:
        values, count = _combinations(site), len(site.footprints[array].cells)
        return math.ceil(values / count) if values <= _MOST_ROUNDS * count else 0
    # A function's range ends somewhere in particular; a polynomial's does not.
    most = 1 if is_polynomial(site.description.value) else _MOST_VARIANTS
    return min(_VALUES_WANTED // len(site.footprints[array].cells) + 1, most)


def _tests_for_nan(formula: Expr) -> bool:
    comparisons = (n for n in walk(formula) if isinstance(n, Op) and n.name in ("==", "!="))
    return "isnan" in operations(formula) or any(op.args[0] == op.args[1] for op in comparisons)
