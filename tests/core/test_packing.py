"""`packed`, its hoisting, and `build(constants=...)`."""

import ctypes
import pickle
import subprocess

import numpy as np
import pytest
from tvm import te
from workloads import changed, codes, dot_job, dot_kernel, dot_stages, job, random

from intrinsics import ValidationError, build, call, decl_tensor_intrin, packed, testing, verify
from intrinsics.toolchain.environment import find_clang

PANELS_C = """
#include <string.h>
void count(void);
void pack(const float *y, long ys, long cols, long depth, float *panel) {
  COUNT;
  for (long t = 0; t < depth; t++)
    for (long q = 0; q < 8; q++) *panel++ = q < cols ? y[t * ys + q] : 0;
}
void multiply(const float *x, long xs, float *panel, float *z, long zs, long rows, long cols, long depth) {
  for (long p = 0; p < rows; p++)
    for (long q = 0; q < cols; q++)
      for (long t = 0; t < depth; t++) z[p * zs + q] += x[p * xs + t] * panel[8 * t + q];
}
"""


def panel_kernel(code=PANELS_C, sizes=None, fill=None, **options):
    rows, cols, depth = sizes or [te.var(name) for name in ("rows", "cols", "depth")]

    def calls(ins, outs):
        (x, y), (z,) = ins, outs
        packing = fill or (lambda p, y, *_: call("pack", y, y.strides[0], cols, depth, p))
        panel = packed(32 * depth, lambda p: packing(p, y, z, cols, depth))
        return (
            None,
            None,
            call("multiply", x, x.strides[0], panel, z, z.strides[0], rows, cols, depth),
        )

    flags = ["-DCOUNT=" + "count()" * ("libraries" in options)]
    requires = [] if sizes else [cols <= 8]
    return decl_tensor_intrin(
        dot_stages(rows, cols, depth)[2].op,
        calls,
        code=code,
        cflags=flags,
        requires=requires,
        **options,
    )


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """A library that counts the packer's calls in this process; and a function that takes the count."""
    path = tmp_path_factory.mktemp("counter") / "libcounter.so"
    text = "_Atomic int n; void count(void) { n++; } int take(void) { int was = n; n = 0; return was; }"
    subprocess.run(
        [find_clang().path, "-shared", "-fPIC", "-xc", "-", "-o", path],
        input=text.encode(),
        check=True,
    )
    return str(path), ctypes.CDLL(str(path)).take


def packings(product, take, **options):
    function, z = build(product.sch, **options), np.empty_like(product.result)
    take()
    function(*product.inputs[: 2 - len(options.get("constants", ()))], z)
    np.testing.assert_allclose(z, product.result, atol=1e-4)
    return take()


def fused(sch, rows, cols, depth):
    sch.parallel(sch.fuse(rows, cols))


def cached(sch, rows, cols, depth):
    sch.reorder(depth, rows, cols)
    sch.compute_at(sch.cache_read("z", 1, "global"), depth)


@pytest.mark.parametrize(
    "steps",
    [lambda *_: None, lambda sch, r, c, d: (sch.reorder(c, r), sch.parallel(c)), fused, cached],
)
def test_each_tile_is_packed_once(counter, steps):
    product = dot_job((13, 19, 10), (4, 8, 5))
    steps(product.sch, *product.outer)
    product.check(panel_kernel(libraries=counter[0]))
    assert packings(product, counter[1]) == 3 * 2


def test_constants_are_packed_at_build_time(counter):
    product = dot_job((13, 19, 10), (4, 8, 5))
    product.tensorize(panel_kernel(libraries=counter[0]))
    product.sch.parallel(product.sch.fuse(*product.outer[:2]))
    assert packings(product, counter[1]) == 6
    assert packings(product, counter[1], constants={"y": product.inputs[1]}) == 0


def test_constants_with_dynamic_rows_and_padding(counter):
    y = random(10, 16)
    product = job(dot_stages(te.var("m"), te.var("n"), 10), (4, 8, 10), [], [])
    product.tensorize(panel_kernel(sizes=(4, 8, 10), libraries=counter[0]), tails="pad")
    function = pickle.loads(pickle.dumps(build(product.sch, constants={"y": y})))
    counter[1]()
    for m in (1, 4, 11):
        function(x := random(m, 10), z := np.empty((m, 16), "float32"))
        np.testing.assert_allclose(z, x @ y, atol=1e-4)
    assert counter[1]() == 0


