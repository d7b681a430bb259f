"""Checking call sites again, for the schedule steps that came after `tensorize`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from ..check.kernel import recompile
from ..check.static import linkage
from ..check.static.verdict import best_verdict
from ..diagnostics import Diagnostic, Refusal, Report, finding
from ..match.sites import Layouts
from ..match.tile import Workload
from ..symbolic.bounds import ranges_of, simplify
from ..symbolic.nest import Buffer
from ..symbolic.poly import ZERO, Poly, Sym, dense_strides, poly, without_remainders
from ..target.cpu import Cpu
from ..tvm_ir import nodes
from ..tvm_ir.nodes import is_parallel
from ..tvm_ir.plain_loops import plain_loop
from ..tvm_ir.read_expr import Reader
from ..tvm_ir.read_nest import spaced_buffers, temporary_strides
from .block.body import Body
from .block.damage import damage_in
from .block.handles import handles_of
from .examine import conclude, layouts_readable
from .hoisting import hoisted
from .layout import lowered_layouts, probe
from .options import Options
from .record import Record, record_of, recorded_blocks
from .splice import with_body, with_kernel_blocks


def recheck(
    function: nodes.PrimFunc, cpu: Cpu, constants: Collection[nodes.Buffer] = ()
) -> tuple[Report, nodes.PrimFunc]:
    """The findings; and the final function, with outdated calls renewed and packers hoisted."""
    _check_virtual_threads(function)
    plain = nodes.For, lambda loop: plain_loop(loop, record_of)
    function = function.with_body(nodes.rebuild(function.body, plain))
    blocks = recorded_blocks(function)
    report = Report((*damage_in(function), *_context_faults(function.body, cpu, None)))
    if not report.ok:
        return report, function
    renewed: dict[int, Record] = {}
    if not all(_is_on_same_arguments(function, *pair) for pair in blocks):
        spaced = spaced_buffers(function)
        workloads = [_as_it_stands(function, block, record, spaced) for block, record in blocks]
        try:
            with layouts_readable(blocks[0][1].kernel, blocks[0][1].claim.where):
                found_layouts = _layouts(function, blocks, workloads)
        except Refusal as refusal:
            return report + refusal.report, function
        for number, layouts in found_layouts.items():
            block, record = blocks[number]
            constants = _constants(function, block, record)
            if workloads[number] is not record.workload or _have_moved(record, layouts, constants):
                found, again = _reexamine(record, workloads[number], layouts)
                report += found
                renewed |= {number: again} if again else {}
    if not report.ok:
        return report, function
    return report, hoisted(_rewritten(function, blocks, renewed), constants)


def _check_virtual_threads(function: nodes.PrimFunc) -> None:
    """TVM's lowering takes their number for a constant, and ends the process if it is not."""
    for loop in nodes.find_all(function.body, nodes.For):
        tag = "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag)
        if tag.startswith("vthread") and not isinstance(loop.extent, nodes.IntImm):
            raise ValueError(
                f"the loop `{loop.loop_var.name}` is bound to {tag}, but its length is known only "
                "at run time: split it, and bind the part of fixed length"
            )


def _constants(function: nodes.PrimFunc, block: nodes.Block, record: Record) -> dict[Sym, Poly]:
    """The run-time sizes that have become numbers, as the function was specialised."""
    variables = handles_of(block, record.workload, function).variables.items()
    given = ((sym, value) for sym, value in variables if sym in record.workload.nest.parameters)
    return {sym: poly(value.value) for sym, value in given if isinstance(value, nodes.IntImm)}


def _is_on_same_arguments(function: nodes.PrimFunc, block: nodes.Block, record: Record) -> bool:
    """Then no later step can have changed a layout."""
    workload, parameters = record.workload, set(function.params)
    reader = Reader(known=handles_of(block, workload, function).symbols)
    constants = _constants(function, block, record)
    for view, match in zip(workload.views, block.match_buffers):
        before, now = workload.nest.buffers[view.array], match.source.source
        if before.is_temporary or now not in parameters:
            return False
        shape, strides = (tuple(map(reader.index, part)) for part in (now.shape, now.strides))
        found = *shape, *(strides or dense_strides(shape)), reader.index(now.elem_offset)
        checked = *view.array.shape, *before.strides, before.offset
        if found != tuple(p.substitute(constants) for p in checked):
            return False
    return True


def _as_it_stands(
    function: nodes.PrimFunc, block: nodes.Block, record: Record, spaced: set[nodes.Buffer]
) -> Workload:
    """The record's own workload, unless a cache or `storage_align` has made strides unknown."""
    workload, parameters, changed = record.workload, set(function.params), {}
    for view, match in zip(workload.views, block.match_buffers):
        before, now = workload.nest.buffers[view.array], match.source.source
        is_newly_spaced = now in spaced and before.strides[-1].constant is not None
        if now not in parameters and (is_newly_spaced or not before.is_temporary):
            strides = temporary_strides(now, now in spaced)
            changed[view.array] = Buffer(strides, ZERO, is_temporary=True)
    nest = replace(workload.nest, buffers=workload.nest.buffers | changed)
    return replace(workload, nest=nest) if changed else workload


