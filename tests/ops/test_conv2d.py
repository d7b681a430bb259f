"""`Conv2d`, as a user calls it."""

import numpy as np
import pytest
from conv_reference import reference
from hypothesis import given, settings
from hypothesis import strategies as st

from intrinsics.ops import Conv2d
from intrinsics.ops.plan import ConvSpec, Epilogue

LIMITS = {None: (None, None), "relu": (0, None), "relu6": (0, 6)}


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def pairs(*values):
    return st.tuples(st.sampled_from(values), st.sampled_from(values))


@st.composite
def specs(draw):
    groups = draw(st.sampled_from((1, 1, 2, 19)))
    sizes = st.just(1) if groups == 19 else st.sampled_from((1, 3, 8, 17, 35))
    channels, filters = draw(sizes), draw(sizes)
    taps, stride, dilation = draw(pairs(3, 1, 2, 5)), draw(pairs(1, 2, 3)), draw(pairs(1, 2))
    image = [(n - 1) * gap + draw(st.integers(1, 20)) for n, gap in zip(taps, dilation)]
    return ConvSpec(
        (draw(st.integers(1, 2)), groups * channels, *image),
        (groups * filters, channels, *taps),
        stride,
        draw(st.tuples(*[st.integers(0, 3)] * 4)),
        dilation,
        groups,
        epilogue=Epilogue(draw(st.booleans()), False, *draw(st.sampled_from([*LIMITS.values()]))),
    )


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(specs())
@pytest.mark.thorough
def test_direct_convolution_of_small_integers_is_exact(spec):
    x, weight = integers(spec.input_shape), integers(spec.weight_shape, 1)
    bias = integers(len(weight), 2) if spec.epilogue.bias else None
    limits = spec.epilogue.low, spec.epilogue.high
    op = Conv2d(
        x.shape,
        weight,
        bias,
        stride=spec.stride,
        padding=spec.padding,
        dilation=spec.dilation,
        groups=spec.groups,
        activation=next(name for name in LIMITS if LIMITS[name] == limits),
        algorithm="direct",
    )
    np.testing.assert_array_equal(op(x), reference(spec, x, weight, bias))


@pytest.mark.thorough
def test_winograd_is_chosen_unless_turned_off_and_keeps_its_stated_error():
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 32, 30, 27), np.float32)
    weight = random.standard_normal((32, 32, 3, 3), np.float32)
    expected = reference(ConvSpec(x.shape, weight.shape, padding=(1,) * 4), x, weight)
    for algorithm, kernel, error in (("auto", "winograd", 3e-5), ("direct", "conv2d", 3e-6)):
        op = Conv2d(x.shape, weight, padding=1, algorithm=algorithm)
        assert all(name.startswith(kernel) for name in op.kernels)
        assert kernel in op.schedule.mod.script()
        assert np.abs(op(x) - expected).max() < error * np.abs(expected).max()


def test_out_is_filled_and_the_weights_are_copied():
    x, weight, bias = integers((1, 3, 9, 11)), integers((5, 3, 3, 2), 1), integers(5, 2)
    spec = ConvSpec(x.shape, weight.shape, (2, 2), (1, 2, 1, 2))
    expected = reference(spec, x, weight, bias)
    op = Conv2d(x.shape, weight, bias, stride=2, padding=(1, 2))
    weight[:], bias[:] = 0, 0
    out = np.full(op.output_shape, np.nan, np.float32)
    assert op(np.asfortranarray(x), out=out) is out
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("groups", [1, 16])
def test_a_nan_reaches_only_the_outputs_whose_taps_read_it(groups):
    x, weight = integers((1, 16, 9, 12)), np.ones((16, 16 // groups, 3, 3), np.float32)
    x[0, 5, 4, 11] = np.nan
    op = Conv2d(x.shape, weight, padding=1, groups=groups, activation="relu", algorithm="direct")
    expected = np.zeros(x.shape, bool)
    expected[0, slice(None) if groups == 1 else 5, 3:6, 10:] = True
    np.testing.assert_array_equal(np.isnan(op(x)), expected)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"input_shape": (4, 8, 8)}, ValueError, "batch, channels, height, width"),
        ({"input_shape": (1, 4, 0, 8)}, ValueError, "at least 1"),
        ({"input_shape": (1, 5, 8, 8)}, ValueError, "each filter has 4 channels"),
        ({"input_shape": (1, 4, 2, 8)}, ValueError, "spans 3x3 pixels, more than the 2x8"),
        ({"input_shape": (1, 4, 1 << 16, 1 << 16)}, ValueError, "more than 2147483647 elements"),
        ({"weight": np.ones((6, 4, 3))}, ValueError, "the weight must have the shape"),
        ({"weight": np.ones((6, 4, 3, 3), complex)}, TypeError, "float32"),
        ({"bias": np.ones(5)}, ValueError, "each of the 6 filters"),
        ({"stride": 0}, ValueError, "`stride` must be at least 1"),
        ({"stride": 1.5}, TypeError, "`stride` must be an integer"),
        ({"dilation": (1, 1, 1)}, TypeError, "`dilation` must be an integer or"),
        ({"padding": -1}, ValueError, "`padding` must be at least 0"),
        ({"padding": "same"}, TypeError, "top, left, bottom, right"),
        ({"groups": 4}, ValueError, "must divide both"),
        ({"groups": 0}, ValueError, "`groups` must be at least 1"),
        ({"activation": "tanh"}, ValueError, "relu6"),
        ({"algorithm": "fft"}, ValueError, "'auto' or 'direct'"),
    ],
)
def test_bad_arguments_are_named(changes, error, words):
    with pytest.raises(error, match=words):
        Conv2d(**{"input_shape": (1, 4, 8, 8), "weight": np.ones((6, 4, 3, 3)), **changes})
