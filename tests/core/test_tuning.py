"""`tune`, and its parts in MetaSchedule."""

import json
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from tvm import IRModule, rpc, s_tir, te, topi
from tvm.rpc.tracker import Tracker
from tvm.s_tir import meta_schedule as ms
from tvm.script import tirx as T
from workloads import DOT_C, HOST, changed, dot_kernel, dot_stages, map_kernel, random

from intrinsics import ValidationError, build, call, decl_tensor_intrin, tune, tuning
from intrinsics.diagnostics import caller
from intrinsics.target.cpu import resolve_target
from intrinsics.tuning.plans import Choices
from intrinsics.tuning.task import make_task
from intrinsics.tvm_ir.meta import open_database
from intrinsics.tvm_ir.threads import thread_count


def tile(**options):
    return dot_kernel(sizes=(4, 8, te.var("depth")), **options)


def function_of(*tensors):
    return te.create_prim_func(list(tensors))


def assert_right(sch, inputs, expected, **options):
    assert "call_extern" in sch.mod.script()
    build(sch, **options)(*inputs, out := np.full(expected.shape, 55, "float32"))
    np.testing.assert_allclose(out, expected, atol=1e-3)


def records(folder):
    return [
        json.loads(line)
        for line in (folder / "database_tuning_record.json").read_text().splitlines()
    ]


def test_a_batched_product_with_a_transposed_constant_and_a_consumer():
    x, w, t = (
        te.placeholder((3, 9, 20), name="x"),
        te.placeholder((21, 20), name="w"),
        te.reduce_axis((0, 20)),
    )
    z = te.compute((3, 9, 21), lambda b, p, q: te.sum(x[b, p, t] * w[q, t], t), "z")
    y = te.compute(z.shape, lambda *i: te.max(z(*i), 0.0), "y")
    a, b = random(3, 9, 20), random(21, 20)
    sch = tune(function := function_of(x, w, y), tile(), trials=0, constants={"w": b})
    assert_right(sch, [a], np.maximum(a @ b.T, 0), constants={"w": b})
    sch.trace.apply_to_schedule(replayed := s_tir.Schedule(function), remove_postproc=False)
    build(replayed)(a, b, out := np.empty((3, 9, 21), "float32"))
    np.testing.assert_allclose(out, np.maximum(a @ b.T, 0), atol=1e-3)


def test_a_pointwise_convolution_on_a_matrix_tile():
    x, w, c = (
        te.placeholder((1, 6, 5, 7), name="x"),
        te.placeholder((10, 6, 1, 1), name="w"),
        te.reduce_axis((0, 6)),
    )
    z = te.compute((1, 10, 5, 7), lambda n, f, p, q: te.sum(x[n, c, p, q] * w[f, c, 0, 0], c), "z")
    a, b = random(1, 6, 5, 7), random(10, 6, 1, 1)
    assert_right(
        tune(function_of(x, w, z), tile(), trials=0),
        [a, b],
        np.einsum("ncpq,fc->nfpq", a, b[..., 0, 0]),
    )


def test_each_kernel_of_a_list_gets_its_blocks():
    def greatest(rows, n, source):
        t = te.reduce_axis((0, n))
        return te.compute((rows,), lambda p: te.max(source[p, t], t), "top")

    n = te.var("n")
    code = "float top(const float *x, long n) { float m = -3.4028235e38f; while (n--) m = x[n] > m ? x[n] : m; return m; }"
    top = decl_tensor_intrin(
        greatest(1, n, te.placeholder((1, n))).op,
        lambda i, o: call("top", *i, n, result=o[0]),
        code=code,
    )
    x = te.placeholder((5, 33), name="x")
    doubled = te.compute((5, 33), lambda p, q: 2.0 * x[p, q], "doubled")
    sch = tune(function_of(x, greatest(5, 33, doubled)), [map_kernel(), top], trials=0)
    assert sch.mod.script().count('"intrinsics.check"') == 2
    assert_right(sch, [a := random(5, 33)], 2 * a.max(1))


def task_of(function, kernel, constants=()):
    return make_task(IRModule({"main": function}), kernel, resolve_target(), constants, caller())


def with_decisions(task, **decisions):
    """A candidate that the search may reach."""
    ((fit, plan),) = task.by_rule
    return task.marked([(fit, Choices(fit).tidied(replace(plan, **decisions)))])


def test_a_tile_that_spans_batches_is_finished_in_place():
    x, w = te.placeholder((3, 9, 5), name="x"), te.placeholder((5, 16), name="w")
    t = te.reduce_axis((0, 5))
    z = te.compute((3, 9, 16), lambda b, p, q: te.sum(x[b, p, t] * w[t, q], t), "z")
    task = task_of(function_of(x, w, topi.nn.relu(z)), tile())
    a, b, out = random(3, 9, 5), random(5, 16), np.empty((3, 9, 16), "float32")
    for caches_output in (False, True):
        sch = with_decisions(task, blocks=(7, 1, 1), caches_output=caches_output)
        build(sch, check="static")(a, b, out)
        np.testing.assert_allclose(out, np.maximum(a @ b, 0), atol=1e-3)


