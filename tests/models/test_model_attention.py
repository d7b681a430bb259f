"""Attention is one kernel, however an exporter wrote it; and what only looks like it is left."""

import numpy as np
import pytest
from exporting import make, run
from small_models import calls_in, checked, model_of, reference

from intrinsics.models import compile_model, export_c
from intrinsics.models.lowering import lower_model
from intrinsics.models.trial import sample_feeds

FUTURE = np.tri(6) == 0
WEIGHTS = {
    "half": np.float32(0.5),
    "zero": np.float32(0),
    "lowest": np.finfo("float32").min,
    "future": FUTURE,
    "additive": np.where(FUTURE, -np.inf, 0).astype(np.float32),
}


def attention(scores, weights="w = Softmax<axis=-1>(s)", length=6, outputs="y"):
    heads = f"float[1,{length},2,8]"
    graph = f"""g ({heads} a, {heads} b, {heads} c, float[1,1,1,{length}] mask) => ({outputs}) {{
        q = Transpose<perm=[0,2,1,3]>(a)  k = Transpose<perm=[0,2,3,1]>(b)
        v = Transpose<perm=[0,2,1,3]>(c)  {scores}  {weights}
        o = MatMul(w, v)  y = Transpose<perm=[0,2,1,3]>(o)
    }}"""
    return model_of(graph, **{name: value for name, value in WEIGHTS.items() if name in graph})


def fused(compiled):
    return [name for row in compiled.report for name in row.kernels if "attention" in name]


@pytest.mark.parametrize(
    ("scores", "kernel"),
    [
        ("p = MatMul(q, k)  t = Div(p, half)  s = Add(mask, t)", "attention_f32_mask"),
        ("p = MatMul(q, k)  t = Add(p, mask)  s = Mul(t, half)", "attention_f32_mask"),
        ("t = Mul(q, half)  p = MatMul(t, k)  s = Add(p, additive)", "attention_f32_causal"),
        ("p = MatMul(q, k)  s = Where(future, lowest, p)", "attention_f32_causal"),
    ],
)
def test_the_ways_to_write_a_scale_and_a_mask(scores, kernel):
    assert fused(checked(attention(scores))) == [kernel]


def test_a_choice_replaces_the_score_and_the_masks_before_it():
    model = attention("p = MatMul(q, k)  t = Add(p, mask)  s = Where(future, lowest, t)")
    feeds = sample_feeds((compiled := checked(model)).inputs)
    feeds["mask"] = np.float32([WEIGHTS["lowest"]] * 3 + [0] * 3).reshape(1, 1, 1, 6)
    feeds["b"][0, -1] = np.nan  # a key that only the last query sees
    assert fused(compiled)
    (got,), (wanted,) = compiled.run(feeds), reference(model, feeds)
    assert np.isfinite(wanted[0, :-1]).all()
    np.testing.assert_allclose(got[0, :-1], wanted[0, :-1], atol=1e-5)
    assert np.isnan(got[0, -1]).all()


def test_heads_are_read_in_place_and_the_model_exports(tmp_path):
    model = attention("s = MatMul(q, k)")
    assert len(calls_in(lower_model(model).module)) == 1
    feeds = sample_feeds(checked(model).inputs)
    export_c(model, tmp_path)
    make(tmp_path)
    np.testing.assert_allclose(run(tmp_path, *feeds.values()), reference(model, feeds), atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("w = Softmax<axis=-1>(s)", np.nan),
        ("u = Softmax<axis=-1>(s)  n = IsNaN(u)  w = Where(n, zero, u)", 0),
    ],
)
def test_a_row_that_is_all_masked_gives_what_the_file_says(weights, expected):
    compiled = checked(attention("p = MatMul(q, k)  s = Add(p, mask)", weights))
    feeds = sample_feeds(compiled.inputs) | {"mask": np.full((1, 1, 1, 6), -np.inf, np.float32)}
    assert fused(compiled)
    np.testing.assert_array_equal(compiled.run(feeds)[0], expected)


@pytest.mark.parametrize(
    "changes", [{"weights": "w = Softmax<axis=2>(s)"}, {"outputs": "y, w"}], ids=str
)
def test_what_the_kernel_does_not_compute_is_not_fused(changes):
    assert not fused(checked(attention("s = MatMul(q, k)", **changes)))


@pytest.mark.thorough
def test_any_length():
    model = attention("p = MatMul(q, k)  s = Add(p, mask)", length="n")
    for length in (1, 90):
        random = np.random.default_rng(length)
        feeds = {name: random.standard_normal((1, length, 2, 8), np.float32) for name in "abc"}
        feeds["mask"] = random.standard_normal((1, 1, 1, length), np.float32)
        assert fused(checked(model, feeds, shapes={"a": (1, range(1, 100), 2, 8)}))


@pytest.mark.parametrize(
    "options", [{"scale": 1.0, "is_causal": True}, {"attn_mask": np.tri(5, k=-1, dtype=bool)}]
)
def test_pytorch_s_operator_keeps_its_arguments(options):
    torch = pytest.importorskip("torch")
    given = {k: torch.from_numpy(v) if k == "attn_mask" else v for k, v in options.items()}

    class Attend(torch.nn.Module):
        def forward(self, q, k, v):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(q, k, v, enable_gqa=True, **given)

    torch.manual_seed(0)
    real = [torch.randn(1, heads, 5, 8) for heads in (4, 2, 2)]
    compiled = compile_model(torch.export.export(Attend(), tuple(map(torch.ones_like, real))))
    assert fused(compiled) == ["attention_f32_" + ("causal" if "is_causal" in given else "mask")]
    np.testing.assert_allclose(compiled.run(dict(zip("qkv", real)))[0], Attend()(*real), atol=1e-5)
