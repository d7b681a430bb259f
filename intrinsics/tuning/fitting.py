"""Finding the blocks that an intrinsic can compute, and which of their loops make up its tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice

from ..declare.contract import Contract
from ..declare.intrinsic import Intrinsic
from ..match.binding import Binding
from ..match.search import bindings
from ..match.tile import read_workload
from ..symbolic.bounds import Axis, interval, ranges_of
from ..symbolic.expr import Array, Load, Unsupported, reduce_axes
from ..symbolic.nest import Nest
from ..symbolic.poly import ONE, Poly, Sym, dense_strides
from ..tvm_ir import nodes
from ..tvm_ir.nodes import Schedule, ScheduleError
from ..tvm_ir.read_nest import Handles, read_nest

_LONGEST_CHAIN, _BINDINGS, _ALTERNATIVES = 8, 6, 3
_DEEP_ENOUGH = 16  # terms in a call; a shorter sum is mostly loads and stores of the output


@dataclass(frozen=True)
class Loop:
    """Some of the block's loops, by position, that act as one."""

    positions: tuple[int, ...]
    parts: tuple[Axis, ...]
    is_reduction: bool
    size: Poly | None  # of the description's axis that it feeds, if it is in the tile
    stays_whole: bool = False  # as a reduction within the kernel has the same length

    @property
    def extent(self) -> int:
        return math.prod(part.extent.constant or 1 for part in self.parts)


@dataclass(frozen=True)
class Operand:
    load: Load  # the workload's, over its loops
    loops: tuple[int, ...]  # those of the tile that it follows, in the order of the kernel's axes
    may_be_packed: bool
    must_be_packed: bool  # its innermost elements are not adjacent
    is_output: bool
    moved_last: tuple[int, ...] = ()  # axes of an array that is transposed, as it cannot be packed


