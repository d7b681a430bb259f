"""`MatMul` against NumPy in float64 or int64."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intrinsics.ops import MatMul

LIMITS = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}
seeded = settings(deadline=None, derandomize=True, database=None, max_examples=10)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(found, expected):
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * max(np.abs(expected).max(), 1))


@st.composite
def shapes(draw):
    m, n = (draw(st.sampled_from([1, 2, 5, 7, 13, 16, 33, 70])) for _ in range(2))
    k = draw(st.sampled_from([1, 3, 8, 17, 64, 515]))
    batches = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 3), (3,)), ((2, 1), (1, 3))]
    a_batch, b_batch = draw(st.sampled_from([*batches, ((2, 3), (2, 1))]))
    return (*a_batch, m, k), (*b_batch, k, n)


@seeded
@given(shapes(), st.booleans(), st.booleans(), st.sampled_from(list(LIMITS)))
def test_floats(shapes, is_constant, has_bias, activation):
    a, b = normal(*shapes[0]), normal(*shapes[1], seed=1)
    bias = normal(b.shape[-1]) if has_bias else None
    op = MatMul(a.shape, b if is_constant else b.shape, bias=bias, activation=activation)
    sums = a.astype(np.float64) @ b + (bias if has_bias else 0)
    found = op(a) if is_constant else op(a, b)
    np.testing.assert_allclose(found, np.clip(sums, *LIMITS[activation]), rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        ("gelu", lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
        ("gelu_tanh", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
        ("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("silu", lambda x: x / (1 + np.exp(-x))),
    ],
)
def test_an_activation_runs_in_the_kernel(activation, formula):
    a, b, bias = normal(20), normal(20, 37), normal(37)
    op = MatMul(a.shape, b, bias=bias, activation=activation)
    assert op.kernels == (f"gemv_f32_packed_bias_{activation}",)
    assert_close(op(a), formula(a.astype(np.float64) @ b + bias))


@pytest.mark.parametrize("largest", [64, 65])
def test_weights_of_seven_bits_and_just_more_are_exact(largest):
    a, b = np.full((5, 40), 255, np.uint8), np.tile(np.int8([largest, -largest]), (40, 9))
    np.testing.assert_array_equal(MatMul(a.shape, b, dtype="uint8")(a), a.astype(np.int64) @ b)


@settings(seeded, max_examples=4)
@given(shapes(), st.sampled_from(["uint8", "int8"]), st.booleans(), st.booleans())
def test_bytes_are_exact(shapes, dtype, is_constant, has_epilogue):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    a = random.integers(limits.min, limits.max, shapes[0], dtype, endpoint=True)
    b = random.integers(-128, 127, shapes[1], "int8", endpoint=True)
    expected, options = a.astype(np.int64) @ b, {}
    if has_epilogue:
        options = {"bias": random.integers(-9999, 9999, b.shape[-1]), "activation": "relu"}
        expected = np.maximum(expected + options["bias"], 0)
    op = MatMul(a.shape, b if is_constant else b.shape, dtype=dtype, **options)
    found = op(a) if is_constant else op(a, b)
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(("dtype", "extreme"), [("uint8", 255), ("int8", -128)])
def test_extreme_bytes_do_not_saturate(dtype, extreme):
    a = np.full((2, 65793), extreme, dtype)
    b = np.tile(np.array([-128, 127], "int8"), (65793, 1))
    np.testing.assert_array_equal(MatMul(a.shape, b, dtype=dtype)(a), a.astype(np.int64) @ b)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "kernel"),
    [
        ((131, 1100), (1100, 203), "gemm_f32_packed"),
        ((5, 37, 130), (130, 200), "gemm_f32_packed"),
        ((1, 700), (700, 1000), "gemv_f32_packed"),
        ((3, 300, 400), (400,), "gemv_f32"),
        ((40,), (3, 40, 50), "gemv_f32_packed"),
        ((40,), (40,), "gemv_f32"),
    ],
)
def test_several_blocks_and_vectors(a_shape, b_shape, kernel):
    a, b = normal(*a_shape), normal(*b_shape, seed=1)
    op = MatMul(a_shape, b)
    assert op.kernels == (kernel,)
    assert "call_extern" in op.schedule.mod.script()
    assert_close(op(a), np.asarray(a.astype(np.float64) @ b))


def test_the_baseline_target():
    a, b = normal(23, 530), normal(530, 29)
    assert_close(MatMul(a.shape, b, target="llvm")(a), a.astype(np.float64) @ b)


def test_nan_and_infinity_stay_in_their_own_rows():
    a, b = normal(8, 20), np.abs(normal(20, 19))
    a[2, 3], a[5, 0] = np.nan, np.inf
    expected = np.maximum(a.astype(np.float64) @ b, 0)
    np.testing.assert_allclose(MatMul(a.shape, b, activation="relu")(a), expected, atol=1e-5)


@pytest.fixture(scope="module")
def op():
    return MatMul((24, 24), TestCalls.b)


class TestCalls:
    b = normal(24, 24)

    def test_out_is_filled_and_returned(self, op):
        a, out = normal(24, 24, seed=1), np.full((24, 24), np.nan, np.float32)
        assert op(a, out=out) is out
        assert_close(out, a.astype(np.float64) @ self.b)

    def test_each_call_has_its_own_result(self, op):
        assert not np.shares_memory(op(self.b), op(self.b))

    def test_views_and_read_only_arrays(self, op):
        a, out = normal(48, 24)[::2].T, np.zeros((24, 48), np.float32)[:, ::2]
        a.flags.writeable = False
        assert_close(op(a, out=out), a.astype(np.float64) @ self.b)

    def test_out_may_be_the_input(self, op):
        a = normal(24, 24, seed=1)
        expected = a.astype(np.float64) @ self.b
        assert_close(op(a, out=a), expected)

    def test_the_weight_is_copied(self):
        a, b = normal(3, 5), normal(5)
        op, expected = MatMul(a.shape, b), a.astype(np.float64) @ b
        b[:] = 0
        assert_close(op(a), expected)

    def test_wrong_arguments(self, op):
        with pytest.raises((TypeError, ValueError), match=r"`a`.*\(24, 25\)"):
            op(normal(24, 25))
        with pytest.raises((TypeError, ValueError), match=r"`a`.*float64"):
            op(np.zeros((24, 24)))
        with pytest.raises(TypeError, match=r"op\(a\) or op\(a, out=y\)"):
            op(self.b, self.b)


@pytest.mark.parametrize(
    ("a_shape", "b", "options", "error", "message"),
    [
        ((4, 5), (6, 7), {}, ValueError, "`a` has 5 columns, but `b` has 6 rows"),
        ((2, 4, 5), (3, 5, 7), {}, ValueError, "do not broadcast"),
        ((0, 5), (5, 7), {}, ValueError, "at least 1"),
        ((), (5, 7), {}, ValueError, "needs an axis"),
        (np.ones((4, 5)), (5, 7), {}, TypeError, "`a_shape` must be a shape"),
        ((4, 5), (5, 7), {"bias": np.ones(6)}, ValueError, "7 columns"),
        ((4, 5), (5, 7), {"activation": "elu"}, ValueError, "one of None, 'relu', 'relu6', 'gelu'"),
        ((4, 5), (5, 7), {"activation": "gelu", "dtype": "int8"}, ValueError, "needs a float32"),
        ((4, 5), (5, 7), {"dtype": "float64"}, ValueError, "no kernel multiplies float64"),
        ((4, 5), np.ones((5, 7), complex), {}, TypeError, "not complex128"),
        ((4, 5), np.ones((5, 7)), {"dtype": "int8"}, TypeError, "int8 numbers, not float64"),
        ((4, 5), np.full((5, 7), 200), {"dtype": "int8"}, ValueError, "int8 cannot hold"),
        ((4, 65794), (65794, 7), {"dtype": "uint8"}, ValueError, "may overflow int32"),
        ((1 << 16, 4), (4, 1 << 15), {}, ValueError, "elements"),
    ],
)
def test_refusals(a_shape, b, options, error, message):
    with pytest.raises(error, match=message):
        MatMul(a_shape, b, **options)
