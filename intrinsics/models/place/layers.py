"""A convolution or a matrix product with its epilogue, as one call of a planned function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...library import ACTIVATIONS
from ...ops.families import Planner
from ...ops.matmul.problem import has_seven_bits
from ...ops.plan import ConvSpec, Epilogue, MatMulSpec, Plan
from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph, bindings_of, substitute
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    dtype_of,
    integers,
    is_constant,
    scalar_of,
    shape_of,
    static_shape,
)
from ..passes.layout import (
    TO_NHWC,
    back_to_channels_first,
    channels_last,
    permute,
    reshape,
    swapped_operand,
)
from .custom import Chain
from .functions import Lowered, Plans, call_schedule
from .packing import pack_at_run_time


@dataclass(frozen=True)
class Layer:
    anchor: Any  # the call that the epilogue follows
    bias: Any = None
    residual: Any = None
    low: float = -math.inf
    high: float = math.inf
    activation: str | None = None
    # Of an 8-bit product whose sums are scaled; and, if they are then rounded, their zero point.
    offset: Any = None
    scale: Any = None
    zero: float | None = None

    @property
    def epilogue(self) -> Epilogue:
        low = None if self.low == -math.inf else float(self.low)
        high = None if self.high == math.inf else float(self.high)
        return Epilogue(
            self.bias is not None, self.residual is not None, low, high, self.activation
        )

    @property
    def is_fixed(self) -> bool:
        """Whether its weights and bias are constants."""
        return is_constant(self.anchor.args[1]) and (self.bias is None or is_constant(self.bias))

    @property
    def constants(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The weights and the bias of one that is fixed."""
        bias = None if self.bias is None else array_of(self.bias).ravel()
        return array_of(self.anchor.args[1]), bias


def calls_of(composite: relax.Function, arguments: Sequence[Expr]) -> Chain:
    """Its calls, on these arguments."""
    values = dict(zip(composite.params, arguments))
    return [(b.var, substitute(b.value, values)) for b in bindings_of(composite)]


def read_layer(chain: Chain, parts: list[str]) -> Layer:
    layer = Layer(chain[0][1])
    for part, (previous, _), (_, call) in zip(parts[1:], chain, chain[1:]):
        others = [x for x in call.args if not x.same_as(previous)]
        if part in ACTIVATIONS:
            layer = replace(layer, activation=part)
        elif part == "relu":
            layer = replace(layer, low=0)
        elif part == "clip":
            layer = replace(layer, low=float(others[0].value), high=float(others[1].value))
        elif part in ("round", "zero"):
            layer = replace(layer, zero=scalar_of(others[0]) if others else 0.0)
        elif part in ("bias", "residual", "offset", "scale"):
            layer = replace(layer, **{part: others[0]})
    return layer


def convolution_spec(layer: Layer, reads_nhwc: bool = True, writes_nhwc: bool = True) -> ConvSpec:
    (x, weight), attrs = layer.anchor.args, layer.anchor.attrs
    sizes: list[Any] = [shape_of(x), shape_of(weight), attrs.strides, attrs.padding, attrs.dilation]
    return replace(
        ConvSpec(*map(integers, sizes)),  # type: ignore[arg-type]
        groups=int(attrs.groups),
        input_layout="NHWC" if reads_nhwc else "NCHW",
        output_layout="NHWC" if writes_nhwc else "NCHW",
        epilogue=layer.epilogue,
    )


def lies_as_nhwc(graph: Graph, x: Expr) -> bool:
    return channels_last(graph, x) is not None or shape_of(x)[2:] == (1, 1)


def lower_convolution(
    graph: Graph, plans: Plans, layer: Layer, planner: Planner, writes_nhwc: bool
) -> Lowered:
    """Raises `NoKernel`."""
    x, weight = layer.anchor.args
    reads_nhwc = lies_as_nhwc(graph, x)
    # Winograd's packing is arithmetic, so it needs the weights now.
    algorithm = _algorithm(array_of(weight), plans.is_quantised) if layer.is_fixed else "direct"
    spec = replace(convolution_spec(layer, reads_nhwc, writes_nhwc), algorithm=algorithm)
    plan = plans.get(spec, planner)
    if layer.is_fixed:
        packed = list(map(constant, plan.pack(*layer.constants)))
    else:
        packed = pack_at_run_time(graph, plan.pack, weight, layer.bias)
    image = permute(graph, x, TO_NHWC) if reads_nhwc else x
    if reads_nhwc and (gated := _gated_channels(graph, x, spec)) is not None:
        image, gates = gated
        packed[0] = graph.emit(
            relax.op.multiply(packed[0], reshape(graph, gates, (shape_of(x)[1], 1)))
        )
    return call_convolution(graph, plan, [image, *packed], layer, writes_nhwc)


def call_convolution(
    graph: Graph, plan: Plan, arguments: list[Expr], layer: Layer, writes_nhwc: bool
) -> Lowered:
    """The plan ends in `layer`, whose residual follows `arguments`."""
    shape = shape_of(layer.anchor)
    if (residual := layer.residual) is not None:
        arguments = [*arguments, permute(graph, residual, TO_NHWC) if writes_nhwc else residual]
    stored = [shape[axis] for axis in TO_NHWC] if writes_nhwc else shape
    y = call_schedule(
        graph, plan.schedule, "conv2d", arguments, relax.TensorType(stored, "float32")
    )
    return Lowered(back_to_channels_first(graph, y, shape) if writes_nhwc else y, plan.kernels)


def _algorithm(weight: np.ndarray, is_quantised: bool) -> str:
    """In a quantised model, one activation that rounds the other way changes all later layers."""
    if not is_quantised:
        return "auto"
    return "exact" if (weight == np.rint(weight)).all() else "direct"


def _gated_channels(graph: Graph, x: Any, spec: ConvSpec) -> tuple[Any, Any] | None:
    """The image and the gates of a squeeze-and-excite, if the weights are less work to scale."""
    batch, channels, height, width = spec.input_shape
    filters, *others = spec.weight_shape
    if batch != 1 or others != [channels, 1, 1] or height * width < 2 * filters:
        return None
    product = graph.producer(channels_last(graph, x), "multiply")
    if product is None or graph.use_counts.get(x, 1) != 1:
        return None
    for image, gates in (product.args, list(product.args)[::-1]):
        if static_shape(gates) == (1, 1, 1, channels) and static_shape(image) == shape_of(product):
            return image, gates
    return None


def lower_product(graph: Graph, plans: Plans, layer: Layer, planner: Planner) -> Lowered:
    """Raises `NoKernel`."""
    a, b = layer.anchor.args
    b, is_transposed = swapped_operand(graph, b)
    shapes, dtypes = (shape_of(a), shape_of(b)), (dtype_of(a), dtype_of(b))
    is_narrow = is_constant(b) and dtype_of(b) == "int8" and has_seven_bits(array_of(b))
    spec = MatMulSpec(*shapes, is_constant(b), is_transposed, *dtypes, layer.epilogue, is_narrow)
    plan = plans.get(spec, planner)
    arguments = [a, constant(plan.pack(array_of(b), None)[0]) if is_constant(b) else b]
    if is_constant(layer.bias):
        arguments.append(constant(np.ravel(array_of(layer.bias))))
    elif layer.bias is not None:
        arguments.append(graph.emit(relax.op.reshape(layer.bias, [-1])))
    if layer.residual is not None:
        arguments.append(layer.residual)
    y = call_schedule(graph, plan.schedule, "matmul", arguments, layer.anchor.ty)
    return Lowered(y, plan.kernels)
