"""`te.decl_tensor_intrin` and `tensorize` on a TE stage."""

import platform
import subprocess

import numpy as np
import pytest
import tvm
from legacy_kit import assert_matmul, codes, matmul, run
from tvm import te

from intrinsics import ValidationError, call, decl_tensor_intrin, tensorize, validate
from intrinsics.target.cpu import resolve_target
from intrinsics.toolchain.environment import find_clang

pytestmark = pytest.mark.usefixtures("installed")

DOTS = """
extern "C" int dots(float *c, float *a, float *b, int rows, int length, int stride) {
  for (int i = 0; i < rows; ++i)
    for (int k = 0; k < length; ++k) c[i] += a[k] * b[i * stride + k];
  return 0;
}
extern "C" void clear(float *c, int rows) {
  for (int i = 0; i < rows; ++i) c[i] = 0;
}
"""


def ir_of(code):
    return tvm.contrib.clang.create_llvm(code)


def calls(ins, outs):
    (a, b), (c,) = ins, outs
    pointers = c.access_ptr("rw"), a.access_ptr("r"), b.access_ptr("r")
    update = tvm.tir.call_extern("int32", "dots", *pointers, *b.shape, b.strides[0])
    return None, tvm.tir.call_extern("int32", "clear", c.access_ptr("w"), c.shape[0]), update


