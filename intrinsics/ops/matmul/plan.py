"""The choice of kernel for a matrix product, and the schedule around it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...library.products import (
    DEPTH,
    INTEGER_FAMILIES,
    SEVEN_BIT_FAMILIES,
    ceil_div,
    kernel_name,
    scaled_name,
)
from ...library.tiles import SEVEN_BIT_TILES, integer_tiles_for, tiles_for
from ...schedule.api import tensorize
from ...target.caches import cache_sizes
from ...target.cpu import Cpu, resolve_target
from ...tvm_ir import nodes
from ..plan import Epilogue, MatMulSpec, Plan
from .blocks import Product, gemm_block, gemv_block
from .problem import Panels, Sizes, define, read_sizes

_GEMV_PANELS = 4  # as many as the kernel streams at once
_GEMV_RUN = 1024  # floats: a page of each row of an unpacked matrix, for the hardware prefetcher


def plan_matmul(spec: MatMulSpec, target: Any = None) -> Plan:
    """Raises `ValueError` for shapes or types that cannot be multiplied."""
    cpu, sizes = resolve_target(target), read_sizes(spec)
    # The last axes of the batch, where they share one `b`, are only more rows.
    b_batch = (1,) * (len(sizes.batch) - len(sizes.b_batch)) + sizes.b_batch
    kept = max((axis + 1 for axis, size in enumerate(b_batch) if size > 1), default=0)
    batch, m = math.prod(sizes.batch[:kept]), math.prod(sizes.batch[kept:]) * sizes.m
    family, panels, product, block = choose_kernel(spec, cpu, batch, m, sizes)

    sch = nodes.Schedule(define(spec, sizes, panels))
    loops = _output_loops(sch, sizes)
    rows, columns = loops[kept:-1], loops[-1]
    row_blocks, inner_rows = sch.split(sch.fuse(*rows), [None, block[0]])
    column_blocks, inner_columns = sch.split(columns, [None, block[1]])
    # Blocks that share their columns follow one another, while those are in cache.
    sch.reorder(column_blocks, row_blocks, inner_rows)
    if spec.epilogue != Epilogue() or spec.scaling:
        sch.compute_at(sch.get_sblock("sums"), inner_columns)
    if product.is_parallel:
        sch.parallel(sch.fuse(*loops[:kept], column_blocks, row_blocks))
    suffixes = spec.epilogue.addends, spec.epilogue.activation
    if spec.scaling:
        name = scaled_name(family, spec.scaling.name, *suffixes)
    else:
        name = kernel_name(family, panels is not None, *suffixes)
    tensorize(sch, inner_rows, name, target=cpu.target)
    return Plan(sch, partial(pack_operands, spec, sizes, panels), (name,))


def choose_kernel(
    spec: MatMulSpec, cpu: Cpu, batch: int, m: int, sizes: Sizes
) -> tuple[str, Panels | None, Product, tuple[int, int]]:
    """The kernel family, the layout of a constant `b`, and the rows and columns of a block."""
    n, k = sizes.n, sizes.k
    is_packed = spec.b_is_constant and sizes.has_columns
    if sizes.dtype == "int32":
        families, variant = INTEGER_FAMILIES, integer_tiles_for(cpu)
        narrow = integer_tiles_for(cpu, SEVEN_BIT_TILES)
        if is_packed and spec.b_has_seven_bits and narrow != variant:
            families, variant = SEVEN_BIT_FAMILIES, narrow
        product = Product(batch, m, n, k, variant.rows, variant.columns)
        panels = Panels(variant.columns, variant.packed_dtype, variant.group)
        block = gemm_block(product, cache_sizes(cpu), 4 * ceil_div(k, variant.group))
        return families[spec.a_dtype], panels if is_packed else None, product, block
    tiles = tiles_for(cpu)
    product = Product(batch, m, n, k, tiles.rows, tiles.columns)
    packed = Panels(tiles.columns) if is_packed else None
    if n == 1:  # the operands change places: `b` is the vector, and `a` a transposed matrix
        product = replace(product, m=1, n=m)
        return "gemv_f32", None, product, (min(gemv_block(product, tiles.columns), m), 1)
    if m == 1:
        is_by_rows = not is_packed and not spec.b_is_transposed
        granule = _GEMV_RUN if is_by_rows else _GEMV_PANELS * tiles.columns
        return "gemv_f32", packed, product, (1, gemv_block(product, granule))
    block = gemm_block(product, cache_sizes(cpu), 4 * min(k, DEPTH))
    return "gemm_f32", packed, product, block


def _output_loops(sch: Any, sizes: Sizes) -> list[Any]:
    """The loops over the batch, the rows and the columns; of length 1 where the result has none."""
    block = sch.get_sblock("c")
    if not sizes.output_shape:
        outermost = sch.add_unit_loop([*sch.get_loops(block), block][0])
        return [sch.add_unit_loop(outermost), outermost]
    loops = list(sch.get_loops(block))[: len(sizes.output_shape)]
    if not sizes.has_rows:
        loops[-1:] = sch.split(loops[-1], [1, None])
    if not sizes.has_columns:
        loops[-1:] = sch.split(loops[-1], [None, 1])
    return loops


def pack_operands(
    spec: MatMulSpec, sizes: Sizes, panels: Panels | None, b: np.ndarray, bias: np.ndarray | None
) -> list[np.ndarray]:
    if panels:
        b = panels.pack(np.swapaxes(b, -1, -2) if spec.b_is_transposed else b, sizes)
    if bias is None:
        return [b]
    return [b, np.broadcast_to(np.ravel(bias), sizes.n).astype(sizes.dtype, order="C")]