@dataclass(frozen=True, eq=False)
class Fit:
    intrinsic: Intrinsic
    block: str
    producers: tuple[str, ...]  # the blocks that the kernel takes in too, in order
    loops: tuple[Loop, ...]
    operands: tuple[Operand, ...]
    inner: tuple[Axis, ...]  # the reductions of those blocks
    idle: int = 1  # the product of the kernel's fixed sizes that no loop feeds
    buffers: Mapping[Array, nodes.Buffer] = field(default_factory=dict)  # names may repeat
    has_consumer: bool = False
    reads_output: bool = False  # as `C += A @ B` does; a fresh copy would lack what it held
    is_parallel: bool = True

    @property
    def fuses_rows(self) -> bool:
        """Then a tile is no box of the output, and TVM miscomputes what a stage beside it needs."""
        return any(loop.parts[1:] for loop in self.loops if not loop.is_reduction)

    @property
    def work(self) -> int:
        lengths = [
            *(loop.extent for loop in self.loops),
            *(a.extent.constant for a in self.inner[:1]),
        ]
        return math.prod(length or 1 for length in lengths)

    def bytes_of(self, operand: Operand, sizes: Sequence[int]) -> int:
        """What it spans over so many iterations of each loop."""
        ranges = ranges_of(self.inner, {})
        for loop, size in zip(self.loops, sizes):
            for part in reversed(loop.parts):
                extent = part.extent.constant or 1
                ranges[part.sym], size = (0, min(size, extent) - 1), -(-size // extent)
        spans = (interval(index, ranges) for index in operand.load.indices)
        count = math.prod(min(high - low + 1, 2**40) for low, high in spans)
        return int(count) * nodes.DataType(operand.load.dtype).bits // 8


def fits(sch: Schedule, block: str, intrinsic: Intrinsic) -> Iterator[Fit]:
    """The best ways for the kernel to compute the block, with as few producers as it takes."""
    producers = _producers(sch, block)[-_LONGEST_CHAIN:]
    for count in range(len(producers) + 1):
        chain, trial = tuple(producers[len(producers) - count :]), sch.copy()
        try:
            axis = trial.add_unit_loop((trial.get_loops(block) or [trial.get_sblock(block)])[0])
            attach(trial, inline(trial, chain), axis)
            nest, handles = read_nest(trial.mod["main"], trial.get_sref(axis))
            found = _fits(intrinsic, block, chain, nest, may_fuse=True)
        except (ScheduleError, Unsupported):
            continue
        if found:
            yield from (_in_context(sch, fit, handles) for fit in found)
            if all(fit.fuses_rows for fit in found):  # the kernel may need a dense output
                found = _fits(intrinsic, block, chain, nest, may_fuse=False)
                yield from (_in_context(sch, fit, handles) for fit in found)
            return


def _in_context(sch: Schedule, fit: Fit, handles: Handles) -> Fit:
    statement = sch.get(sch.get_sblock(fit.block))
    first_step = statement.body if statement.init is None else statement.init
    read = (load.source for load in nodes.find_all(first_step, nodes.TensorLoad))
    return replace(
        fit,
        buffers=handles.buffers,
        has_consumer=bool(sch.get_consumers(fit.block)),
        reads_output=any(map(statement.writes[0].source.same_as, read)),
    )


def inline(sch: Schedule, producers: Sequence[str]) -> list[str]:
    """Those that are left, as they are reductions."""
    reductions = [name for name in producers if sch.get(sch.get_sblock(name)).init is not None]
    for name in (name for name in producers if name not in reductions):
        sch.compute_inline(name)
    return reductions


def attach(sch: Schedule, reductions: Sequence[str], axis: nodes.LoopRV) -> None:
    for name in reversed(reductions):
        sch.compute_at(name, axis)


def _producers(sch: Schedule, block: str) -> list[str]:
    """All that the block depends on, in the function's order."""
    found, waiting = set[str](), [block]
    while waiting:
        names = {sch.get(each).name_hint for each in sch.get_producers(waiting.pop())}
        waiting += names - found
        found |= names
    names_in_order = (sch.get(b).name_hint for b in sch.get_child_blocks(sch.get_sblock("root")))
    return [name for name in names_in_order if name in found]


def _fits(
    intrinsic: Intrinsic, block: str, chain: tuple[str, ...], nest: Nest, may_fuse: bool
) -> list[Fit]:
    """The best, of those with as many loops in the tile as any order allows."""
    contract, loops = intrinsic.contract, nest.stages[-1].loops[1:]
    is_reducer = any(map(reduce_axes, contract.description.values))
    if is_reducer and not any(stage.block.reduce for stage in nest.stages):
        return []  # a matrix tile could compute `x * y`, with a call for each element
    long = [loop for loop in loops if loop.extent != 1]
    stored = nest.stages[-1].bindings
    reducing = {s for axis in nest.stages[-1].block.reduce for s in stored[axis.sym].symbols}
    whole = [loop for loop in long if loop.sym in reducing and "update" not in contract.roles]
    free = [loop for loop in long if loop not in whole]
    # A kernel that reduces a row and then maps it, as softmax does, cannot do without the row.
    least = [whole, [*whole, *free[-1:]]] if nest.stages[1:] else [whole]
    if not any(any(_bindings(contract, nest, inside)) for inside in least):
        return []  # the formulas differ
    for count in range(len(free), -1, -1):
        choices = ([*whole, *chosen] for chosen in combinations(free, count))
        found = (
            _fit(intrinsic, block, chain, loops, reducing, binding)
            for chosen in choices
            for binding in _bindings(contract, nest, chosen)
        )
        if usable := [fit for fit in found if fit and (may_fuse or not fit.fuses_rows)]:
            return sorted(usable, key=_merit, reverse=True)[:_ALTERNATIVES]
    return []


def _bindings(contract: Contract, nest: Nest, inside: Sequence[Axis]) -> Iterator[Binding]:
    *earlier, last = nest.stages
    outside = tuple(loop for loop in last.loops[1:] if loop not in inside and loop.extent != 1)
    stage = replace(last, loops=tuple(loop for loop in last.loops if loop not in outside))
    ranges = ranges_of(outside, nest.ranges)
    nest = replace(nest, stages=(*earlier, stage), outer=(*nest.outer, *outside), ranges=ranges)
    dense = {
        symbolic.atom: stride
        for array, buffer in nest.buffers.items()
        for symbolic, stride in zip(buffer.strides, dense_strides(array.shape))
        if isinstance(symbolic.atom, Sym)
    }
    for binding in islice(bindings(contract, read_workload(nest), {}, {}, dense), _BINDINGS):
        if not binding.clashes and not binding.unbound:
            yield replace(
                binding, values={s: p.substitute(dense) for s, p in binding.values.items()}
            )


def _fit(
    intrinsic: Intrinsic,
    block: str,
    chain: tuple[str, ...],
    own: Sequence[Axis],
    reducing: set[Sym],
    binding: Binding,
) -> Fit | None:
    contract = intrinsic.contract
    position = {loop.sym: number for number, loop in enumerate(own)}
    groups = [
        (axis, group)
        for axis in contract.description.all_axes
        if (group := binding.groups[axis.sym]) and all(loop.sym in position for loop in group)
    ]
    if any(axis.extent == 1 for axis, _ in groups):
        return None
    inside = {loop.sym for _, group in groups for loop in group}
    parts = [
        *((a.extent, g) for a, g in groups),
        *((None, (o,)) for o in own if o.sym not in inside),
    ]
    axes, fed = contract.description.all_axes, [axis for axis, _ in groups]
    within = {s for a in axes if binding.groups[a.sym] and a not in fed for s in a.extent.symbols}
    idle = math.prod(a.extent.constant or 1 for a in axes if not binding.groups[a.sym])
    loops = sorted(
        (
            Loop(
                positions=tuple(position[p.sym] for p in g),
                parts=g,
                is_reduction=g[0].sym in reducing,
                size=size,
                stays_whole=size is not None and not within.isdisjoint(size.symbols),
            )
            for size, g in parts
        ),
        key=lambda loop: (loop.is_reduction, loop.positions),
    )
    by_axis = {a.sym: next(n for n, lp in enumerate(loops) if lp.parts == g) for a, g in groups}
    inner = tuple(a for a in reduce_axes(binding.tile.value) if a.sym not in position)
    pairs = list(dict.fromkeys(binding.pairs))
    operands = []
    for wanted, found in {wanted.array: (wanted, found) for wanted, found in pairs}.values():
        strides = zip(wanted.array.shape, contract.layouts[wanted.array].strides)
        is_apart = any(
            s.assumed == ONE and n != 1 and binding.values[s.sym] != ONE for n, s in strides
        )
        is_output = wanted.array in contract.description.outputs
        is_lone = sum(other.array is found.array for _, other in pairs) == 1
        # A copy of a window repeats elements, so it is made only where there is no other way.
        is_copyable = _is_plain(found) or (is_apart and not inner and _is_affine(found))
        may_be_copied = is_lone and is_copyable and _is_plain(wanted) and not is_output
        if is_apart and not may_be_copied:
            return None
        moved_last = _innermost_axes(wanted, found, binding) if is_apart and inner else ()
        followed = (
            by_axis.get(index.atom) for index in wanted.indices if isinstance(index.atom, Sym)
        )
        numbers = tuple(number for number in followed if number is not None)
        operands.append(
            Operand(
                load=found,
                loops=numbers,
                may_be_packed=may_be_copied and not inner,
                must_be_packed=is_apart and not inner,
                is_output=is_output,
                moved_last=moved_last,
            )
        )
    return Fit(intrinsic, block, chain, tuple(loops), tuple(operands), inner, idle)


def _innermost_axes(wanted: Load, found: Load, binding: Binding) -> tuple[int, ...]:
    """Those of the workload's array along which the kernel's last axis runs."""
    loops = {loop.sym for sym in wanted.indices[-1].symbols for loop in binding.groups.get(sym, ())}
    return tuple(n for n, index in enumerate(found.indices) if not loops.isdisjoint(index.symbols))


def _is_plain(load: Load) -> bool:
    return all(isinstance(index.atom, Sym) or not index for index in load.indices)


def _is_affine(load: Load) -> bool:
    terms = (term for index in load.indices for term in index.terms)
    return all(isinstance(atom, Sym) for term in terms for atom in term)


def _merit(fit: Fit) -> tuple[int, int, float, int, int, int]:
    inside = [loop for loop in fit.loops if loop.size is not None]
    fixed = (
        (loop.extent, loop.size.constant) for loop in inside if loop.size and loop.size.constant
    )
    filled = math.prod(extent / (-(-extent // size) * size) for extent, size in fixed)
    packs = sum(operand.must_be_packed or bool(operand.moved_last) for operand in fit.operands)
    depth = min(math.prod(loop.extent for loop in inside if loop.is_reduction), _DEEP_ENOUGH)
    size = math.prod(loop.extent for loop in inside)
    return len(inside), -fit.idle, round(filled, 1), depth, -packs, size
