"""A depthwise convolution and its neighbours, taken through in blocks."""

import random

import numpy as np
import pytest
from conv_reference import reference

from intrinsics import build
from intrinsics.ops.conv.blocking import Block
from intrinsics.ops.conv.chain import ChainSpec, can_follow, chain_lengths, plan_in_blocks
from intrinsics.ops.conv.shape import output_shape
from intrinsics.ops.plan import ConvSpec, Epilogue
from intrinsics.target.cpu import resolve_target

CLAMPED = Epilogue(bias=True, low=-0.5, high=1.0)
NHWC = {"input_layout": "NHWC", "output_layout": "NHWC"}


def bottleneck(shape, hidden, filters, taps=3, stride=1, padding=(1, 1, 1, 1), residual=False):
    widen = ConvSpec(shape, (hidden, shape[1], 1, 1), epilogue=CLAMPED, **NHWC)
    sizes = output_shape(widen), (hidden, 1, taps, taps), (stride, stride), padding
    depthwise = ConvSpec(*sizes, groups=hidden, epilogue=CLAMPED, **NHWC)
    ending = Epilogue(bias=True, residual=residual)
    narrow = ConvSpec(output_shape(depthwise), (filters, hidden, 1, 1), epilogue=ending, **NHWC)
    return widen, depthwise, narrow


def chain_error(layers, block):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(layers[0].input_shape, np.float32)
    weights = [rng.standard_normal(layer.weight_shape, np.float32) / 4 for layer in layers]
    biases = [rng.standard_normal(layer.weight_shape[0], np.float32) for layer in layers]
    residual = rng.standard_normal(output_shape(layers[-1]), np.float32)
    expected = x
    for layer, weight, bias in zip(layers, weights, biases):
        added = residual if layer.epilogue.residual else None
        expected = reference(layer, expected, weight, bias, added)
    x, residual, expected = (a.transpose(0, 2, 3, 1).copy() for a in (x, residual, expected))
    plan = plan_in_blocks(ChainSpec(layers), block, resolve_target())
    out, added = np.full_like(residual, np.nan), [residual] if layers[-1].epilogue.residual else []
    build(plan.schedule)(x, *plan.pack(weights, biases), *added, out)
    return np.abs(out - expected).max() / np.abs(expected).max()


def test_three_layers_with_a_ragged_last_block():
    layers = bottleneck((2, 5, 11, 9), 24, 7, residual=True)
    assert chain_error(layers, Block(7, 4, 9)) < 3e-6


def test_blocks_of_some_channels_compute_only_those():
    layers = bottleneck((1, 5, 12, 9), 72, 7, taps=5, stride=2, padding=(2, 1, 3, 2))[:2]
    assert chain_error(layers, Block(32, 4, 4)) < 3e-6


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(8))
def test_drawn_chains(seed):
    draw = random.Random(seed)
    shape = draw.randint(1, 2), draw.randint(1, 9), draw.randint(5, 14), draw.randint(5, 17)
    padding = tuple(draw.randint(0, 3) for _ in range(4))
    sizes = draw.randint(2, 70), draw.randint(1, 40), draw.choice([2, 3, 5]), draw.randint(1, 3)
    layers = bottleneck(shape, *sizes, padding)[draw.choice([slice(3), slice(2), slice(1, 3)])]
    _, filters, _, width = output_shape(layers[-1])
    assert chain_error(layers, Block(filters, draw.randint(1, 5), width)) < 3e-6


def test_only_a_depthwise_layer_and_its_neighbours_follow_one_another():
    widen, depthwise, narrow = bottleneck((1, 8, 9, 9), 24, 8)
    assert can_follow(widen, depthwise) and can_follow(depthwise, narrow)
    assert not can_follow(narrow, widen) and not can_follow(depthwise, depthwise)


def test_a_chain_is_made_unless_one_row_overflows_the_cache():
    cpu = resolve_target({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"})
    assert max(chain_lengths(bottleneck((1, 16, 112, 112), 96, 24, stride=2), cpu)) > 1
    assert chain_lengths(bottleneck((1, 16, 8, 8000), 96, 24), cpu) == [1, 1, 1]
