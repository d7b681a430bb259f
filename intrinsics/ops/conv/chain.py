"""A depthwise convolution and its neighbours as one function, which takes a block through them all.

A mobile network widens an image, filters each channel, and narrows it again. That is little work
for each float, so layer by layer much of the time goes in writing the wide images out of L2 and
reading them back. In a chain, one block of each exists at a time, and it stays with one thread.
The price is that the rows which two blocks both need are computed twice.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...library.tiles import tiles_for
from ...schedule.api import tensorize
from ...target.caches import cache_sizes
from ...target.cpu import Cpu, resolve_target
from ...tvm_ir.codegen import Target
from ..plan import ConvSpec, Plan
from .blocking import FLOAT, Block, Blocking, Model, handover, model_of, strips
from .direct import Stages, describe, packed
from .plan import choose_blocking
from .shape import is_depthwise, output_shape, taps_of
from .stages import cut_into_blocks, input_of, run_in_parallel, schedule_for

_LONGEST = 3


@dataclass(frozen=True)
class ChainSpec:
    """Each layer reads the one before, as NHWC. Only the last may have a residual."""

    layers: tuple[ConvSpec, ...]


def can_follow(first: ConvSpec, second: ConvSpec) -> bool:
    """A depthwise layer after a dense one, or a 1x1 layer after a depthwise one."""
    if first.epilogue.residual:
        return False
    if is_depthwise(second):
        # If it skips rows, TVM cannot show that its blocks may run in parallel.
        return first.groups == 1 and second.weight_shape[2] >= second.stride[0]
    is_pointwise = second.weight_shape[2:] == second.stride == (1, 1) and not any(second.padding)
    return is_depthwise(first) and second.groups == 1 and is_pointwise


def chain_lengths(layers: Sequence[ConvSpec], cpu: Cpu) -> list[int]:
    """The cheapest way to group layers that can each follow the one before. 1 is a layer alone."""
    best: list[tuple[float, list[int]]] = [(0, [])]  # for each number of layers from the start
    for end in range(1, len(layers) + 1):
        options = []
        for length in range(1, min(end, _LONGEST) + 1):
            before, lengths = best[end - length]
            options.append(
                (before + _cost(tuple(layers[end - length : end]), cpu), [*lengths, length])
            )
        best.append(min(options))
    return best[-1][1]


def plan_chain(spec: ChainSpec, target: Target) -> Plan:
    """Its `pack` takes all the OIHW weights and all the biases, and gives two arrays a layer."""
    cpu = resolve_target(target)
    if (blocking := _blocking(spec.layers, cpu)) is None:
        raise ValueError("no block of these layers fits the cache")
    return plan_in_blocks(spec, blocking.block, cpu)


def plan_in_blocks(spec: ChainSpec, block: Block, cpu: Cpu) -> Plan:
    image, tiles = input_of(spec.layers[0]), tiles_for(cpu)
    chain: list[Stages] = []
    for number, layer in enumerate(spec.layers):
        chain.append(describe(layer, chain[-1].output if chain else image, tiles, f"_{number}"))
    *earlier, last = chain
    operands = (operand for stages in chain for operand in stages.operands)
    sch = schedule_for(image.tensor, *operands, last.output.tensor)
    loops = cut_into_blocks(sch, last.sums, last.output, block.rounded_up(tiles.columns))
    axes = [loops.tile]
    for stages in reversed(earlier):
        output = sch.get_sblock(stages.output.tensor.name)
        sch.compute_at(output, loops.filters, preserve_unit_loops=True)
        one_image = sch.get_loops(output)[-4]
        sch.compute_at(sch.get_sblock(stages.sums.name), one_image, preserve_unit_loops=True)
        axes.insert(0, one_image)
    run_in_parallel(sch, loops.image, loops.columns, loops.rows, loops.filters)
    for axis, stages in zip(axes, chain):
        tensorize(sch, axis, stages.kernel, target=cpu, tails="error")

    def pack(
        weights: Sequence[np.ndarray], biases: Sequence[np.ndarray | None]
    ) -> list[np.ndarray]:
        layers = zip(spec.layers, weights, biases)
        return [x for layer, weight, bias in layers for x in packed(layer, tiles, weight, bias)]

    return Plan(sch, pack, tuple(stages.kernel for stages in chain))


def _cost(layers: tuple[ConvSpec, ...], cpu: Cpu) -> float:
    """With that of leaving the last one's output to the next layer."""
    blocking = choose_blocking(layers[0], cpu) if len(layers) == 1 else _blocking(layers, cpu)
    if blocking is None:
        return math.inf
    return blocking.cost + handover(math.prod(output_shape(layers[-1])), cache_sizes(cpu))


def _blocking(layers: tuple[ConvSpec, ...], cpu: Cpu) -> Blocking | None:
    """A block is whole rows. Its inner images and their weights must fit in 3/4 of L2."""
    if sum(map(is_depthwise, layers)) > 1:
        return None
    tiles, caches = tiles_for(cpu), cache_sizes(cpu)
    models = [model_of(layer, tiles, caches) for layer in layers]
    last = models[-1]

    def fits(block: Block) -> bool:
        parts = _parts(layers, block)
        images = sum(part.filters * part.rows * part.columns for part in parts[:-1])
        depths = (math.prod(layer.weight_shape[1:]) for layer in layers)
        weights = sum(part.filters * depth for part, depth in zip(parts, depths))
        return (images + weights) * FLOAT <= caches.l2 * 3 // 4

    def cycles(block: Block) -> float:
        return sum(model.cycles(part) for model, part in zip(models, _parts(layers, block)))

    # Only a depthwise layer needs no more than its own share of the channels before it.
    step = tiles.columns if is_depthwise(layers[-1]) else last.whole.filters
    blocks = [b for b in strips(last.whole, step) if b.columns == last.whole.columns and fits(b)]
    return Model(last.whole, last.repeats, blocks, cycles).cheapest() if blocks else None


def _parts(layers: Sequence[ConvSpec], block: Block) -> list[Block]:
    """What each layer computes for a block of the last."""
    parts = [block]
    for layer in reversed(layers[1:]):
        (_, channels, height, width), needed = layer.input_shape, parts[0]
        rows = min(taps_of(layer).span(needed.rows, 1)[0], height)
        parts.insert(0, Block(needed.filters if is_depthwise(layer) else channels, rows, width))
    return parts