def dots_intrin(roles, rows=4, length=8, strided=True):
    a, b = te.placeholder((length,), name="a"), te.placeholder((rows, length), name="b")
    k = te.reduce_axis((0, length), name="k")
    c = te.compute((rows,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    buffer = tvm.tir.decl_buffer(b.shape, b.dtype, offset_factor=1, strides=[te.var("s"), 1])
    binds, params = {b: buffer} if strided else {}, {"offset_factor": 1}
    return te.decl_tensor_intrin(c.op, roles, binds=binds, default_buffer_params=params)


def tiled(intrin, code=None, n=8, pragma="import_llvm"):
    a, b, c = matmul(3, n, 16)
    s = te.create_schedule(c.op)
    _, _, j_inner, _ = s[c].tile(c.op.axis[1], c.op.reduce_axis[0], 4, 8)
    s[c].tensorize(j_inner, intrin)
    if code:
        s[c].pragma(j_inner, pragma, ir_of(code) if pragma == "import_llvm" else code)
    return s, [a, b, c]


def refusal(s, args, step=None):
    with pytest.raises(ValidationError) as caught:
        (step or tvm.lower)(s, args)
    return caught.value.report


@pytest.mark.parametrize("n", [8, 10])
def test_calls_in_a_split_reduction(n):
    s, args = tiled(dots_intrin(calls), DOTS, n)
    s[args[2]].parallel(args[2].op.axis[0])
    lowered = tvm.lower(s, args, simple_mode=True)
    assert '"dots' in str(lowered)
    assert_matmul(tvm.compile(lowered, resolve_target().target), args)
    assert_matmul(tvm.build(s, args), args)


@pytest.mark.parametrize("pragma", ["import_llvm", "import_c"])
def test_the_c_target_calls_the_kernel_by_its_name(pragma):
    s, args = tiled(dots_intrin(calls), DOTS, pragma=pragma)
    module = tvm.build(s, args, "c")
    assert " dots(" in module.get_source()
    assert_matmul(module, args)


def test_a_reduction_split_into_one_part_still_uses_reset_and_update():
    def update_as_body(ins, outs):
        _, reset, update = calls(ins, outs)
        return update, reset, update

    a, b, c = args = matmul(3, 8, 8)
    s = te.create_schedule(c.op)
    inner = s[c].tile(c.op.axis[1], c.op.reduce_axis[0], 4, 8)[2]
    s[c].tensorize(inner, dots_intrin(update_as_body))
    s[c].pragma(inner, "import_llvm", ir_of(DOTS))
    assert_matmul(tvm.build(s, [a, b, c]), args)


def test_the_target_overrides_clangs_options():
    s, args = tiled(dots_intrin(calls))
    code = DOTS.replace("+=", "OPERATOR")
    options = ["-march=native", "-O1", "-DOPERATOR=+="]
    text = tvm.contrib.clang.create_llvm(code, options=options)
    s[args[2]].pragma(args[2].op.axis[0], "import_llvm", text)
    assert_matmul(tvm.build(s, args, "llvm"), args)


def test_an_import_given_as_a_file_of_ir(tmp_path):
    path = tmp_path / "dots é.ll"
    command = [find_clang().path, "-x", "c++", "-O1", "-S", "-emit-llvm", "-o", path, "-"]
    subprocess.run(command, input=DOTS, text=True, check=True)
    s, args = tiled(dots_intrin(calls))
    s[args[2]].pragma(args[2].op.axis[0], "import_llvm", str(path))
    assert_matmul(tvm.build(s, args), args)


def test_a_stage_may_be_split_and_tensorized_again_after_a_build():
    a, b, c = args = matmul(3, 8, 16)
    s = te.create_schedule(c.op)
    (i, j), (k,) = c.op.axis, c.op.reduce_axis
    j_outer, j_inner = s[c].split(j, factor=4)
    s[c].tensorize(j_inner, dots_intrin(calls, length=16))
    s[c].pragma(i, "import_llvm", ir_of(DOTS))
    assert_matmul(tvm.build(s, [a, b, c]), args)
    k_outer, k_inner = s[c].split(k, factor=8)
    s[c].reorder(i, j_outer, k_outer, j_inner, k_inner)
    s[c].tensorize(j_inner, dots_intrin(calls))
    s[c].pragma(j_outer, "import_llvm", ir_of(DOTS + "int unused() { return 0; }"))
    assert_matmul(tvm.build(s, [a, b, c]), args)


def test_symbolic_sizes_around_a_tensorized_cache():
    a, b, c = matmul(te.var("m"), te.var("n"), 8)
    s = te.create_schedule(c.op)
    cache = s.cache_write(c, "local")
    s[cache].compute_at(s[c], s[c].split(c.op.axis[1], 8)[0])
    inner = s[cache].split(cache.op.axis[1], 4)[1]
    s[cache].tensorize(inner, dots_intrin(calls))
    s[cache].pragma(inner, "import_llvm", ir_of(DOTS))
    assert_matmul(tvm.build(s, [a, b, c]), matmul(3, 14, 8))


def test_validating_a_stage_records_nothing():
    s, args = tiled(dots_intrin(calls), DOTS)
    stage = s[args[2]]
    report = validate(stage, stage.leaf_iter_vars[-2], dots_intrin(calls, rows=5))
    assert codes(report) == ["shape-mismatch"]
    assert_matmul(tvm.build(s, args), args)


def test_an_unused_iostream_does_no_harm():
    s, args = tiled(dots_intrin(calls), "#include <iostream>\n" + DOTS)
    assert_matmul(tvm.build(s, args), args)


def test_lower_prints_the_calls_before_there_is_code_but_build_refuses():
    s, args = tiled(dots_intrin(calls))
    with pytest.warns(UserWarning, match="missing-symbol"):
        lowered = tvm.lower(s, args)
    assert '"dots"' in str(lowered) and "import_llvm" not in str(lowered)
    assert codes(refusal(s, args, tvm.build)) == ["missing-symbol"]
    assert codes(refusal(lowered, None, tvm.build)) == ["missing-symbol"]


def test_a_later_import_replaces_an_earlier():
    s, args = tiled(dots_intrin(calls), DOTS.replace("+=", "-="))
    s[args[2]].pragma(args[2].op.axis[0], "import_llvm", ir_of(DOTS))
    assert_matmul(tvm.build(s, args), args)


@pytest.mark.parametrize(
    ("old", "new", "code", "line"),
    [
        ("k < length", "k <= length", "out-of-bounds", "k <= length"),
        ("float *b", "double *b", "signature-mismatch", None),
        ('extern "C" int dots', "int dots", "missing-symbol", None),
        ("c[i] = 0", "c[0] = 0", "incomplete-reset", None),
    ],
)
def test_a_faulty_kernel_is_refused(old, new, code, line):
    report = refusal(*tiled(dots_intrin(calls), DOTS.replace(old, new)))
    assert codes(report) == [code]
    assert line is None or line in str(report.diagnostics[0])
    assert report.diagnostics[0].file == __file__


def test_a_buffer_without_strides_must_be_dense():
    def dense(ins, outs):
        (a, b), (c,) = ins, outs
        return None, None, tvm.tir.call_extern("int32", "dots", c.data, a.data, b.data, 4, 8, 8)

    report = refusal(*tiled(dots_intrin(dense, strided=False), DOTS))
    assert codes(report) == ["stride-mismatch"]
    assert report.diagnostics[0].file == __file__


def test_pointers_into_a_tile():
    def halves(ins, outs):
        (a, b), (c,), builder = ins, outs, tvm.tir.ir_builder.create()
        for row in (0, 2):
            out, rows = c.access_ptr("rw", offset=row), b.access_ptr("r", offset=row * b.strides[0])
            pointers = out, builder.buffer_ptr(a), rows
            builder.emit(tvm.tir.call_extern("int32", "dots", *pointers, 2, 8, b.strides[0]))
        return None, None, builder.get()

    s, args = tiled(dots_intrin(halves), DOTS)
    assert_matmul(tvm.build(s, args), args)


def loops(length):
    def roles(ins, outs):
        builder = tvm.tir.ir_builder.create()
        a, b, c = map(builder.buffer_ptr, (*ins, *outs))
        total = builder.allocate("float32", (1,), scope="local")
        with builder.for_range(0, 4) as i:
            with builder.for_range(0, length, name="k") as k:
                with builder.if_scope(k == 0):
                    total[0] = a[k] * b[i, k]
                with builder.else_scope():
                    total[0] += a[k] * b[i * ins[1].strides[0] + k]
            c[i] += total[0]
        return None, None, builder.get()

    return dots_intrin(roles)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_body_of_loops(target):
    s, args = tiled(loops(8))
    assert_matmul(tvm.build(s, args, target), args)


def test_a_body_of_loops_is_checked_by_running():
    assert codes(refusal(*tiled(loops(7)))) == ["wrong-result"]


def test_calls_inside_a_loop():
    def row_by_row(ins, outs):
        (a, b), (c,), builder = ins, outs, tvm.tir.ir_builder.create()
        with builder.for_range(0, 4) as i:
            pointers = c.access_ptr("rw", offset=i), a.access_ptr("r")
            row = b.access_ptr("r", offset=i * b.strides[0])
            builder.emit(tvm.tir.call_extern("int32", "dots", *pointers, row, 1, 8, 0))
        return None, None, builder.get()

    s, args = tiled(dots_intrin(row_by_row), DOTS)
    assert_matmul(tvm.build(s, args), args)


def elementwise(formula, body, dtype="float32", check="full", **keywords):
    def graph(size):
        a = te.placeholder((size,), dtype, name="a")
        return a, te.compute((size,), lambda i: formula(a[i], size), name="b")

    a, b = graph(16)
    s = te.create_schedule(b.op)
    inner = s[b].split(b.op.axis[0], 4)[1]
    s[b].tensorize(inner, te.decl_tensor_intrin(graph(4)[1].op, body, **keywords), check=check)
    return s, [a, b]


@pytest.mark.thorough
def test_an_llvm_intrinsic():
    def body(ins, outs):
        count, values = tvm.tir.const(1, "uint32"), ins[0].vload(0, "float32x4")
        return outs[0].vstore(
            0, tvm.tir.call_llvm_pure_intrin("float32x4", "llvm.sqrt", count, values)
        )

    s, args = elementwise(lambda x, _: te.sqrt(x), body)
    assert "call_llvm_pure_intrin" in str(tvm.lower(s, args))
    module = tvm.build(s, args)
    assert "_tir" not in module.get_source("asm")  # inlined
    x, y = run(module, args)
    np.testing.assert_allclose(y, np.sqrt(x))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="an x86 intrinsic")
def test_an_llvm_intrinsic_that_the_target_lacks():
    def body(ins, outs):
        values = tvm.tir.call_intrin("int8x16", "tir.reinterpret", ins[0].vload(0, "int32x4"))
        count = tvm.tir.const(0, "uint32")
        mixed = tvm.tir.call_llvm_pure_intrin(
            "int8x16", "llvm.x86.ssse3.pshuf.b.128", count, values, values
        )
        return outs[0].vstore(0, tvm.tir.call_intrin("int32x4", "tir.reinterpret", mixed))

    s, args = elementwise(lambda x, _: x + 1, body, "int32")
    assert codes(refusal(s, args, tvm.build)) == ["cpu-feature"]


def test_the_old_form_of_the_vnni_intrinsic():
    count = tvm.tir.const(0, "uint32")

    def body(ins, outs):
        values, name = ins[0].vload(0, "int32x4"), "llvm.x86.avx512.vpdpbusd.128"
        ones = tvm.tir.const(1, "int32x4")
        return outs[0].vstore(
            0, tvm.tir.call_llvm_pure_intrin("int32x4", name, count, values, ones, ones)
        )

    s, args = elementwise(lambda x, _: x + 1, body, "int32", check="static")
    module = tvm.build(s, args, "llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake")
    assert "vpdpbusd" in module.get_source("asm")


def test_a_scalar_parameter_takes_its_value_from_the_loops():
    factor = te.var("factor", "float32")

    def body(ins, outs, scalars):
        return outs[0].vstore(0, ins[0].vload(0, "float32x4") * scalars[0].astype("float32x4"))

    s, args = elementwise(
        lambda x, n: x * (factor if n == 4 else 2.5), body, scalar_params=[factor]
    )
    x, y = run(tvm.build(s, args), args)
    np.testing.assert_array_equal(y, x * 2.5)


def test_call_packed_is_refused_by_name():
    s, args = elementwise(lambda x, _: x + 1, lambda i, o: tvm.tir.call_packed("f", i[0], o[0]))
    report = refusal(s, args)
    assert codes(report) == ["invalid-declaration"]
    assert "`call_packed`" in report.diagnostics[0].message


def test_a_tensorized_argument_under_its_consumer():
    a, b, c = matmul(4, 8, 8)
    d = te.compute(c.shape, lambda i, j: c[i, j] + 1, name="D")
    s = te.create_schedule(d.op)
    s[c].compute_at(s[d], s[d].split(d.op.axis[1], 4)[0])
    s[c].tensorize(c.op.axis[1], loops(8))
    x, y, product, z = run(tvm.build(s, [a, b, c, d]), [a, b, c, d])
    np.testing.assert_array_equal(product, x @ y.T)
    np.testing.assert_array_equal(z, product + 1)


def test_a_tensorized_cache_under_its_consumer():
    a, b, c = matmul(4, 8, 8)
    s = te.create_schedule(c.op)
    cache = s.cache_write(c, "local")
    packed = s.cache_read(b, "local", [cache])
    j_outer, _ = s[c].split(c.op.axis[1], 4)
    s[cache].compute_at(s[c], j_outer)
    s[packed].compute_at(s[c], j_outer)
    s[cache].tensorize(s[cache].op.axis[0], dots_intrin(calls))
    s[c].pragma(j_outer, "import_llvm", ir_of(DOTS))
    assert_matmul(tvm.build(s, [a, b, c]), [a, b, c])


def test_a_shipped_kernel_on_a_stage():
    image, weights = te.placeholder((1, 4, 8, 8)), te.placeholder((8, 4, 3, 3))
    c, u, v = (te.reduce_axis((0, size)) for size in (4, 3, 3))
    out = te.compute(
        (1, 8, 6, 6),
        lambda n, f, y, x: te.sum(image[n, c, y + u, x + v] * weights[f, c, u, v], [c, u, v]),
    )
    s, args = te.create_schedule(out.op), [image, weights, out]
    assert tensorize(s[out], out.op.axis[1], "mconv2d") is None
    assert "mconv2d" in str(tvm.lower(s, args))
    x, w, y = run(tvm.build(s, args), args)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    np.testing.assert_array_equal(y, np.einsum("ncyxuv,fcuv->nfyx", windows, w))


def test_an_import_serves_a_call_in_a_compute():
    a = te.placeholder((8,), name="a")
    b = te.compute((8,), lambda i: tvm.tir.call_pure_extern("float32", "half_of", a[i]), name="b")
    s = te.create_schedule(b.op)
    code = 'extern "C" float half_of(float x) { return x / 2; }'
    s[b].pragma(b.op.axis[0], "import_llvm", ir_of(code))
    x, y = run(tvm.build(s, [a, b]), [a, b])
    np.testing.assert_array_equal(y, x / 2)


def test_build_runs_the_finished_module():
    def tensorized(factor):
        x = te.placeholder((32,), name="x")
        z = te.compute((32,), lambda i: 2.0 * x[i], name="z")
        s = te.create_schedule(z.op)
        code = (
            f"void f(const float *x, float *z) {{ for (int i = 32; i--;) z[i] = {factor} * x[i]; }}"
        )
        kernel = decl_tensor_intrin(z.op, lambda ins, outs: call("f", *ins, *outs), code=code)
        tensorize(s[z], z.op.axis[0], kernel, check="static")
        return s, [x, z]

    s, args = tensorized(2)
    x, z = run(tvm.build(s, args), args)
    np.testing.assert_array_equal(z, 2 * x)
    with pytest.raises(ValidationError, match="is wrong in the built function"):
        tvm.build(*tensorized(3))