def test_a_product_that_adds_to_its_output_keeps_what_that_held():
    @T.prim_func(s_tir=True)
    def accumulate(x: T.Buffer((4, 5)), y: T.Buffer((5, 12)), z: T.Buffer((4, 12))):
        for axes in T.grid(4, 12, 5):
            with T.sblock("z"):
                p, q, t = T.axis.remap("SSR", axes)
                z[p, q] += x[p, t] * y[t, q]

    sch = with_decisions(task_of(accumulate, tile()), caches_output=True, grown=(1,))
    a, b, out = random(4, 5), random(5, 12), np.ones((4, 12), "float32")
    build(sch, check="static")(a, b, out)
    np.testing.assert_allclose(out, 1 + a @ b, atol=1e-3)


def convolution(window, stride):
    x, w = te.placeholder((1, 6, 5, 7), name="x"), te.placeholder((8, 6, window, window), name="w")
    return function_of(x, w, topi.nn.conv2d_nchw(x, w, stride, 0, 1))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("function", "kernel", "sizes"),
    [
        (lambda: function_of(*dot_stages(1, 20, 9)), tile, (1, 8, 9)),
        (lambda: convolution(3, 1), tile, (1, 4, 1, 8, 6, 1, 1)),
        (lambda: convolution(1, 2), tile, (1, 4, 1, 8, 6, 1, 1)),
        (
            lambda: function_of(*dot_stages(16, 32, 5)),
            lambda: dot_kernel(requires=lambda rows, cols, depth: [rows * cols <= 64]),
            (8, 8, 5),
        ),
        (
            lambda: function_of(x := te.placeholder((7, 37)), topi.nn.softmax(x)),
            lambda: "softmax_f32",
            (7, 37),
        ),
    ],
    ids=["one row", "3x3", "strided 1x1", "joint requires", "softmax"],
)
def test_the_rule_fills_the_tile(function, kernel, sizes):
    ((_, plan),) = task_of(function(), kernel()).by_rule
    assert plan.tiles == sizes


@pytest.mark.thorough
def test_both_inputs_of_a_pointwise_convolution_can_be_packed():
    sch = with_decisions(task_of(convolution(1, 1), tile()), packed=(1, 2))
    a, b, out = random(1, 6, 5, 7), random(8, 6, 1, 1), np.empty((1, 8, 5, 7), "float32")
    build(sch)(a, b, out)
    np.testing.assert_allclose(out, np.einsum("ncpq,fc->nfpq", a, b[..., 0, 0]), atol=1e-3)


@pytest.mark.thorough
def test_a_kernel_with_a_bias_gets_its_weights_transposed():
    def layer(x, y, z):
        bias = te.placeholder(z.shape[1:], name="x")  # a name that is taken
        return x, y, bias, te.compute(z.shape, lambda p, q: z[p, q] + bias[q], "out")

    code = """void dense(const float *x, const float *y, const float *b, float *z, long n, long s) {
      for (int q = 0; q < 8; q++) {
        z[q] = b[q];
        for (long t = 0; t < n; t++) z[q] += x[t] * y[t * s + q];
      }
    }"""
    kernel = decl_tensor_intrin(
        layer(*dot_stages(1, 8, depth := te.var("depth")))[3].op,
        lambda i, o: call("dense", *i, *o, depth, i[1].strides[0]),
        code=code,
    )
    x, w = te.placeholder((3, 5), name="x"), te.placeholder((16, 5), name="x")
    sch = tune(function_of(*layer(x, w, topi.nn.dense(x, w))), kernel, trials=0)
    assert "padded" not in sch.mod.script()
    assert_right(sch, [a := random(3, 5), b := random(16, 5), c := random(16)], a @ b.T + c)


