"""Carrying out a plan with TVM's own primitives, so that the trace can be replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..tvm_ir import nodes
from ..tvm_ir.nodes import LoopRV, Schedule, ScheduleError
from .fitting import Fit, Operand, attach, inline
from .loops import inline_cheap_stages, is_plain, schedule_block
from .plans import Choices, Plan
from .rule import wants_threads

Choice = tuple[Fit, Plan]
# Gives a split's factor, given the plan's and the others that would do.
Factor = Callable[[Schedule, int, Sequence[int]], object]


def arrange(
    sch: Schedule,
    choices: Sequence[Choice],
    lanes: int,
    factor: Factor = lambda sch, own, others: own,
) -> list[LoopRV]:
    """Schedule the whole function, and return the loop to tensorize for each choice."""
    taken = [name for fit, _ in choices for name in (*fit.producers, fit.block)]
    inline_cheap_stages(sch, taken)
    axes = []
    for fit, plan in choices:
        site = _Site(sch, fit, plan, lanes, factor)
        axes.append(site.arrange(taken))
        taken += site.attached
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        if sch.get(block).name_hint not in taken and is_plain(sch, block):
            _follow_the_source(sch, block)
            schedule_block(sch, block, lanes)
    return axes


def _follow_the_source(sch: Schedule, block: nodes.BlockRV) -> None:
    """A packing stage has the kernel's order of loops; it is quicker in that of what it reads."""
    statement = sch.get(block)
    value = getattr(statement.body, "value", None)
    if isinstance(value, nodes.TensorLoad) and statement.name_hint.endswith("_global"):
        loops = {it.var: loop for it, loop in zip(statement.iter_vars, sch.get_loops(block))}
        if len(order := [loops[index] for index in value.indices if index in loops]) > 1:
            sch.reorder(*order)


