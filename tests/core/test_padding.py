"""`tails="pad"`."""

import numpy as np
import pytest
from tvm import s_tir, te
from workloads import (
    DOT_C,
    changed,
    codes,
    dot_job,
    dot_kernel,
    dot_stages,
    job,
    map_job,
    map_kernel,
    random,
)

from intrinsics import build, call, decl_tensor_intrin, tensorize, validate

FIXED = {"sizes": (4, 8, 6)}


@pytest.mark.parametrize(
    ("shape", "roles"), [((9, 19, 14), "-ru"), ((3, 5, 2), "--u"), ((8, 19, 6), "b--")]
)
def test_every_tile_goes_to_the_kernel(shape, roles):
    report = dot_job(shape, (4, 8, 6)).check(dot_kernel(roles=roles, **FIXED), tails="pad")
    assert codes(report) == [] and any("run on padded copies" in line for line in report.coverage)


def test_an_array_that_is_always_copied_may_have_any_strides():
    x, w = te.placeholder((4, 6), name="x"), te.placeholder((5, 6), name="w")
    t = te.reduce_axis((0, 6))
    copy = te.compute(w.shape, lambda q, t: w[q, t], "copy")
    z = te.compute((4, 5), lambda p, q: te.sum(x[p, t] * copy[q, t], t), "z")
    sch = s_tir.Schedule(te.create_prim_func([x, w, z]))
    tensorize(sch, sch.get_loops("z")[0], dot_kernel(**FIXED), tails="pad")
    build(sch)(a := random(4, 6), b := random(5, 6), out := np.empty((4, 5), "float32"))
    np.testing.assert_allclose(out, a @ b.T, atol=1e-4)


def test_the_notes_name_the_cure():
    ragged = dot_job((9, 16, 6), (4, 8, 6))
    (note,) = validate(ragged.sch, ragged.inner[0], dot_kernel(**FIXED), check="static").diagnostics
    assert note.code == "ragged-tile" and 'tails="pad"' in note.help
    assert 'tails="pad"' in dot_job((3, 8, 6), (4, 8, 6)).refusal(dot_kernel(**FIXED)).help
    assert (
        dot_job((9, 16, 6), (5, 8, 6)).refusal(dot_kernel(**FIXED), tails="pad").code
        == "shape-mismatch"
    )


def test_the_padded_call_is_checked_too():
    wrong_when_dense = changed(DOT_C, "+= total", "+= total + (zs == 8)")
    error = dot_job((9, 19, 6), (4, 8, 6)).refusal(
        dot_kernel(wrong_when_dense, **FIXED), tails="pad"
    )
    assert error.code == "wrong-result"


def test_sizes_that_requires_limits():
    assert (
        codes(map_job(29, 64).check(map_kernel(requires=lambda n: [n % 8 == 0]), tails="pad")) == []
    )


def test_dynamic_sizes_and_later_steps():
    product = job(dot_stages(te.var("m"), te.var("n"), 6), (4, 8, 6), [], [])
    assert codes(product.tensorize(dot_kernel(**FIXED), tails="pad")) == []
    product.sch.parallel(product.outer[0])
    function = build(product.sch)
    for m, n in [(1, 1), (4, 8), (4, 9), (13, 16), (6, 23)]:
        function(x := random(m, 6), y := random(6, n), z := np.empty((m, n), "float32"))
        np.testing.assert_allclose(z, x @ y, atol=1e-5)


@pytest.mark.parametrize(
    ("reducer", "term", "in_c", "numpy", "is_padded"),
    [
        (te.max, lambda v: v, "s = -3.4028235e38f; EACH s = v > s ? v : s", lambda x: x.max(1), True),
        (te.sum, lambda v: (v - 3) * (v - 3), "s = 0; EACH s += (v - 3) * (v - 3)", lambda x: ((x - 3) ** 2).sum(1), True),
        (te.sum, lambda v: v * v + 1, "s = 0; EACH s += v * v + 1", lambda x: (x * x + 1).sum(1), False),
    ],
)  # fmt: skip
def test_a_reduction_is_padded_with_what_changes_nothing(reducer, term, in_c, numpy, is_padded):
    def stages(rows, n):
        x, t = te.placeholder((rows, n), name="x"), te.reduce_axis((0, n), "t")
        return x, te.compute((rows,), lambda p: reducer(term(x[p, t]), t), "z")

    code = f"#define v x[t]\n#define EACH for (int t = 0; t < 8; t++)\nvoid f(float *x, float *z) {{ float s = *z; {in_c.split(';')[1]}; *z = s; }}"
    kernel = decl_tensor_intrin(
        stages(1, 8)[1].op, lambda i, o: (None, None, call("f", *i, *o)), code=code
    )
    x = random(3, 21) - 5
    report = job(stages(3, 21), (1, 8), [x], numpy(x)).check(kernel, tails="pad")
    assert [d.notes for d in report.diagnostics] == (
        [] if is_padded else [("padding cannot help, as the description has a reduction that no padding leaves unchanged",)]
    )  # fmt: skip
