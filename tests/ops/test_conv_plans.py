"""Each path through the convolution kernels, with blocks small enough to be ragged on all sides."""

from dataclasses import replace

import numpy as np
import pytest
from conv_reference import plan_error

from intrinsics import build
from intrinsics.library.winograd import F2, F4, F4_STRIDED, FORMS
from intrinsics.ops.conv.blocking import Block, WinogradBlocking
from intrinsics.ops.conv.direct import plan_direct
from intrinsics.ops.conv.plan import plan_conv2d
from intrinsics.ops.conv.winograd import plan_winograd
from intrinsics.ops.plan import ConvSpec, Epilogue

LAYOUTS = [("NCHW", "NCHW"), ("NCHW", "NHWC"), ("NHWC", "NHWC"), ("NHWC", "NCHW")]
EVERYTHING = Epilogue(bias=True, residual=True, low=-0.5, high=1.0)
SILU = Epilogue(bias=True, activation="silu")


def with_layouts(spec, layouts):
    return replace(spec, input_layout=layouts[0], output_layout=layouts[1])


@pytest.mark.parametrize("layouts", LAYOUTS)
def test_direct_in_each_layout(layouts):
    spec = ConvSpec((2, 19, 13, 21), (43, 19, 3, 2), (2, 1), (1, 0, 2, 1), epilogue=EVERYTHING)
    spec = with_layouts(spec, layouts)
    assert plan_error(spec, plan_direct(spec, Block(32, 3, 21), None)) < 3e-6


@pytest.mark.parametrize(("filters", "stride"), [(24, 1), (200, 2)])
def test_pointwise_with_channels_last(filters, stride):
    spec = ConvSpec((1, 20, 13, 13), (filters, 20, 1, 1), (stride, stride), epilogue=EVERYTHING)
    spec = with_layouts(spec, ("NHWC", "NHWC"))
    assert plan_error(spec, plan_conv2d(spec)) < 3e-6


@pytest.mark.parametrize("stride", [1, 2])
def test_small_planes_are_read_where_they_lie(stride):
    spec = ConvSpec((2, 21, 7, 7), (43, 21, 1, 1), (stride, stride), epilogue=EVERYTHING)
    assert plan_error(spec, plan_conv2d(spec)) < 3e-6


@pytest.mark.parametrize("filters", [8, 40])
def test_three_taps_of_three_colours(filters):
    spec = ConvSpec((1, 3, 9, 41), (filters, 3, 3, 3), (2, 2), (1, 1, 1, 1), algorithm="direct")
    assert plan_error(spec, plan_conv2d(spec)) < 3e-6


def test_one_pixel_is_a_product_with_a_vector():
    spec = with_layouts(ConvSpec((1, 50, 1, 1), (13, 50, 1, 1), epilogue=SILU), ("NHWC", "NHWC"))
    plan = plan_conv2d(spec)
    assert plan.kernels == ("gemv_f32_packed_bias_silu",)
    assert plan_error(spec, plan) < 3e-6


@pytest.mark.parametrize(("stride", "dilation", "taps"), [(4, 2, 3), (4, 6, 1)])
def test_a_stride_and_a_dilation_with_a_common_factor(stride, dilation, taps):
    steps = (stride, stride), (1, 6, 2, 5), (dilation, dilation)
    spec = ConvSpec((1, 2, 21, 24), (5, 2, 3, taps), *steps)
    assert plan_error(spec, plan_direct(spec, Block(32, 2, 9), None)) < 3e-6


def test_direct_on_parts_of_rows():
    spec = ConvSpec((1, 4, 3, 70), (6, 2, 1, 3), padding=(0, 2, 0, 2), dilation=(1, 2), groups=2)
    assert plan_error(spec, plan_direct(spec, Block(3, 2, 32), None)) < 3e-6


