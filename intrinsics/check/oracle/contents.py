"""One set of data for all the operands of a call site."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from ...declare.contract import Contract, Interval
from ...declare.description import Description
from ...match.sites import CallSite
from ...symbolic.expr import Array, Expr, Load, Op, loads, symbols, walk
from ...symbolic.numeric import evaluate, is_float, limits
from ..sites.fields import bytes_of
from ..sites.footprint import Footprint
from . import data
from .data import Kind
from .patterns import PATTERNS, suits
from .sums import Steered, loudest, steered_sums, term_positions
from .weights import Signs, mixed_signs

Contents = dict[Array, np.ndarray]  # one value for each cell of a footprint
_SEE_THE_SIGN_OF_ZERO = {"copysign", "atan2", "reinterpret"}
_MOST_LEVELS, _POOL = 24, 1024
SAME_VALUES = 256  # the first whose reciprocals are too coarse are 41 and 49
_LEAST_LEVEL = 2**-6.5  # a whole row of smaller values is extreme data, and earns a warning only
_SECOND_INPUT = {Kind.LEAST_AND_GREATEST: Kind.GREATEST, Kind.GREATEST_AND_LEAST: Kind.LEAST}


@dataclass(frozen=True, kw_only=True)
class Spikes:
    """An input that is `background` but for every `period`th position, from `phase` on.

    Positions count through `axes`, which are those that a reduction runs along.
    """

    array: Array
    axes: tuple[int, ...]
    background: float
    heights: tuple[float, ...]
    others: Kind | None  # the other inputs' data; None for the background
    period: int
    phase: int = 0
    without: int | None = None  # a position that has no spike all the same


@dataclass(frozen=True)
class Draw:
    """Names a set of data, which follows from this and the seed."""

    kind: Kind
    variant: int = 0
    subject: Array | None = None  # the one input that has this kind, if the rest are ordinary
    spikes: Spikes | None = None


@dataclass(frozen=True)
class ContentMaker:
    contract: Contract
    site: CallSite
    footprints: Mapping[Array, Footprint]
    seed: int
    compared: Sequence[float]  # by the code
    shared: tuple[Array, Array] | None = None  # two inputs that are one array

    def holder(self, array: Array) -> Array:
        """An input that is updated in place lives in the output's memory."""
        if self.shared and array is self.shared[1]:
            return self.shared[0]
        is_in_place = array in self.site.placements and self.site.placements[array].is_output
        return self.contract.description.output if is_in_place else array

    def domain(self, array: Array) -> Interval | None:
        inputs = (a for a in self._description.inputs if self.holder(a) is array)
        return self.contract.domain_of(next(inputs, array))

    def contents(self, draw: Draw) -> Contents:
        # Variants of the thresholds take up one sequence in turn, so that few elements meet all.
        variant = 0 if draw.kind == Kind.THRESHOLDS else draw.variant
        rng = np.random.default_rng([self.seed, list(Kind).index(draw.kind), variant])
        contents = {}
        for array, footprint in self.footprints.items():
            if array not in self._description.operands:
                contents[array] = data.garbage(len(footprint.cells), array.dtype, rng)
            elif self.holder(array) is array:
                contents[array] = self._operand(array, draw, rng)
        if draw.kind == Kind.STEERED and self.steered:
            self._steer(contents, self.steered[draw.variant % len(self.steered)])
        self._keep_defined(contents)
        for array, (record, field) in self.contract.typed.origins.items():
            places, exist = bytes_of(self.footprints[array], field.offset, self.footprints[record])
            contents[record][places[exist]] = contents[array].view(np.uint8)[exist]
        return contents

    @property
    def _description(self) -> Description:
        return self.contract.typed.description

    def _operand(self, array: Array, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        description, footprint = self._description, self.footprints[array]
        count, domain, kind = len(footprint.cells), self.domain(array), draw.kind
        inputs = [self.holder(each) for each in description.inputs]
        if spikes := draw.spikes:
            if array is self.holder(spikes.array) or (array in inputs and not spikes.others):
                return self._spiked(array, spikes, rng)
            is_bias = np.dtype(array.dtype).itemsize > np.dtype(spikes.array.dtype).itemsize
            kind = Kind.SMALL if is_bias else spikes.others or Kind.SMALL
        elif draw.subject and array is not self.holder(draw.subject):
            kind = Kind.ORDINARY
        elif kind in (Kind.LEVEL, Kind.EVERY) and array in inputs:
            special = self._level(array, draw) if kind == Kind.LEVEL else self._counted(array, draw)
            return np.clip(special, *data.bounds(array.dtype, domain)).astype(array.dtype)
        elif kind == Kind.WEIGHTED:
            return self._weighted(array, draw, rng)
        elif kind == Kind.SAME and array in inputs:
            return self._same(array, draw, is_first=array is inputs[0])
        elif kind == Kind.LOUDEST and (pair := self._loud_pair(array, draw)) is not None:
            return np.asarray(pair[footprint.cells % 2])
        elif kind in (Kind.STEERED, Kind.SAME, Kind.LOUDEST):
            kind = Kind.SMALL
        elif kind in PATTERNS:
            return self._patterned(array, draw, rng)
        elif kind == Kind.HUGE and is_float(array.dtype):  # it may be there for the integers' sake
            kind = kind if data.is_plain_arithmetic(description.value) else Kind.ORDINARY
        elif kind in data.INTEGER_ENDS and (array not in inputs or is_float(array.dtype)):
            kind = Kind.SMALL
        elif array is not next((a for a in inputs if not is_float(a.dtype)), array):
            kind = _SECOND_INPUT.get(kind, kind)
        if kind == Kind.THRESHOLDS:
            near = self._landmarks
            taken = count * draw.variant
            return data.generate(kind, taken + count, array.dtype, domain, rng, near)[taken:]
        values = data.generate(kind, count, array.dtype, domain, rng)
        if kind == Kind.ZEROS and data.operations(description.value) & _SEE_THE_SIGN_OF_ZERO:
            values[(values == 0) & (rng.random(count) < 0.5)] = -0.0
        if kind == Kind.TIES and not domain:
            return data.halfway(values, str(data.narrowest_cast(description.value)))
        return values

    @cached_property
    def _landmarks(self) -> list[float]:
        return data.landmarks(self._description.value, self.site.values, self.compared)

    def levels(self, array: Array) -> np.ndarray:
        """The formula's own constants come first, then the code's, and then their neighbours."""
        own = data.landmarks(self._description.value, self.site.values, ())
        near = [
            data.levels(n, array.dtype, self.domain(self.holder(array)))
            for n in (own, self._landmarks)
        ]
        exact = [level for level in np.concatenate(near) if level in self._landmarks]
        ordered = dict.fromkeys([*exact, *np.concatenate(near)])
        usual = [level for level in ordered if not 0 < abs(level) < _LEAST_LEVEL]
        return np.array(usual[:_MOST_LEVELS] or [0])

    def _level(self, array: Array, draw: Draw) -> np.ndarray:
        levels = self.levels(array)
        return np.full(len(self.footprints[array].cells), levels[draw.variant % len(levels)])

    def _counted(self, array: Array, draw: Draw) -> np.ndarray:
        """Each input is some bits of one counter, which goes on from variant to variant."""
        inputs, count = self._description.inputs, len(self.footprints[array].cells)
        earlier = takewhile(lambda each: self.holder(each) is not array, inputs)
        shift = 8 * sum(np.dtype(each.dtype).itemsize for each in earlier)
        return (np.arange(count) + count * draw.variant >> shift).astype(array.dtype)

    @cached_property
    def signs(self) -> list[Signs]:
        return mixed_signs(self._description, self.site, self.seed)

    def _weighted(self, array: Array, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """Variants take each set of signs in turn, as it is and then reversed."""
        footprint, domain = self.footprints[array], self.domain(array)
        values = data.generate(Kind.SMALL, len(footprint.cells), array.dtype, domain, rng)
        sets = self.signs or [{}]  # a failure is tried again at smaller sizes, which have fewer
        for each, signs in sets[draw.variant // 2 % len(sets)].items():
            if self.holder(each) is array:
                for sign, end in zip((-1, 1), data.bounds(array.dtype, domain)):
                    values[self.footprints[each].cells_at(signs == sign * (-1) ** draw.variant)] = (
                        end
                    )
        return values

    def _same(self, array: Array, draw: Draw, is_first: bool) -> np.ndarray:
        """Counting from 1. In the first variant the first input's rows run backwards."""
        footprint = self.footprints[array]
        low, high = data.bounds(array.dtype, self.domain(array))
        numbers = np.arange(math.prod(footprint.shape)).reshape(footprint.shape or (1,))
        numbers = numbers + numbers.size * max(draw.variant - 1, 0)
        numbers = numbers[..., ::-1] if is_first and not draw.variant else numbers
        values = np.full(len(footprint.cells), min(max(1, low), high), array.dtype)
        same = np.clip(numbers % SAME_VALUES + 1, max(low, 0), min(high, SAME_VALUES))
        values[footprint.cells_at(np.array(True))] = np.clip(same, low, high).ravel()
        return values

    @cached_property
    def loudest(self) -> list[dict[Array, np.ndarray]]:
        def pool(array: Array) -> np.ndarray:
            """Any values, those at and between the formula's constants, and integers' ends."""
            domain, rng = self.domain(self.holder(array)), np.random.default_rng(self.seed)
            own = np.array(data.landmarks(self._description.value, self.site.values, ()))
            named = data.levels([*own, *(own[1:] + own[:-1]) / 2], array.dtype, domain)
            kinds = Kind.ORDINARY, Kind.ORDINARY, Kind.WIDE
            drawn = [data.generate(kind, _POOL, array.dtype, domain, rng) for kind in kinds]
            return np.concatenate(
                [*drawn, np.resize(named, _POOL * bool(len(named))).astype(array.dtype)]
            )

        return loudest(self._description, self.site.values, pool)

    def _loud_pair(self, array: Array, draw: Draw) -> np.ndarray | None:
        pairs = self.loudest[draw.variant % len(self.loudest)] if self.loudest else {}
        return next((pair for each, pair in pairs.items() if self.holder(each) is array), None)

    @cached_property
    def steered(self) -> list[Steered]:
        def bounds(array: Array) -> tuple[Any, Any]:
            return data.bounds(array.dtype, self.domain(self.holder(array)))

        return steered_sums(self._description, self.site.values, bounds, self.seed)

    def _steer(self, contents: Contents, steered: Steered) -> None:
        values, axes = self.site.values, self._description.axes
        outputs = np.ix_(*(np.arange(values[axis.sym]) for axis in axes), np.arange(1))
        at = {**values, **{axis.sym: each for axis, each in zip(axes, outputs)}}
        at |= term_positions(steered.total, values)
        for load, chosen in steered.setting.items():
            footprint, content = self.footprints[load.array], contents[self.holder(load.array)]
            indices = (
                np.clip(i.evaluate(at), 0, n - 1) for i, n in zip(load.indices, footprint.shape)
            )
            cells = footprint.by_index(np.arange(len(content)))[tuple(indices)]
            cells, chosen = np.broadcast_arrays(cells, chosen)
            content[cells] = chosen

    def _patterned(self, array: Array, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        footprint, domain = self.footprints[array], self.domain(array)
        values = data.generate(Kind.ORDINARY, len(footprint.cells), array.dtype, domain, rng)
        if not suits(draw.kind, array.dtype):
            return values
        special, mask = PATTERNS[draw.kind][0](footprint.shape, array.dtype, draw.variant, rng)
        taken = np.broadcast_to(True if mask is None else mask, footprint.shape)
        if domain or not is_float(array.dtype):
            low, high = (
                domain if domain and is_float(array.dtype) else data.bounds(array.dtype, domain)
            )
            taken = taken & (low <= special) & (special <= high)
        values[footprint.cells_at(taken)] = np.broadcast_to(special, footprint.shape)[taken]
        return values

    def _spiked(self, array: Array, spikes: Spikes, rng: np.random.Generator) -> np.ndarray:
        footprint = self.footprints[array]
        low, high = data.bounds(array.dtype, self.domain(array))
        background, *heights = (
            min(max(n, low), high) for n in (spikes.background, *spikes.heights)
        )
        values = np.full(len(footprint.cells), background, array.dtype)
        if array is self.holder(spikes.array):
            choices = np.array(heights, array.dtype)[
                rng.integers(0, len(heights), len(values), np.uint8)
            ]
            positions = footprint.positions(spikes.axes)
            chosen = (positions % spikes.period == spikes.phase) & (positions != spikes.without)
            cells = footprint.cells_at(chosen)
            values[cells] = choices[cells]
        return values

    def _keep_defined(self, contents: Contents) -> None:
        """A divisor of 0 or -1 can trap, and a shift by more than the width means nothing."""
        for op in (node for value in self._description.values for node in walk(value)):
            if not isinstance(op, Op) or is_float(op.dtype):
                continue
            for load in loads(op.args[1]) if op.name in data.DIVISIONS else ():
                content = contents[self.holder(load.array)]
                content[(content == 0) | (content == -1)] = 1
            if op.name in data.DIVISIONS and self._is_minus_one(op.args[1]):
                for load in (each for each in loads(op.args[0]) if each.dtype == op.dtype):
                    content = contents[self.holder(load.array)]
                    content[content == limits(op.dtype)[0]] += 1
            if op.name in ("<<", ">>") and (count := _without_casts(op.args[1])):
                array = self.holder(count.array)
                if not self.domain(array) and array.dtype != "bool":
                    contents[array] %= 8 * np.dtype(op.dtype).itemsize

    def _is_minus_one(self, expr: Expr) -> bool:
        is_given = not loads(expr) and symbols(expr) <= self.site.values.keys()
        return is_given and bool(np.all(evaluate(expr, self.site.values) == -1))


def _without_casts(expr: Expr) -> Load | None:
    while isinstance(expr, Op) and expr.name == "cast":
        expr = expr.args[0]
    return expr if isinstance(expr, Load) else None
