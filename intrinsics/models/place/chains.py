"""Finding the convolutions of a model that are best run as one function, and lowering them."""

from collections.abc import Iterator, Sequence

from ...ops.conv.chain import ChainSpec, can_follow, chain_lengths, plan_chain
from ...ops.conv.shape import check_spec
from ...ops.families import FAMILIES
from ...ops.plan import ConvSpec
from ...target.cpu import Cpu
from ...tvm_ir import nodes
from ...tvm_ir.nodes import Var
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph, is_partition, use_counts
from ...tvm_ir.relax.tensors import constant, is_static
from ..passes.layout import TO_NHWC, permute
from ..passes.partition import parts_of
from .functions import Lowered, Plans
from .layers import Layer, call_convolution, calls_of, convolution_spec, lies_as_nhwc, read_layer

Run = dict[Var, ConvSpec]  # each layer can follow the one before, which nothing else reads


def inner_layers(module: nodes.IRModule, cpu: Cpu) -> set[Var]:
    """The variables of the layers that are in a chain, and are not its last."""
    found: set[Var] = set()
    for function in module.functions.values():
        if not isinstance(function, relax.Function) or is_partition(function):
            continue
        for run in _runs(function):
            variables, start = list(run), 0
            for length in chain_lengths(list(run.values()), cpu) if len(run) > 1 else ():
                found.update(variables[start : start + length - 1])
                start += length
    return found


def lower_chain(graph: Graph, plans: Plans, layers: Sequence[Layer], writes_nhwc: bool) -> Lowered:
    """Raises `NoKernel`."""
    first, *middle, last = layers
    x = first.anchor.args[0]
    reads_nhwc = lies_as_nhwc(graph, x)
    specs = (
        convolution_spec(first, reads_nhwc=reads_nhwc),
        *map(convolution_spec, middle),
        convolution_spec(last, writes_nhwc=writes_nhwc),
    )
    plan = plans.get(ChainSpec(specs), plan_chain)
    packed = plan.pack(*zip(*(layer.constants for layer in layers)))
    image = permute(graph, x, TO_NHWC) if reads_nhwc else x
    return call_convolution(graph, plan, [image, *map(constant, packed)], last, writes_nhwc)


def _runs(function: relax.Function) -> Iterator[Run]:
    uses = use_counts(function)
    for block in function.body.blocks:
        ending_in: dict[Var, Run] = {}
        for variable, layer in _convolutions(block):
            spec, image = convolution_spec(layer), layer.anchor.args[0]
            is_private = isinstance(image, relax.DataflowVar) and uses[image] == 1
            is_private &= not image.same_as(layer.residual)  # a composite takes it once for both
            follows = (
                is_private and image in ending_in and can_follow(ending_in[image][image], spec)
            )
            ending_in[variable] = ending_in.pop(image) if follows else {}
            ending_in[variable][variable] = spec
        yield from ending_in.values()


def _convolutions(block: relax.BindingBlock) -> Iterator[tuple[Var, Layer]]:
    """The composites that a float32 kernel can run on constant weights."""
    values = {binding.var: binding.value for binding in block.bindings}
    for variable, value in values.items():
        composite = values.get(value.op) if isinstance(value, nodes.Call) else None
        if not isinstance(composite, relax.Function) or "Composite" not in composite.attrs:
            continue
        parts = parts_of(composite)
        if parts[0] != "conv2d" or parts[-1] == "narrow":
            continue
        layer = read_layer(calls_of(composite, value.args), parts)
        if not is_static(layer.anchor) or FAMILIES["nn.conv2d"].obstacle(layer.anchor):
            continue
        try:
            check_spec(convolution_spec(layer))
        except ValueError:
            continue
        if layer.is_fixed:
            yield variable, layer
