"""What the validator spares a kernel: probes that it has had, and tests of addresses."""

import pytest
from tvm import s_tir, te

from intrinsics import call, decl_tensor_intrin, tensorize, validate
from intrinsics.check import runner
from intrinsics.check.probes.probed import sharing_probes
from intrinsics.schedule.record import records_in

PLAIN = "for (long p = 0; p < n; p++) sum += x[p] * y[p];"
# Only long sums go wrong, and only on values that ordinary data do not reach.
SKIPPING = f"""if (n < 40) {PLAIN}
    else for (long p = 0; p < n; p++)
      if (__builtin_fabsf(x[p]) * x[p] * x[p] < 1e20f) sum += x[p] * y[p];"""


def stages(n):
    x, y, r = te.placeholder((n,), name="x"), te.placeholder((n,), name="y"), te.reduce_axis((0, n))
    return x, y, te.compute((1,), lambda _: te.sum(x[r] * y[r], axis=r), name="z")


def dot(body):
    n = te.var("n")
    code = f"""#include <stdint.h>
    void dot(const float *x, const float *y, float *z, long n) {{
      float sum = 0; {body} *z = sum;
    }}"""
    return decl_tensor_intrin(stages(n)[-1].op, lambda i, o: call("dot", *i, *o, n), code=code)


def place(n):
    sch = s_tir.Schedule(te.create_prim_func(stages(n)))
    return sch, sch.get_loops(sch.get_sblock("z"))[0]


@pytest.fixture
def probed(monkeypatch, tmp_path):
    """The work of each site that is given extreme data."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    works, probe = [], runner.extreme_failure
    monkeypatch.setattr(runner, "extreme_failure", lambda s, r: works.append(s.work) or probe(s, r))
    return works


def test_a_layer_is_probed_only_if_it_reaches_further_code(probed):
    kernel = dot(SKIPPING)
    with sharing_probes():
        reports = [validate(*place(n), kernel) for n in (20, 30, 50)]
    assert probed == [20, 50]
    assert [[d.code for d in r.diagnostics] for r in reports] == [[], [], ["extreme-input"]]
    validate(*place(31), kernel)
    assert probed[-1] == 31


@pytest.mark.parametrize(
    ("use", "is_tested"),
    [
        ("__builtin_prefetch((const void *)((uintptr_t)x + 64 * n));", False),
        ("if ((uintptr_t)x % 64 == 4) __builtin_prefetch(y);", True),
        ("sum += 0 * *(volatile float *)((uintptr_t)x + 4 * n - 4);", True),
    ],
)
def test_an_address_that_is_only_prefetched_is_not_tested(use, is_tested):
    sch, loop = place(20)
    tensorize(sch, loop, dot(use + PLAIN), check="static")
    (record,) = records_in(sch.mod.functions.values())
    assert record.kernel.program.may_test_addresses == is_tested


def test_a_cache_that_cannot_be_written_still_serves_this_process(probed, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    kernel = dot(PLAIN)
    assert all(validate(*place(20), kernel).ok for _ in range(2))
    assert probed == [20]