def test_stages_that_read_only_constants_leave_the_function():
    x, w = te.placeholder((10, 18), name="x"), te.placeholder((24, 18), name="w")
    y, t = te.compute((18, 24), lambda t, q: 2 * w[q, t], "y"), te.reduce_axis((0, 18), "t")
    z = te.compute((10, 24), lambda p, q: te.sum(x[p, t] * y[t, q], t), "z")
    a, b, out = random(10, 18), random(24, 18), np.empty((10, 24), "float32")
    product = job([x, w, z], (5, 8, 6), [], [])
    product.tensorize(dot_kernel())
    function = build(product.sch, constants={"w": (given := b.copy())})
    given[:] = 0
    function(a, out)
    np.testing.assert_allclose(out, 2 * a @ b.T, atol=1e-4)
    assert [constant.shape for constant in function.constants] == [(18, 24)]
    with pytest.raises(TypeError, match=r"expected 2 arguments \(x, z\)"):
        function(a, b, out)


@pytest.mark.parametrize(
    ("constants", "words"),
    [
        ({"w": 0}, "no array parameter is named `w`; the function takes x, y, z"),
        ({"z": random(10, 24)}, "`z` is written to"),
        ({"y": random(18, 25)}, r"`y` must have shape \(18, 24\)"),
        ({"y": np.zeros((18, 24))}, "`y` must be float32, not float64"),
    ],
)
def test_bad_constants(constants, words):
    with pytest.raises((ValueError, TypeError), match=words):
        build(dot_job().sch, constants=constants)


def test_faults_of_a_packer_or_its_kernel():
    product = dot_job((8, 19, 5), (4, 8, 5))
    assert (
        product.refusal(panel_kernel(changed(PANELS_C, "q < 8", "q < 9"))).code == "out-of-bounds"
    )
    assert product.refusal(panel_kernel(changed(PANELS_C, "t * ys + q", "t * cols + q"))).code in (
        "wrong-result",
        "out-of-bounds",
    )
    spoils = changed(PANELS_C, "panel[8 * t + q];\n}", "panel[8 * t + q];\n  *panel = 0;\n}")
    assert "which other calls share" in product.refusal(panel_kernel(spoils)).message
    with pytest.raises(ValidationError, match="filled from `z`, which is not an input"):
        panel_kernel(
            fill=lambda p, y, z, cols, depth: call("pack", z, z.strides[0], cols, depth, p)
        )


def test_padding_that_the_packer_skips():
    skips = changed(
        PANELS_C,
        "*panel++ = q < cols ? y[t * ys + q] : 0;",
        "if (q < cols) panel[8 * t + q] = y[t * ys + q];",
        "panel[8 * t + q];\n}",
        "(panel[8 * t + q] + (cols < 8 ? panel[7] : 0));\n}",
    )

    def cleared(p, y, z, cols, depth):
        return [call("memset", p, 0, 32 * depth), call("pack", y, y.strides[0], cols, depth, p)]

    product = dot_job((8, 19, 5), (4, 8, 5))
    error = product.refusal(panel_kernel(skips))
    assert error.code == "undefined-behaviour" and "memset" in "".join(error.notes)
    product.check(panel_kernel(skips, fill=cleared))


def test_with_no_schedule():
    assert codes(verify(panel_kernel())) == []
    testing.load(panel_kernel())(x := random(3, 5), y := random(5, 7), z := random(3, 7))
    np.testing.assert_allclose(z, x @ y, atol=1e-5)


def test_a_packer_may_take_reals_as_bits():
    code = changed(
        PANELS_C, "float *y", "unsigned *y", "depth, float *panel", "depth, unsigned *panel"
    )
    product = dot_job((8, 19, 5), (4, 8, 5))
    product.check(panel_kernel(code))
    assert ", !tbaa" not in product.sch.mod.script(show_meta=True)  # which only some CPUs act on
