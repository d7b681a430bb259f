"""Bringing a graph to the form that the patterns expect, and working out what is constant."""

import math
from typing import Any

from ...tvm_ir import nodes
from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax import passes
from ...tvm_ir.relax.rewriting import Graph, Rule, is_partition, operators_in, rewrite
from ...tvm_ir.relax.tensors import (
    constant,
    dtype_of,
    integers,
    is_sized,
    is_static,
    name_of,
    operator_of,
    scalar_of,
    sizes_of,
)
from . import convolutions, scales
from .attention import gather_attention, written_out
from .folding import fold, has_constant_call
from .idioms import recognise
from .layout import permute, reshape

op = relax.op


def simplify(module: Any) -> Any:
    """Partitions that were made for another back end are undone, to be found again as ours."""
    module = passes.as_dataflow(module)
    module = rewrite(module, recognise, inline=is_partition)
    module = rewrite(module, _simplified)
    if any(map(has_constant_call, module.functions.values())):
        module = rewrite(passes.with_constants_folded(module), _simplified)
    return rewrite(module, gather_attention) if "nn.softmax" in operators_in(module) else module


def _simplified(graph: Graph, value: Any) -> Any:
    if isinstance(value, relax.TupleGetItem):
        return _item(graph, value)
    if not operator_of(value) or not is_sized(value):
        return None
    if (folded := fold(value)) is not None:
        return folded
    if (moved := convolutions.behind_one_row(graph, value)) is not None:
        return moved
    rule = _RULES.get(operator_of(value))
    return None if rule is None else rule(graph, value)


def _item(graph: Graph, item: Any) -> Any:
    whole = graph.definition(item.tuple_value)
    if isinstance(whole, relax.Tuple):
        return whole.fields[item.index]
    if operator_of(whole) == "split" and is_static(whole):
        return _part(graph, whole, item.index)
    if item.index == 0 and operator_of(whole) == "nn.dropout":
        return whole.args[0]
    if item.index == 0 and operator_of(whole) == "nn.batch_norm" and is_sized(whole):
        graph.name = name_of(whole)
        return None if whole.attrs.training else scales.batch_norm(graph, whole)
    return None


def _part(graph: Graph, split: Any, index: int) -> Any:
    """As a slice, which fuses with what reads it and can follow a change of layout."""
    axis, graph.name = int(split.attrs.axis) % split.args[0].ty.ndim, name_of(split)
    sizes = [int(part.shape[axis]) for part in split.ty.fields]
    return op.strided_slice(split.args[0], [axis], [sum(sizes[:index])], [sum(sizes[: index + 1])])


def _reshape(graph: Graph, call: Any) -> Any:
    return reshape(graph, call.args[0], sizes_of(call))


def _identity(graph: Graph, call: Any) -> Any:
    x = call.args[0]
    return x if (sizes_of(x), dtype_of(x)) == (sizes_of(call), dtype_of(call)) else None


def _permute(graph: Graph, call: Any) -> Any:
    rank = len(sizes_of(call))
    axes = range(rank)[::-1] if call.attrs.axes is None else integers(call.attrs.axes)
    return permute(graph, call.args[0], [axis % rank for axis in axes])


def _add(graph: Graph, call: Any) -> Any:
    """The operand that nothing else needs goes first: a pattern tries only one order that fits."""
    first, second = call.args
    if (unfused := _with_scaled_sums_rounded(graph, call)) is not None:
        return unfused
    if graph.use_counts.get(first, 1) > 1 and graph.use_counts.get(second) == 1:
        return op.add(second, first)
    return scales.merge_biases(graph, call)