@pytest.mark.parametrize(
    ("layouts", "taps", "stride", "residual"),
    [
        (("NHWC", "NHWC"), 3, 1, False),
        (("NHWC", "NHWC"), 3, 2, False),
        (("NHWC", "NHWC"), 5, 1, True),
        (("NHWC", "NHWC"), 5, 1, False),
        (("NHWC", "NHWC"), 5, 2, False),
        (("NHWC", "NHWC"), 7, 1, False),
        (("NCHW", "NCHW"), 3, 1, True),
        (("NCHW", "NHWC"), 3, 2, False),
    ],
)
def test_depthwise(layouts, taps, stride, residual):
    epilogue = replace(EVERYTHING, residual=residual)
    shapes = (2, 51, 11, 19), (51, 1, taps, taps)
    spec = ConvSpec(*shapes, (stride, stride), (1, 2, 0, 1), groups=51, epilogue=epilogue)
    spec = with_layouts(spec, layouts)
    assert plan_error(spec, plan_direct(spec, Block(32, 4, 19), None)) < 3e-6


@pytest.mark.parametrize(
    ("form", "channels", "passes", "shares_input", "layouts"),
    [
        (F4, 19, 1, False, LAYOUTS[0]),
        pytest.param(F4, 35, 1, True, LAYOUTS[2], marks=pytest.mark.thorough),
        pytest.param(F2, 32, 2, True, LAYOUTS[1], marks=pytest.mark.thorough),
        pytest.param(F2, 5, 1, False, LAYOUTS[3], marks=pytest.mark.thorough),
    ],
)
def test_winograd(form, channels, passes, shares_input, layouts):
    shapes = (2, channels, 10, 37), (37, channels, 3, 3)
    spec = with_layouts(ConvSpec(*shapes, padding=(1, 0, 2, 2), epilogue=EVERYTHING), layouts)
    blocking = WinogradBlocking(0, Block(32, 8, 36), form, passes, shares_input)
    assert plan_error(spec, plan_winograd(spec, blocking, None)) < 3e-5


def test_winograd_at_stride_two_with_an_activation():
    spec = ConvSpec((1, 19, 13, 22), (21, 19, 3, 3), (2, 2), (1, 0, 1, 1), epilogue=SILU)
    blocking = WinogradBlocking(0, Block(21, 4, 11), F4_STRIDED, 1, False)
    assert plan_error(spec, plan_winograd(spec, blocking, None)) < 3e-5


@pytest.mark.parametrize("form", FORMS)
def test_winograd_matrices_compute_a_three_tap_filter(form):
    random = np.random.default_rng(0)
    taps, pixels = random.standard_normal(3), random.standard_normal(form.points)
    result = np.array(form.A) @ ((np.array(form.G) @ taps) * (np.array(form.B) @ pixels))
    np.testing.assert_allclose(result, np.correlate(pixels, taps)[:: form.stride], atol=1e-12)


def test_a_ragged_winograd_tile_reads_nothing_past_an_unpadded_image():
    spec = ConvSpec((2, 4, 5, 7), (3, 4, 3, 3))
    plan = plan_winograd(spec, WinogradBlocking(0, Block(3, 3, 5), F4, 1, False), None)
    images, out = np.ones(spec.input_shape, np.float32), np.empty((2, 3, 3, 5), np.float32)
    images[1, 0, 0, 0] = np.nan  # the next number in memory after the first image
    build(plan.schedule)(images, *plan.pack(np.ones(spec.weight_shape), None), out)
    np.testing.assert_allclose(out[0], 36, rtol=1e-5)


@pytest.mark.parametrize("epilogue", [Epilogue(), EVERYTHING])
def test_pointwise_with_channels_first_is_a_matrix_product(epilogue):
    spec = ConvSpec((2, 37, 23, 19), (70, 37, 1, 1), epilogue=epilogue)
    plan = plan_conv2d(spec)
    assert plan.kernels[0].startswith("gemm_f32_bias")
    assert plan_error(spec, plan) < 3e-6


@pytest.mark.parametrize(
    ("width", "padding", "taps", "stride", "epilogue"),
    [
        (37, (1, 1, 1, 1), 3, 1, Epilogue(True, low=0.0)),
        (3, (4, 0, 2, 5), 3, 1, Epilogue(True, low=0.0)),
        (45, (2, 1, 0, 2), 5, 2, SILU),
    ],
)
def test_depthwise_along_the_rows_of_planes(width, padding, taps, stride, epilogue):
    shapes = (1, 19, 11, width), (19, 1, taps, taps)
    spec = ConvSpec(*shapes, (stride, stride), padding, groups=19, epilogue=epilogue)
    assert plan_error(spec, plan_direct(spec, Block(16, 4, 21), None)) < 3e-6
