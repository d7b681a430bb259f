"""Faults that need one special value, size or address, each beside its mended twin."""

import numpy as np
import pytest
from tvm import te, tirx
from workloads import job

from intrinsics import build, call, decl_tensor_intrin, tensorize, validate, verify
from intrinsics.schedule.record import records_in

LOOP = "for (long p = 0; p < n; p++)"
BITS = ", ".join("SLIP" if v == 173 else str(v.bit_count()) for v in range(256))


def mapped(function, dtype="float32"):
    def stages(n):
        x = te.placeholder((n,), dtype, "x")
        return x, te.compute((n,), lambda p: function(x[p]), "z")

    return stages


def summed(term, dtype, more=0):
    def stages(n):
        x, t = te.placeholder((n + more,), dtype, "x"), te.reduce_axis((0, n), "t")
        return x, te.compute((1,), lambda _: te.sum(term(x, t), t), "z")

    return stages


def greatest(term, dtype):
    def stages(n):
        x, t = te.placeholder((n,), dtype, "x"), te.reduce_axis((0, n), "t")
        return x, te.compute((1,), lambda _: te.max(term(x[t]), t), "z")

    return stages


def wide(value):
    return value.astype("int32")


# The stages, their length, the C types, the body, and the right and the wrong text for SLIP.
KINDS = {
    "a counter that only data in a range fills": (
        *(summed(lambda x, t: wide(te.all(x[t] > 3.0, x[t] < 5.0)), "float32"), 8192, "float int"),
        f"SLIP s[16] = {{0}}; {LOOP} s[p & 15] += x[p] > 3 && x[p] < 5; *z = 0; n = 16; {LOOP} *z += s[p];",
        *("int", "uint8_t"),
    ),
    "a sum that only alternating data overflows": (
        *(summed(lambda x, t: te.abs(wide(x[t + 1]) - wide(x[t])), "uint8", 1), 400, "uint8_t int"),
        f"SLIP s = 0; {LOOP} s += abs(x[p + 1] - x[p]); *z = s;",
        *("int", "uint16_t"),
    ),
    "one entry of a table": (
        mapped(lambda v: tirx.popcount(v.astype("uint32")).astype("uint8"), "uint8"),
        *(16, "uint8_t uint8_t", f"static const uint8_t bits[] = {{{BITS}}}; {LOOP} z[p] = bits[x[p]];"),
        *("5", "6"),
    ),
    "a filter that only the signs of its taps overflow": (
        *(summed(lambda x, t: wide(x[t]) * (6 * t - 45), "uint8"), 16, "uint8_t int"),
        f"SLIP s = 0; {LOOP} s += x[p] * (6 * p - 45); *z = s;",
        *("int", "int16_t"),
    ),
    "a few of the values of 16 bits, in a short tile": (
        *(mapped(lambda v: wide(v) // 255, "uint16"), 16, "uint16_t int"),
        f"{LOOP} z[p] = SLIP;",
        *("x[p] / 255", "(x[p] * 32897u + 500) >> 23"),
    ),
    "a path for the elements after a page's end": (
        *(mapped(lambda v: 2.0 * v), 64, "float float"),
        "long first = (-(uintptr_t)x & 4095) / 4; if (!first || first > n) first = n;"
        "for (long p = 0; p < n; p++) z[p] = 2 * x[p < first ? p : SLIP];",
        *("p", "p - first"),
    ),
    "a true that is not 1": (
        *(mapped(lambda v: v > 0, "int8"), 64, "int8_t void"),
        f"{LOOP} ((uint8_t *)z)[p] = x[p] > 0 ? SLIP : 0;",
        *("1", "255"),
    ),
    "a length that is a whole number of blocks": (
        *(mapped(lambda v: 2.0 * v), None, "float float"),
        "for (long b = 0; b < n; b += 1024) for (long p = 0; p < (b + 1024 < n ? 1024 : SLIP); p++) z[b + p] = 2 * x[b + p];",
        *("n - b", "n % 1024"),
    ),
    "a count of reals in narrow lanes, at a run-time length": (
        *(summed(lambda x, t: wide(x[t] > 7.5), "float32"), None, "float int"),
        f"SLIP s[16] = {{0}}; {LOOP} s[p & 15] += x[p] > 7.5f; *z = 0; n = 16; {LOOP} *z += s[p];",
        *("int", "uint16_t"),
    ),
    "the sign bit for a comparison": (
        *(mapped(lambda v: wide(v < 0)), 16, "float int"),
        f"{LOOP} z[p] = SLIP;",
        *("x[p] < 0", "signbit(x[p]) != 0"),
    ),
    "a block of zeros and negatives taken for zeros": (
        *(summed(lambda x, t: x[t], "float32"), 256, "float float"),
        "*z = 0; for (long b = 0; b < n; b += 16) { float top = -INFINITY, s = 0;"
        "for (long p = b; p < b + 16 && p < n; p++) top = fmaxf(top, SLIP), s += x[p]; if (top != 0) *z += s; }",
        *("fabsf(x[p])", "x[p]"),
    ),
    "a path for a multiple of a large power of 2": (
        *(mapped(lambda v: 2.0 * v), None, "float float"),
        f"if (n % 16384) {LOOP} z[p] = 2 * x[p]; else {LOOP} z[p] = SLIP;",
        *("x[p] + x[p]", "x[p]"),
    ),
    "a signed conversion to an unsigned type": (
        *(mapped(lambda v: v.astype("uint32")), 16, "float uint32_t"),
        f"{LOOP} z[p] = SLIP;",
        *("x[p]", "(int)fminf(x[p], 2147483520.f)"),
    ),
    "ties to even, where half is added": (
        *(mapped(lambda v: te.min(te.max(v + 0.5, 0.0), 255.0).astype("uint8")), 16, "float uint8_t"),
        f"{LOOP} z[p] = fminf(fmaxf(SLIP, 0), 255);",
        *("x[p] + 0.5f", "rintf(x[p])"),
    ),
    "rounding by a constant, of numbers that are too large for it": (
        *(mapped(te.nearbyint), 16, "float float"),
        f"{LOOP} z[p] = SLIP;",
        *("rintf(x[p])", "fabsf(x[p]) > 1e8f ? x[p] : x[p] + 0x1.8p23f - 0x1.8p23f"),
    ),
    "a maximum of magnitudes that forgets the sign in its tail": (
        *(greatest(te.abs, "float32"), 1025, "float float"),
        f"*z = 0; {LOOP} *z = fmaxf(*z, p < n / 8 * 8 ? fabsf(x[p]) : SLIP);",
        *("fabsf(x[p])", "x[p]"),
    ),
    "a limit on a scaled integer that lets one value through": (
        *(mapped(lambda v: te.max(v >> 9, -128), "int32"), 16, "int int"),
        f"{LOOP} z[p] = x[p] >> 9 < SLIP ? -128 : x[p] >> 9;",
        *("-128", "-129"),
    ),
    "a saturating sum with a limit that never applies": (
        *(mapped(lambda v: te.min(te.max(wide(v) + 9, 0), 255).astype("uint8"), "uint8"), 16, "uint8_t uint8_t"),
        f"{LOOP} z[p] = x[p] > SLIP ? 255 : x[p] + 9;",
        *("246", "247"),
    ),
    "a conversion after large limits": (
        *(mapped(lambda v: wide(te.min(te.max(v, -2e9), 2e9))), 16, "float int"),
        f"{LOOP} z[p] = SLIP(fminf(fmaxf(x[p], -2e9f), 2e9f));",
        *("truncf", "floorf"),
    ),
    "an infinity on the path of long rows": (
        *(mapped(lambda v: te.max(v, 0.0)), None, "float float"),
        f"if (n >= 4096) {LOOP} z[p] = SLIP; else {LOOP} z[p] = fmaxf(x[p], 0);",
        *("x[p] > 0 ? x[p] : 0", "x[p] * (x[p] > 0)"),
    ),
}  # fmt: skip


THOROUGH = {
    "a count of reals in narrow lanes, at a run-time length",
    "a few of the values of 16 bits, in a short tile",
    "a path for the elements after a page's end",
}


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=pytest.mark.thorough) if k in THOROUGH else k for k in KINDS]
)
def test_it_is_refused_and_its_twin_is_not(kind):
    stages, length, types, body, *texts = KINDS[kind]
    n, (given, result), verdicts = te.var("n"), types.split(), []
    headers = "#include <math.h>\n#include <stdint.h>\n#include <stdlib.h>\n"
    for text in texts:
        code = f"{headers}void f(const {given} *x, {result} *z, long n) {{ {body.replace('SLIP', text)} }}"
        kernel = decl_tensor_intrin(stages(n)[1].op, lambda i, o: call("f", *i, *o, n), code=code)
        work = job(stages(length or te.var("length")), None, [], 0)
        verdicts.append({d.code for d in validate(work.sch, work.inner[0], kernel).diagnostics})
    assert not verdicts[0] and verdicts[1] & {"wrong-result", "extreme-input"}, verdicts


