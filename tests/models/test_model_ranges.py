"""One compilation for every size in a range."""

import pickle
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tvm
from small_models import calls_in, checked, kernels_of, model_of, module_of, reference
from tvm import relax, tirx

from intrinsics.models import compile_model, export_c, offload
from intrinsics.models.lowering import lower_model
from intrinsics.models.runtime import CompiledModel
from intrinsics.models.trial import difference
from intrinsics.schedule.record import records_in
from intrinsics.target.cpu import resolve_target


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_agrees(model, compiled, **feeds):
    for actual, expected in zip(compiled.run(feeds), reference(model, feeds), strict=True):
        assert difference(actual, expected) < 2e-5


def test_a_decoder_starts_with_an_empty_cache_and_grows_it():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "model_generate.py"))
    shapes = {"wte": (50, 128), "wpe": (40, 128), "ln_f_weight": (128,), "ln_f_bias": (128,)}
    layers = {"ln_1": (128,), "ln_2": (128,), "attn_c_attn": (128, 384), "attn_c_proj": (128, 128)}
    for name, shape in (layers | {"mlp_c_fc": (128, 384), "mlp_c_proj": (384, 128)}).items():
        shapes |= {f"h_0_{name}_weight": shape, f"h_0_{name}_bias": shape[-1:]}
    model = example["decoder"]({name: normal(*shape) / 4 for name, shape in shapes.items()})
    sizes = {"ids": (1, range(1, 40)), "past_key_0": (1, 2, range(40), 64)}
    lowered = lower_model(model, shapes=sizes, use_kernels=False)  # their checks take a minute
    compiled = CompiledModel(lowered, resolve_target())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    tokens = example["generate"](model, compiled.run, [3, 1, 4])
    assert tokens == example["generate"](model, partial(session.run, None), [3, 1, 4])
    for past, new in [(0, 1), (0, 9), (9, 1), (21, 19)]:
        cache = {"past_key_0": normal(1, 2, past, 64), "past_value_0": -normal(1, 2, past, 64)}
        assert_agrees(model, compiled, ids=np.arange(new)[None], **cache)
    with pytest.raises(ValueError, match="`places` has an index outside a table of 40 entries"):
        compiled.run({"ids": np.arange(20)[None], **cache})
    with pytest.raises(ValueError, match=r"`past_key_0` makes past 21, not \(1, 2, 3, 64\)"):
        compiled.run({"ids": np.arange(2)[None], **cache, "past_value_0": normal(1, 2, 3, 64)})


@pytest.mark.thorough
def test_any_size_of_a_product_may_be_zero():
    model = model_of(
        "g (float[m,k] a, float[k,n] b) => (y, z) { y = MatMul(a, b)  z = Softmax(y) }"
    )
    compiled = compile_model(model, shapes={"a": (range(40),) * 2, "b": (range(40),) * 2})
    assert kernels_of(compiled) == [("matmul", True), ("softmax", True)]
    for m, k, n in [(3, 0, 5), (1, 0, 5), (0, 4, 5), (3, 4, 0), (1, 39, 17), (39, 39, 39)]:
        assert_agrees(model, compiled, a=normal(m, k), b=normal(k, n))


def test_images_of_any_batch_and_size():
    model = model_of(
        """g (float[n,3,h,w] x) => (y) {
            a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, first, bias)
            b = Relu(a)
            c = Conv<group=8, auto_pad="SAME_UPPER">(b, each)
            d = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(c)
            y = GlobalAveragePool(d)
        }""",
        **{"first": (8, 3, 3, 3), "bias": (8,), "each": (8, 1, 3, 3)},
    )
    compiled = compile_model(model, shapes={"x": (range(1, 4), 3, range(4, 33), range(4, 33))})
    assert ("conv2d+bias+relu", True) in kernels_of(compiled)
    for shape in [(1, 3, 4, 4), (3, 3, 32, 9), (2, 3, 13, 18)]:
        assert_agrees(model, compiled, x=normal(*shape))


