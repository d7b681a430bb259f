"""Faults in what follows a sum, or in a sum that is very long, each beside its mended twin."""

import numpy as np
import pytest
from tvm import s_tir, te

from intrinsics import call, decl_tensor_intrin, validate

LOOP = "for (long t = 0; t < n; t++)"


def wide(value, dtype="int32"):
    return value.astype(dtype)


# The inputs' type, the length, a term, what follows the sum, the C, and the two texts for SLIP.
KINDS = {
    "a threshold on a sum of reals": (
        *("float32", 96, lambda a, b: (a - b) * (a - b), lambda s: wide(s < 0.5)),
        f"float s = 0; {LOOP} s += (a[t] - b[t]) * (a[t] - b[t]); *z = s < SLIP;",
        *("0.5f", "0.25f"),
    ),
    "a threshold on a count": (
        *("uint8", 200, lambda a, b: wide(a != b), lambda s: wide(s > 7)),
        f"int s = 0; {LOOP} s += a[t] != b[t]; *z = s SLIP 7;",
        *(">", ">="),
    ),
    "a threshold that only a long sum reaches": (
        *("uint8", None, lambda a, b: wide(a) + wide(b), lambda s: wide(s > 60000)),
        f"int s = 0; {LOOP} s += a[t] + b[t]; *z = s SLIP 60000;",
        *(">", ">="),
    ),
    "a limit that lets one value through": (
        *("int8", 500, lambda a, b: wide(a) * wide(b), lambda s: te.min(s >> 12, 999)),
        f"int s = 0; {LOOP} s += a[t] * b[t]; s >>= 12; *z = s > SLIP ? 999 : s;",
        *("999", "1000"),
    ),
    "a division that is inexact for large sums": (
        *("uint8", 18, lambda a, b: wide(a) + wide(b), lambda s: s // 36),
        f"unsigned s = 0; {LOOP} s += a[t] + b[t]; *z = SLIP;",
        *("s / 36", "s * 1821 >> 16"),
    ),
    "a tie that rounds down": (
        *("int8", 64, lambda a, b: wide(a) * wide(b), lambda s: (s + 8192) >> 14),
        f"int s = 0; {LOOP} s += a[t] * b[t]; *z = (s + SLIP) >> 14;",
        *("8192", "8191"),
    ),
    "a counter that only a long run of one value fills": (
        *("uint8", None, lambda a, b: wide(te.all(a == 32, b == 32)), lambda s: s),
        f"SLIP s = 0; {LOOP} s += a[t] == 32 && b[t] == 32; *z = s;",
        *("int", "uint16_t"),
    ),
    "a narrow sum whose greatest term is in the middle of the range": (
        *("int8", 48, lambda a, b: ((wide(a) & 15 ^ 8) - 8) * wide(b), lambda s: s),
        f"SLIP s = 0; {LOOP} s += ((a[t] & 15 ^ 8) - 8) * b[t]; *z = s;",
        *("int", "int16_t"),
    ),
    "a counter of reals between two constants": (
        *("float32", 300, lambda a, b: wide(te.all(a > 0.3, a < 0.4, b > 20.0)), lambda s: s),
        f"SLIP s = 0; {LOOP} s += a[t] > 0.3f && a[t] < 0.4f && b[t] > 20; *z = s;",
        *("int", "uint8_t"),
    ),
    "a sum of bytes in a float": (
        *("uint8", None, lambda a, b: wide(te.max(a, b)), lambda s: s),
        f"SLIP s = 0; {LOOP} s += a[t] > b[t] ? a[t] : b[t]; *z = s;",
        *("int", "float"),
    ),
}
THOROUGH = {
    "a counter that only a long run of one value fills",
    "a threshold that only a long sum reaches",
    "a sum of bytes in a float",
}


def stages(rows, n, dtype, term, finish):
    a, b = (te.placeholder((rows, n), dtype, name) for name in "ab")
    t = te.reduce_axis((0, n), "t")
    s = te.compute((rows,), lambda i: te.sum(term(a[i, t], b[i, t]), t), "s")
    return a, b, te.compute((rows,), lambda i: finish(s[i]), "z")


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=pytest.mark.thorough) if k in THOROUGH else k for k in KINDS]
)
def test_it_is_refused_and_its_twin_is_not(kind):
    dtype, length, term, finish, body, *texts = KINDS[kind]
    n, given, verdicts = te.var("n"), "float" if dtype == "float32" else f"{dtype}_t", []
    head = f"#include <stdint.h>\nvoid f(const {given} *a, const {given} *b, int *z, long n)"
    for text in texts:
        kernel = decl_tensor_intrin(
            stages(1, n, dtype, term, finish)[2].op,
            lambda ins, outs: call("f", *ins, *outs, n),
            code=f"{head} {{ {body.replace('SLIP', text)} }}",
        )
        tensors = stages(3, length or te.var("length"), dtype, term, finish)
        sch = s_tir.Schedule(te.create_prim_func(list(tensors)))
        _, row = sch.split(sch.get_loops("z")[0], [None, 1])
        sch.compute_at("s", row)
        verdicts.append([d.code for d in validate(sch, row, kernel).diagnostics])
    assert verdicts == [[], ["wrong-result"]]


def test_a_quotient_of_equal_numbers_is_tried():
    def quotient(n):
        a, b = (te.placeholder((n,), "int32", name) for name in "ab")
        return a, b, te.compute((n,), lambda t: a[t] // b[t], "z")

    n, verdicts = te.var("n"), []
    assert np.floor(49 * (1.0 / 49)) == 0
    for text in ("(double)a[t] / b[t]", "a[t] * (1.0 / b[t])"):
        kernel = decl_tensor_intrin(
            quotient(n)[2].op,
            lambda ins, outs: call("f", *ins, *outs, n),
            code=f"void f(const int *a, const int *b, int *z, long n) {{ {LOOP} z[t] = {text}; }}",
            domain=(1, 10**6),
        )
        sch = s_tir.Schedule(te.create_prim_func(list(quotient(16))))
        verdicts.append([d.code for d in validate(sch, sch.get_loops("z")[0], kernel).diagnostics])
    assert verdicts == [[], ["wrong-result"]]
