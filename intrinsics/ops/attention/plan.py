"""The schedule around the attention kernel: one call for each block of a head's queries."""

import math
from collections.abc import Sequence
from functools import partial

from ...library.attention import TEAM, Formula, Read, kernel_name
from ...library.products import ceil_div
from ...library.tiles import tiles_for
from ...schedule.api import tensorize
from ...tvm_ir import nodes
from ...tvm_ir.codegen import Target
from ...tvm_ir.nodes import Expr, te
from ..plan import AttentionSpec, Plan
from ..ranged import tensorized, usual, variables_for

_PARALLEL_WORK = 1 << 17  # multiply-adds; less does not repay waking a thread
# Each block of a causal head is a call site of its own, and each site is checked.
_CAUSAL_BLOCKS = 4
_LEAST_TASKS = 24  # for the threads to share


def plan_attention(spec: AttentionSpec, target: Target) -> Plan:
    """Its function is `main(q, k, v, [mask], out)`."""
    extents = spec.batch, spec.queries, spec.keys
    if isinstance(spec.keys, range) and 0 in spec.keys:
        raise ValueError("there may be no keys")
    kernel = kernel_name(spec.causal is not None, spec.mask is not None)
    arrange = partial(_arrange, spec, _block(spec, tiles_for(target).queries))
    sizes = variables_for(extents)
    if all(isinstance(size, int) for size in sizes):
        sch, loop = arrange(sizes)
        tensorize(sch, loop, kernel, target=target, tails="error")
    else:
        sch = nodes.Schedule(tensorized(arrange, extents, sizes, kernel, target))
    return Plan(sch, lambda weight, bias: [], (kernel,))


def _block(spec: AttentionSpec, tile: int) -> int:
    queries = usual(spec.queries)
    if spec.causal is not None:
        return ceil_div(queries, tile * _CAUSAL_BLOCKS) * tile
    blocks = ceil_div(_LEAST_TASKS, usual(spec.batch) * spec.heads)
    return min(ceil_div(queries, tile * blocks) * tile, TEAM)


def _arrange(
    spec: AttentionSpec, block: int, sizes: Sequence[int | Expr]
) -> tuple[nodes.Schedule, nodes.LoopRV]:
    sch = nodes.Schedule(_define(spec, *sizes))
    *earlier, last = sch.get_child_blocks(sch.get_sblock("root"))
    batch, heads, queries, _ = _swapped(sch.get_loops(last), "o" in spec.interleaved)
    blocks, tile, rows = sch.split(queries, [None, 1, block])
    sch.reorder(batch, heads, blocks, tile, rows)
    for stage in reversed(earlier):
        sch.compute_at(stage, tile, preserve_unit_loops=True)
    scores = spec.heads * math.prod(map(usual, (spec.batch, spec.queries, spec.keys)))
    if scores * (spec.depth + spec.width) >= _PARALLEL_WORK:
        sch.parallel(sch.fuse(batch, heads, blocks))
    return sch, tile


def _swapped(items: Sequence[Expr], is_interleaved: bool) -> tuple[Expr, ...]:
    """From (batch, head, row, column) to the order in memory, or back."""
    batch, first, second, column = items
    return (batch, second, first, column) if is_interleaved else tuple(items)


def _define(spec: AttentionSpec, batch: Expr, queries: Expr, keys: Expr) -> nodes.PrimFunc:
    operands = []

    def operand(name: str, heads: int, rows: Expr, columns: int) -> Read:
        is_interleaved, share = name in spec.interleaved, spec.heads // heads
        tensor = te.placeholder(_swapped((batch, heads, rows, columns), is_interleaved), name=name)
        operands.append(tensor)
        return lambda b, h, i, c: tensor(*_swapped((b, h // share, i, c), is_interleaved))

    def mask(varies: Sequence[bool]) -> Read:
        shape = [n if own else 1 for n, own in zip((batch, spec.heads, queries), varies)]
        tensor = te.placeholder((*shape, keys), name="mask")
        operands.append(tensor)
        return lambda *at: tensor(*(i if own else 0 for i, own in zip(at, varies)), at[-1])

    formula = Formula(
        q=operand("q", spec.heads, queries, spec.depth),
        k=operand("k", spec.key_heads, keys, spec.depth),
        v=operand("v", spec.key_heads, keys, spec.width),
        mask=None if spec.mask is None else mask(spec.mask),
        reach={None: None, "top_left": 0, "bottom_right": keys - queries}[spec.causal],
        scale=nodes.const(spec.scale, "float32"),
        least_total=nodes.const(float(spec.zeroes_empty_rows), "float32"),
    )
    rows, is_interleaved = (batch, spec.heads, queries), "o" in spec.interleaved
    element = formula.stages(rows, keys, spec.depth, spec.width)
    shape = _swapped((*rows, spec.width), is_interleaved)
    o = te.compute(shape, lambda *at: element(*_swapped(at, is_interleaved)), name="o")
    is_fixed = all(isinstance(size, int) for size in (batch, queries, keys))
    return te.create_prim_func([*operands, o], None if is_fixed else "int64")
