import numpy as np
import pytest
from small_models import calls_in, checked, kernels_of, model_of

from intrinsics.models.lowering import lower_model

POSITIVE = np.linspace(0.5, 2, 8, dtype=np.float32)


def test_a_residual_block_runs_as_whole_layers_with_no_transposition():
    model = model_of(
        """g (float[1,3,12,12] x) => (float[1,5] y) {
            a = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w1, b1)
            b = BatchNormalization(a, scale, shift, mean, variance)
            c = Clip(b, low, high)
            d = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(c)
            e = Conv(d, w2)
            f = Sum(d, e)
            g = Relu(f)
            h = Conv(g, w2)
            i = Sum(g, h)
            j = Relu(i)
            k = GlobalAveragePool(j)
            l = Flatten(k)
            y = Gemm<transB=1>(l, w3, b3)
        }""",
        **{"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 1, 1), "w3": (5, 8), "b3": (5,)},
        **{"scale": (8,), "shift": (8,), "mean": (8,), "variance": POSITIVE},
        **{"low": np.float32(0), "high": np.float32(1.5)},
    )
    compiled = checked(model)
    assert kernels_of(compiled) == [
        ("conv2d+bias+clip", True),
        ("max_pool2d", False),
        ("conv2d+residual+relu", True),
        ("conv2d+residual+relu", True),
        ("mean", False),
        ("matmul+bias", True),
    ]
    assert [p.name for p in compiled.report] == ["a", "d", "e", "h", "k", "y"]
    assert [p.region for p in compiled.report] == [1, None, 2, 2, None, 3]
    calls = calls_in(lower_model(model).module)
    assert len(calls) == 6
    assert calls[2] == calls[3], "equal layers share one function"


def test_images_stay_channels_last_through_gates_slices_pads_and_joins():
    model = model_of(
        """g (float[2,4,5,6] x) => (float[2,4,12,14] y) {
            a = Conv(x, w1)
            s = ReduceMean<axes=[2,3]>(a)
            t = Sigmoid(s)
            b = Mul(a, t)
            c, d = Split<axis=1>(b)
            e = PRelu(c, slope)
            f = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(d)
            g = Concat<axis=1>(f, e)
            h = Pad<mode="constant">(g, pads, one)
            i = Resize(h, , scales)
            y = Conv(i, w2)
        }""",
        **{"w1": (8, 4, 1, 1), "w2": (4, 8, 1, 1), "slope": (4, 1, 1), "one": np.float32(1)},
        pads=np.array([0, 0, 1, 0, 0, 0, 0, 1]),
        scales=np.float32([1, 1, 2, 2]),
    )
    checked(model)
    assert not any("transpose" in name for name in calls_in(lower_model(model).module))


def test_a_mobile_block_has_its_activations_and_its_gates_in_the_convolutions():
    model = model_of(
        """g (float[1,3,6,6] x) => (float[1,4,6,6] y) {
            a = Conv(x, w1, b1)  s = Add(a, three)  c = Clip(s, zero, six)  m = Mul(a, c)
            h = Div(m, six)  mean = GlobalAveragePool(h)  gates = HardSigmoid(mean)
            gated = Mul(h, gates)  p = Conv(gated, w2)  t = Sigmoid(p)  y = Mul(p, t)
        }""",
        **{"w1": (8, 3, 1, 1), "b1": (8,), "w2": (4, 8, 1, 1)},
        **{"three": np.float32(3), "zero": np.float32(0), "six": np.float32(6)},
    )
    on_kernels = [name for name, has_kernel in kernels_of(checked(model)) if has_kernel]
    assert on_kernels == ["conv2d+bias+hardswish", "conv2d+silu"]


def test_a_value_that_is_needed_twice_is_not_fused_away():
    model = model_of(
        """g (float[1,4,5,5] x) => (float[1,4,5,5] y, float[1,4,5,5] a, float[1,4,5,5] z) {
            a = Conv(x, w, b)
            c = Mul(a, factor)
            y = Relu(c)
            d = Conv(x, w, b)
            z = Add(d, d)
        }""",
        **{"w": (4, 4, 1, 1), "b": (4,), "factor": (4, 1, 1)},
    )
    assert kernels_of(checked(model)).count(("conv2d+bias", True)) == 2


def test_the_residual_may_be_either_operand():
    nodes = "a = Conv(x, w, b)  c = Conv(a, w, b)  y = Add(a, c)"
    model = model_of(f"g (float[1,4,5,5] x) => (y) {{ {nodes} }}", w=(4, 4, 1, 1), b=(4,))
    assert kernels_of(checked(model)) == [("conv2d+bias", True), ("conv2d+bias+residual", True)]


STEPS = [
    "{y} = Conv({a}, w, b)",
    "{y} = Conv({a}, w)",
    "{y} = Conv<group=4, pads=[1,1,1,1]>({a}, depthwise)",
    "{y} = MatMul({a}, m)",
    "{y} = Add({a}, {b})",
    "{y} = Add({a}, {b})",
    "{y} = Relu({a})",
    "{y} = Tanh({a})",
    "{y} = Softmax<axis=1>({a})",
    "{y} = BatchNormalization({a}, b, b, b, variance)",
    "{y} = Div({a}, variance)",
    "{y} = Sub({a}, channel)",
    "{y} = Transpose<perm=[0,2,3,1]>({a})",
    "{y} = Transpose<perm=[0,3,1,2]>({a})",
    "{y} = MaxPool<kernel_shape=[2,1], pads=[1,0,0,0]>({a})",
    "{y}0 = ReduceMax<axes=[1], keepdims=0>({a})  {y} = Mul({b}, {y}0)",
    "{y}0 = GlobalAveragePool({a})  {y}1 = Conv({y}0, w, b)  {y} = Add({y}1, {b})",
    "{y}0 = Concat<axis=1>({a}, {b})  {y} = Conv({y}0, wide)",
]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_graph_matches_onnxruntime(seed):
    """Every axis but the batch has one length, so a confusion of layouts still has a shape."""
    random, names, nodes = np.random.default_rng(seed), ["x"], []
    for step in random.choice(STEPS, 14):
        a, b = random.choice(names[-2:]), random.choice(names)
        names.append(f"v{len(names)}_")
        nodes.append(step.format(y=names[-1], a=a, b=b))
    outputs = ", ".join(dict.fromkeys([*names[-2:], random.choice(names[1:])]))
    weights = {"w": (4, 4, 1, 1), "wide": (4, 8, 1, 1), "depthwise": (4, 1, 3, 3), "m": (4, 4)}
    text = f"g (float[1,4,4,4] x) => ({outputs}) {{ {'  '.join(nodes)} }}"
    checked(model_of(text, **weights, b=(4,), channel=(4, 1, 1), variance=POSITIVE[:4]))


def test_a_quantised_product_runs_on_the_integer_kernel():
    model = model_of(
        "g (uint8[3,8] x, uint8 zero) => (y) { y = MatMulInteger(x, w, zero) }",
        w=np.arange(-20, 20, dtype=np.int8).reshape(8, 5),
    )
    feeds = {"x": np.arange(0, 240, 10, np.uint8).reshape(3, 8), "zero": np.array(7, np.uint8)}
    assert ("matmul+bias", True) in kernels_of(checked(model, feeds))


def test_weights_and_biases_may_be_inputs():
    model = model_of(
        """g (float[1,4,6,6] x, float[6,2,3,3] w, float[6] b, float[5,4] m, float[5] c)
           => (float[1,6,4,5] y) {
            a = Conv<group=2>(x, w, b)
            t = Transpose(m)
            p = MatMul(a, t)
            y = Add(c, p)
        }"""
    )
    assert {("conv2d+bias", True), ("matmul+bias", True)} <= set(kernels_of(checked(model)))


@pytest.mark.parametrize(
    ("image", "weight", "attributes"),
    [
        ("1,3,4,5", (3, 2, 3, 4), "strides=[2,3], pads=[1,4,0,1], output_padding=[1,0]"),
        ("2,3,4,5", (3, 2, 2, 2), 'strides=[2,1], dilations=[2,1], auto_pad="SAME_UPPER"'),
        ("1,3,7", (3, 2, 4), "strides=[2], pads=[1,1]"),
    ],
)
def test_a_transposed_convolution_runs_on_the_convolution_kernel(image, weight, attributes):
    text = f"g (float[{image}] x) => (y) {{ y = ConvTranspose<{attributes}>(x, w, b) }}"
    assert ("conv2d", True) in kernels_of(checked(model_of(text, w=weight, b=(2,))))


def test_a_transformer_layer_written_out_as_arithmetic_runs_on_kernels():
    model = model_of(
        """g (int64[1,n] ids) => (float[1,n,12] y) {
            x = Gather(table, ids)
            size = Shape(x)
            leading = Slice(size, zero, two)
            heads = Concat<axis=0>(leading, tail)
            split = Reshape(x, heads)
            q = Transpose<perm=[0,2,1,3]>(split)
            k = Transpose<perm=[0,2,3,1]>(split)
            scores = MatMul(q, k)
            scaled = Div(scores, root)
            p = Softmax<axis=3>(scaled)
            mixed = MatMul(p, q)
            back = Transpose<perm=[0,2,1,3]>(mixed)
            joined = Reshape(back, size)
            a = MatMul(joined, w)
            b = Add(bias, a)
            c = Div(b, root)
            d = Erf(c)
            e = Add(d, one)
            f = Mul(b, e)
            g = Mul(f, half)
            mean = ReduceMean<axes=[-1]>(g)
            centred = Sub(g, mean)
            squares = Pow(centred, square)
            variance = ReduceMean<axes=[-1]>(squares)
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            unit = Div(centred, deviation)
            weighted = Mul(unit, gamma)
            y = Add(weighted, bias)
        }""",
        opset=11,
        **{"table": (20, 12), "w": (12, 12), "bias": (12,), "gamma": (12,)},
        **{"zero": np.array([0]), "two": np.array([2]), "tail": np.array([2, 6])},
        **{"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)},
        **{"square": np.float32(2), "epsilon": np.float32(1e-12)},
    )
    compiled = checked(model, shapes={"ids": (1, 7)})
    on_kernels = [name for name, has_kernel in kernels_of(compiled) if has_kernel]
    assert on_kernels == ["matmul+scale+softmax+matmul", "matmul+bias+gelu", "layer_norm"]


@pytest.mark.parametrize(("cube", "expected"), [(0.044715, "gelu_tanh"), (0.05, "tanh")])
def test_only_the_real_gelu_is_taken_for_one(cube, expected):
    model = model_of(
        """g (float[37] x) => (float[37] y) {
            a = Pow(x, three)  b = Mul(a, cube)  c = Add(x, b)  d = Mul(c, root)  e = Tanh(d)
            f = Add(e, one)  h = Mul(x, half)  y = Mul(h, f)
        }""",
        **{"three": np.float32(3), "cube": np.float32(cube), "one": np.float32(1)},
        **{"root": np.float32((2 / np.pi) ** 0.5), "half": np.float32(0.5)},
    )
    assert [name for name, has_kernel in kernels_of(checked(model)) if has_kernel] == [expected]


def test_the_report_says_why_no_kernel_ran():
    model = model_of(
        """g (double[3,4] x, float[6] v) => (double[3,3] y, int64[1,n] i, double[1,n] e) {
            t = Transpose(x)  y = MatMul(x, t)
            r = Relu(v)  i = NonZero(r)  f = Cast<to=11>(i)  e = Exp(f)
        }"""
    )
    report = checked(model).report
    reasons = {p.operators[0]: p.reason for p in report}
    assert "float64" in reasons["matmul"]
    assert "its kernel takes float32, not float64" in reasons["exp"]
    assert "TVM loops (no kernel is shipped for it)" in str(report)
