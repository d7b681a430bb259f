"""Making sure that one missing or misplaced term of a reduction would be noticed.

The reference is asked what a kernel would give if it saw one term wrongly. Where ordinary data
would hide that within rounding, a few dominant values are moved through the positions.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain as joined
from itertools import islice

import numpy as np

from ...symbolic.expr import Expr, Load, Op, Reduce, loads, walk
from ...symbolic.numeric import is_float, limits
from ...symbolic.poly import Sym
from ..oracle.contents import Contents, Draw, Spikes
from ..oracle.data import Kind, is_polynomial
from ..oracle.reference import allowance, strays
from ..oracle.rounding import Bounded
from ..sites.sizes import cut_down, reduction_variables, size_variables
from ..trial import PreparedSite, Run, Trial

_MARGIN = 4  # a term counts as noticed if it moves the result by so many error bounds
_ENOUGH_OUTPUTS = 0.25  # the share of them that must notice it, for ordinary data to do
_EDGE = 64  # positions at each end, which covers the lanes and the tail of any usual loop
_ROUNDS, _ROUNDS_AT_LATER_SITES, _ROUNDS_IN_ALL = 160, 4, 640
_LONGEST_BRIEF = 1 << 13  # planning takes a dozen references
_WORK, _NARROW_WORK = 1 << 25, 1 << 14  # of one site's rounds; and of a site that is cheap enough
# A background and the heights of its spikes: for sums, for exponentials, for maxima, and so on.
_ZERO, _BELOW, _ABOVE, _ONE = (0, (2, 3)), (-40, (2, 3)), (40, (2, 3)), (1, (2, 3))
_PEAK, _TROUGH, _BITS = (-40, (60,)), (40, (-60,)), (-1, (0,))
_SHAPES: dict[str, tuple[tuple[float, tuple[float, ...]], ...]] = {
    "+": (_ZERO, _BELOW, _ABOVE, _ONE),
    "max": (_PEAK, _ZERO, _TROUGH),
    "min": (_TROUGH, _ABOVE, _PEAK),
}


@dataclass(frozen=True, eq=False)
class _Term:
    """One load of a reduction, and the axes of its array that the reduction runs along."""

    reduction: Reduce
    load: Load
    axes: tuple[int, ...]

    def length(self, site: PreparedSite) -> int:
        return math.prod(site.footprints[self.load.array].shape[axis] for axis in self.axes)

    def middle(self, site: PreparedSite) -> int:
        """A position that the reduction reads, even with padding or a stride."""
        values, shape = site.site.values, site.footprints[self.load.array].shape
        centre = values | {axis.sym: values[axis.sym] // 2 for axis in site.description.all_axes}
        index = [int(self.load.indices[axis].evaluate(centre)) for axis in self.axes]
        return int(np.ravel_multi_index(index, [shape[axis] for axis in self.axes], "clip"))


class TermProbe:
    def __init__(self, share: int) -> None:
        self._rounds_left = _ROUNDS_IN_ALL // share
        self._plans: dict[tuple[_Term, int], Spikes | None] = {}  # None: ordinary data will do
        self._swept: set[tuple[str, _Term, int]] = set()
        self._failed_plans: dict[_Term, int] = {}

    @property
    def is_blind(self) -> bool:
        """Whether for some reduction no data was found on which a term matters."""
        return bool(self._failed_plans.keys() - {term for term, _ in self._plans})

    def sparse_trial(self, site: PreparedSite, role: str) -> Trial | None:
        """For a site that is run only once: spikes that show its last term, if it needs them."""
        for term in _terms(site) if role != "reset" and site.sample is None else ():
            spikes = self._plans.get((term, term.length(site)))
            if spikes and term.reduction.name == "+":
                last = replace(spikes, phase=(term.length(site) - 1) % spikes.period)
                return site.trial(role, Draw(Kind.SPIKES, spikes=last), 0)
        return None

    def failure(self, site: PreparedSite, role: str, is_brief: bool = False) -> Run | None:
        if role == "reset" or site.sample is not None:  # whose stand-ins are swept
            return None
        for term in _terms(site):
            key = term, term.length(site)
            if key not in self._plans and not (is_brief and key[1] > _LONGEST_BRIEF):
                self._plan(term, site)
            if spikes := self._plans.get(key):
                is_new = (role, *key) not in self._swept and not is_brief
                self._swept |= {(role, *key)} if is_new else set()
                if failure := self._sweep(site, role, term, spikes, is_new):
                    return failure
                mirrored = _mirrored(term, site, spikes) if is_new else None
                if mirrored and (failure := self._sweep(site, role, term, mirrored, is_new)):
                    return failure
                if is_new and (failure := site.first_failure(_fractions(site, role, term, spikes))):
                    return failure
        return None

    def lone_term_failure(self, site: PreparedSite, role: str) -> Run | None:
        """For code that looks at its data, and so may skip what it takes for a block of zeros."""
        for term in _terms(site) if is_polynomial(site.description.value) else ():
            if failure := self._sweep(
                site, role, term, next(_candidates(term, term.length(site))), True
            ):
                return failure
        return None

    def _plan(self, term: _Term, site: PreparedSite) -> None:
        key = term, term.length(site)
        if _is_exact(term, site) or _ordinary_data_will_do(term, site := _narrowed(site)):
            self._plans[key] = None
        elif self._failed_plans.get(term, 0) < 4:  # a scalar of 0 blinds some sites, and not all
            if spikes := _densest_spikes(term, site):
                self._plans[key] = spikes
            elif _is_compared_exactly(site):  # a term then tips the rounding of some outputs
                self._plans[key] = None
            else:
                self._failed_plans[term] = self._failed_plans.get(term, 0) + 1

    def _sweep(
        self, site: PreparedSite, role: str, term: _Term, spikes: Spikes, is_new: bool
    ) -> Run | None:
        def trials(at: PreparedSite, most: int) -> Iterator[Trial]:
            cost = at.work + 16 * at.largest_array
            count = max(1, min(most, self._rounds_left // 4, _WORK // cost))
            phases = dict.fromkeys(p % spikes.period for p in _positions(at, role, term, count))
            for turn, phase in enumerate(islice(phases, min(count, spikes.period))):
                self._rounds_left -= 1
                yield at.trial(role, Draw(Kind.SPIKES, spikes=replace(spikes, phase=phase)), turn)

        narrow = _narrowed(site) if is_new else site
        if narrow is site or narrow.failure(narrow.trials(role)[0]):  # it may not take that size
            return site.first_failure(trials(site, _ROUNDS if is_new else _ROUNDS_AT_LATER_SITES))
        failure = narrow.first_failure(trials(narrow, _ROUNDS))
        return failure or site.first_failure(trials(site, _ROUNDS_AT_LATER_SITES))


def _fractions(site: PreparedSite, role: str, term: _Term, spikes: Spikes) -> Iterator[Trial]:
    """A lone term that is no whole number, as spikes would not show one that is truncated."""
    if is_float(term.load.dtype) and _is_polynomial_sum(term.reduction):
        lone = replace(spikes, period=term.length(site), phase=term.middle(site))
        lone = replace(lone, heights=(1.71, -2.63), others=Kind.ORDINARY)
        yield site.trial(role, Draw(Kind.SPIKES, spikes=lone), 0)


def _terms(site: PreparedSite) -> Iterator[_Term]:
    """For each reduction, the load that tells its terms apart best: a filter, not its image."""
    values = site.site.values
    terms = _terms_of(site.description.value, frozenset(a.sym for a in site.description.axes))
    return (t for t in terms if math.prod(values[axis.sym] for axis in t.reduction.axes) > 1)


@lru_cache(maxsize=16)
def _terms_of(formula: Expr, spatial: frozenset[Sym]) -> list[_Term]:
    def merit(term: _Term) -> tuple[int, bool]:
        along = frozenset().union(*(term.load.indices[axis].symbols for axis in term.axes))
        return len(along & {axis.sym for axis in term.reduction.axes}), along.isdisjoint(spatial)

    reductions = [node for node in walk(formula) if isinstance(node, Reduce)]
    nested = [node for reduction in reductions for node in walk(reduction.body)]
    # A stage that is used twice is written out twice, and its outer use stands for both.
    terms: dict[Hashable, _Term] = {}
    for reduction in sorted(reductions, key=lambda node: node in nested):
        own = {axis.sym for axis in reduction.axes}
        candidates = [
            _Term(reduction, load, axes)
            for load in loads(reduction.body)
            if (axes := tuple(n for n, index in enumerate(load.indices) if index.symbols & own))
        ]
        if term := max(candidates, key=merit, default=None):
            form = tuple(node.name for node in walk(reduction) if isinstance(node, Op | Reduce))
            terms.setdefault((form, term.load.array, term.axes), term)
    return list(terms.values())


def _narrowed(site: PreparedSite) -> PreparedSite:
    """The same reductions, for few outputs."""
    contract = site.kernel.contract
    others = [sym for sym in size_variables(contract) if sym not in reduction_variables(contract)]
    narrow = cut_down(contract, site.site, others, lambda s: site.cost_at(s) <= _NARROW_WORK)
    return site if narrow is site.site else site.at(narrow)


def _is_polynomial_sum(reduction: Reduce) -> bool:
    """Then no term of ordinary data is negligible beside the others."""
    return reduction.name == "+" and is_polynomial(reduction.body)


def _is_compared_exactly(site: PreparedSite) -> bool:
    return not (is_float(site.description.output.dtype) or site.kernel.contract.tolerance)


def _is_exact(term: _Term, site: PreparedSite) -> bool:
    return (
        site.description.value == term.reduction
        and _is_polynomial_sum(term.reduction)
        and not site.kernel.contract.tolerance
        and not np.any(site.drawn(Draw(Kind.SMALL))[1].error)
    )


def _ordinary_data_will_do(term: _Term, site: PreparedSite) -> bool:
    if not _is_polynomial_sum(term.reduction):
        return False
    array, footprint = site.maker.holder(term.load.array), site.footprints[term.load.array]
    cells = footprint.cells_at(footprint.positions(term.axes) == term.middle(site))
    for kind in (Kind.SMALL, Kind.ORDINARY):
        contents, result = site.drawn(Draw(kind))
        seen = {**contents, array: contents[array].copy()}
        seen[array][cells] = 0
        if _noticed(site, term, contents, result, seen) >= _ENOUGH_OUTPUTS:
            return True
    return False


def _noticed(
    site: PreparedSite, term: _Term, contents: Contents, right: Bounded, seen: Contents
) -> float:
    """The share of the outputs that would show it, if the reduction took `seen` for `contents`."""
    wrong = site.reference.misled(site.inputs(contents), term.reduction, site.inputs(seen))
    allowed = allowance(right, site.kernel.contract.tolerance)
    return float(np.mean(strays(wrong.value, right.value, _MARGIN * allowed)))


def _spike_noticed(term: _Term, site: PreparedSite, spikes: Spikes) -> float:
    middle = term.middle(site)
    spikes = replace(spikes, phase=middle % spikes.period)
    contents, result = site.drawn(Draw(Kind.SPIKES, spikes=spikes))
    seen = site.maker.contents(Draw(Kind.SPIKES, spikes=replace(spikes, without=middle)))
    return _noticed(site, term, contents, result, seen)


def _mirrored(term: _Term, site: PreparedSite, spikes: Spikes) -> Spikes | None:
    """The spikes of the other sign, if those also win, as they do in a maximum of magnitudes."""
    if term.reduction.name not in ("min", "max") or term.reduction.body == term.load:
        return None
    heights = [tuple(-height for height in spikes.heights)]
    if not is_float(term.load.dtype) and (least := limits(term.load.dtype)[0]) > -(2**31):
        heights.insert(0, (least,))  # which has no magnitude in its own type
    candidates = (replace(spikes, heights=each) for each in heights)
    return next((each for each in candidates if _spike_noticed(term, site, each)), None)


def _densest_spikes(term: _Term, site: PreparedSite) -> Spikes | None:
    length, noticed = term.length(site), partial(_spike_noticed, term, site)
    for single in _candidates(term, length):
        if share := noticed(single):
            # Only in a sum does a spike count beside another. Odd periods meet every lane.
            periods = (2 * 4**n + 1 for n in range(16) if term.reduction.name == "+")
            denser = (replace(single, period=period) for period in periods if period < length)
            return next((spikes for spikes in denser if noticed(spikes) >= share / 2), single)
    return None


def _candidates(term: _Term, length: int) -> Iterator[Spikes]:
    array, dtype = term.load.array, term.load.dtype
    usual = _SHAPES.get(term.reduction.name, (_ONE, _ZERO, _BITS, (1, (0,))))
    shapes: list[tuple[float, tuple[float, ...], Kind | None]] = [
        (level, heights, others) for others in (Kind.SMALL, None) for level, heights in usual
    ]
    if not is_float(dtype):  # a requantised sum shows only large terms
        shapes.append((0, (limits(dtype)[1],), Kind.WIDE))
    for background, heights, others in shapes:
        yield Spikes(
            array=array,
            axes=term.axes,
            background=background,
            heights=heights,
            others=others,
            period=length,
        )


def _positions(site: PreparedSite, role: str, term: _Term, count: int) -> Iterator[int]:
    """All of them, those where terms get lost first."""
    length, rng = term.length(site), np.random.default_rng(site.seed)
    ends = [p for n in range(min(_EDGE, length)) for p in (length - 1 - n, n)]
    seams = [p for n in range(7, length.bit_length()) for p in (2**n - 1, 2**n) if p < length]
    unread = []
    if length > count > _ROUNDS_AT_LATER_SITES:  # a kernel may have a right to leave them
        unread = site.unread_positions(role, term.load.array, term.axes)
    return joined(unread, ends, seams, rng.permutation(length)[: 4 * _ROUNDS].tolist())
