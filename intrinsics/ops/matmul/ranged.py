"""A batch of matrix products, some of whose sizes are known only to lie in a range."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...library.products import ceil_div, kernel_name
from ...target.cpu import Cpu, resolve_target
from ...tvm_ir import nodes
from ...tvm_ir.codegen import Target
from ...tvm_ir.nodes import Expr, PrimFunc, te
from ..plan import Epilogue, MatMulSpec, Plan, RangedMatMulSpec
from ..ranged import either, tensorized, usual, variables_for
from .plan import choose_kernel, pack_operands
from .problem import LONGEST_INTEGER_SUM, Panels, read_sizes


@dataclass(frozen=True)
class _Choice:
    kernel: str
    dtype: str  # of the result
    panels: Panels | None
    block: tuple[int, int]
    is_by_rows: bool  # each row is a call of its own


def plan_ranged_matmul(spec: RangedMatMulSpec, target: Target) -> Plan:
    """One row, as a decoder has at each step, goes to the kernel for vectors."""
    cpu, extents = resolve_target(target), (spec.batch, spec.m, spec.n, spec.k)
    if spec.a_dtype != "float32" and isinstance(spec.k, range) and spec.k[-1] > LONGEST_INTEGER_SUM:
        raise ValueError(f"a sum of over {LONGEST_INTEGER_SUM} 8-bit products may overflow int32")
    sizes = _, m, _, k = variables_for(extents)

    def function(choice: _Choice, rows: int | range) -> PrimFunc:
        own = (spec.batch, rows, *extents[2:])
        return tensorized(partial(_arrange, spec, choice), own, sizes, choice.kernel, cpu.target)

    choice = _choose(spec, cpu, usual(spec.m))
    main, kernels = function(choice, spec.m), [choice.kernel]
    if isinstance(spec.m, range) and 1 in spec.m and (single := _choose(spec, cpu, 1)).is_by_rows:
        main = either(m > 1, main, function(single, 1))
        kernels.append(single.kernel)
    if isinstance(spec.k, range) and 0 in spec.k:
        main = either(k > 0, main, _define(spec, choice, sizes, has_terms=False))
    like = _at_usual_sizes(spec, usual(spec.m))

    def pack(b: np.ndarray, bias: np.ndarray | None) -> list[np.ndarray]:
        return pack_operands(like, read_sizes(like), choice.panels, b, bias)

    return Plan(nodes.Schedule(main), pack, tuple(kernels))


def _at_usual_sizes(spec: RangedMatMulSpec, m: int) -> MatMulSpec:
    batch, n, k = usual(spec.batch), max(usual(spec.n), 2), usual(spec.k)
    b_shape = (batch, n, k) if spec.b_is_transposed else (batch, k, n)
    dtypes = spec.a_dtype, spec.b_dtype
    layout = spec.b_is_constant, spec.b_is_transposed
    return MatMulSpec(
        (batch, m, k), b_shape, *layout, *dtypes, spec.epilogue, spec.b_has_seven_bits
    )


def _choose(spec: RangedMatMulSpec, cpu: Cpu, m: int) -> _Choice:
    like = _at_usual_sizes(spec, m)
    sizes = read_sizes(like)
    family, panels, product, (rows, columns) = choose_kernel(like, cpu, sizes.batch[0], m, sizes)
    block = ceil_div(rows, product.tile_rows) * product.tile_rows, columns
    kernel = kernel_name(
        family, panels is not None, spec.epilogue.addends, spec.epilogue.activation
    )
    return _Choice(kernel, sizes.dtype, panels, block, family == "gemv_f32")


def _arrange(
    spec: RangedMatMulSpec, choice: _Choice, sizes: Sequence[int | Expr]
) -> tuple[nodes.Schedule, nodes.LoopRV]:
    sch = nodes.Schedule(_define(spec, choice, sizes))
    batch, rows, columns = sch.get_loops(sch.get_sblock("c"))[:3]
    row_blocks, inner_rows = sch.split(rows, [None, 1 if choice.is_by_rows else choice.block[0]])
    column_blocks, inner_columns = sch.split(columns, [None, choice.block[1]])
    sch.reorder(column_blocks, row_blocks, inner_rows)
    if spec.epilogue != Epilogue():
        sch.compute_at(sch.get_sblock("sums"), inner_columns)
    sch.parallel(sch.fuse(batch, column_blocks, row_blocks))
    return sch, inner_rows


def _define(
    spec: RangedMatMulSpec, choice: _Choice, sizes: Sequence[int | Expr], has_terms: bool = True
) -> PrimFunc:
    (batch, m, n, k), panels, epilogue, dtype = sizes, choice.panels, spec.epilogue, choice.dtype
    a, r = te.placeholder((batch, m, k), spec.a_dtype, "a"), te.reduce_axis((0, k), "r")
    if panels:
        like = read_sizes(_at_usual_sizes(spec, 1))
        b = te.placeholder(panels.shape(like), panels.dtype, "b")
    else:
        b = te.placeholder(
            (batch, n, k) if spec.b_is_transposed else (batch, k, n), spec.b_dtype, "b"
        )
    bias, residual = (
        te.placeholder((n,), dtype, "bias"),
        te.placeholder((batch, m, n), dtype, "residual"),
    )

    def summed(h: Expr, i: Expr, j: Expr) -> Expr:
        inner = panels.indices(r, j) if panels else (j, r) if spec.b_is_transposed else (r, j)
        return te.sum(a[h, i, r].astype(dtype) * b(h, *inner).astype(dtype), axis=r)

    def element(h: Expr, i: Expr, j: Expr) -> Expr:
        addends = epilogue.present(bias[j], residual[h, i, j])
        total = sums[h, i, j] if has_terms else nodes.const(0, dtype)
        return epilogue.applied(total, addends)

    is_plain = has_terms and epilogue == Epilogue()
    sums = te.compute((batch, m, n), summed, "c" if is_plain else "sums")
    c = sums if is_plain else te.compute((batch, m, n), element, "c" if has_terms else "empty")
    operands = [a, b, *epilogue.present(bias, residual), c]
    return te.create_prim_func(operands, "int64")