def test_a_matrix_tile_is_not_called_for_each_element():
    x, y = te.placeholder((4, 8), name="x"), te.placeholder((4, 8), name="y")
    with pytest.raises(ValidationError):
        tune(function_of(x, y, x * y), tile(), trials=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"intrin": None}, "expected an Intrinsic or its name, not NoneType"),
        ({"constants": np.ones(3)}, "`constants` must be a dictionary"),
        ({"database": 3}, "`database` must be the path of a folder"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(arguments, message):
    with pytest.raises(TypeError, match=message):
        tune(function_of(*dot_stages(8, 16, 6)), **{"intrin": tile(), **arguments})


def test_a_database_that_was_edited(tmp_path):
    log = tmp_path / "database_tuning_record.json"
    log.write_bytes(b"\xef\xbb\xbf\r\n\n")  # on a blank line, TVM ends the process
    assert len(open_database(tmp_path)) == 0
    for content, message in (("\njunk\n", "line 2 of .* is damaged"), ("[0,[]]\n", "lacks the")):
        log.write_text(content)
        with pytest.raises(ValueError, match=message):
            open_database(tmp_path)
    with pytest.raises(ValueError, match=r"cannot be read.*File exists"):
        open_database(log)


def test_it_says_why_it_cannot():
    product = function_of(*dot_stages(8, 16, 6))
    with pytest.raises(ValidationError, match=r"(?s)compute-mismatch.*the loops compute z"):
        tune(product, map_kernel(), trials=0)
    with pytest.raises(ValidationError, match="out-of-bounds"):
        tune(product, tile(code=changed(DOT_C, "t < depth", "t <= depth")), trials=2)
    with pytest.raises(ValueError, match="`m` is known only at run time"):
        tune(function_of(*dot_stages(te.var("m"), 16, 6)), tile())
    with pytest.raises(ValueError, match="no array parameter is named `w`"):
        tune(product, tile(), constants={"w": random(3)})


def test_asking_for_the_number_of_threads_pins_nothing(monkeypatch):
    monkeypatch.delenv("TVM_BIND_THREADS", raising=False)

    def cores_after():
        os.sched_setaffinity(0, range(os.cpu_count()))
        before = os.sched_getaffinity(0)
        return before, thread_count() and os.sched_getaffinity(0)

    with ThreadPoolExecutor(1) as fresh:  # which has no pool of TVM's yet
        before, after = fresh.submit(cores_after).result()
    assert before == after


def test_a_search_resumes_and_is_not_repeated(tmp_path):
    product, x, y = function_of(*dot_stages(8, 16, 12)), random(8, 12), random(12, 16)
    tune(product, tile(), trials=2, database=tmp_path)
    with (tmp_path / "database_tuning_record.json").open("a") as file:
        file.write('[0,[[["GetSBl')  # as a search that was killed leaves it
    sch = tune(product, tile(), trials=3, database=tmp_path)
    assert len(records(tmp_path)) == 3 + 2  # and a winner for each search
    assert_right(sch, [x, y], x @ y)
    again = tune(product, tile(), trials=3, database=tmp_path)
    assert len(records(tmp_path)) == 5 and str(again.trace) == str(sch.trace)
    tune(
        product,
        tile(code=changed(DOT_C, "total = 0", "total = -0.0f")),
        trials=1,
        database=tmp_path,
    )
    assert len(records(tmp_path)) == 7


def test_a_board_is_lost_in_the_middle(tmp_path):
    tracker = Tracker(host="127.0.0.1", port=9300, port_end=9400, silent=True)
    address = ("127.0.0.1", tracker.port)
    boards = [
        rpc.Server("127.0.0.1", 9400, 9500, key="board", tracker_addr=address, silent=True)
        for _ in range(2)
    ]
    done, log = threading.Event(), tmp_path / "database_tuning_record.json"

    def unplug():
        while not done.wait(0.01) and not (log.exists() and log.stat().st_size):
            pass
        boards[0].terminate()

    (watcher := threading.Thread(target=unplug)).start()
    try:
        timing = ms.runner.EvaluatorConfig(number=1, min_repeat_ms=0)
        runner = ms.runner.RPCRunner(
            ms.runner.RPCConfig(*address, "board", session_timeout_sec=15), timing, max_workers=2
        )
        sch = tune(
            function_of(*dot_stages(8, 16, 12)), tile(), trials=4, database=tmp_path, runner=runner
        )
    finally:
        done.set()
        watcher.join()
        for process in (*boards, tracker):
            process.terminate()
    assert [record[1][1][0] < 1 for record in records(tmp_path)] == [True] * 5
    assert_right(sch, [x := random(8, 12), y := random(12, 16)], x @ y)


def test_in_a_tune_tir_of_the_users(tmp_path, monkeypatch):
    # TVM's own intrinsics take it half a minute to import, and are not used.
    monkeypatch.setitem(sys.modules, "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    monkeypatch.setattr(s_tir, "tensor_intrin", None, raising=False)
    product, target = function_of(*dot_stages(16, 32, 12)), HOST
    runner = ms.runner.LocalRunner(
        evaluator_config=ms.runner.EvaluatorConfig(number=1, min_repeat_ms=0)
    )
    database = ms.tune_tir(
        product, target, str(tmp_path), 2, space=tuning.space(tile()), builder=tuning.builder(),
        runner=runner, strategy="replay-trace", cost_model="random",
    )  # fmt: skip
    assert all(float(record.run_secs[0]) < 1 for record in database.get_all_tuning_records())
    build(ms.tir_integration.compile_tir(database, product, target))(
        x := random(16, 12), y := random(12, 32), z := random(16, 32)
    )
    np.testing.assert_allclose(z, x @ y, atol=1e-3)
