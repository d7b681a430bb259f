"""Searching the sizes and scalars that no schedule fixes for the code that they lead to.

The traced build reports each comparison of integers: whether its operands were ever less, equal and
greater, and how near they came. If a step in one size moves them nearer, a straight line tells at
which size they meet, and that is tried next.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations, islice, product

from ...match.sites import CallSite
from ...symbolic.poly import Sym
from ...toolchain.program import Code
from ..sandbox.protocol import EQUAL, GREATER, LESS, Comparisons
from ..sites.free import FreeValues, Point

# Past the usual blocks and fixed arrays. The last is the longest at which a sum of 8-bit products
# fits 32 bits. All are primes.
_LONG_SIZES, _LONGER_SIZES = (311, 1061), (4139, 65599)
_ROUND_SIZE = 4096  # at which a last block is full, for any block that is a power of 2
# Past a 16-bit count of vectors, and an array of reals on the stack; and a round size near it.
_LONGEST_SIZES = (2_100_011, 2_100_224)
_JOINT_SIZES = (2053, 2112)  # a second block along both axes, and more than a fixed panel holds
_USUAL_REALS, _OTHER_REALS = (0.0, 1.0, -1.0), (2.0, 0.5, 0.1, -1000.3, 1.5, -1.5)
# The first whose reciprocals are too coarse in each type of real; and past each narrower integer.
_FACTORS = (-1, 41, 49, 200, 40_000, -40_000, 1_518_500_250)
_LARGEST_SIZE = 2**31 - 2**16  # a comparison with more only asserts that a size fits an `int`
_EDGE = 32  # a meeting further off than this is a block's size, not a vector's
_POINTS, _SITES_AT_A_POINT = 48, 3
Step = tuple[float, dict[int, int]]  # a value that was tried, and each comparison's gap there


class TooLarge(Exception):
    """A call site cannot be run within the search's means."""