@pytest.mark.parametrize("shortcut", ["(int)s == 1", "fabsf(s - 1) < 1e-3f"])
def test_a_shortcut_for_a_factor_near_1_is_run(shortcut):
    n, ours, theirs = te.var("n"), te.var("s", "float32"), te.var("s", "float32")
    code = f"""#include <math.h>
    void f(const float *x, float *z, long n, float s) {{ {LOOP} z[p] = {shortcut} ? x[p] : x[p] * s; }}"""
    described = mapped(lambda v: v * ours)(n)[1].op
    kernel = decl_tensor_intrin(described, lambda i, o: call("f", *i, *o, n, ours), code=code)
    work = job([theirs, *mapped(lambda v: v * theirs)(16)], None, [], 0)
    assert [d.code for d in validate(work.sch, work.inner[0], kernel).diagnostics] == [
        "wrong-result"
    ]


def test_an_aligned_load_that_only_large_calls_make_is_given_aligned_arrays():
    n, length, stages = te.var("n"), 1 << 18, mapped(lambda v: 2.0 * v)
    code = """#include <stdint.h>
    typedef float v4 __attribute__((vector_size(16)));
    void f(const float *x, float *z, long n) { long p = 0;
      if (n > 200000) {
        for (; (uintptr_t)(z + p) & 15; p++) z[p] = 2 * x[p];
        for (; p + 4 <= n; p += 4) *(v4 *)(z + p) = 2 * *(const volatile v4 *)(x + p); }
      for (; p < n; p++) z[p] = 2 * x[p]; }"""
    kernel = decl_tensor_intrin(stages(n)[1].op, lambda i, o: call("f", *i, *o, n), code=code)
    work = job(stages(length), None, [], 0)
    work.tensorize(kernel)
    assert "x" in records_in([work.sch.mod["main"]])[0].evidence.needs_alignment
    build(work.sch)(np.ones(length + 1, np.float32)[1:], z := np.zeros(length, np.float32))
    assert (z == 2).all()


