"""A plan from the sizes of the caches, with nothing measured."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product

from ..target.caches import Caches
from .fitting import Fit, Operand
from .loops import PARALLEL_WORK
from .plans import Choices, Plan

_REGISTER_TILE = 2048  # bytes; a kernel with a larger output does its own blocking
_SHORT_ROW = 256  # bytes; rows this short waste the prefetcher, and meet in the same cache sets
_REUSES = 8  # that repay a copy which is made at every call
BALANCED = 0.88


@dataclass(frozen=True)
class Machine:
    caches: Caches
    threads: int  # at least 2, so that a schedule made on one thread still scales
    lanes: int


def plans_by_rule(fit: Fit, machine: Machine, constants: Collection[str]) -> Iterator[Plan]:
    """The best first. The others copy more, for a kernel that takes fewer layouts."""
    choices = Choices(fit)
    plan = Plan(tiles=_tiles(choices, machine), blocks=(1,) * len(fit.loops), swaps_blocks=True)
    packable = [
        n for n, operand in enumerate(fit.operands) if operand.may_be_packed and operand.loops
    ]
    worth_it = (n for n in packable if _gains(choices, plan, fit.operands[n], constants))
    plan = _blocked(choices, replace(plan, packed=tuple(worth_it)), machine)
    everything = replace(plan, packed=tuple(packable))
    options = (
        plan,
        everything,
        replace(plan, caches_output=True),
        replace(everything, caches_output=True),
    )
    return iter(dict.fromkeys(map(choices.tidied, (*options, replace(plan, packed=())))))


def wants_threads(fit: Fit) -> bool:
    return fit.is_parallel and fit.work >= 8 * PARALLEL_WORK


def _tiles(choices: Choices, machine: Machine) -> tuple[int, ...]:
    fit = choices.fit
    sizes = [options[-1] for options in choices.tiles]
    output, *inputs = sorted(fit.operands, key=lambda operand: not operand.is_output)
    sums = [n for n, loop in enumerate(fit.loops) if loop.is_reduction]
    spatial = [n for n in range(len(sizes)) if n not in sums]

    def shrink(numbers: list[int]) -> bool:
        """Halve the longest, so that the tile stays about square; the innermost goes last."""
        free = [n for n in numbers if sizes[n] > choices.tiles[n][0]]
        if free:
            number = max(free, key=lambda n: sizes[n] / (4 if n in output.loops[-1:] else 1))
            half = -(-sizes[number] // 2)
            sizes[number] = min(
                (size for size in choices.tiles[number] if size < sizes[number]),
                key=lambda size: abs(size - half),
            )
        return bool(free)

    # The thinnest input stays in L1 while the others stream past it.
    is_register_tile = fit.bytes_of(output, sizes) <= _REGISTER_TILE
    while (
        is_register_tile
        and inputs
        and min(fit.bytes_of(o, sizes) for o in inputs) > machine.caches.l1 // 2
        and shrink(sums)
    ):
        pass
    while sum(fit.bytes_of(o, sizes) for o in fit.operands) > machine.caches.l2 // 2 and shrink(
        [*spatial, *sums]
    ):
        pass
    while (
        wants_threads(fit)
        and _tile_count(fit, spatial, sizes) < machine.threads
        and shrink(spatial)
    ):
        pass
    return _allowed(choices, tuple(sizes))


def _allowed(choices: Choices, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The largest tile within these sizes that meets all of `requires`; of those, the squarest."""
    if choices.allows(sizes):
        return sizes
    options = ([n for n in each if n <= most] for each, most in zip(choices.tiles, sizes))
    smaller = sorted(product(*options), key=lambda tile: (-math.prod(tile), sum(tile)))
    return next(filter(choices.allows, smaller), sizes)


def _tile_count(fit: Fit, numbers: list[int], sizes: list[int]) -> int:
    return math.prod(-(-fit.loops[n].extent // sizes[n]) for n in numbers)


def _gains(choices: Choices, plan: Plan, operand: Operand, constants: Collection[str]) -> bool:
    fit, last = choices.fit, operand.loops[-1]
    row = fit.bytes_of(operand, [plan.tiles[n] if n == last else 1 for n in range(len(fit.loops))])
    is_scattered = (
        row <= _SHORT_ROW < fit.bytes_of(operand, plan.tiles) and choices.tile_count(plan, last) > 1
    )
    used = frozenset().union(*(index.symbols for index in operand.load.indices))
    others = (n for n, loop in enumerate(fit.loops) if used.isdisjoint(p.sym for p in loop.parts))
    reuses = math.prod(choices.tile_count(plan, n) for n in others)
    return is_scattered and (operand.load.array.name in constants or reuses >= _REUSES)


def _blocked(choices: Choices, plan: Plan, machine: Machine) -> Plan:
    """The innermost loop is cut to keep a block's inputs in L2, and others for the threads."""
    fit = choices.fit
    spatial = [
        n
        for n, loop in enumerate(fit.loops)
        if not loop.is_reduction and choices.tile_count(plan, n) > 1
    ]

    def cut(number: int, count: int) -> Plan:
        return replace(plan, blocks=(*plan.blocks[:number], count, *plan.blocks[number + 1 :]))

    def fits_l2(candidate: Plan, number: int) -> bool:
        sizes = list(plan.tiles)
        sizes[number] *= choices.tiles_in_a_block(candidate, number)
        inputs = (operand for operand in fit.operands if not operand.is_output)
        return sum(fit.bytes_of(operand, sizes) for operand in inputs) <= machine.caches.l2 // 2

    for number in spatial[-1:] if spatial[1:] else ():
        options = [cut(number, count) for count in choices.blocks(plan, number)]
        plan = next((option for option in options if fits_l2(option, number)), options[-1])
    for number in spatial if wants_threads(fit) else ():
        if choices.balance(plan, machine.threads) < BALANCED:
            options = [
                cut(number, n) for n in choices.blocks(plan, number) if n >= plan.blocks[number]
            ]
            plan = max(options, key=lambda p: min(choices.balance(p, machine.threads), BALANCED))
    return plan
