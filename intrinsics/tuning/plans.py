"""The decisions that make a schedule of a fit, and the values that each may take."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..symbolic.expr import symbols
from ..symbolic.numeric import evaluate
from ..symbolic.poly import Sym
from .fitting import Fit, Loop

_BLOCKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
_WINDOW = 7  # a reduction this short stays whole
SWITCHES = ("swaps_blocks", "swaps_tiles", "sums_inside", "caches_output", "fuses_consumer")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The loops run over blocks, then over the steps of the sums, then over a block's tiles."""

    tiles: tuple[int, ...]  # for each of the fit's loops
    blocks: tuple[int, ...]  # how many it is cut into; 1 for a reduction
    packed: tuple[int, ...] = ()  # operands that are copied so that each tile is contiguous
    grown: tuple[int, ...] = ()  # loops whose arrays are padded to whole tiles
    swaps_blocks: bool = False  # the last loop's blocks are outermost
    swaps_tiles: bool = False  # and its tiles
    sums_inside: bool = False  # each tile is finished before the next
    caches_output: bool = False  # in a dense tile
    fuses_consumer: bool = True


@dataclass(frozen=True)
class Choices:
    fit: Fit

    @cached_property
    def tiles(self) -> list[list[int]]:
        """For each loop, ascending."""
        return [self._sizes(loop) for loop in self.fit.loops]

    def allows(self, tiles: Sequence[int]) -> bool:
        """Whether the sizes go together, as `tiles` tests each by itself."""
        values: dict[Sym, int] = {}
        for loop, size in zip(self.fit.loops, tiles):
            sym = None if loop.size is None else loop.size.atom
            if isinstance(sym, Sym) and values.setdefault(sym, size) != size:
                return False
        requires = self.fit.intrinsic.contract.requires
        joint = (c for c in requires if len(symbols(c)) > 1 and symbols(c) <= values.keys())
        return all(evaluate(condition, values) for condition in joint)

    def tile_count(self, plan: Plan, number: int) -> int:
        return -(-self.fit.loops[number].extent // plan.tiles[number])

    def tiles_in_a_block(self, plan: Plan, number: int) -> int:
        return -(-self.tile_count(plan, number) // plan.blocks[number])

    def blocks(self, plan: Plan, number: int) -> list[int]:
        """The counts that leave no block empty."""
        if self.fit.loops[number].is_reduction:
            return [1]
        tiles = self.tile_count(plan, number)
        return sorted({-(-tiles // -(-tiles // wanted)) for wanted in (*_BLOCKS, tiles)})

    def tidied(self, plan: Plan) -> Plan:
        """Equal for plans that give one schedule."""
        numbers = range(len(plan.tiles))
        blocks = (_nearest(self.blocks(plan, n), plan.blocks[n]) for n in numbers)
        plan = replace(plan, blocks=tuple(blocks))
        spatial = [n for n in numbers if not self.fit.loops[n].is_reduction]
        is_split = any(self.tile_count(plan, n) > 1 for n in numbers if n not in spatial)
        needed = (n for n, operand in enumerate(self.fit.operands) if operand.must_be_packed)
        caches_output = plan.caches_output and not (self.fit.fuses_rows or self.fit.reads_output)
        may_fuse = (self.fit.has_consumer or plan.grown) and not self.fit.fuses_rows
        return replace(
            plan,
            packed=tuple(sorted({*plan.packed, *needed})),
            grown=tuple(n for n in sorted(plan.grown) if n in self._growable(plan)),
            swaps_blocks=plan.swaps_blocks and sum(plan.blocks[n] > 1 for n in spatial) > 1,
            swaps_tiles=plan.swaps_tiles
            and sum(self.tiles_in_a_block(plan, n) > 1 for n in spatial) > 1,
            sums_inside=is_split and (plan.sums_inside or caches_output),
            caches_output=caches_output,
            fuses_consumer=plan.fuses_consumer or not may_fuse,
        )

    def neighbours(self, plan: Plan) -> Iterator[Plan]:
        """Those that differ in one decision, the bolder changes first."""
        for number in self._growable(plan):
            yield replace(plan, grown=tuple({*plan.grown} ^ {number}))
        for number, operand in enumerate(self.fit.operands):
            if operand.may_be_packed and operand.loops:
                yield replace(plan, packed=tuple({*plan.packed} ^ {number}))
        for name in SWITCHES:
            yield changed(plan, name, not getattr(plan, name))
        for step in (1, -1, 2, -2):
            for number in range(len(plan.tiles)):
                for name, values in (
                    ("tiles", self.tiles[number]),
                    ("blocks", self.blocks(plan, number)),
                ):
                    now = getattr(plan, name)
                    place = values.index(now[number]) + step
                    if 0 <= place < len(values):
                        new = (*now[:number], values[place], *now[number + 1 :])
                        if name == "blocks" or self.allows(new):
                            yield changed(plan, name, new)

    def balance(self, plan: Plan, threads: int) -> float:
        """The share of the time for which the threads are busy, if each takes as many blocks."""
        count = math.prod(plan.blocks)
        most = -(-count // threads) * math.prod(
            self.tiles_in_a_block(plan, n) * plan.tiles[n] for n in self._spatial
        )
        return math.prod(self.tile_count(plan, n) * plan.tiles[n] for n in self._spatial) / (
            most * threads
        )

    @cached_property
    def _spatial(self) -> list[int]:
        return [number for number, loop in enumerate(self.fit.loops) if not loop.is_reduction]

    def _growable(self, plan: Plan) -> list[int]:
        loops = self.fit.loops
        fixed = (n for n in self._spatial if (size := loops[n].size) and size.constant)
        is_einsum = all(operand.may_be_packed or operand.is_output for operand in self.fit.operands)
        is_simple = is_einsum and not self.fit.reads_output and len(self._spatial) < len(loops)
        return [
            n
            for n in fixed
            if is_simple and len(loops[n].parts) == 1 and loops[n].extent % plan.tiles[n]
        ]

    def _sizes(self, loop: Loop) -> list[int]:
        contract, extent = self.fit.intrinsic.contract, loop.extent
        if loop.size is None or loop.size.constant:
            return [loop.size.constant or 1 if loop.size else 1]
        if loop.stays_whole or len(loop.size.symbols) != 1:
            return [extent]
        (sym,) = loop.size.symbols
        values = {sym: np.arange(1, min(extent, 1 << 20) + 1)}
        own = (evaluate(c, values) for c in contract.requires if symbols(c) == {sym})
        sizes = loop.size.evaluate(values)
        allowed = sizes[reduce(np.logical_and, own, (sizes > 0) & (sizes <= extent))]
        is_whole = extent <= _WINDOW or "update" not in contract.roles
        if not len(allowed) or (
            loop.is_reduction and is_whole and (extent in allowed or "update" not in contract.roles)
        ):
            return [extent]
        shares = (-(-extent // parts) for parts in (1, 2, 3, 4, 6, 8))
        wanted = [*shares, *(2**n for n in range(2, 21))]
        nearest = np.searchsorted(allowed, wanted, "right") - 1
        return sorted({int(size) for size in allowed[np.maximum(nearest, 0)]})


def changed(plan: Plan, decision: str, value: Any) -> Plan:
    return replace(plan, **{decision: value})


def _nearest(options: list[int], wanted: int) -> int:
    return min(options, key=lambda option: abs(option - wanted))
