"""Choosing what runs each operator: a user's kernel, a shipped one, or TVM's loops."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...library import ACTIVATIONS
from ...ops.families import FAMILIES, Matrices, Rows
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph, bindings_of, substitute
from ...tvm_ir.relax.sizes import Sizes
from ...tvm_ir.relax.tensors import (
    dtype_of,
    has_sizes,
    integers,
    is_sized,
    is_static,
    name_of,
    operator_of,
    scalar_of,
    sizes_of,
)
from ..passes.four_bits import is_four_bit_matrix
from ..passes.layout import (
    as_channels_last,
    back_to_channels_first,
    permute,
    reshape,
    takes_channels_last,
)
from ..passes.partition import composite_of, parts_of
from ..report import Placement
from .attention import lower_attention
from .custom import Chain, UserKernels
from .functions import Lowered, NoKernel, Plans
from .integer_convolution import lower_integer_convolution
from .layers import Layer, lower_convolution, lower_product
from .quantized import lower_four_bit_product, lower_scaled_product
from .ranged import lower_ranged_convolution, lower_ranged_product
from .rows import lower_rows


class KernelSelector:
    """A rule for `rewrite`, which notes each of its choices in `placements`."""

    def __init__(
        self, plans: Plans, user: UserKernels, use_kernels: bool, progress: Callable[[str], None]
    ) -> None:
        self.placements: list[Placement] = []
        self._plans, self._user = plans, user
        self._use_kernels, self._progress = use_kernels, progress

    def __call__(self, graph: Graph, value: Any) -> Any:
        if (composite := composite_of(graph, value)) is not None:
            return self._composite(graph, composite, value.args)
        if operator_of(value) == "reshape":
            return reshape(graph, value.args[0], sizes_of(value)) if is_sized(value) else None
        is_operator = operator_of(value) and not is_four_bit_matrix(value)
        return self._operator(graph, value) if is_operator else None

    def _composite(self, graph: Graph, composite: Any, arguments: Any) -> Any:
        values = dict(zip(composite.params, arguments))
        chain = [(b.var, substitute(b.value, values)) for b in bindings_of(composite)]
        chain[0] = chain[0][0], _reinferred(graph, chain[0][1])
        graph.name, region = (
            name_of(chain[0][1]) or graph.name,
            int(composite.attrs["region"]) or None,
        )
        self._progress(f"Checking the kernels for {graph.name}")
        parts, reason = parts_of(composite), ""
        lowered = self._user.lower(graph, chain)
        fits = [] if lowered else [self._user.fit([link]) for link in chain]
        if lowered is None and all(fit.schedule is None for fit in fits):
            reason = next((fit.reason for fit in fits if fit.reason), "")
            try:
                lowered = self._fused(graph, chain, parts)
            except NoKernel as why:
                reason = f"attention is not fused: {why}" if "values" in parts else reason
        if lowered is not None:
            shape = _spelled(sizes_of(lowered.value))
            placement = Placement(
                graph.name, _labels(parts), shape, lowered.kernels, reason, region
            )
            self.placements.append(placement)
            return lowered.value
        for variable, call in chain:
            graph.name = name_of(call) or graph.name
            call = _reinferred(graph, substitute(call, values))
            values[variable] = self._operator(graph, call, region)
        if "values" in parts and reason and self._use_kernels:
            self.placements[-1] = replace(self.placements[-1], reason=reason)
        return values[chain[-1][0]]

    def _fused(self, graph: Graph, chain: Chain, parts: list[str]) -> Lowered:
        if not self._use_kernels:
            raise NoKernel("kernels are turned off")
        if "values" in parts:
            return lower_attention(graph, self._plans, chain)
        layer = _read_layer(chain, parts)
        if parts[0] == "conv2d" and parts[-1] == "narrow":
            return lower_integer_convolution(graph, self._plans, layer, dtype_of(chain[-1][1]))
        return self._on_shipped_kernel(graph, layer)

    def _operator(self, graph: Graph, call: Any, region: int | None = None) -> Any:
        operator, shape = operator_of(call), sizes_of(call) if has_sizes(call) else None
        if operator == "permute_dims" and is_sized(call):
            result = permute(graph, call.args[0], integers(call.attrs.axes))
            if graph.producer(result, "permute_dims") is None:
                return result
            call = graph.definition(result)
        moved = as_channels_last(graph, call)
        call = call if moved is None else graph.builder.normalize(moved)
        try:
            lowered, reason = self._on_kernel(graph, call), ""
        except NoKernel as why:
            lowered, reason = Lowered(graph.emit(call), ()), str(why)
        label = call.args[0].name_hint if operator == "call_tir" else operator.removeprefix("nn.")
        self.placements.append(
            Placement(graph.name, (label,), _spelled(shape), lowered.kernels, reason, region)
        )
        if moved is None or shape is None:
            return lowered.value
        return back_to_channels_first(graph, lowered.value, shape)

    def _on_kernel(self, graph: Graph, call: Any) -> Lowered:
        if not is_sized(call):
            raise NoKernel("a size is zero, or is not stated")
        chain, reason = [(relax.Var("y", call.ty), call)], ""
        if not operator_of(call).startswith("call_"):
            if (lowered := self._user.lower(graph, chain)) is not None:
                return lowered
            reason = self._user.fit(chain).reason
        if operator_of(call) not in FAMILIES:
            raise NoKernel(reason or "no kernel is shipped for it")
        self._progress(f"Checking the kernel for {graph.name}")
        return self._on_shipped_kernel(graph, Layer(call))

    def _on_shipped_kernel(self, graph: Graph, layer: Layer) -> Lowered:
        family = FAMILIES[operator_of(layer.anchor)]
        if not self._use_kernels:
            raise NoKernel("kernels are turned off")
        if obstacle := family.obstacle(layer.anchor):
            raise NoKernel(obstacle)
        if isinstance(family.operands, Rows):
            return lower_rows(graph, self._plans, layer.anchor, family.operands, family.plan)
        if is_four_bit_matrix(graph.definition(layer.anchor.args[1])):
            return lower_four_bit_product(graph, self._plans, layer)
        if layer.scale is not None:
            return lower_scaled_product(graph, self._plans, layer)
        if not is_static(layer.anchor):
            is_product = isinstance(family.operands, Matrices)
            lower = lower_ranged_product if is_product else lower_ranged_convolution
            return lower(graph, self._plans, layer)
        if isinstance(family.operands, Matrices):
            return lower_product(graph, self._plans, layer, family.plan)
        # A result that only leaves the image layers is best written as they end: channels first.
        stays = any(takes_channels_last(c) or _is_layer(c) for c in graph.consumers)
        return lower_convolution(graph, self._plans, layer, family.plan, writes_nhwc=stays)


def _reinferred(graph: Graph, call: relax.Call) -> relax.Call:
    """A composite has its own variables for symbolic sizes; this call's type has the caller's."""
    return graph.builder.normalize(relax.Call(call.op, list(call.args), call.attrs, span=call.span))


def _spelled(shape: Sizes | None) -> tuple[int | str, ...] | None:
    if shape is None:
        return None
    return tuple(size if isinstance(size, int) else size.grouped() for size in shape)


def _is_layer(consumer: Any) -> bool:
    return isinstance(consumer, relax.Call) and not operator_of(consumer)


def _labels(parts: list[str]) -> tuple[str, ...]:
    return tuple("matmul" if part == "values" else part for part in parts if part != "fence")


def _read_layer(chain: Chain, parts: list[str]) -> Layer:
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
