"""Products and convolutions of symbolic sizes, as one call of a function for their ranges."""

from collections.abc import Sequence
from dataclasses import replace

from ...ops.matmul.problem import has_seven_bits
from ...ops.matmul.ranged import plan_ranged_matmul
from ...ops.plan import RangedMatMulSpec
from ...tvm_ir import nodes
from ...tvm_ir.nodes import Expr, te
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.sizes import Size, count_of, write_sizes
from ...tvm_ir.relax.tensors import array_of, constant, dtype_of, integers, is_constant, sizes_of
from ..passes.layout import TO_NHWC, back_to_channels_first, permute, reshape, swapped_operand
from .functions import Lowered, NoKernel, Plans, call_schedule
from .layers import Layer


def lower_ranged_product(graph: Graph, plans: Plans, layer: Layer) -> Lowered:
    """Raises `NoKernel`."""
    (a, b), shape = layer.anchor.args, sizes_of(layer.anchor)
    (*batch, m, n), k = shape, sizes_of(a)[-1]
    b, is_transposed = swapped_operand(graph, b)
    count = count_of(batch)
    if count_of(sizes_of(b)[:-2]) == 1:  # a batch that shares `b` is only more rows
        count, m = 1, count_of([*batch, m])
    else:
        a, b = (_with_batch(graph, x, batch) for x in (a, b))
    a, b = reshape(graph, a, (count, m, k)), reshape(graph, b, (count, *sizes_of(b)[-2:]))
    is_packed = is_constant(b) and n != 1 and isinstance(k, int)
    spec = RangedMatMulSpec(
        batch=plans.extent_of(count),
        m=plans.extent_of(m),
        n=plans.extent_of(n),
        k=plans.extent_of(k),
        b_is_constant=is_packed,
        b_is_transposed=is_transposed,
        a_dtype=dtype_of(a),
        b_dtype=dtype_of(b),
        epilogue=layer.epilogue,
        b_has_seven_bits=is_packed and dtype_of(b) == "int8" and has_seven_bits(array_of(b)),
    )
    plan = plans.get(spec, plan_ranged_matmul)
    arguments = [a, constant(plan.pack(array_of(b), None)[0]) if is_packed else b]
    if layer.bias is not None:
        arguments.append(reshape(graph, layer.bias, [n]))
    if layer.residual is not None:
        arguments.append(reshape(graph, layer.residual, (count, m, n)))
    result = relax.TensorType(write_sizes((count, m, n)), dtype_of(layer.anchor))
    y = call_schedule(graph, plan.schedule, "matmul", arguments, result)
    return Lowered(reshape(graph, y, shape), plan.kernels)


def _with_batch(graph: Graph, x: Expr, batch: Sequence[Size]) -> Expr:
    if count_of(sizes_of(x)[:-2]) == count_of(batch):
        return x
    return graph.emit(relax.op.broadcast_to(x, write_sizes((*batch, *sizes_of(x)[-2:]))))


def lower_ranged_convolution(graph: Graph, plans: Plans, layer: Layer) -> Lowered:
    """As the product of the image's patches by the filters. Raises `NoKernel`."""
    (x, weight), attrs, shape = layer.anchor.args, layer.anchor.attrs, sizes_of(layer.anchor)
    if attrs.groups != 1:
        raise NoKernel("the kernels for groups need fixed sizes")
    if (attrs.data_layout, attrs.kernel_layout, attrs.out_layout) != ("NCHW", "OIHW", "NCHW"):
        raise NoKernel("its layout is not one that the kernels read")
    (batch, filters, *image), (_, channels, *window) = shape, sizes_of(weight)
    rows, depth = count_of([batch, *image]), count_of([*window, channels])
    patches = permute(graph, x, TO_NHWC)
    if count_of(window) != 1 or set(integers(attrs.strides)) != {1} or any(integers(attrs.padding)):
        sizes = write_sizes([batch, *image, *window, channels])
        call = graph.builder.call_te(_patches, patches, sizes, attrs, primfunc_name_hint="patches")
        patches = graph.emit(call)
    filters_last = reshape(graph, permute(graph, weight, (2, 3, 1, 0)), (depth, filters))
    product = relax.op.matmul(reshape(graph, patches, (rows, depth)), filters_last)
    residual = None if layer.residual is None else permute(graph, layer.residual, TO_NHWC)
    layer = replace(layer, anchor=graph.builder.normalize(product), residual=residual)
    lowered = lower_ranged_product(graph, plans, layer)
    y = reshape(graph, lowered.value, (batch, *image, filters))
    return replace(lowered, value=back_to_channels_first(graph, y, shape))


def _patches(x: te.Tensor, shape: Sequence[Expr], attrs: relax.Attrs) -> te.Tensor:
    steps = list(zip(*map(integers, (attrs.strides, attrs.dilation, attrs.padding))))

    def element(image: Expr, *rest: Expr) -> Expr:
        *at, channel = rest
        row, column = (i * s + j * d - pad for i, j, (s, d, pad) in zip(at, at[2:], steps))
        is_inside = nodes.all_of(row >= 0, row < x.shape[1], column >= 0, column < x.shape[2])
        return nodes.if_then_else(
            is_inside, x[image, row, column, channel], nodes.const(0, x.dtype)
        )

    return te.compute(shape, element, "patches")
