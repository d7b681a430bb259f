"""Schedule steps around `tensorize` that once gave wrong numbers, and the fuzzer that finds them."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import s_tir, te
from workloads import (
    HOST,
    STALE,
    dot_job,
    dot_kernel,
    dot_stages,
    job,
    map_job,
    map_kernel,
    map_stages,
    random,
)

from intrinsics import ValidationError, build, call, decl_tensor_intrin, scratch

TOOLS = Path(__file__).parents[2] / "tools"
ALIGNED_C = """typedef float v4 __attribute__((vector_size(16)));
void twice(const float *x, float *z, long n) {
  for (long p = 0; p < n; p += 4) *(v4 *)(z + p) = 2 * *(const volatile v4 *)(x + p); }"""


def stock(work):
    out = tvm.runtime.tensor(np.full_like(work.result, STALE))
    tvm.compile(work.sch.mod, HOST)(*map(tvm.runtime.tensor, work.inputs), out)
    return out.numpy()


def assert_build_is_right(work):
    build(work.sch)(*work.inputs, out := np.full_like(work.result, STALE))
    np.testing.assert_allclose(out, work.result, atol=1e-4)


def strided_kernel():
    n = te.var("n")
    code = "void f(const float *x, float *z, long n, long s) { while (n--) z[n] = 2 * x[n * s]; }"
    return decl_tensor_intrin(
        map_stages(n)[1].op, lambda i, o: call("f", *i, *o, n, i[0].strides[0]), code=code
    )


def test_a_second_cache_that_tvm_cannot_bound_is_refused():
    work = job(dot_stages(te.var("m", "int32"), 12, 8), (2, 7, 2), [], 0)
    work.sch.reverse_compute_at(work.sch.cache_write("z", 0, "local"), work.outer[1])
    work.tensorize(dot_kernel(), check="static")
    work.sch.cache_write("z", 0, "global")
    with pytest.raises(ValidationError, match="add its cache before `tensorize`"):
        build(work.sch)


def test_a_failed_assertion_in_a_parallel_loop_is_never_silent(capfd):
    work = map_job()
    cache = work.sch.cache_read("z", 0, "global")
    work.sch.compute_at(cache, work.outer[0])
    work.tensorize(map_kernel(), check="static")
    work.sch.storage_align(cache, 0, 0, 4, 0)
    work.sch.parallel(work.outer[0])
    with suppress(RuntimeError):  # TVM's pool may drop it
        stock(work)
    assert "error: the schedule changed a layout" in capfd.readouterr().err


def test_a_copy_of_a_ragged_tile_s_loops_is_refused():
    work = job(map_stages(te.var("m", "int64")), (2,), [], 0)
    work.tensorize(map_kernel(), check="static")
    cache = work.sch.cache_write("z", 0, "global")
    work.sch.reverse_compute_at(cache, work.outer[0], preserve_unit_loops=True)
    with pytest.raises(s_tir.ScheduleError, match="a loop that is not around it"):
        work.sch.reindex_cache_write(cache, 0, "local", lambda i: (i,))


def test_elements_that_storage_align_has_spaced():
    def cached(kernel=None):
        work = map_job()
        cache = work.sch.cache_read("z", 0, "global")
        work.sch.compute_at(cache, work.outer[0])
        if kernel:
            work.tensorize(kernel, check="static")
        work.sch.storage_align(cache, 0, 0, 4, 0)
        return work

    cached().check(strided_kernel(), check="static")
    assert "they are 4 apart" in cached().refusal(map_kernel()).message
    assert_build_is_right(late := cached(strided_kernel()))
    with pytest.raises(RuntimeError, match="the schedule changed a layout"):
        stock(late)
    with pytest.raises(ValidationError, match=r"(?s)they are 4 apart.*step after `tensorize`"):
        build(cached(map_kernel()).sch)


@pytest.mark.parametrize("size", [21, te.var("n")])
@pytest.mark.parametrize("is_placed", [False, True])
def test_a_later_write_cache_ends_with_the_array(size, is_placed):
    x = random(21)
    work = job(map_stages(size), (8,), [x], 2 * x)
    work.tensorize(map_kernel(), check="static")
    cache = work.sch.cache_write("z", 0, "global")
    if is_placed:
        work.sch.reverse_compute_at(cache, work.outer[0])
    room = tvm.runtime.tensor(np.full(64, STALE, "float32"))
    tvm.compile(work.sch.mod, HOST)(tvm.runtime.tensor(x), room._create_view((21,)))
    np.testing.assert_array_equal(room.numpy(), [*work.result, *[STALE] * 43])
    assert_build_is_right(work)


def test_a_later_write_cache_over_tiles_that_lie_beyond_the_array():
    work = map_job(21, 8)
    work.sch.split(work.outer[0], [None, 2])
    work.tensorize(map_kernel(), check="static")
    with pytest.raises(s_tir.ScheduleError, match="beyond the end of its array"):
        work.sch.cache_write("z", 0, "global")
    work.check()


@pytest.mark.parametrize("keep", ["", "__attribute__((noinline))"])
def test_a_virtual_thread_keeps_the_width_and_sign_of_integers(keep):
    n, shift = te.var("n"), te.var("shift")
    code = f"""{keep} void f(const float *x, float *z, long n, long shift) {{
      while (n--) z[n] = (shift + 5) * x[n]; }}"""
    kernel = decl_tensor_intrin(
        map_stages(n)[1].op, lambda i, o: call("f", *i, *o, n, shift), code=code
    )
    work = map_job(40, 16)
    work.tensorize(kernel, scalars={shift: -3}, check="static")
    work.sch.bind(work.outer[0], "vthread.x")
    work.check()


def test_lanes_of_a_vectorised_loop_do_not_share_scratch():
    n = te.var("n")
    code = "void f(const float *x, float *z, long n, float by) { while (n--) z[n] = by * x[n]; }"

    def calls(ins, outs):
        return [call("f", *ins, kept := scratch((n,)), n, 1.0), call("f", kept, *outs, n, 2.0)]

    work = map_job(64, 16)
    work.tensorize(decl_tensor_intrin(map_stages(n)[1].op, calls, code=code), check="static")
    work.sch.vectorize(work.outer[0])
    work.check()


@pytest.mark.parametrize(
    "step",
    [
        lambda sch, loops: sch.reorder_block_iter_var(sch.get_sblock("z"), [2, 0, 1]),
        lambda sch, loops: sch.transform_block_layout("z", lambda p, q, t: (q, p, t)),
        lambda sch, loops: sch.decompose_reduction("z", loops[2]),
        lambda sch, loops: sch.loop_partition(loops[1], [1, None]),
        lambda sch, loops: sch.cache_read("z", 1, "global"),
    ],
)
def test_steps_that_rewrite_the_block(step):
    work = dot_job()
    work.tensorize(dot_kernel(), check="static")
    step(work.sch, work.outer)
    assert_build_is_right(work)


def test_steps_that_tvm_would_get_wrong_are_refused():
    x, y, _ = dot_stages(10, 8, 6)
    first, t = te.compute(x.shape, lambda p, t: x[p, t] + 1, "first"), te.reduce_axis((0, 6), "t")
    z = te.compute((10, 8), lambda p, q: te.sum(first[p, t] * y[t, q], t), "z")
    inputs = [random(10, 6), random(6, 8)]
    work = job([x, y, z], (5, 4, 3), inputs, (inputs[0] + 1) @ inputs[1])
    work.tensorize(dot_kernel(), check="static")
    sch, before = work.sch, work.sch.mod.script()
    with pytest.raises(s_tir.ScheduleError, match="but not to `z` in it"):
        sch.write_at(work.outer[1], sch.get_sblock("z"), 0, "local")
    with pytest.raises(s_tir.ScheduleError, match="only a part of a tile's input is ready"):
        sch.reverse_compute_at("z", sch.get_loops("first")[1])
    with pytest.raises(s_tir.ScheduleError, match="must keep its scope"):
        sch.cache_read("z", 1, "local")
    assert sch.mod.script() == before
    sch.unsafe_set_dtype("first", 0, "float64")
    with pytest.raises(ValidationError, match="a later step made `first` float64"):
        build(sch)


@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        ("bfloat16", "void twice(const unsigned short *x, unsigned short *z, long n) { while (n--) z[n] = x[n] ^ 0x8000; }"),
        ("float16", "void twice(const unsigned short *x, unsigned short *z, long n) { while (n--) z[n] = x[n] ^ 0x8000; }"),
        ("float8_e4m3fn", "void twice(const void *x, void *z, long n) { while (n--) ((char *)z)[n] = ((char *)x)[n] ^ 0x80; }"),
    ],
)  # fmt: skip
def test_short_floats(dtype, code):
    def negated(v):
        return v * te.const(-1, dtype)

    x = random(40).astype(dtype)
    work = job(map_stages(40, negated, dtype), (16,), [x], -x)
    if "float8" not in dtype:  # of which only `build` can compile a temporary
        work.sch.compute_at(work.sch.cache_read("z", 0, "global"), work.outer[0])
    work.tensorize(map_kernel(code, negated, dtype=dtype))
    build(work.sch)(x, out := np.zeros_like(x))
    for got in (out, stock(work)):
        np.testing.assert_array_equal(got.astype(float), -x.astype(float))


def test_a_temporary_in_the_memory_of_one_of_another_type():
    x = te.placeholder((512,), name="x")
    stages = [x]
    for dtype in ("int32", "float64", "float32"):
        stages.append(te.compute((512,), lambda p: stages[-1][511 - p].astype(dtype), dtype))  # noqa: B023
    z = te.compute((512,), lambda p: 2.0 * stages[-1][p], "z")
    values = np.arange(512, dtype="float32")
    work = job([x, z], (16,), [values], 2 * values[::-1])
    work.tensorize(map_kernel(), check="static")
    assert_build_is_right(work)


def test_without_build_s_caller_a_misaligned_array_is_an_error(tmp_path):
    work = map_job()
    work.tensorize(map_kernel(ALIGNED_C))
    build(work.sch).executable.export_library(path := str(tmp_path / "exported.so"))
    room = tvm.runtime.tensor(np.ones(64, "float32"))
    out = tvm.runtime.tensor(work.result)
    for module in (tvm.runtime.load_module(path), tvm.compile(work.sch.mod, HOST)):
        module["main"](room._create_view((48,)), out)
        assert (out.numpy() == 2).all()
        with pytest.raises(RuntimeError, match="needs `x` aligned to 64 bytes"):
            module["main"](np.from_dlpack(room)[1:49], out)


def test_the_fuzzer_knows_every_primitive(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    from fuzzing.choices import CHOICES

    changes_nothing = {
        "mod",
        "state",
        "trace",
        "func_working_on",
        "work_on",
        "copy",
        "show",
        "seed",
    }
    changes_nothing |= {"fork_seed", "remove_rv", "can_decompose_padding", "enter_postproc"}
    public = {name for name in vars(s_tir.Schedule) if re.fullmatch("(?!get|_)[a-z_]+", name)}
    assert public - changes_nothing == {*CHOICES, "sample_categorical"}  # which `annotate` draws on


def test_a_slice_of_the_fuzzer():
    command = [sys.executable, str(TOOLS / "fuzz_schedules.py"), "--seed", "40000", "--count", "20"]
    command += ["--floor", "0.8"]  # so few seeds vary by a tenth
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr


def test_lengths_that_are_negative_where_no_call_is_made():
    work = dot_job((4, 6, 12), (6, 2, 4))
    work.sch.split(work.outer[0], [None, 3])
    work.check(dot_kernel(), check="static")


def test_a_later_cache_of_a_ragged_tile_inside_a_block():
    work = dot_job((10, 8, 5), (5, 4, 2))
    work.tensorize(dot_kernel(), check="static")
    work.sch.blockize(work.outer[2])
    with pytest.raises(s_tir.ScheduleError, match="would read beyond the end of `x`"):
        work.sch.cache_read("z", 1, "global")


def test_blocks_within_blocks():
    work = dot_job()
    work.sch.blockize(work.outer[1])
    work.tensorize(dot_kernel(), check="static")
    work.sch.blockize(work.sch.get_loops("z")[0])
    work.check()


def test_virtual_threads_copies_of_a_cache_are_not_all_aligned():
    work = map_job(24, 6)
    work.sch.compute_at(work.sch.cache_read("z", 0, "global"), work.outer[0])
    work.sch.bind(work.outer[0], "vthread.x")
    code = """typedef float v4 __attribute__((vector_size(16)));
    void twice(const float *x, float *z, long n) {
      v4 first = 2 * *(const volatile v4 *)x;
      for (long p = 0; p < n; p++) z[p] = p < 4 ? first[p] : 2 * x[p]; }"""
    assert work.refusal(map_kernel(code, n=6)).code == "misaligned"


def test_virtual_threads_need_a_fixed_number():
    x = te.placeholder((te.var("m"),), name="x")
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute(x.shape, lambda p: 2 * x[p], "z")]))
    sch.bind(sch.get_loops("z")[0], "vthread.x")
    with pytest.raises(ValueError, match="`p` is bound to vthread"):
        build(sch)


@pytest.mark.parametrize("is_early", [True, False])
def test_a_cache_under_a_vectorised_loop(is_early):
    work = map_job(64, 16)
    if is_early:
        work.sch.vectorize(work.outer[0])
    work.tensorize(map_kernel(), check="static")
    work.sch.compute_at(work.sch.cache_read("z", 0, "global"), work.outer[0])
    if not is_early:
        work.sch.vectorize(work.outer[0])
    np.testing.assert_allclose(stock(work), work.result)


def test_a_partition_hint_around_ragged_parts_of_a_sum():
    work = dot_job((4, 8, 5), (4, 8, 4))
    halves, inner = work.sch.split(work.inner[2], [None, 2])
    work.sch.reorder(halves, *work.inner[:2], inner)
    work.tensorize(dot_kernel(), check="static")
    work.sch.annotate(halves, "pragma_loop_partition_hint", 1)
    np.testing.assert_allclose(stock(work), work.result, atol=1e-4)
