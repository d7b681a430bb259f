"""Finding layers with their epilogues, and attention; and merging neighbours into regions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from ...library import ACTIVATIONS
from ...ops.families import BIAS_AXES
from ...tvm_ir import nodes
from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax import passes
from ...tvm_ir.relax.nodes import is_op, wildcard
from ...tvm_ir.relax.rewriting import Graph, bindings_of, is_partition, operators_in, rewrite
from ...tvm_ir.relax.sizes import Sizes
from ...tvm_ir.relax.tensors import (
    dtype_of,
    has_sizes,
    is_constant,
    is_sized,
    is_static,
    name_of,
    operator_of,
    scalar_of,
    sizes_of,
    static_shape,
)

# What may follow a layer: its Relax operator, and how many operands that has beside the layer.
_PARTS = {
    "conv2d": ("nn.conv2d", 1),
    "matmul": ("matmul", 1),
    "bias": ("add", 1),
    "residual": ("add", 1),
    "relu": ("nn.relu", 0),
    "clip": ("clip", 2),
    "gelu": ("nn.gelu", 0),
    "gelu_tanh": ("nn.gelu_tanh", 0),
    "hardswish": ("clip", 0),  # among others
    "sigmoid": ("sigmoid", 0),
    "silu": ("nn.silu", 0),
    # Of an 8-bit product. The fence is the zero that `simplify` adds to keep a rounding.
    "offset": ("add", 1),
    "cast": ("astype", 0),
    "scale": ("multiply", 1),
    "fence": ("add", 1),
    "round": ("round", 0),
    "zero": ("add", 1),
    "narrow": ("astype", 0),
    # Of attention
    "mask": ("add", 1),
    "softmax": ("nn.softmax", 0),
    "guard": ("isnan", 0),  # and a `where`
    "values": ("matmul", 1),
}
_HARDSWISH = {"slope": 1 / 6, "middle": 0.5, "floor": 0, "ceiling": 1}


def partition(module: Any) -> Any:
    """Each match becomes a call of a `Composite` function, whose `region` says where it merged."""
    present = operators_in(module)
    forms = [f for f in _forms() if all(_PARTS[part][0] in present for part in f)]
    module = passes.with_composites(module, list(map(_pattern, forms)))
    if "call_pure_packed" not in present and _can_merge(module):
        module = passes.with_composites_merged(module)
    return rewrite(module, _number_region, inline=lambda function: "Codegen" in function.attrs)


def composite_of(graph: Graph, value: Any) -> Any:
    function = graph.callee(value)
    return function if function is not None and "Composite" in function.attrs else None


def parts_of(composite: Any) -> list[str]:
    """Such as `conv2d`, `bias`, `relu`. Each is a binding; `hardswish` and `guard` are several."""
    return str(composite.attrs["Composite"]).split(".")[1:]


def _forms() -> Iterator[list[str]]:
    """Those that take more come first."""

    def each(*options: Sequence[str | None]) -> list[list[str]]:
        return sorted(([p for p in form if p] for form in product(*options)), key=len, reverse=True)

    layers = [operator.removeprefix("nn.") for operator in BIAS_AXES]
    bias, scaled = ("bias", None), (["matmul"], ("offset", None), ["cast"], ["scale"])
    yield from each(
        ["matmul"], ("scale", None), ("mask", None), ["softmax"], ("guard", None), ["values"]
    )
    rounded = ["round"], ("zero", None), ["clip"], ["narrow"]
    yield from each(*scaled, *rounded)
    yield from each(["conv2d"], bias, ["scale"], *rounded)
    yield from each(*scaled, ["fence"], ["bias"], (*ACTIVATIONS, "residual", None))
    yield from each(*scaled, ["fence"], ["residual"])
    yield from each(*scaled, (*ACTIVATIONS, None))
    yield from each(layers, bias, ACTIVATIONS)
    yield from each(layers, bias, ("residual", None), ("relu", "clip", None))


def _can_merge(module: Any) -> bool:
    """TVM's pass fails on all but a lone `main` with no branch, symbolic size or packed call."""
    functions = {
        variable.name_hint: function
        for variable, function in module.functions_items()
        if isinstance(function, relax.Function) and not is_partition(function)
    }
    if list(functions) != ["main"] or None in map(static_shape, functions["main"].params):
        return False
    return not any(
        isinstance(binding, relax.MatchCast) or isinstance(binding.value, relax.If)
        for binding in bindings_of(functions["main"])
    )


def _number_region(graph: Graph, value: Any) -> Any:
    composite = composite_of(graph, value)
    if composite is None:
        return None
    own = relax.copy_with_new_vars(composite).with_attr("region", graph.inlined_count)
    return nodes.Call(graph.emit(own), list(value.args))


def _pattern(parts: list[str]) -> Any:
    marked: dict[str, Any] = {}

    def operand(name: str) -> Any:
        return marked.setdefault(name, wildcard())

    def inner(name: str, operator: str, *operands: Any) -> Any:
        return marked.setdefault(f"before {name}", is_op(f"relax.{operator}")(*operands))

    last = marked["anchor"] = is_op(f"relax.{_PARTS[parts[0]][0]}")(wildcard(), wildcard())
    for part in parts[1:]:
        marked[f"before {part}"], (operator, count) = last, _PARTS[part]
        if part == "hardswish":
            gate = inner("middle", "multiply", last, operand("slope"))
            gate = inner("limits", "add", gate, operand("middle"))
            gate = inner("gating", "clip", gate, operand("floor"), operand("ceiling"))
            last = is_op("relax.multiply")(last, gate)
        elif part == "guard":
            last = is_op("relax.where")(inner("choice", "isnan", last), operand(part), last)
        else:
            names = ("low", "high") if count == 2 else (part,)[:count]
            last = is_op(f"relax.{operator}")(last, *map(operand, names))
    name = ".".join(["intrinsics", *parts])
    return relax.FusionPattern(name, last, marked, partial(_is_fusable, parts), _label)


