"""Layer norm, GELU, SiLU and hard swish, where an exporter wrote them out as arithmetic."""

import math
from typing import Any

import numpy as np

from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    dtype_of,
    integers,
    is_constant,
    is_sized,
    operator_of,
    scalar_of,
    sizes_of,
)

op = relax.op


def recognise(graph: Graph, call: Any) -> Any:
    operator = operator_of(call)
    if operator not in ("multiply", "divide", "add") or not is_sized(call):
        return None
    if dtype_of(call) != "float32":
        return None
    for idiom in (_standardised, _scaled_or_shifted, _gated, _hard_swish):
        result = idiom(graph, call)
        if result is not None and sizes_of(result.args[0]) == sizes_of(call):
            return result
    return None


def _standardised(graph: Graph, call: Any) -> Any:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon), along the last axis."""
    if operator_of(call) != "divide":
        return None
    centred, root = graph.producer(call.args[0], "subtract"), graph.producer(call.args[1], "sqrt")
    if (
        centred is None
        or root is None
        or not _same(_row_mean(graph, centred.args[1]), centred.args[0])
    ):
        return None
    variance, epsilon = _plus_scalar(graph, root.args[0])
    squares = _row_mean(graph, variance)
    if squares is None:
        return None
    factor, terms = _product(graph, squares, leaves=[call.args[0]])
    length = sizes_of(call)[-1]
    if factor != 1 or not _are(terms, call.args[0], 2) or not isinstance(length, int):
        return None
    ones = np.ones(length, np.float32)
    return op.nn.layer_norm(centred.args[0], constant(ones), constant(ones * 0), [-1], epsilon)


def _scaled_or_shifted(graph: Graph, call: Any) -> Any:
    """The weight, and then the bias, that follow a bare layer norm."""
    if operator_of(call) == "divide":
        return None
    for x, other in (call.args, list(call.args)[::-1]):
        norm = graph.sole_producer(x, "nn.layer_norm")
        if (
            norm is None
            or sizes_of(other) != sizes_of(norm.args[1])
            or not _is_all(norm.args[2], 0)
        ):
            continue
        axes, (source, weight, bias) = integers(norm.attrs.axes), norm.args
        if axes != (-1,) or not (norm.attrs.scale and norm.attrs.center):
            continue
        if operator_of(call) == "add":
            return op.nn.layer_norm(source, weight, other, [-1], norm.attrs.epsilon)
        if _is_all(weight, 1):
            return op.nn.layer_norm(source, other, bias, [-1], norm.attrs.epsilon)
    return None


def _gated(graph: Graph, call: Any) -> Any:
    """x sigmoid(x), x/2 (1 + erf(x/√2)) and its approximation by tanh, in any order of factors."""
    if operator_of(call) == "add":
        return None
    for x, gate in _gate_candidates(graph, call):
        factor, terms = _product_of_call(graph, call, leaves=[x, gate])
        if len(terms) != 2 or not all(any(_same(t, leaf) for t in terms) for leaf in (x, gate)):
            continue
        if graph.producer(gate, "sigmoid") is not None:
            return op.nn.silu(x) if factor == 1 else None
        curve = graph.definition(_plus_scalar(graph, gate)[0])
        if not _close(factor, 0.5):
            continue
        if operator_of(curve) == "erf" and _is_power(graph, curve.args[0], x, math.sqrt(0.5), 1):
            return op.nn.gelu(x)
        if operator_of(curve) == "tanh" and _is_gelu_cubic(graph, curve.args[0], x):
            return op.nn.gelu_tanh(x)
    return None


def _hard_swish(graph: Graph, call: Any) -> Any:
    """x clip(x + 3, 0, 6) / 6, in the form that ONNX's own operator gives."""
    factor, terms = (1, []) if operator_of(call) == "add" else _product_of_call(graph, call, [])
    if len(terms) != 2 or not _close(factor, 1 / 6):
        return None
    for x, gate in (terms, terms[::-1]):
        if (clip := graph.producer(gate, "clip", "nn.relu6")) is None:
            continue
        shifted, offset = _plus_scalar(graph, clip.args[0])
        is_relu6 = list(map(scalar_of, clip.args[1:])) in ([], [0, 6])
        if is_relu6 and offset == 3 and _same(shifted, x):
            slope = graph.emit(op.multiply(x, constant(1 / 6, "float32")))
            line = graph.emit(op.add(slope, constant(0.5, "float32")))
            return op.multiply(x, graph.emit(op.clip(line, 0.0, 1.0)))
    return None