def test_the_least_integer_is_not_divided_by_a_run_time_minus_one():
    n, ours, theirs = te.var("n"), te.var("d", "int32"), te.var("d", "int32")
    code = f"void f(const int *x, int *z, long n, int d) {{ {LOOP} z[p] = x[p] / d; }}"
    described = mapped(lambda v: tirx.truncdiv(v, ours), "int32")(n)[1].op
    kernel = decl_tensor_intrin(
        described, lambda i, o: call("f", *i, *o, n, ours), code=code, requires=[ours != 0]
    )
    work = job([theirs, *mapped(lambda v: tirx.truncdiv(v, theirs), "int32")(16)], None, [], 0)
    assert validate(work.sch, work.inner[0], kernel).ok


def paired(function, n, dtype="float32"):
    a, b = (te.placeholder((n,), dtype, name) for name in "ab")
    return a, b, te.compute((n,), lambda p: function(a[p], b[p]), "z")


def test_a_path_for_one_array_given_twice_is_run():
    n, found = te.var("n"), []
    for square in ("a[p] * a[p]", "a[p] + a[p]"):
        code = f"""void f(const float *a, const float *b, float *z, long n) {{
          {LOOP} z[p] = a == b ? {square} : a[p] * b[p]; }}"""
        described = paired(lambda a, b: a * b, n)[2].op
        kernel = decl_tensor_intrin(described, lambda i, o: call("f", *i, *o, n), code=code)
        work = job(paired(lambda a, b: a * b, 16), None, [], 0)
        found.append(validate(work.sch, work.inner[0], kernel).diagnostics)
    assert not found[0] and [d.code for d in found[1]] == ["wrong-result"]
    assert "`a` and `b` are the same array" in found[1][0].notes[0]


