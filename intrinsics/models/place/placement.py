"""Choosing what runs each operator: a user's kernel, a shipped one, or TVM's loops."""

from collections.abc import Callable, Set
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ...ops.families import FAMILIES, Matrices, Rows
from ...tvm_ir.nodes import Expr, Var
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph, substitute
from ...tvm_ir.relax.sizes import Sizes
from ...tvm_ir.relax.tensors import (
    dtype_of,
    has_sizes,
    integers,
    is_sized,
    is_static,
    name_of,
    operator_of,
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
from .chains import lower_chain
from .custom import Chain, Fit, UserKernels
from .functions import Lowered, NoKernel, Plans
from .integer_convolution import lower_integer_convolution
from .layers import Layer, calls_of, lower_convolution, lower_product, read_layer
from .quantized import lower_four_bit_product, lower_scaled_product
from .ranged import lower_ranged_convolution, lower_ranged_product
from .rows import lower_rows


class KernelSelector:
    """A rule for `rewrite`, which notes each of its choices in `placements`."""

    def __init__(
        self,
        plans: Plans,
        user: UserKernels,
        inner_layers: Set[Var],
        use_kernels: bool,
        progress: Callable[[str], None],
    ) -> None:
        self.placements: list[Placement] = []
        self._plans, self._user, self._inner_layers = plans, user, inner_layers
        self._use_kernels, self._progress = use_kernels, progress

    def __call__(self, graph: Graph, value: Any) -> Any:
        if composite_of(graph, value) is not None:
            # An inner layer stays as it is, until the last of its chain comes for it.
            return None if graph.variable in self._inner_layers else self._chain(graph, value)
        if operator_of(value) == "reshape":
            return reshape(graph, value.args[0], sizes_of(value)) if is_sized(value) else None
        is_operator = operator_of(value) and not is_four_bit_matrix(value)
        return self._operator(graph, value) if is_operator else None

    def _chain(self, graph: Graph, last: relax.Call) -> Expr:
        """With the inner layers before it, if there are any."""
        calls = [last]
        while (inner := _inner_layer(graph, calls[0])) is not None:
            calls.insert(0, graph.definition(inner))
        if len(calls) > 1 and (joined := self._joined(graph, calls)) is not None:
            return joined
        consumers, result = graph.consumers, None
        for call, following in zip_longest(calls, calls[1:]):
            if result is not None:
                call = substitute(call, {_inner_layer(graph, call): result})
            graph.consumers = consumers if following is None else [following]
            result = graph.emit(self._composite(graph, composite_of(graph, call), call.args))
        return result

    def _joined(self, graph: Graph, calls: list[relax.Call]) -> Expr | None:
        """As one function; unless a user's kernel suits a layer, or nearly does."""
        composites = [composite_of(graph, call) for call in calls]
        chains = [calls_of(composite, call.args) for composite, call in zip(composites, calls)]
        tried = (part for chain in chains for part in (chain, *([link] for link in chain)))
        if any(self._user.fit(part) != Fit() for part in tried):
            return None
        names = [name_of(chain[0][1]) or graph.name for chain in chains]
        layers = list(map(read_layer, chains, map(parts_of, composites)))
        graph.name = " + ".join(names)
        self._progress(f"Checking the kernels for {graph.name}")
        try:
            lowered = lower_chain(graph, self._plans, layers, _stays_nhwc(graph))
        except NoKernel:
            return None
        for name, composite, layer, kernel in zip(names, composites, layers, lowered.kernels):
            labels, shape = _labels(parts_of(composite)), _spelled(sizes_of(layer.anchor))
            self.placements.append(
                Placement(name, labels, shape, (kernel,), "", _region(composite))
            )
        return lowered.value

    def _composite(self, graph: Graph, composite: Any, arguments: Any) -> Any:
        values, chain = dict(zip(composite.params, arguments)), list(calls_of(composite, arguments))
        chain[0] = chain[0][0], _reinferred(graph, chain[0][1])
        graph.name, region = name_of(chain[0][1]) or graph.name, _region(composite)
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
        layer = read_layer(chain, parts)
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
        return lower_convolution(graph, self._plans, layer, family.plan, _stays_nhwc(graph))


def _inner_layer(graph: Graph, call: relax.Call) -> Var | None:
    """The operand that is still a composite, as only an inner layer is."""
    return next(
        (x for x in call.args if composite_of(graph, graph.definition(x)) is not None), None
    )


def _stays_nhwc(graph: Graph) -> bool:
    """A result that only leaves the image layers is best written as they end: channels first."""
    return any(takes_channels_last(c) or _is_layer(c) for c in graph.consumers)


def _region(composite: relax.Function) -> int | None:
    return int(composite.attrs["region"]) or None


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
