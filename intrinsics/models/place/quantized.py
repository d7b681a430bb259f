"""Products on 8-bit sums that are scaled in the kernel, and on weights of 4 bits."""

from dataclasses import replace

import numpy as np

from ...ops.matmul.four_bits import panel_width, plan_four_bits
from ...ops.matmul.plan import plan_matmul
from ...ops.matmul.problem import has_seven_bits
from ...ops.plan import Epilogue, FourBitSpec, MatMulSpec, Scaling
from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.sizes import count_of, write_sizes
from ...tvm_ir.relax.tensors import array_of, constant, dtype_of, is_constant, shape_of, sizes_of
from ..passes.four_bits import read_matrix
from ..passes.layout import reshape
from .functions import Lowered, Plans, call_schedule
from .layers import Layer


def lower_scaled_product(graph: Graph, plans: Plans, layer: Layer) -> Lowered:
    """Its `b` is a constant. Raises `NoKernel`."""
    (a, b), shape = layer.anchor.args, shape_of(layer.anchor)
    weights, n = array_of(b), shape[-1]
    if layer.zero is None:
        layer = replace(layer, bias=_by_column(graph, layer.bias, n, "float32"))
    spec = MatMulSpec(
        shape_of(a),
        shape_of(b),
        a_dtype=dtype_of(a),
        b_dtype=dtype_of(b),
        epilogue=layer.epilogue if layer.zero is None else Epilogue(),
        b_has_seven_bits=has_seven_bits(weights),
        scaling=Scaling(layer.zero),
    )
    plan = plans.get(spec, plan_matmul)
    scaling = (
        _by_column(graph, layer.offset, n, "int32"),
        _by_column(graph, layer.scale, n, "float32"),
    )
    addends = spec.epilogue.present(layer.bias, layer.residual)
    arguments = [a, constant(plan.pack(weights, None)[0]), *scaling, *addends]
    result = relax.TensorType(shape, "float32" if layer.zero is None else dtype_of(a))
    return Lowered(call_schedule(graph, plan.schedule, "matmul", arguments, result), plan.kernels)


def lower_four_bit_product(graph: Graph, plans: Plans, layer: Layer) -> Lowered:
    """Raises `NoKernel`."""
    (a, b), shape = layer.anchor.args, sizes_of(layer.anchor)
    weights, rounds_a = read_matrix(graph.definition(b))
    (k, n), m = shape_of(b), count_of(shape[:-1])
    if layer.epilogue.addends:
        layer = replace(layer, bias=_by_column(graph, layer.bias, n, "float32"))
    block = weights.codes.shape[-1]
    spec = FourBitSpec((plans.extent_of(m),), n, k, block, layer.epilogue, rounds_a)
    plan = plans.get(spec, plan_four_bits)
    packed = map(constant, weights.packed(panel_width(spec, plans.cpu)))
    residual = None if layer.residual is None else reshape(graph, layer.residual, (m, n))
    arguments = [reshape(graph, a, (m, k)), *packed, *spec.epilogue.present(layer.bias, residual)]
    result = relax.TensorType(write_sizes((m, n)), "float32")
    y = call_schedule(graph, plan.schedule, "matmul", arguments, result)
    return Lowered(reshape(graph, y, shape), plan.kernels)


def _by_column(graph: Graph, x: Expr | None, n: int, dtype: str) -> Expr:
    """A vector of `n`, from one number or `n`; or zeros."""
    if x is None or is_constant(x):
        return constant(np.broadcast_to(0 if x is None else array_of(x).ravel(), n), dtype)
    flat = reshape(graph, x, [count_of(sizes_of(x))])
    return flat if sizes_of(flat) == (n,) else graph.emit(relax.op.broadcast_to(flat, [n]))