def _gate_candidates(graph: Graph, call: Any) -> list[tuple[Any, Any]]:
    """Pairs (x, gate) among the factors of `call`, two levels down."""
    factors = list(call.args)
    for argument in call.args:
        if (inner := graph.producer(argument, "multiply", "divide")) is not None:
            factors += inner.args
    pairs = []
    for gate in factors:
        if (sigmoid := graph.producer(gate, "sigmoid")) is not None:
            pairs.append((sigmoid.args[0], gate))
        curve, offset = _plus_scalar(graph, gate)
        if offset == 1 and graph.producer(curve, "erf", "tanh") is not None:
            pairs += [(x, gate) for x in factors if scalar_of(x) is None and not _same(x, gate)]
    return pairs


def _is_gelu_cubic(graph: Graph, expr: Any, x: Any) -> bool:
    """√(2/π) (x + 0.044715 x³)"""
    factor, terms = _product(graph, expr, leaves=[x])
    inner = graph.producer(terms[0], "add") if len(terms) == 1 else None
    if inner is None or not _close(factor, math.sqrt(2 / math.pi)):
        return False
    orders = (inner.args, list(inner.args)[::-1])
    return any(_same(a, x) and _is_power(graph, b, x, 0.044715, 3) for a, b in orders)


def _is_power(graph: Graph, expr: Any, x: Any, factor: float, exponent: int) -> bool:
    found, terms = _product(graph, expr, leaves=[x])
    return _close(found, factor) and _are(terms, x, exponent)


def _product(graph: Graph, expr: Any, leaves: list[Any], depth: int = 0) -> tuple[float, list[Any]]:
    """`expr` as a number times other factors; `leaves` are not taken apart."""
    if (number := scalar_of(expr)) is not None:
        return number, []
    call = graph.producer(expr, "multiply", "divide", "power")
    if call is None or depth > 3 or any(_same(expr, leaf) for leaf in leaves):
        return 1, [expr]
    factor, terms = _product_of_call(graph, call, leaves, depth + 1)
    return (factor, terms) if terms else (1, [expr])


def _product_of_call(
    graph: Graph, call: Any, leaves: list[Any], depth: int = 0
) -> tuple[float, list[Any]]:
    (factor, terms), number = _product(graph, call.args[0], leaves, depth), scalar_of(call.args[1])
    if operator_of(call) == "multiply":
        other, more = _product(graph, call.args[1], leaves, depth)
        return factor * other, terms + more
    if operator_of(call) == "divide" and number:
        return factor / number, terms
    if operator_of(call) == "power" and number in (2, 3):
        return factor**number, terms * int(number)
    return 1, []


def _plus_scalar(graph: Graph, expr: Any) -> tuple[Any, float | None]:
    if (call := graph.producer(expr, "add")) is not None:
        for x, other in (call.args, list(call.args)[::-1]):
            if (number := scalar_of(other)) is not None:
                return x, number
    return None, None


def _row_mean(graph: Graph, expr: Any) -> Any:
    """The tensor of whose rows `expr` holds the means."""
    call = graph.producer(expr, "mean")
    if call is None or not call.attrs.keepdims or call.attrs.axis is None:
        return None
    return call.args[0] if integers(call.attrs.axis) in ((-1,), (call.ty.ndim - 1,)) else None


def _is_all(expr: Any, number: float) -> bool:
    return is_constant(expr) and bool((array_of(expr) == number).all())


def _are(terms: list[Any], x: Any, count: int) -> bool:
    return len(terms) == count and all(_same(term, x) for term in terms)


def _same(a: Any, b: Any) -> bool:
    return a is not None and a.same_as(b)


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)
