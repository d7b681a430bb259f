"""`MatMul(bits=4)`, and the rounding of its weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intrinsics.ops import MatMul
from intrinsics.ops.matmul.quantizing import quantized


@settings(deadline=None, derandomize=True, database=None, max_examples=40)
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([8, 32]), st.floats(-3, 3))
def test_rounding_is_no_worse_than_sixteen_even_steps(k, n, block, mean):
    b = np.random.default_rng([k, n]).standard_normal((k, n), np.float32) + np.float32(mean)
    error = quantized(b, block).widened(k) - b
    for start in range(0, k, block):
        part = b[start : start + block]
        step = (np.maximum(part.max(0), 0) - np.minimum(part.min(0), 0)) / 15
        assert (np.sqrt(np.square(error[start : start + block]).mean(0)) <= 0.501 * step).all()


@pytest.mark.parametrize(
    ("a_shape", "kernel"), [((75,), "gemv_f32q4_bias"), ((2, 7, 75), "gemm_f32q4_bias")]
)
def test_weights_that_four_bits_hold_give_exact_results(a_shape, kernel):
    random = np.random.default_rng(0)
    b = random.integers(-8, 8, (75, 37)) * 2.0 ** random.integers(-2, 3, 37)
    b[::16] = -8 * 2.0 ** np.ceil(np.log2(np.abs(b).max(0) / 8))  # so each block's step is known
    a, bias = random.integers(-3, 4, a_shape).astype(np.float32), np.arange(37)
    op = MatMul(a_shape, b, bias=bias, activation="relu", bits=4, block=16)
    assert op.kernels == (kernel,)
    np.testing.assert_array_equal(op(a), np.maximum(a @ b + bias, 0))


@pytest.mark.parametrize(
    ("b", "options", "words"),
    [
        (np.ones((8, 3)), {"bits": 3}, "None or 4"),
        (np.ones((8, 3)), {"block": 12}, "multiple of 8"),
        ((8, 3), {}, "an array with two axes"),
        (np.full((8, 3), np.inf), {}, "a NaN or an infinity"),
    ],
)
def test_refusals(b, options, words):
    with pytest.raises(ValueError, match=words):
        MatMul((2, 8), b, **{"bits": 4, **options})
