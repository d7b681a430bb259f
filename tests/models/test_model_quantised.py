"""Quantised layers on their own kernels, beside onnxruntime."""

import numpy as np
import pytest
from exporting import make, run
from onnx import helper
from small_models import checked, model_of, reference

from intrinsics.models import compile_model, export_c
from intrinsics.models.trial import difference, sample_feeds


def kernels_in(compiled):
    return [name for row in compiled.report for name in row.kernels]


@pytest.mark.parametrize(
    ("rows", "level", "family"), [(1, 0, "gemv_f32q4"), (9, 0, "gemm_f32q4"), (9, 4, "gemm_s8q4")]
)
def test_four_bit_weights_stay_packed(rows, level, family):
    random = np.random.default_rng(0)
    attributes = f"K=80, N=21, bits=4, block_size=32, accuracy_level={level}"
    model = model_of(
        f"""g (float[{rows},80] x) => (float[{rows},21] y) {{
            p = com.microsoft.MatMulNBits<{attributes}>(x, w, scales, zeros)  y = Add(p, bias)
        }}""",
        w=random.integers(256, size=(21, 3, 16), dtype=np.uint8),
        zeros=random.integers(256, size=(21, 2), dtype=np.uint8),
        scales=(21, 3),
        bias=(21,),
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    compiled = compile_model(model)
    feeds = sample_feeds(compiled.inputs)
    assert kernels_in(compiled) == [f"{family}_bias"]
    assert difference(*compiled.run(feeds), *reference(model, feeds)) < (1e-2 if level else 1e-5)


@pytest.mark.parametrize("level", [0, pytest.param(4, marks=pytest.mark.thorough)])
def test_four_bit_weights_serve_a_range_of_rows(level):
    attributes = f"K=32, N=8, bits=4, block_size=32, accuracy_level={level}"
    model = model_of(
        f"g (float[n,32] x) => (float[n,8] y) {{ y = com.microsoft.MatMulNBits<{attributes}>(x, w, s) }}",
        w=np.random.default_rng(0).integers(256, size=(8, 1, 16), dtype=np.uint8),
        s=(8, 1),
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    compiled = compile_model(model, shapes={"x": (range(1, 9), 32)})
    assert kernels_in(compiled) == (["gemm_s8q4"] if level else ["gemm_f32q4", "gemv_f32q4"])
    for rows in (1, 8):
        feeds = {"x": np.random.default_rng(rows).standard_normal((rows, 32), np.float32)}
        assert difference(*compiled.run(feeds), *reference(model, feeds)) < (
            1e-2 if level else 1e-5
        )


def test_a_dynamically_quantised_layer_is_scaled_and_activated_in_its_kernel():
    model = model_of(
        """g (float[7,40] x) => (y) {
            q, step, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
            wide = Cast<to=1>(sums)  scale = Mul(step, scales)  scaled = Mul(wide, scale)
            biased = Add(scaled, bias)  y = Sigmoid(biased)
        }""",
        w=np.random.default_rng(0).integers(-64, 65, (40, 19), np.int8),
        scales=np.linspace(0.001, 0.01, 19, dtype=np.float32),
        bias=(19,),
    )
    (kernel,) = kernels_in(checked(model))
    assert kernel.endswith("_packed_dequantized_bias_sigmoid")


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_padded_strided_convolution_is_requantised_exactly(dtype, tmp_path):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = random.integers(limits.min, limits.max, (2, 5, 9, 8), dtype, endpoint=True)
    w, zero = random.integers(-3, 4, (19, 5, 3, 2), np.int8), np.array(9, dtype)
    model = model_of(
        f"""g ({dtype}[2,5,9,8] x) => (y) {{
            a = DequantizeLinear(x, one, zero)  f = DequantizeLinear(w, one)
            c = Conv<strides=[2,1], pads=[1,0,1,1]>(a, f)  y = QuantizeLinear(c, step, zero)
        }}""",
        **{"w": w, "zero": zero, "one": np.float32(1), "step": np.float32(8)},  # many ties
    )
    centred = np.pad(x.astype(int) - 9, [(0, 0), (0, 0), (1, 1), (0, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(centred, (3, 2), (2, 3))[:, :, ::2]
    steps = np.rint(np.einsum("nchwij,fcij->nfhw", patches, w) / 8)
    expected = np.clip(steps + 9, limits.min, limits.max)
    np.testing.assert_array_equal(compile_model(model).run({"x": x})[0], expected)
    export_c(model, tmp_path)
    make(tmp_path)
    np.testing.assert_array_equal(run(tmp_path, x)[0], expected)


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 0.5), ("int8", 0.5), ("int8", -0.5)])
def test_the_greatest_of_a_dequantised_window(dtype, scale):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (1, 3, 7, 8), dtype, True)
    x[:, 0] = limits.min
    model = model_of(
        f"""g ({dtype}[1,3,7,8] x) => (y) {{
            a = DequantizeLinear(x, scale, zero)
            y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)
        }}""",
        **{"scale": np.float32(scale), "zero": np.array(9, dtype)},
    )
    real = np.pad((x[0] - 9.0) * scale, [(0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(real, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(compile_model(model).run({"x": x})[0][0], windows.max((3, 4)))


@pytest.mark.parametrize("portable", [True, False])
def test_ties_round_to_even_also_when_exported(portable, tmp_path):
    model = model_of("g (float[40] x) => (y) { y = Round(x) }")
    x = np.arange(-20, 20, dtype=np.float32) + 0.5
    export_c(model, tmp_path, portable=portable)
    make(tmp_path)
    for (found,) in (compile_model(model).run({"x": x}), run(tmp_path, x)):
        np.testing.assert_array_equal(found, np.rint(x))
