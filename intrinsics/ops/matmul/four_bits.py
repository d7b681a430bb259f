"""A product whose constant `b` has 4 bits, and stays packed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ...library.four_bits import FourBits
from ...library.products import ceil_div, kernel_name
from ...library.tiles import IntegerTiles, Tiles, nibble_tiles_for, tiles_for
from ...schedule.api import tensorize
from ...target.caches import cache_sizes
from ...target.cpu import Cpu, resolve_target
from ...tuning.loops import schedule_block
from ...tvm_ir import nodes
from ...tvm_ir.codegen import Target
from ...tvm_ir.nodes import Expr, te
from ..plan import Epilogue, FourBitSpec, Plan
from ..ranged import either, tensorized, usual, variables_for
from .blocks import Product, gemm_block, gemv_block

_FEW_ROWS = 3  # so many take less time one by one than the weights take to widen in memory
_LEAST_PANELS = 4
_REPLACED = ("by_block", "sums")


def panel_width(spec: FourBitSpec, target: Target) -> int:
    return _tiles(spec, target).columns


def plan_four_bits(spec: FourBitSpec, target: Target) -> Plan:
    """Its function is `main(a, codes, zeros, scales, [bias], [residual], out)`."""
    cpu, sizes = resolve_target(target), variables_for(spec.rows)
    m = math.prod(map(usual, spec.rows))
    kernel, arrange = _kernel(spec, m), partial(_arrange, spec, cpu, m)
    if all(isinstance(size, int) for size in sizes):
        sch, loop = arrange(sizes)
        tensorize(sch, loop, kernel, target=cpu, tails="error")
        return Plan(sch, lambda weight, bias: [], (kernel,))
    main, kernels = tensorized(arrange, spec.rows, sizes, kernel, cpu.target), [kernel]
    if (single := _kernel(spec, 1)) != kernel:  # for a decoder's steps
        few = tensorized(partial(_arrange, spec, cpu, 1), [1], sizes, single, cpu.target)
        main = either(sizes[0] > _FEW_ROWS, main, few)
        kernels.append(single)
    return Plan(nodes.Schedule(main), lambda weight, bias: [], tuple(kernels))


def _tiles(spec: FourBitSpec, target: Target) -> Tiles | IntegerTiles:
    return nibble_tiles_for(target) if spec.rounds_a else tiles_for(target)


def _kernel(spec: FourBitSpec, m: int) -> str:
    family = "gemm_s8q4" if spec.rounds_a else "gemm_f32q4" if m > _FEW_ROWS else "gemv_f32q4"
    return kernel_name(family, False, spec.epilogue.addends, spec.epilogue.activation)


def _block(spec: FourBitSpec, cpu: Cpu, product: Product) -> tuple[int, int]:
    if product.m <= _FEW_ROWS:
        columns = gemv_block(product, _LEAST_PANELS * product.tile_columns)
        return product.m if spec.rounds_a else 1, columns
    if spec.rounds_a:
        return gemm_block(product, cache_sizes(cpu), spec.k)
    # Each block of rows would widen the weights again, so few are cut.
    tall = replace(product, tile_rows=4 * product.tile_rows)
    return gemm_block(tall, cache_sizes(cpu), 4 * spec.k)


def _arrange(
    spec: FourBitSpec, cpu: Cpu, m: int, sizes: Sequence[int | Expr]
) -> tuple[nodes.Schedule, nodes.LoopRV]:
    tiles = _tiles(spec, cpu)
    product = Product(1, m, spec.n, spec.k, tiles.rows, tiles.columns)
    block = _block(spec, cpu, product)
    sch = nodes.Schedule(_define(spec, sizes, tiles.columns))
    *earlier, last = sch.get_child_blocks(sch.get_sblock("root"))
    loops = list(sch.get_loops(last))
    if not sizes:
        loops[:1] = sch.split(loops[0], [1, None])
    *rows, columns = loops[: max(len(sizes), 1) + 1]
    row_blocks, tile, inner_rows = sch.split(sch.fuse(*rows), [None, 1, block[0]])
    column_blocks, inner_columns = sch.split(columns, [None, block[1]])
    sch.reorder(column_blocks, row_blocks, tile, inner_rows)
    for stage in reversed(earlier):
        if sch.get(stage).name_hint in _REPLACED:
            sch.compute_at(stage, inner_columns)
        else:
            schedule_block(sch, stage, tiles.lanes)
    if product.is_parallel:
        sch.parallel(sch.fuse(column_blocks, row_blocks))
    return sch, tile


def _define(spec: FourBitSpec, rows: Sequence[int | Expr], width: int) -> nodes.PrimFunc:
    blocks, shape, epilogue = ceil_div(spec.k, spec.block), (*rows, spec.n), spec.epilogue
    a = te.placeholder((*rows, spec.k), name="a")
    weights = FourBits(spec.n, blocks, spec.block, width)
    bias, residual = te.placeholder((spec.n,), name="bias"), te.placeholder(shape, name="residual")
    whole = a
    if spec.k % spec.block:
        whole = te.compute(
            (*rows, blocks * spec.block),
            lambda *at: te.if_then_else(at[-1] < spec.k, a(*at), 0.0),
            name="padded",
        )
    name = "c" if epilogue == Epilogue() else "sums"
    if spec.rounds_a:
        sums = weights.integer_product(*_in_eight_bits(whole, blocks, spec.block), name)
    else:
        sums = te.compute(shape, lambda *at: weights.product(whole, *at), name=name)

    def element(*at: Expr) -> Expr:
        return epilogue.applied(sums(*at), epilogue.present(bias[at[-1]], residual(*at)))

    c = sums if name == "c" else te.compute(shape, element, name="c")
    operands = (
        a,
        weights.codes,
        weights.zeros,
        weights.scales,
        *epilogue.present(bias, residual),
    )
    is_fixed = all(isinstance(size, int) for size in rows)
    return te.create_prim_func([*operands, c], None if is_fixed else "int64")


def _in_eight_bits(a: te.Tensor, blocks: int, block: int) -> tuple[te.Tensor, te.Tensor]:
    """As onnxruntime does it: the largest magnitude of each block becomes 127."""
    rows, r = a.shape[:-1], te.reduce_axis((0, block), "r")

    def rounded(*at: Expr) -> Expr:
        steps = te.nearbyint(a(*at) * inverses(*at[:-1], at[-1] // block))
        return te.max(te.min(steps, 127.0), -127.0).astype("int32").astype("int8")

    def greatest(*at: Expr) -> Expr:
        # The bits of magnitudes have their order, and put a NaN on top, so that it is not lost.
        bits = nodes.reinterpret("int32", a(*at[:-1], at[-1] * block + r))
        return te.max(bits & 0x7FFFFFFF, axis=r)

    def by_block(name: str, formula: Callable[[Expr], Expr]) -> te.Tensor:
        return te.compute(
            largest.shape, lambda *at: formula(nodes.reinterpret("float32", largest(*at))), name
        )

    largest = te.compute((*rows, blocks), greatest, name="largest")
    inverses = by_block("inverses", lambda top: 127.0 / te.max(top, 1e-30))
    a_scales = by_block("a_scales", lambda top: top / 127.0)
    return te.compute(a.shape, rounded, name="rounded"), a_scales