def _layouts(
    function: nodes.PrimFunc, blocks: list[tuple[nodes.Block, Record]], workloads: list[Workload]
) -> dict[int, Layouts]:
    numbers = count()

    def as_probe(block: nodes.Block, record: Record) -> nodes.Block:
        key = next(numbers)
        probed = with_body(
            function, block, record, lambda f: probe(key, f.loop_values(), f.matched)
        )
        return nodes.block_with(probed, init=None)

    tiles = [(w, handles_of(block, w, function)) for (block, _), w in zip(blocks, workloads)]
    return lowered_layouts(with_kernel_blocks(function, as_probe), tiles)


def _have_moved(record: Record, layouts: Layouts, constants: dict[Sym, Poly]) -> bool:
    nest = record.workload.nest
    ranges = ranges_of(layouts.outer, nest.ranges)
    values = constants | {axis.sym: layouts.values[axis.sym] for axis in nest.outer}
    for old, new in zip(record.claim.setting.layouts.views, layouts.views):
        sizes = tuple(p.substitute(constants) for p in (*old.strides, *old.shape))
        if sizes != (*new.strides, *new.shape) or old.alignment != new.alignment:
            return True
        if simplify(without_remainders(old.origin.substitute(values) - new.origin), ranges):
            return True
    return False


def _reexamine(
    record: Record, workload: Workload, layouts: Layouts
) -> tuple[Report, Record | None]:
    claim, kernel, binding = record.claim, record.kernel, record.claim.setting.binding
    # Matching gives no value to a variable that only the calls use: `scalars` did.
    matched = kernel.contract.description.variables
    given = [sym for sym in kernel.contract.variables if sym not in matched]
    integers = {sym: binding.values[sym] for sym in given if sym in binding.values}
    reals = {sym: binding.reals[sym] for sym in given if sym in binding.reals}
    tails = "pad" if claim.edges else "auto"
    try:
        verdict = best_verdict(kernel, workload, layouts, (integers, reals), tails, claim.where)
        options = Options(check=claim.check, seed=claim.seed, timeout=claim.timeout)
        report, renewed = conclude(
            verdict, Report(), options, claim.where, lambda: recompile(kernel)
        )
    except Refusal as refusal:
        report, renewed = refusal.report, None
    note = "a schedule step after `tensorize` changed the layout that this call was checked with"
    diagnostics = tuple(replace(d, notes=(*d.notes, note)) for d in report.diagnostics)
    return replace(report, diagnostics=diagnostics), renewed


def _rewritten(
    function: nodes.PrimFunc, blocks: list[tuple[nodes.Block, Record]], renewed: dict[int, Record]
) -> nodes.PrimFunc:
    """Also where TVM could not lower a block: `loop_partition` copies it with its matched buffers,
    and a cache or `set_scope` leaves these in the old scope."""
    matches = [match for block, _ in blocks for match in block.match_buffers]
    is_shared = len({match.buffer for match in matches}) < len(matches)
    is_out_of_scope = any(m.buffer.scope() != m.source.source.scope() for m in matches)
    numbers = count()

    def rewrite(block: nodes.Block, old: Record) -> nodes.Block:
        record = renewed.get(next(numbers), old)
        if record is old and not (is_shared or is_out_of_scope):
            return block
        fresh = with_body(function, block, record, lambda frame: Body(frame, record).build())
        return nodes.block_with(fresh, annotations={**block.annotations, **record.annotations()})

    is_outdated = renewed or is_shared or is_out_of_scope
    return with_kernel_blocks(function, rewrite) if is_outdated else function


def _context_faults(stmt: Any, cpu: Cpu, parallel: str | None) -> Iterator[Diagnostic]:
    if isinstance(stmt, nodes.Block) and (record := record_of(stmt)):
        kernel = record.kernel
        yield from (d for d in linkage.check_state(kernel, parallel) if d.severity == "error")
        if parallel and record.evidence.races:
            yield linkage.check_race(kernel, parallel)
        # Inlined code has no target's instructions in it: TVM chooses them.
        needed = kernel.features if kernel.program.inlined else kernel.cpu.instruction_sets
        lacking = sorted(set(needed) - cpu.features)
        if lacking or kernel.cpu.arch != cpu.arch:
            message = (
                f"`{kernel.name}` was compiled and checked for {kernel.cpu}, "
                f"but the target {cpu} lacks {', '.join(lacking) or kernel.cpu.arch}"
            )
            yield finding(
                "cpu-feature",
                record.claim.where,
                message,
                "give `tensorize` and `build` the same `target`",
            )
        return
    for child in nodes.statements_in(stmt):
        yield from _context_faults(
            child, cpu, stmt.loop_var.name if is_parallel(stmt) else parallel
        )