class _Site:
    def __init__(self, sch: Schedule, fit: Fit, plan: Plan, lanes: int, factor: Factor) -> None:
        self._sch, self._fit, self._plan, self._lanes, self._factor = sch, fit, plan, lanes, factor
        self._block = sch.get_sblock(fit.block)
        self.attached: list[str] = []  # blocks that now stand inside its loops

    def arrange(self, taken: Sequence[str]) -> LoopRV:
        sch, fit, plan = self._sch, self._fit, self._plan
        reductions = inline(sch, fit.producers)
        for operand in (operand for operand in fit.operands if operand.moved_last):
            self._transpose(operand, [*reductions, fit.block])
        operands = (fit.operands[number] for number in plan.packed)
        packed = [(index, each) for each in operands for index in self._reads_of(self._block, each)]
        if plan.grown:
            multiples = {fit.loops[n].positions[0]: plan.tiles[n] for n in plan.grown}
            sch.pad_einsum(
                self._block, [multiples.get(p, 1) for p in range(len(sch.get_loops(self._block)))]
            )
        for index, operand in packed:
            sch.reindex_cache_read(self._block, index, "global", self._panels(index, operand))
        output = sch.cache_write(self._block, 0, "global") if plan.caches_output else None
        blocks, tiles, steps, inside = self._split()
        blocks, tiles = (
            loops[:: -1 if swaps else 1]
            for loops, swaps in ((blocks, plan.swaps_blocks), (tiles, plan.swaps_tiles))
        )
        middle = [*tiles, *steps] if plan.sums_inside else [*steps, *tiles]
        if len(order := [*blocks, *middle, *inside]) > 1:
            sch.reorder(*order)
        axis = sch.add_unit_loop(inside[0] if inside else self._block)
        attach(sch, reductions, axis)
        if output is not None and tiles:
            self._attach(output, tiles[-1])
        elif plan.fuses_consumer and blocks and not (reductions or fit.fuses_rows):
            self._fuse_consumer(blocks[-1], taken)
        if wants_threads(fit) and math.prod(plan.blocks) > 1:
            sch.parallel(sch.fuse(*blocks))
        return axis

    def _split(self) -> tuple[list[LoopRV], list[LoopRV], list[LoopRV], list[LoopRV]]:
        sch, fit, plan, choices = self._sch, self._fit, self._plan, Choices(self._fit)
        own = sch.get_loops(self._block)
        if len(own) > 1:
            sch.reorder(*(own[position] for loop in fit.loops for position in loop.positions))
        # A packed layout has the tile's size written into it.
        frozen = {*plan.grown, *(n for index in plan.packed for n in fit.operands[index].loops[1:])}
        blocks, tiles, steps, inside = [], [], [], []
        for number, loop in enumerate(fit.loops):
            parts = [own[position] for position in loop.positions]
            whole = sch.fuse(*parts) if parts[1:] else parts[0]
            size = self._factor(
                sch, plan.tiles[number], [] if number in frozen else choices.tiles[number]
            )
            if loop.is_reduction:
                step, within = sch.split(whole, [None, size])
                steps.append(step)
            else:
                count = choices.tile_count(plan, number)
                counts = [-(-count // n) for n in reversed(choices.blocks(plan, number))]
                each = self._factor(sch, choices.tiles_in_a_block(plan, number), counts)
                block, tile, within = sch.split(whole, [None, each, size])
                blocks.append(block)
                tiles.append(tile)
            inside.append(within)
        return blocks, tiles, steps, inside

    def _transpose(self, operand: Operand, blocks: Sequence[str]) -> None:
        sch, buffer = self._sch, self._fit.buffers[operand.load.array]
        kept = (n for n in range(len(buffer.shape)) if n not in operand.moved_last)
        order = [*kept, *operand.moved_last]
        layout = nodes.IndexMap.from_func(
            lambda *axes: [axes[n] for n in order],
            len(order),
            index_dtype=nodes.dtype_of(buffer.shape[0]),
        )
        for block in map(sch.get_sblock, blocks):
            for index in self._reads_of(block, operand):
                sch.transform_layout(sch.cache_read(block, index, "global"), ("write", 0), layout)

    def _reads_of(self, block: nodes.BlockRV, operand: Operand) -> list[int]:
        buffer = self._fit.buffers[operand.load.array]
        reads = enumerate(self._sch.get(block).reads)
        return [index for index, region in reads if region.source.same_as(buffer)]

    def _panels(self, read: int, operand: Operand) -> nodes.IndexMap:
        """Loops outside the tile; which tile; and then the kernel's axes, the first whole."""
        loops, sizes = self._fit.loops, self._plan.tiles
        statement = self._sch.get(self._block)
        axes = statement.iter_vars
        # TVM wants each variable of the access in the layout, even that of a loop of length 1.
        used = {v for r in statement.reads[read].region for v in nodes.find_all(r.min, nodes.Var)}
        others = [
            n
            for n, loop in enumerate(loops)
            if n not in operand.loops and axes[loop.positions[0]].var in used
        ]

        def layout(*variables: nodes.Var) -> list[nodes.Expr]:
            def index(number: int) -> nodes.Expr:
                first, *rest = zip(loops[number].positions, loops[number].parts)
                value = variables[first[0]]
                for position, part in rest:
                    value = value * part.extent.constant + variables[position]
                return value

            split = operand.loops[1:]
            return [
                *map(index, others),
                *(index(n) // sizes[n] for n in split),
                *map(index, operand.loops[:1]),
                *(index(n) % sizes[n] for n in split),
            ]

        return nodes.IndexMap.from_func(layout, len(axes), index_dtype=nodes.dtype_of(axes[0].var))

    def _fuse_consumer(self, loop: LoopRV, taken: Sequence[str]) -> None:
        """An element-wise chain runs on each block while that is in cache."""
        sch = self._sch

        def lone_consumer(block: nodes.BlockRV) -> nodes.BlockRV | None:
            consumers = sch.get_consumers(block)
            statement = sch.get(consumers[0]) if len(consumers) == 1 else None
            is_free = (
                statement is not None
                and statement.init is None
                and statement.name_hint not in taken
            )
            return consumers[0] if is_free and is_plain(sch, consumers[0]) else None

        with suppress(ScheduleError):  # it needs more than this block, or other blocks first
            consumer = lone_consumer(self._block)
            if consumer is not None and self._reads_in_place(consumer):
                self._attach(consumer, loop)

    def _reads_in_place(self, consumer: nodes.BlockRV) -> bool:
        """Each element once, and nothing that is computed later: TVM checks neither."""
        sch = self._sch
        statement, written = sch.get(consumer), sch.get(self._block).writes[0].source
        own = [it.var for it in statement.iter_vars]
        reads = [
            x for x in nodes.find_all(statement.body, nodes.TensorLoad) if x.source.same_as(written)
        ]
        is_in_place = all(
            len(x.indices) == len(own) and all(i.same_as(v) for i, v in zip(x.indices, own))
            for x in reads
        )
        return is_in_place and len(sch.get_producers(consumer)) == 1

    def _attach(self, block: nodes.BlockRV, loop: LoopRV) -> None:
        sch = self._sch
        sch.reverse_compute_at(block, loop, preserve_unit_loops=True)
        self.attached.append(sch.get(block).name_hint)
        last = sch.get_loops(block)[-1]
        extent, realize = sch.get(last).extent, sch.get(last).body
        # TVM makes a ragged vector scalar, and LLVM does better with a plain loop.
        if (
            isinstance(extent, nodes.IntImm)
            and not int(extent) % self._lanes
            and nodes.is_provable(realize.predicate)
        ):
            sch.vectorize(sch.split(last, [None, self._lanes])[1])
