"""What only the model compiler asks of the planner, and the rule for blocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intrinsics import build
from intrinsics.ops.matmul.blocks import Product, gemm_block
from intrinsics.ops.matmul.plan import plan_matmul
from intrinsics.ops.plan import Epilogue, MatMulSpec
from intrinsics.target.caches import Caches

EVERYTHING = Epilogue(bias=True, residual=True, low=-20, high=30)


@pytest.mark.parametrize(
    "spec",
    [
        MatMulSpec((1, 50, 600), (70, 600), b_is_transposed=True, epilogue=EVERYTHING),
        MatMulSpec((50, 9), (9, 70), epilogue=Epilogue(residual=True)),
        MatMulSpec((1, 12, 128, 32), (1, 12, 128, 32), b_is_constant=False, b_is_transposed=True),
        MatMulSpec((3, 9, 35), (3, 37, 35), False, True, epilogue=EVERYTHING),
        MatMulSpec((1, 45), (45, 77), epilogue=EVERYTHING),
        MatMulSpec((1, 45), (45, 2100), b_is_constant=False, epilogue=EVERYTHING),
        MatMulSpec((1, 45), (77, 45), b_is_constant=False, b_is_transposed=True),
        MatMulSpec((77, 45), (45, 1), epilogue=EVERYTHING),
    ],
)
@pytest.mark.thorough
def test_transposes_and_residuals(spec):
    def integers(shape):
        return random.integers(-4, 5, shape).astype(np.float32)

    random, epilogue = np.random.default_rng(0), spec.epilogue
    a, b = integers(spec.a_shape), integers(spec.b_shape)
    expected = a @ (b.swapaxes(-1, -2) if spec.b_is_transposed else b)
    bias = integers(expected.shape[-1]) if epilogue.bias else None
    residuals = [integers(expected.shape)] * epilogue.residual
    expected = expected + (0 if bias is None else bias) + sum(residuals)
    if epilogue.low is not None:
        expected = np.clip(expected, epilogue.low, epilogue.high)
    plan, out = plan_matmul(spec), np.full_like(expected, np.nan)
    build(plan.schedule)(a, *plan.pack(b, bias), *residuals, out)
    np.testing.assert_array_equal(out, expected)


@settings(deadline=None, derandomize=True, database=None)
@given(*[st.integers(2, 5000)] * 3, st.sampled_from([128, 512, 2048]))
def test_blocks_fit_the_cache_and_hold_whole_tiles(m, n, k, l2_kib):
    caches, column_bytes = Caches(l2=l2_kib * 1024), 4 * min(k, 512)
    rows, columns = gemm_block(Product(1, m, n, k, 6, 16), caches, column_bytes)
    assert columns % 16 == 0
    assert 0 < columns * column_bytes <= caches.l2 // 4
    assert rows == m or (rows % 6 == 0 and m % rows not in (1, 2, 3))
