"""Putting the tile's block into the schedule, and taking it out again."""

from collections.abc import Callable

from ..tvm_ir import nodes
from ..tvm_ir.externs import without_page_tests
from ..tvm_ir.plain_loops import keep_loops_plain, make_loops_plain
from ..tvm_ir.schedules import replace_loop
from ..tvm_ir.unsafe_steps import refuse_unsafe_steps
from .block.body import Body
from .block.damage import damage_in
from .block.frame import Frame
from .block.handles import PACKED, PACKING, handles_of
from .block.loops import own_loops
from .examine import Splice, function_of
from .record import HASH, RECORD, Record, record_of
from .traces import KEY

_OURS = (HASH, RECORD, PACKED, nodes.IMPORT_LLVM)


def splice_into(
    sch: nodes.Schedule, loop: nodes.LoopRV, splice: Splice, for_llvm: bool = True
) -> None:
    record, workload = splice.record, splice.record.workload
    frame = Frame(workload, splice.handles, has_init=bool(record.claim.setting.binding.tile.first))
    body = Body(frame, record, for_llvm).build()
    annotations = {nodes.IMPORT_LLVM: splice.compiled.code.import_ir, **record.annotations()}
    if record.kernel.cpu.obstacle() is None:
        record.kernel.load_libraries()
    block = frame.realize(workload.stages[-1].block.name, body, annotations)
    refuse_unsafe_steps(record_of, damage_in)
    replace_loop(sch, function_of(sch, sch.get_sref(loop)), loop, block)
    make_loops_plain(sch, record_of)
    keep_loops_plain(record_of)


def without_kernels(function: nodes.PrimFunc) -> nodes.PrimFunc:
    """The function, with each tile computed by the loops that its kernel replaced.

    A kernel that a replayed trace has only asked for is forgotten too.
    """

    def restore(block: nodes.Block, record: Record) -> nodes.Block:
        plain = with_body(function, block, record, own_loops)
        kept = {key: value for key, value in block.annotations.items() if key not in _OURS}
        tiles = list(plain.match_buffers)[: len(record.workload.views)]  # and no packed memory
        return nodes.block_with(plain, annotations=kept, match_buffers=tiles)

    def unmark(loop: nodes.For) -> nodes.For:
        kept = {key: value for key, value in loop.annotations.items() if key != KEY}
        return nodes.loop_with(loop, annotations=kept) if KEY in loop.annotations else loop

    def without_packing(block: nodes.Block) -> nodes.Block:
        if PACKING not in block.annotations:
            return block
        return nodes.block_with(block, body=nodes.Evaluate(0), alloc_buffers=[])

    restored = nodes.with_blocks(with_kernel_blocks(function, restore), without_packing)
    return restored.with_body(nodes.rebuild(restored.body, (nodes.For, unmark)))


def with_plain_calls(function: nodes.PrimFunc) -> nodes.PrimFunc:
    """The function as it is to be written in C."""

    def rewrite(block: nodes.Block, record: Record) -> nodes.Block:
        return with_body(function, block, record, lambda frame: Body(frame, record, False).build())

    def without_tests(block: nodes.Block) -> nodes.Block:
        if PACKING not in block.annotations:
            return block
        block = nodes.rebuild(block, (nodes.AssertStmt, lambda _: nodes.Evaluate(0)))
        return nodes.block_with(block, body=without_page_tests(block.body))

    return nodes.with_blocks(with_kernel_blocks(function, rewrite), without_tests)


def with_kernel_blocks(
    function: nodes.PrimFunc, change: Callable[[nodes.Block, Record], nodes.Block]
) -> nodes.PrimFunc:
    def visit(block: nodes.Block) -> nodes.Block:
        return change(block, record) if (record := record_of(block)) else block

    return nodes.with_blocks(function, visit)


def with_body(
    function: nodes.PrimFunc,
    block: nodes.Block,
    record: Record,
    write: Callable[[Frame], nodes.Stmt],
) -> nodes.Block:
    """A kernel's block with another body, which `write` makes in a fresh frame."""
    frame = Frame(record.workload, handles_of(block, record.workload, function), has_init=False)
    return frame.in_place_of(block, write(frame))
