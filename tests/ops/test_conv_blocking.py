"""The rules that choose a convolution's algorithm and blocks."""

import math

import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st

from intrinsics.library.tiles import TILES
from intrinsics.library.winograd import F2, F4
from intrinsics.ops.conv.blocking import direct_model, winograd_blockings
from intrinsics.ops.conv.plan import plan_conv2d
from intrinsics.ops.conv.shape import output_shape, taps_of
from intrinsics.ops.plan import ConvSpec
from intrinsics.target.caches import Caches


def same_size(channels, filters, size, taps=3):
    shapes = (1, channels, size, size), (filters, channels, taps, taps)
    return ConvSpec(*shapes, padding=(taps // 2,) * 4)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.builds(same_size, st.integers(1, 200), st.integers(1, 600), st.integers(1, 300)),
    st.sampled_from(TILES),
    st.sampled_from([256 << 10, 2 << 20]),
)
def test_a_direct_block_is_whole_panels_and_its_input_fits_in_l2(spec, tiles, l2):
    block = direct_model(spec, tiles, Caches(l2=l2)).cheapest().block
    assert block.filters % tiles.columns == 0 or block.filters == spec.weight_shape[0]
    pixels = math.prod(taps_of(spec).span(block.rows, block.columns))
    assert pixels * spec.input_shape[1] * 4 <= l2 // 2


@pytest.mark.parametrize("tiles", TILES, ids=lambda tiles: tiles.isa)
@pytest.mark.parametrize(("channels", "size", "form"), [(48, 40, F4), (256, 7, F2), (1, 40, None)])
def test_the_algorithm_follows_from_the_shape(tiles, channels, size, form):
    spec = same_size(channels, max(channels, 32), size)
    options = (
        direct_model(spec, tiles, Caches()).cheapest(),
        *winograd_blockings(spec, tiles, Caches()),
    )
    assert getattr(min(options, key=lambda option: option.cost), "form", None) == form


def most_floats_held(statement):
    """The peak of the allocations in a lowered statement; each lasts to the end of its scope."""
    if isinstance(statement, tvm.tirx.SeqStmt):
        held = peak = 0
        for part in statement.seq:
            if isinstance(part, tvm.tirx.AllocBuffer):
                held += math.prod(map(int, part.buffer.shape))
            peak = max(peak, held + most_floats_held(part))
        return peak
    body = getattr(statement, "body", getattr(statement, "then_case", None))
    return 0 if body is None else most_floats_held(body)


@pytest.mark.thorough
@pytest.mark.parametrize(("channels", "size"), [(64, 20), (192, 7)])
def test_one_thread_allocates_less_than_twice_the_input_and_output(channels, size):
    spec, passes = same_size(channels, channels, size), tvm.s_tir.transform
    module = plan_conv2d(spec).schedule.mod
    for step in (
        passes.LowerInitBlock(),
        passes.PlanAndUpdateBufferAllocationLocation(),
        passes.ConvertBlocksToOpaque(),
        passes.CompactBufferAllocation(),
        passes.LowerMatchBuffer(),
        passes.LowerOpaqueBlock(),
        tvm.tirx.transform.FlattenBuffer(),
    ):
        module = step(module)
    allowed = 2 * (math.prod(spec.input_shape) + math.prod(output_shape(spec)))
    assert 0 < most_floats_held(module["main"].body) <= allowed