def _with_scaled_sums_rounded(graph: Graph, call: relax.Call) -> relax.Call | None:
    """`float(sums) * scale + bias` with two roundings, as the model says, and not an FMA's one.

    The next layer quantises the result, and one value that rounds the other way there changes all
    later layers. A zero that is read from memory takes the FMA, and no compiler can drop it.
    """

    def is_scaled_sum(x: Expr) -> bool:
        product = graph.producer(x, "multiply")
        casts = [] if product is None else [graph.producer(a, "astype") for a in product.args]
        return any(cast is not None and dtype_of(cast.args[0]) == "int32" for cast in casts)

    if dtype_of(call) != "float32" or any(scalar_of(x) == 0 for x in call.args):
        return None
    if not sizes_of(call) or not any(map(is_scaled_sum, call.args)):
        return None
    zero = constant([0], "float32")
    return op.add(*(graph.emit(op.add(x, zero)) if is_scaled_sum(x) else x for x in call.args))


def _matmul(graph: Graph, call: Any) -> Any:
    """With a vector as a matrix of one row or column."""
    (a, b), ranks = call.args, [len(sizes_of(operand)) for operand in call.args]
    if min(ranks) > 1:
        return None
    a = reshape(graph, a, (1, *sizes_of(a))) if ranks[0] == 1 else a
    b = reshape(graph, b, (*sizes_of(b), 1)) if ranks[1] == 1 else b
    return reshape(graph, graph.emit(op.matmul(a, b, dtype_of(call))), sizes_of(call))


def _power(graph: Graph, call: Any) -> Any:
    """Common exponents without `pow`, which is a scalar call of libm."""
    x, exponent = call.args[0], scalar_of(call.args[1])
    if sizes_of(x) != sizes_of(call) or dtype_of(x) != "float32":
        return None
    if exponent in (2, 3):
        square = graph.emit(op.multiply(x, x))
        return square if exponent == 2 else op.multiply(square, x)
    if exponent in (0.5, 0.75):  # the second is local response normalisation's
        is_lowest = graph.emit(op.equal(x, constant(-math.inf, "float32")))  # `pow` gives inf
        base = graph.emit(op.where(is_lowest, constant(math.inf, "float32"), x))
        root = graph.emit(op.sqrt(base))
        return root if exponent == 0.5 else op.multiply(root, graph.emit(op.sqrt(root)))
    return x if exponent == 1 else None


def _max_pool(graph: Graph, call: relax.Call) -> Expr | None:
    """Of a dequantised image, on its bytes. Each window must hold some of the image."""
    steps: list[relax.Call] = []
    x = call.args[0]
    while (step := graph.producer(x, "multiply", "subtract")) is not None:
        number = scalar_of(step.args[1])
        least = 0 if operator_of(step) == "multiply" else -math.inf
        if number is None or not least < number < math.inf or sizes_of(step.args[0]) != sizes_of(x):
            return None
        steps, x = [step, *steps], step.args[0]
    cast, attrs = graph.producer(x, "astype"), call.attrs
    if cast is None or dtype_of(cast.args[0]) not in ("int8", "uint8") or dtype_of(x) != "float32":
        return None
    is_padded_little = max(integers(attrs.padding)) < min(integers(attrs.pool_size))
    if not is_padded_little or attrs.ceil_mode or integers(attrs.dilation) != (1, 1):
        return None
    y = graph.emit(nodes.Call(call.op, [cast.args[0]], attrs))
    for step in (cast, *steps):
        y = graph.emit(nodes.Call(step.op, [y, *step.args[1:]], step.attrs))
    return y


_RULES: dict[str, Rule] = {
    **convolutions.RULES,
    **scales.RULES,
    **dict.fromkeys(("reshape", "squeeze", "expand_dims", "flatten"), _reshape),
    **dict.fromkeys(("astype", "broadcast_to"), _identity),
    **dict.fromkeys(("nn.attention", "nn.attention_bias"), written_out),
    "add": _add,
    "matmul": _matmul,
    "nn.max_pool2d": _max_pool,
    "nn.relu6": lambda graph, call: op.clip(call.args[0], 0.0, 6.0),
    "permute_dims": _permute,
    "power": _power,
}
