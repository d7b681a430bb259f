"""Bringing attention, however an exporter wrote it, to the one form that `partition` looks for:

    softmax(q @ k * scale + mask) @ v

The scale and the mask may be absent, and `where(isnan(w), 0, w)` may follow the softmax.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.sizes import Sizes, count_of
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    dtype_of,
    is_constant,
    is_sized,
    name_of,
    named,
    operator_of,
    scalar_of,
    sizes_of,
)
from .layout import permute, reshape

op = relax.op
HIDDEN = -1e30  # a score that is so low absorbs whatever is added to it
_SWAP_HEADS = (0, 2, 1, 3)


@dataclass
class _Scores:
    """What lies between the first product and the softmax."""

    shape: Sizes  # in which the masks were added
    scale: float = 1
    # Each is a factor and an addend; or a number, and a condition with the value where it stands.
    masks: list[tuple[float, Expr, bool | None]] = field(default_factory=list)


def gather_attention(graph: Graph, call: Expr) -> Expr | None:
    """A rule for the second product."""
    if operator_of(call) != "matmul" or not is_sized(call) or dtype_of(call) != "float32":
        return None
    weights, v = _through_reshapes(graph, call.args[0]), call.args[1]
    guard = graph.sole_producer(weights, "where")
    if guard is not None and scalar_of(guard.args[1]) != 0:
        return None
    hides_nan = guard is not None and _tests_for_nan(graph, guard)
    weights = weights if guard is None else guard.args[2]
    softmax = graph.producer(weights, "nn.softmax")
    if softmax is None or graph.use_counts.get(weights, 1) != 1 + hides_nan:
        return None
    if softmax.attrs.axis not in (-1, softmax.ty.ndim - 1) or not is_sized(softmax):
        return None
    scores = _Scores(sizes_of(softmax))
    if (first := _first_product(graph, softmax.args[0], scores)) is None:
        return None
    q, k = (_without_factor(graph, x, scores) for x in first.args)
    batch = scores.shape[:-2]
    if any(count_of(sizes_of(x)[:-2]) != count_of(batch) for x in (q, k, v, call)):
        return None
    if sizes_of(call)[-2] != scores.shape[-2] or not 0 < abs(scores.scale) < -HIDDEN:
        return None
    if guard is not None and not hides_nan and not _is_by_row(guard, scores.shape):
        return None
    q, k, v = (reshape(graph, x, (*batch, *sizes_of(x)[-2:])) for x in (q, k, v))
    s = graph.emit(named(op.matmul(q, k), name_of(first)))
    s = s if scores.scale == 1 else graph.emit(op.multiply(s, constant(scores.scale, "float32")))
    s = graph.emit(op.add(s, _mask(graph, scores))) if scores.masks else s
    w, zero = graph.emit(op.nn.softmax(s, -1)), constant(0, "float32")
    w = graph.emit(op.where(graph.emit(op.isnan(w)), zero, w)) if hides_nan else w
    y = graph.emit(op.matmul(w, v))
    if guard is not None and not hides_nan:
        y = graph.emit(op.where(guard.args[0], zero, y))
    return reshape(graph, y, sizes_of(call))


def _through_reshapes(graph: Graph, x: Expr) -> Expr:
    """Before those that only regroup the batch."""
    call = graph.sole_producer(x, "reshape")
    if call is None or not is_sized(call) or sizes_of(call.args[0])[-2:] != sizes_of(x)[-2:]:
        return x
    return call.args[0]


def _tests_for_nan(graph: Graph, guard: relax.Call) -> bool:
    test = graph.sole_producer(guard.args[0], "isnan")
    return test is not None and test.args[0].same_as(guard.args[2])


def _is_by_row(guard: relax.Call, shape: Sizes) -> bool:
    """Whether it zeroes whole rows of the weights, and so may zero those of the result instead."""
    condition, _, weights = guard.args
    return sizes_of(guard) == sizes_of(weights) == shape and sizes_of(condition)[-1:] == (1,)


def _first_product(graph: Graph, x: Expr, scores: _Scores, depth: int = 0) -> relax.Call | None:
    """Follows `x` back, and notes in `scores` what it passes."""
    x = _through_reshapes(graph, x)
    call = graph.sole_producer(x, "matmul", "multiply", "divide", "add", "where")
    if call is None or not is_sized(call) or dtype_of(call.args[1]) != "float32" or depth > 6:
        return None
    if operator_of(call) == "matmul":
        return call
    if operator_of(call) in ("multiply", "divide"):
        inner = _without_factor(graph, x, scores)
        return None if inner.same_as(x) else _first_product(graph, inner, scores, depth + 1)
    if scores.masks and sizes_of(call) != scores.shape:
        return None
    for inner, number, mask, where in _readings(call, scores.scale):
        attempt = _Scores(sizes_of(call), scores.scale, [*scores.masks, (number, mask, where)])
        if sizes_of(inner) != sizes_of(call):
            continue
        if (found := _first_product(graph, inner, attempt, depth + 1)) is not None:
            scores.shape, scores.scale, scores.masks = attempt.shape, attempt.scale, attempt.masks
            return found
    return None


def _readings(call: relax.Call, scale: float) -> list[tuple[Expr, float, Expr, bool | None]]:
    """The ways in which an `add` or a `where` may be a mask on one of its operands."""
    if operator_of(call) == "add":
        return [(x, scale, mask, None) for x, mask in (call.args, list(call.args)[::-1])]
    condition, chosen, otherwise = call.args
    options = (otherwise, scalar_of(chosen), True), (chosen, scalar_of(otherwise), False)
    return [
        (x, number * scale, condition, where)
        for x, number, where in options
        if number is not None and number * scale <= HIDDEN
    ]


def _mask(graph: Graph, scores: _Scores) -> Expr:
    """All the masks as one addend. A choice replaces those before it, as it does the score."""
    total = None
    for number, x, where in reversed(scores.masks):
        with np.errstate(over="ignore"):
            value = constant(number, "float32")
        if where is None:
            addend = x if number == 1 else graph.emit(op.multiply(x, value))
            total = addend if total is None else graph.emit(op.add(total, addend))
            continue
        kept = constant(0, "float32") if total is None else total
        operands = (x, value, kept) if where else (x, kept, value)
        if all(map(is_constant, operands)):
            total = constant(np.where(*map(array_of, operands)))
        else:
            total = graph.emit(op.where(*operands))
    return total


def _without_factor(graph: Graph, x: Expr, scores: _Scores) -> Expr:
    """What `x` is a multiple of. The factor goes into the scale."""
    call = graph.producer(x, "multiply", "divide")
    if call is None or not is_sized(call):
        return x
    divides = operator_of(call) == "divide"
    for inner, factor in (call.args,) if divides else (call.args, list(call.args)[::-1]):
        number = scalar_of(factor)
        if number and math.isfinite(number) and sizes_of(inner) == sizes_of(x):
            scores.scale *= 1 / number if divides else number
            return inner
    return x


def written_out(graph: Graph, call: relax.Call) -> Expr | None:
    """Relax's own `attention`, as products and a softmax."""
    attrs, (q, k, v, *masks) = call.attrs, call.args
    (_, queries, heads, depth), (_, keys, key_heads, _) = sizes_of(q), sizes_of(k)
    if any(dtype_of(x) != "float32" for x in call.args) or attrs.window_size is not None:
        return None
    if heads != key_heads or not isinstance(depth, int):
        return None
    if attrs.causal_mask is not None:
        if not (isinstance(queries, int) and isinstance(keys, int)) or queries > keys:
            return None
        reach = keys - queries if attrs.causal_mask == "BottomRight" else 0
        masks.append(constant(np.where(np.tri(queries, keys, reach), 0, -np.inf), "float32"))
    scale = depth**-0.5 if attrs.scale is None else float(attrs.scale.value)
    s = graph.emit(op.matmul(permute(graph, q, _SWAP_HEADS), permute(graph, k, (0, 2, 3, 1))))
    s = graph.emit(op.multiply(s, constant(scale, "float32")))
    for mask in masks:
        s = graph.emit(op.add(s, mask))
    y = graph.emit(op.matmul(graph.emit(op.nn.softmax(s, -1)), permute(graph, v, _SWAP_HEADS)))
    return permute(graph, y, _SWAP_HEADS)