def test_sizes_that_do_not_fit_are_errors_even_after_saving(tmp_path):
    model = model_of(
        "g (float[a] x, float[b] z) => (y) { c = Concat<axis=0>(x, x)  y = Add(c, z) }"
    )
    shapes = {"x": (range(1, 9),), "z": (range(2, 17, 2),)}
    compiled = pickle.loads(pickle.dumps(compile_model(model, shapes=shapes)))
    with pytest.raises(ValueError, match=r"`x` must have the shape \(1 to 8\), not \(9,\)"):
        compiled.run({"x": normal(9), "z": normal(2)})
    with pytest.raises(ValueError, match=r"\(2 to 16 in steps of 2\), not \(3,\)"):
        compiled.run({"x": normal(1), "z": normal(3)})
    with pytest.raises(ValueError, match=r"the node `y` needs a \* 2 to equal b"):
        compiled.run({"x": normal(3), "z": normal(4)})
    assert_agrees(model, compiled, x=normal(3), z=normal(6))
    with pytest.raises(ValueError, match="`x` has a range of sizes, and export needs one shape"):
        export_c(model, tmp_path, shapes=shapes)


def test_a_range_is_split_into_equal_parts():
    model = model_of("g (float[n,3] x) => (a, b) { a, b = Split<num_outputs=2>(x) }", 18)
    compiled = compile_model(model, shapes={"x": (range(9), 3)})
    for rows in (2, 5):
        assert_agrees(model, compiled, x=normal(rows, 3))


def test_a_range_meets_an_empty_constant():
    model = model_of("g (float[a,b] x) => (y) { y = LessOrEqual(x, none) }", none=(3, 0))
    compiled = compile_model(model, shapes={"x": (range(1, 9), range(9))})
    assert_agrees(model, compiled, x=normal(3, 0))


def test_a_range_may_reach_sizes_for_which_there_is_no_memory():
    model = model_of(
        "g (float[n,1] x) => (y) { t = Transpose(x)  d = Sub(x, t)  y = CumSum(d, one) }",
        one=np.array(1),
    )
    compiled = pickle.loads(pickle.dumps(compile_model(model, shapes={"x": (range(2**31), 1)})))
    with pytest.raises(MemoryError, match="more memory than there is"):
        compiled.run({"x": np.zeros((2**24, 1), np.float32)})
    assert_agrees(model, compiled, x=normal(7, 1))


def test_sizes_from_data_whose_product_overflows_are_refused():
    compiled = compile_model(model_of("g (int64[3] s) => (y) { y = ConstantOfShape(s) }"))
    with pytest.raises(ValueError, match="`y` has too many elements"):
        compiled.run({"s": np.array([2**30, 2**30, 16])})
    assert compiled.run({"s": np.array([2, 3, 1])})[0].shape == (2, 3, 1)


@pytest.mark.parametrize("size", [range(0), range(-1, 4), range(5, 1, -1), range(2**40)])
def test_a_range_must_hold_sizes(size):
    with pytest.raises(ValueError, match="rising ranges"):
        compile_model(model_of("g (float[a] x) => (y) { y = Abs(x) }"), shapes={"x": (size,)})


def test_a_symbolic_module_gets_kernels():
    weight = normal(24, 20)

    def network(x):
        return relax.op.nn.relu(relax.op.matmul(x, relax.const(weight)))

    module = offload(module_of(network, x=(tirx.Var("n", "int64"), 24)))
    (name,) = calls_in(module)
    kernels = {record.kernel.name for record in records_in([module[name]])}
    assert kernels == {"gemm_f32_packed", "gemv_f32_packed"}
    main = relax.VirtualMachine(tvm.compile(module, resolve_target().target), tvm.cpu())["main"]
    for rows in (1, 1000):
        y = main(tvm.runtime.tensor(x := normal(rows, 24))).numpy()
        assert difference(y, np.maximum(x @ weight, 0)) < 1e-5


def test_a_batch_of_transposed_convolutions_of_any_length():
    model = model_of(
        "g (float[2,4,L] x) => (y) { y = ConvTranspose<pads=[1,1]>(x, w) }", w=(4, 6, 3)
    )
    x = np.random.default_rng(0).standard_normal((2, 4, 17), np.float32)
    checked(model, {"x": x}, shapes={"x": (2, 4, range(1, 40))})
