"""`Attention` against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import intrinsics
from intrinsics.ops import Attention

pytestmark = pytest.mark.filterwarnings("error::intrinsics.diagnostics.FindingWarning")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def reference(q, k, v, mask=0.0, scale=None, reach=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(np.float64) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5) + mask
    if reach is not None:
        scores = np.where(np.tri(*scores.shape[2:], reach), scores, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1)


def assert_attends(queries, keys, depth, width, groups, causal, mask_axes, layout):
    q = normal(2, 4, queries, depth)
    k, v = normal(2, groups, keys, depth, seed=1), normal(2, groups, keys, width, seed=2)
    masks = []
    if mask_axes is not None:
        mask = normal(*(n if own else 1 for n, own in zip(q.shape, mask_axes)), keys)
        masks.append(np.where(mask < -0.5, np.float32(-np.inf), mask))
    reach = {False: None, "top_left": 0, "bottom_right": keys - queries}[causal]
    expected = reference(q, k, v, *masks, reach=reach)
    if layout == "BLHD":
        q, k, v, expected = (np.ascontiguousarray(x.swapaxes(1, 2)) for x in (q, k, v, expected))
    mask_shape = masks[0].shape if masks else None
    op = Attention(q.shape, k.shape, v.shape, mask=mask_shape, causal=causal, layout=layout)
    np.testing.assert_allclose(op(q, k, v, *masks), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        (1, 150, 20, 70, 1, False, (True, False, False), "BHLD"),
        (5, 5, 1, 1, 4, "top_left", None, "BHLD"),
        (37, 80, 9, 5, 2, "bottom_right", (False, True, True), "BLHD"),
    ],
)
def test_masks_groups_and_layouts(case):
    assert_attends(*case)


@pytest.mark.thorough
@settings(deadline=None, derandomize=True, database=None, max_examples=12)
@given(
    st.tuples(
        *[st.sampled_from([1, 3, 8, 17, 73, 150])] * 2,
        *[st.sampled_from([1, 8, 13, 64])] * 2,
        st.sampled_from([1, 2, 4]),
        st.sampled_from([False, "top_left", "bottom_right"]),
        st.none() | st.tuples(*[st.booleans()] * 3),
        st.sampled_from(["BHLD", "BLHD"]),
    )
)
def test_any_sizes(case):
    assert_attends(*case)


@pytest.fixture(scope="module")
def masked():
    return Attention((1, 1, 9, 8), (1, 1, 100, 8), mask=(1, 1, 9, 100), scale=2.0)


def operands():
    return normal(1, 1, 9, 8), normal(1, 1, 100, 8), normal(1, 1, 100, 8, seed=1)


def test_a_row_that_sees_nothing_gives_zeros_and_a_huge_score_does_not_overflow(masked):
    mask = np.zeros((1, 1, 9, 100), np.float32)
    mask[..., 0, :], mask[..., 1, :-1], mask[..., 2, 90] = -np.inf, -np.inf, 1e30
    q, k, v = operands()
    found = masked(q, k, v, mask)[0, 0]
    np.testing.assert_allclose(found[:3], [np.zeros(8), v[0, 0, -1], v[0, 0, 90]], rtol=1e-6)
    np.testing.assert_allclose(found, reference(q, k, v, mask, 2.0)[0, 0], atol=1e-5)


def test_a_nan_stays_in_its_own_query(masked):
    q, k, v = operands()
    q[0, 0, 4, 3] = np.nan
    found = masked(q, k, v, np.zeros((1, 1, 9, 100), np.float32))[0, 0]
    np.testing.assert_array_equal(np.isnan(found), np.tile(np.arange(9)[:, None] == 4, 8))


def test_it_is_saved_and_loaded(masked, tmp_path):
    masked.save(tmp_path / "attention")
    arguments = *operands(), normal(1, 1, 9, 100)
    loaded = intrinsics.load(tmp_path / "attention")
    np.testing.assert_array_equal(loaded(*arguments), masked(*arguments))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"query_shape": (4, 8, 16)}, "batch, heads, length, width"),
        ({"key_shape": (1, 4, 8, 12)}, "one width, not 16 and 12"),
        ({"key_shape": (1, 3, 8, 16)}, "3 heads of the keys must divide the 4"),
        ({"value_shape": (1, 4, 9, 16)}, "one length, not 8 and 9"),
        ({"key_shape": (1, 4, 9, 16), "causal": True}, "where the diagonal lies"),
        ({"causal": "lower"}, "'top_left' or 'bottom_right'"),
        ({"mask": (8, 8)}, r"which is \(1, 4, 8, 8\)"),
        ({"scale": float("nan")}, "finite number"),
        ({"scale": 10**400}, "finite number"),
        ({"layout": "NCHW"}, "'BHLD' or 'BLHD'"),
        ({"query_shape": (1 << 10, 64, 1 << 10, 64)}, "elements"),
    ],
)
def test_bad_arguments_are_named(changes, words):
    with pytest.raises(ValueError, match=words):
        Attention(**{"query_shape": (1, 4, 8, 16), **changes})
