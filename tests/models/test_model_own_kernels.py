import runpy
from pathlib import Path

import pytest
from small_models import checked, model_of, module_of, relu
from tvm import relax, te

from intrinsics import ValidationError, call, decl_tensor_intrin
from intrinsics.models import compile_model, offload

DENSE = model_of(
    "g (float[2,5,12] x) => (y) { a = MatMul(x, w)  b = Add(a, bias)  y = Relu(b) }",
    w=(12, 9),
    bias=(9,),
)
PRODUCT = """
void reset(float *c, long m, long n, long ldc) {
  for (long i = 0; i < m; i++) for (long j = 0; j < n; j++) c[i * ldc + j] = 0;
}
void update(const float *a, const float *b, float *c, long m, long n, long k,
            long lda, long ldb, long ldc) {
  for (long i = 0; i < m; i++) for (long j = 0; j < n; j++) for (long r = FIRST; r < k; r++)
    c[i * ldc + j] += a[i * lda + r] * b[r * ldb + j];
}
void finish(float *c, const float *bias, long m, long n, long ldc) {
  for (long i = 0; i < m; i++) for (long j = 0; j < n; j++)
    c[i * ldc + j] = __builtin_fmaxf(c[i * ldc + j] + bias[j], 0);
}
"""


def product(
    sizes=None, limits=lambda m, n, k: [], first=0, is_layer=False, is_dense=False, updates=True
):
    m, n, k = sizes or map(te.var, "mnk")
    a, b = te.placeholder((m, k), name="a"), te.placeholder((k, n), name="b")
    bias, r = te.placeholder((n,), name="bias"), te.reduce_axis((0, k), name="r")
    sums = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="sums")
    layer = te.compute((m, n), lambda i, j: te.max(sums[i, j] + bias[j], 0.0), name="c")

    def calls(ins, outs):
        (a, b, *bias), (c,) = ins, outs
        lda, ldb, ldc = (x.shape[1] if is_dense else x.strides[0] for x in (a, b, c))
        reset, update = call("reset", c, m, n, ldc), call("update", a, b, c, m, n, k, lda, ldb, ldc)
        if not updates:
            return [reset, update]
        return (
            [reset, update, call("finish", c, *bias, m, n, ldc)] if bias else (None, reset, update)
        )

    options = {"code": PRODUCT, "cflags": f"-DFIRST={first}", "requires": limits(m, n, k)}
    return decl_tensor_intrin((layer if is_layer else sums).op, calls, **options)


def outcomes(compiled):
    return [("+".join(p.operators), *p.kernels) for p in compiled.report]


@pytest.mark.parametrize(
    "options", [{}, {"sizes": (4, 4, 4)}, {"limits": lambda m, n, k: [m <= 3, n % 4 == 0]}]
)
def test_a_users_product_takes_priority(options):
    compiled = checked(DENSE, intrinsics=[product(**options)])
    assert outcomes(compiled) == [("matmul", "sums"), ("add",), ("relu",)]


def test_a_users_whole_layer_takes_its_epilogue_too():
    assert outcomes(checked(DENSE, intrinsics=[product(is_layer=True)])) == [
        ("matmul+bias+relu", "c")
    ]


def test_a_users_activation_is_taken_out_of_the_shipped_epilogue():
    first, _, last = outcomes(checked(DENSE, intrinsics=[relu()]))
    assert first[1].startswith("gemm_f32")
    assert last == ("relu", "relu4")


@pytest.mark.thorough
def test_a_tile_of_dense_operands_gets_them_packed():
    compiled = checked(DENSE, intrinsics=[product((4, 4, 4), is_dense=True)])
    assert outcomes(compiled)[0] == ("matmul", "sums")


@pytest.mark.thorough
def test_a_product_leaves_a_convolution_with_a_window_alone():
    model = model_of("g (float[1,4,6,6] x) => (y) { y = Conv(x, w) }", w=(4, 4, 3, 3))
    assert "serves only 1x1 convolutions" in str(checked(model, intrinsics=[product()]).report)


def test_a_wrong_kernel_is_refused():
    with pytest.raises(ValidationError, match="wrong-result"):
        compile_model(DENSE, intrinsics=[product(first=1)])


def test_a_kernel_that_nearly_fits_is_explained():
    report = checked(DENSE, intrinsics=[product((4, 4, 4), updates=False)]).report
    (placement,) = report
    assert placement.kernels[0].startswith("gemm_f32")
    assert "missing-update" in placement.reason
    assert "`sums` was not used: [missing-update]" in str(report)


def test_offload_warns_of_a_kernel_that_matches_nothing():
    with pytest.warns(UserWarning, match="`relu4` was not used: no operator computes"):
        offload(module_of(relax.op.abs, x=(8,)), intrinsics=[relu()])


def test_an_unknown_name_is_an_error():
    with pytest.raises(ValidationError, match="unknown-intrinsic"):
        compile_model(DENSE, intrinsics=["no_such_kernel"])


@pytest.mark.parametrize(
    ("example", "expected"),
    [("model_own_kernel", "my_leaky_relu"), ("model_offload", "largest error")],
)
def test_the_examples_run(example, expected, capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples" / f"{example}.py"), run_name="__main__"
    )
    assert expected in capsys.readouterr().out