def _label(found: Any) -> dict[str, str]:
    """TVM would otherwise keep one function for equal layers, and with it one layer's name."""
    return {"layer": name_of(found["anchor"])}


def _is_fusable(parts: list[str], context: Any) -> bool:
    found = dict(context.annotated_expr)
    anchor, result = found["anchor"], context.matched_expr
    if not is_sized(anchor) or not is_sized(result):
        return False
    for name, before in found.items():
        if not name.startswith("before "):
            continue
        inner, addend = context.value_to_bound_var[before], found.get(name.removeprefix("before "))
        uses = 2 if name in ("before hardswish", "before guard") else 1
        if len(context.var_usages[inner]) != uses or not isinstance(inner, relax.DataflowVar):
            return False  # something else needs a value that the kernel would never store
        if addend is not None and (addend.same_as(before) or not has_sizes(addend)):
            return False
    if "values" in parts:
        return _is_attention(found)
    if "cast" in parts:
        return _is_scaled_product(found, result) and _is_epilogue(found)
    is_conv = operator_of(anchor) == "nn.conv2d"
    if is_conv and (anchor.attrs.out_layout, anchor.attrs.kernel_layout) != ("NCHW", "OIHW"):
        return False
    if "narrow" in parts:
        return _is_requantized_convolution(found, result) and _is_epilogue(found)
    return dtype_of(anchor) == dtype_of(result) and _is_epilogue(found)


def _is_epilogue(found: Mapping[str, Expr]) -> bool:
    shape, axis = sizes_of(found["anchor"]), BIAS_AXES[operator_of(found["anchor"])]
    if "bias" in found and not _runs_along(found["bias"], shape, axis):
        return False
    if "low" in found and None in (scalar_of(found["low"]), scalar_of(found["high"])):
        return False
    if "slope" in found and not all(
        _is_number(found[name], number, shape) for name, number in _HARDSWISH.items()
    ):
        return False
    return "residual" not in found or sizes_of(found["residual"]) == shape


def _is_scaled_product(found: Mapping[str, Expr], result: relax.Call) -> bool:
    anchor = found["anchor"]
    shape, (a, b) = sizes_of(anchor), anchor.args
    if not (is_static(anchor) and is_constant(b) and dtype_of(anchor) == "int32"):
        return False
    for name in {"offset", "scale"} & found.keys():
        if not _runs_along(found[name], shape, -1) and not _is_single(found[name], shape):
            return False
    if dtype_of(found["scale"]) != "float32":
        return False
    if "before narrow" not in found:
        return "fence" not in found or _is_number(found["fence"], 0, shape)
    return dtype_of(result) == dtype_of(a) and _is_requantized(found, result)


def _is_requantized_convolution(found: Mapping[str, Expr], result: relax.Call) -> bool:
    anchor, scale = found["anchor"], found["scale"]
    if not is_static(anchor) or anchor.attrs.groups != 1 or dtype_of(anchor) != "float32":
        return False
    if not all(map(is_constant, (anchor.args[1], scale, found.get("bias", scale)))):
        return False
    is_by_filter = _runs_along(scale, sizes_of(anchor), 1) or _is_single(scale, sizes_of(anchor))
    return is_by_filter and _is_requantized(found, result)


def _is_requantized(found: Mapping[str, Expr], result: relax.Call) -> bool:
    """To the whole range of a byte, about a zero point within it."""
    if dtype_of(result) not in ("int8", "uint8") or sizes_of(result) != sizes_of(found["anchor"]):
        return False
    least = -128 if dtype_of(result) == "int8" else 0
    zero = scalar_of(found["zero"]) if "zero" in found else 0
    limits = scalar_of(found["low"]), scalar_of(found["high"])
    return limits == (least, least + 255) and zero in range(least, least + 256)


def _is_attention(found: Mapping[str, Expr]) -> bool:
    shape = sizes_of(found["anchor"])
    softmax = found.get("before guard", found["before values"])
    if "scale" in found and not (_is_single(found["scale"], shape) and scalar_of(found["scale"])):
        return False
    if "guard" in found and not _is_number(found["guard"], 0, shape):
        return False
    is_by_rows = softmax.attrs.axis in (-1, len(shape) - 1) and sizes_of(softmax) == shape
    return is_by_rows and all(dtype_of(x) == "float32" for x in (softmax, *found["anchor"].args))


def _runs_along(x: Expr, shape: Sizes, axis: int) -> bool:
    sizes = (1,) * (len(shape) - len(sizes_of(x))) + sizes_of(x)
    return len(sizes) == len(shape) and math.prod(sizes) == sizes[axis] == shape[axis]


def _is_single(x: Expr, shape: Sizes) -> bool:
    return not has_sizes(x) or (math.prod(sizes_of(x)) == 1 and len(sizes_of(x)) <= len(shape))


def _is_number(x: Expr, number: float, shape: Sizes) -> bool:
    value = scalar_of(x)
    return value is not None and math.isclose(value, number, rel_tol=1e-6) and _is_single(x, shape)