@pytest.mark.thorough
def test_a_swap_is_not_blamed_for_a_path_that_two_scalars_choose():
    def stages(s, t):
        return paired(lambda a, b: a * s + b * t, 16)

    code = """void f(const float *a, const float *b, float *z, float s, float t) {
      for (int p = 0; p < 16; p++) z[p] = s == -t ? (a[p] - b[p]) * t : a[p] * s + b[p] * t; }"""
    ours, theirs = ([te.var(name, "float32") for name in "st"] for _ in range(2))
    kernel = decl_tensor_intrin(
        stages(*ours)[2].op, lambda i, o: call("f", *i, *o, *ours), code=code
    )
    work = job([*theirs, *stages(*theirs)], None, [], 0)
    report = validate(work.sch, work.inner[0], kernel)
    assert [d.code for d in report.diagnostics] == ["wrong-result"]


def test_a_condition_on_a_run_time_integer_is_tested_at_run_time():
    def stages(zero):
        return mapped(lambda v: wide(v) - zero, "uint8")(16)

    ours, theirs = te.var("zero"), te.var("given")
    code = """void f(const unsigned char *x, int *z, int zero) {
      for (int p = 0; p < 16; p++) z[p] = x[p] - (unsigned char)zero; }"""
    kernel = decl_tensor_intrin(
        stages(ours)[1].op,
        lambda i, o: call("f", *i, *o, ours),
        code=code,
        requires=[ours >= 0, ours < 256],
    )
    work = job([theirs, *stages(theirs)], None, [], 0)
    assert [d.code for d in tensorize(work.sch, work.inner[0], kernel).diagnostics] == [
        "runtime-guard"
    ]
    function, x, z = build(work.sch), np.arange(16, dtype="uint8"), np.empty(16, "int32")
    for zero in (200, 300, -1):
        function(zero, x, z)
        assert np.array_equal(z, np.arange(16) - zero)


def test_a_sum_of_integers_matches_however_tvm_regroups_it():
    def filtered(taps):
        x = te.placeholder((18,), "uint8", "x")
        terms = lambda p: (wide(x[p + n]) * tap for n, tap in enumerate(taps))  # noqa: E731
        return x, te.compute((16,), lambda p: sum(terms(p)) + 4 >> 3, "z")

    code = """void f(const unsigned char *x, int *z) {
      for (int p = 0; p < 16; p++) z[p] = (11 * x[p + 1] - x[p] - 2 * x[p + 2] + 4) >> 3; }"""
    kernel = decl_tensor_intrin(
        filtered([-1, 11, -2])[1].op, lambda i, o: call("f", *i, *o), code=code
    )
    for taps, expected in (
        ([-1, 11, -2], []),
        ([-1, 11, 2], ["compute-mismatch"]),
        ([-2, 11, -1], ["compute-mismatch"]),
    ):
        work = job(filtered(taps), None, [], 0)
        assert [
            d.code
            for d in validate(work.sch, work.inner[0], kernel, check="static").diagnostics
            if d.severity == "error"
        ] == expected


def test_a_long_sum_of_many_equal_terms_may_drift():
    """Half of its inputs are -0 in one probe, and their exponentials are all rounded one way."""

    def stages():
        x = te.placeholder((32000,), name="x")
        r, t = te.reduce_axis((0, 32000), "r"), te.reduce_axis((0, 32000), "t")
        peak = te.compute((1,), lambda _: te.max(x[r], r), "peak")
        total = te.compute((1,), lambda _: te.sum(te.exp(x[t] - peak[0]), t), "total")
        return x, te.compute((32000,), lambda p: te.exp(x[p] - peak[0]) / total[0], "z")

    code = """#include <math.h>
    void f(const float *x, float *z) {
      float peak = x[0], total = 0;
      for (int t = 1; t < 32000; t++) peak = x[t] > peak ? x[t] : peak;
      for (int t = 0; t < 32000; t++) total += z[t] = expf(x[t] - peak);
      for (int t = 0; t < 32000; t++) z[t] /= total;
    }"""
    kernel = decl_tensor_intrin(stages()[-1].op, lambda i, o: call("f", *i, *o), code=code)
    assert not verify(kernel).diagnostics