@dataclass
class BranchSearch:
    """`visit(site, is_needed)` checks a call site, and gives its comparisons if it was traced."""

    free: FreeValues
    visit: Callable[[CallSite, bool], Comparisons]
    code: Code
    share: int
    # The comparisons whose other outcome needs a point that could not be run, with that point.
    unreached: dict[int, Point] = field(default_factory=dict)
    unmet_thresholds: list[float] = field(default_factory=list)  # likewise, of sizes as reals

    def __post_init__(self) -> None:
        self._points_left = _POINTS // self.share
        self._nearest: dict[tuple[float, ...], dict[int, int] | None] = {}
        self._outcomes: dict[int, int] = {}
        self._bases: deque[Point] = deque()
        self._least: Point = {}

    def run(self) -> None:
        start = next((point for point in self.free.starts() if self._try(point) is not None), None)
        if start is None:
            return
        self._points_left = 4 * _POINTS // self.share
        for changes in self._blind_changes(start):
            if len(changes) == 1:
                self._move(start, *next(iter(changes.items())))
            else:
                self._try({**start, **changes})
        least = start
        for sym in self.free.sizes:
            least = {**least, sym: (self._move(least, sym, 2) or (least[sym],))[0]}
        self._least = least
        multiples = (2 * divisor for divisor in self.code.divisors[-6:])
        for size, sym in product((*_LONGER_SIZES, _ROUND_SIZE, *multiples), self.free.sizes):
            self._move(least, sym, size)
        for threshold in self.code.size_thresholds if self.free.sizes else ():
            self._pass(least, threshold)
        self._points_left = _POINTS // self.share
        while self._bases and self._points_left > 0:
            self._steer(self._bases.popleft())
        self.unreached = {at: p for at, p in self.unreached.items() if self._is_one_way(at)}

    def longest_sites(self) -> Iterator[CallSite]:
        """Each size alone and each two together, if there are few: these runs are slow."""
        sizes = self.free.sizes if self._least else ()
        alone = [([sym], _LONGEST_SIZES) for sym in sizes if len(sizes) <= 2]
        pairs = [(pair, _JOINT_SIZES) for pair in combinations(sizes, 2) if len(sizes) <= 3]
        for syms, lengths in (*alone, *pairs):
            bases = {**self._least, **dict.fromkeys(sizes, 1)}, self._least
            points = ({**base, **dict.fromkeys(syms, n)} for base in bases for n in lengths)
            yield from next(filter(None, map(self.free.sites_at, points)), [])[:1]

    def _blind_changes(self, start: Point) -> Iterator[Point]:
        """What is worth trying whether or not tracing sees the code."""
        reals, sizes = self.free.reals, self.free.sizes
        choices = (dict.fromkeys([start[sym], *_USUAL_REALS]) for sym in reals)
        yield from (dict(zip(reals, values)) for values in islice(product(*choices), 64))
        compared = self.code.compared[:16]
        beside = (n + step for n in compared if 1 < abs(n) < 16 for step in (0.5, -0.5))
        margins = [abs(n) for n in compared if 0 < abs(n) < 0.5][:2]  # of a test for "nearly 1"
        nearly = (usual + margin / 2 for margin in margins for usual in _USUAL_REALS)
        named = dict.fromkeys([*_USUAL_REALS, *_OTHER_REALS, *compared, *beside, *nearly])
        yield from ({sym: value} for sym in reals for value in named)
        yield from ({sym: value} for sym in self.free.integers for value in (0, 1, 2))
        yield from ({sym: value} for sym in self.free.factors for value in _FACTORS)
        thresholds = (size for n in self.code.immediates[-8:] for size in (n, n + 1, 2 * n + 3))
        yield from ({sym: size} for size in (*_LONG_SIZES, *thresholds) for sym in sizes)

    def _pass(self, least: Point, threshold: float) -> None:
        """Tracing sees no comparison of reals. So take the product of the sizes past the number."""
        sizes = self.free.sizes
        length = 16 * math.ceil((threshold ** (1 / len(sizes)) + 1) / 16)
        try:
            self._try({**least, **dict.fromkeys(sizes, length)}, is_needed=True)
        except TooLarge:
            self.unmet_thresholds.append(threshold)

    def _steer(self, base: Point) -> None:
        here = self._try(base) or {}
        wanted: list[tuple[int, Sym, float, bool]] = []
        for sym in (*self.free.sizes, *self.free.integers):
            strides = (1, 192) if sym in self.free.sizes else (1, 2)
            steps = [self._move(base, sym, base[sym] + stride) for stride in strides]
            moved = [at for at in here if _meetings(base[sym], here[at], at, steps)]
            if any(map(self._is_one_way, moved)):  # a third step tells a line from a coincidence
                steps.append(self._move(base, sym, base[sym] + 3 * strides[-1]))
            for at in moved:
                meetings = _meetings(base[sym], here[at], at, steps)
                is_sure = len(meetings) > 1 and math.isclose(*meetings[-2:], rel_tol=0.2)
                likely = meetings[-1:] if is_sure else meetings
                wanted += [(at, sym, meeting, is_sure) for meeting in likely]
        for at, sym, meeting, is_sure in sorted(wanted, key=lambda w: not self._is_one_way(w[0])):
            if self._outcomes[at] != LESS | EQUAL | GREATER and abs(meeting) < _LARGEST_SIZE:
                self._cross(base, sym, round(meeting), at, is_sure and self._is_one_way(at))

    def _cross(self, base: Point, sym: Sym, meeting: int, at: int, is_needed: bool) -> None:
        """Try the value at which a comparison's operands meet, its neighbours, and well beyond."""
        try:
            self._move(base, sym, meeting + 1, is_needed)
        except TooLarge:
            self.unreached[at] = {**base, sym: meeting + 1}
            return
        self._move(base, sym, meeting)
        self._move(base, sym, meeting - 1)
        if meeting > base[sym] + _EDGE:
            with suppress(TooLarge):
                self._move(base, sym, 2 * meeting + 3, is_needed and self._is_one_way(at))

    def _is_one_way(self, at: int) -> bool:
        return self._outcomes[at] in (LESS, GREATER)

    def _move(self, base: Point, sym: Sym, value: float, is_needed: bool = False) -> Step | None:
        """Try the value, or the next that the kernel takes."""
        if sym in self.free.sizes and value < 1:
            return None
        multiples = (1, 2, 4, 8, 16, 32, 64, int(base[sym])) if sym in self.free.sizes else ()
        for each in dict.fromkeys([value, *(math.ceil(value / m) * m for m in multiples)]):
            if (nearest := self._try({**base, sym: each}, is_needed)) is not None:
                return each, nearest
        return None

    def _try(self, point: Point, is_needed: bool = False) -> dict[int, int] | None:
        """How near each comparison's operands came there; None if the kernel is not called."""
        key = tuple(point.values())
        if key in self._nearest and not (is_needed and self._nearest[key] == {}):
            return self._nearest[key]
        if self._points_left <= (-_POINTS if is_needed else 0):
            if is_needed:
                raise TooLarge
            return {}
        try:
            sites = self.free.sites_at(point)
        except ZeroDivisionError:  # the loops themselves have no meaning there
            sites = []
        nearest: dict[int, int] = {}
        known = len(self._outcomes)
        for site in [*sites[:1], *sites[1:][1 - _SITES_AT_A_POINT :]]:
            for at, (outcomes, gap) in self.visit(site, is_needed).items():
                self._outcomes[at] = self._outcomes.get(at, 0) | outcomes
                nearest[at] = min(nearest.get(at, gap), gap, key=abs)
        if len(self._outcomes) > known:
            self._bases.append(point)
        self._points_left -= bool(sites)
        self._nearest[key] = nearest if sites else None
        return self._nearest[key]


def _meetings(start: float, gap: int, at: int, steps: Sequence[Step | None]) -> list[float]:
    """For each step that changed a comparison's gap, the value at which the gap would close."""
    moved = ((value, gaps[at]) for value, gaps in filter(None, steps) if gaps.get(at, gap) != gap)
    return [start + (value - start) * gap / (gap - there) for value, there in moved]
