"""Scripts that use TVM's own `Schedule.tensorize`."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
from legacy_kit import assert_matmul, codes, matmul, run
from tvm import s_tir, te
from tvm.script import tirx as T
from tvm.support import clang

from intrinsics import ValidationError
from intrinsics.diagnostics import Report, watch
from intrinsics.stock.watch import checking_stock_tensorize

KERNEL = """
extern "C" int tile(float *c, float *a, float *b, int c_row, int a_row, int b_row) {
  for (int i = 0; i < 4; ++i)
    for (int j = 0; j < 4; ++j)
      for (int k = 0; k < 4; ++k) c[i * c_row + j] += a[i * a_row + k] * b[j * b_row + k];
  return 0;
}
"""
_numbers = itertools.count()


@T.prim_func(s_tir=True)
def description(a: T.handle, b: T.handle, c: T.handle) -> None:
    A = T.match_buffer(a, (4, 4), offset_factor=1)
    B = T.match_buffer(b, (4, 4), offset_factor=1)
    C = T.match_buffer(c, (4, 4), offset_factor=1)
    with T.sblock("root"):
        T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
        T.writes(C[0:4, 0:4])
        for i, j, k in T.grid(4, 4, 4):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vj, vk]


@T.prim_func(s_tir=True)
def calls(a: T.handle, b: T.handle, c: T.handle) -> None:
    sa, sb, sc = T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (4, 4), offset_factor=1, strides=[sa, 1])
    B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[sb, 1])
    C = T.match_buffer(c, (4, 4), offset_factor=1, strides=[sc, 1])
    with T.sblock("root"):
        T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
        T.writes(C[0:4, 0:4])
        T.call_extern(
            "int32", "tile", C.access_ptr("rw"), A.access_ptr("r"), B.access_ptr("r"), sc, sa, sb
        )


@T.prim_func(s_tir=True)
def transposing_loops(a: T.handle, b: T.handle, c: T.handle) -> None:
    sa, sb, sc = T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (4, 4), offset_factor=1, strides=[sa, 1])
    B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[sb, 1])
    C = T.match_buffer(c, (4, 4), offset_factor=1, strides=[sc, 1])
    with T.sblock("root"):
        T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
        T.writes(C[0:4, 0:4])
        for i, j, k in T.grid(4, 4, 4):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


def script(code, impl=calls, blockize=False, sizes=(8, 12, 16)):
    s_tir.TensorIntrin.register(name := f"stock_tile_{next(_numbers)}", description, impl)
    tensors = matmul(*sizes)
    sch = s_tir.Schedule(te.create_prim_func(tensors))
    outer, inner = zip(*(sch.split(loop, [None, 4]) for loop in sch.get_loops("C")))
    sch.reorder(*outer, *inner)
    sch.decompose_reduction("C", outer[2])
    sch.tensorize(sch.blockize(inner[0]) if blockize else inner[0], name)
    if code:
        sch.annotate(outer[0], "pragma_import_llvm", clang.create_llvm(code))
    return sch, tensors


def findings(action):
    with watch.watching() as seen, checking_stock_tensorize():
        action()
    assert seen.reports
    return sum(seen.reports, Report())


@pytest.mark.parametrize(
    ("code", "blockize"),
    [(KERNEL, False), (KERNEL.replace("int tile", "void tile").replace("return 0;", ""), True)],
    ids=["a loop", "a block, and a void function"],
)
def test_a_correct_script_passes_and_runs(code, blockize):
    def compile_and_run():
        sch, tensors = script(code, blockize=blockize)
        assert_matmul(tvm.compile(sch.mod, "llvm"), tensors)

    assert findings(compile_and_run).diagnostics == ()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (None, "missing-symbol"),
        (KERNEL.replace("tile", "tiles"), "missing-symbol"),
        (KERNEL.replace(", int b_row", "").replace("b_row", "16"), "signature-mismatch"),
        (KERNEL.replace("int b_row", "long b_row"), "signature-mismatch"),
        (KERNEL.replace("k < 4", "k < 3"), "wrong-result"),
        (KERNEL.replace("j < 4", "j < 5"), "out-of-bounds"),
    ],
    ids=["no import", "misspelt", "count", "width", "short", "long"],
)
def test_a_fault_is_found_though_nothing_is_compiled(code, expected):
    assert codes(findings(lambda: script(code))) == [expected]


def test_an_implementation_of_loops_is_run_against_the_description():
    assert codes(findings(lambda: script(None, transposing_loops))) == ["wrong-result"]


def test_a_refused_kernel_is_not_compiled_and_tvm_is_restored():
    before = s_tir.Schedule.tensorize, tvm.tirx.build, clang.create_llvm
    with watch.watching(), pytest.raises(ValidationError), checking_stock_tensorize():
        tvm.compile(script(None)[0].mod, "llvm")
    assert (s_tir.Schedule.tensorize, tvm.tirx.build, clang.create_llvm) == before


@T.prim_func(s_tir=True)
def zeroing(c: T.handle) -> None:
    C = T.match_buffer(c, (4,), offset_factor=1)
    with T.sblock("root"):
        T.reads()
        T.writes(C[0:4])
        for i in range(4):
            with T.sblock("zero"):
                vi = T.axis.remap("S", [i])
                C[vi] = T.float32(0)


@T.prim_func(s_tir=True)
def filling_with_ones(c: T.handle) -> None:
    C = T.match_buffer(c, (4,), offset_factor=1)
    with T.sblock("root"):
        T.reads()
        T.writes(C[0:4])
        C[0:4] = T.Broadcast(T.float32(1), 4)


@pytest.mark.parametrize(
    ("impl", "expected"), [(zeroing, []), (filling_with_ones, ["wrong-result"])]
)
def test_an_intrinsic_for_the_reset(impl, expected):
    def schedule():
        s_tir.TensorIntrin.register(name := f"stock_zero_{next(_numbers)}", zeroing, impl)
        sch = s_tir.Schedule(te.create_prim_func(matmul(2, 4, 3)))
        reset = sch.decompose_reduction("C", sch.get_loops("C")[1])
        sch.tensorize(sch.get_loops(reset)[-1], name)

    assert [d.code for d in findings(schedule).diagnostics] == expected


NEGATE = """
extern "C" int negate(float *x, int x_start, float *y, int y_start) {
  for (int i = 0; i < 4; ++i) y[y_start + i] = -x[x_start + i];
  return 0;
}
"""


def negation(statement, offset_factor=1):
    """The implementation is TVMScript with the operands X and Y; None gives the description."""
    loops = 'for i in range(4):\n   with T.sblock("y"):\n    v = T.axis.spatial(4, i)\n'
    loops += "    Y[v] = -X[v]"
    return tvm.script.from_source(
        f"""
@T.prim_func(s_tir=True)
def negation(x: T.handle, y: T.handle):
 X = T.match_buffer(x, (4,), offset_factor={offset_factor})
 Y = T.match_buffer(y, (4,), offset_factor={offset_factor})
 with T.sblock("root"):
  T.reads(X[0:4])
  T.writes(Y[0:4])
  {statement or loops}
"""
    )


def negating(statement, size=16, offset_factor=1, code=NEGATE):
    name = f"stock_negate_{next(_numbers)}"
    s_tir.TensorIntrin.register(name, negation(None), negation(statement, offset_factor))
    a = te.placeholder((size,), name="A")
    sch = s_tir.Schedule(te.create_prim_func([a, te.compute((size,), lambda i: -a[i], "B")]))
    outer, inner = sch.split(sch.get_loops("B")[0], [None, 4])
    sch.tensorize(inner, name)
    sch.annotate(outer, "pragma_import_llvm", clang.create_llvm(code))
    return sch, outer


def passing(x, y):
    return f'T.call_extern("int32", "negate", {x}, {y})'


WHOLE, WITH_OFFSETS = (
    passing("X.data, 0", "Y.data, 0"),
    passing("X.data, X.elem_offset", "Y.data, Y.elem_offset"),
)


@pytest.mark.parametrize(
    ("arguments", "is_right"),
    [
        ({"statement": WITH_OFFSETS}, True),
        ({"statement": "for i in range(4):\n   Y[i] = -X[i]"}, True),
        ({"statement": WHOLE, "size": 4}, True),
        ({"statement": WHOLE}, False),
        ({"statement": f"for once in range(1):\n   {WHOLE}"}, False),
        ({"statement": f"for once in range(1):\n   {WITH_OFFSETS}"}, True),
        ({"statement": WITH_OFFSETS, "code": NEGATE.replace("x_start + ", "")}, False),
        ({"statement": WHOLE, "offset_factor": 0}, False),
    ],
)
@pytest.mark.thorough
def test_the_implementation_gets_the_offsets_that_tvm_passes(arguments, is_right):
    report = findings(lambda: negating(**arguments))
    assert report.ok == is_right and report.ran
    assert all(d.file == __file__ for d in report.diagnostics)


def test_steps_after_tensorize_count():
    def with_a_cache(statement):
        sch, outer = negating(statement)
        sch.compute_at(sch.cache_read("B_o", 0, "global"), outer)

    def in_parallel():
        code = NEGATE.replace("return 0;", "static int calls; return ++calls;")
        sch, outer = negating(WITH_OFFSETS, code=code)
        sch.parallel(outer)

    assert findings(lambda: with_a_cache(passing("X.data, 0", "Y.data, Y.elem_offset"))).ok
    assert codes(findings(in_parallel)) == ["shared-state"]


def test_two_intrinsics_in_one_schedule():
    def schedule():
        s_tir.TensorIntrin.register("stock_reset", zeroing, zeroing, override=True)
        s_tir.TensorIntrin.register("stock_sum", description, calls, override=True)
        sch = s_tir.Schedule(te.create_prim_func(matmul(8, 8, 8)))
        outer, inner = zip(*(sch.split(loop, [None, 4]) for loop in sch.get_loops("C")))
        sch.reorder(*outer, *inner)
        reset = sch.decompose_reduction("C", outer[2])
        sch.tensorize(inner[0], "stock_sum")
        sch.tensorize(sch.get_loops(reset)[-1], "stock_reset")
        sch.annotate(outer[0], "pragma_import_llvm", clang.create_llvm(KERNEL))

    report = findings(schedule)
    assert report.ran and not report.diagnostics


def test_what_cannot_be_checked_is_a_warning_and_the_rest_is_checked():
    def several():
        negating('T.evaluate(T.tvm_storage_sync("shared"))')
        negating('T.evaluate(T.call_llvm_intrin("int32", "llvm.arm.sadd16", 1, 2))')
        tvm.compile(negating(WITH_OFFSETS)[0].mod, {"kind": "c", "mcpu": "cortex-m4"})
        negating(WHOLE)

    report = findings(several)
    assert codes(report, "warning") == ["not-run"] * 3 and not report.ok and not report.ran


AT_OFFSETS = KERNEL.replace(
    "int b_row) {", "int b_row, int a_at, int b_at) { a += a_at; b += b_at;"
)


def tiling(arguments, depth):
    """C is 8 x 8; `arguments` are the strides of A and B, and then their offsets."""
    impl = tvm.script.from_source(
        f"""
@T.prim_func(s_tir=True)
def impl(a: T.handle, b: T.handle, c: T.handle):
 sa, sb, sc = T.int32(), T.int32(), T.int32()
 A = T.match_buffer(a, (4, 4), offset_factor=1, strides=[sa, 1])
 B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[sb, 1])
 C = T.match_buffer(c, (4, 4), offset_factor=1, strides=[sc, 1])
 with T.sblock("root"):
  T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
  T.writes(C[0:4, 0:4])
  T.call_extern("int32", "tile", C.access_ptr("rw"), A.data, B.data, sc, {arguments})
"""
    )
    script(AT_OFFSETS, impl, sizes=(8, 8, depth))


def test_square_operands_do_not_hide_offsets_that_are_mixed_up():
    assert not findings(lambda: tiling("sa, sb, B.elem_offset, A.elem_offset", 8)).ok


@pytest.mark.parametrize(("strides", "expected"), [("sa, sb", []), ("4, sb", ["stride-mismatch"])])
def test_no_guard_covers_a_stride_that_is_known_at_run_time(strides, expected):
    arguments = f"{strides}, A.elem_offset, B.elem_offset"
    report = findings(lambda: tiling(arguments, te.var("n") * 4))
    assert [d.code for d in report.diagnostics] == expected


def summing(body, reads=""):
    """TVMScript with a 4 x 2 operand X, and its row sums Y."""
    return tvm.script.from_source(
        f"""
@T.prim_func(s_tir=True)
def total(x: T.handle, y: T.handle):
 X = T.match_buffer(x, (4, 2), offset_factor=1, strides=[T.int32(), 1])
 Y = T.match_buffer(y, (4,), offset_factor=1)
 with T.sblock("root"):
  T.reads({reads}X[0:4, 0:2])
  T.writes(Y[0:4])
  {body}
"""
    )


RESET = """for i in range(4):
   with T.sblock("zero"):
    u = T.axis.spatial(4, i)
    Y[u] = 0.0
  """
SUM = """for i, k in T.grid(4, 2):
   with T.sblock("y"):
    u, v = T.axis.remap("SR", [i, k])
    T.reads(Y[u], X[u, v])
    T.writes(Y[u])
    with T.init():
     Y[u] = 0.0
    Y[u] = Y[u] + X[u, v]"""
UPDATE = SUM.replace("    with T.init():\n     Y[u] = 0.0\n", "")
ADDS = "for i, k in T.grid(4, 2):\n   Y[i] = Y[i] + X[i, k]"
OVERWRITES = f"for i in range(4):\n   Y[i] = 0.0\n  {ADDS}"


def row_sums(impl, length, reset, start=0.0):
    """The findings, and whether TVM's own build gives the sums. `reset` says where that is."""
    a, k = te.placeholder((8, length), name="A"), te.reduce_axis((0, length))
    total = te.comm_reducer(lambda x, y: x + y, lambda dtype: tvm.tirx.const(start, dtype))
    b = te.compute((8,), lambda i: total(a[i, k], axis=k), "B")
    sch, name = s_tir.Schedule(te.create_prim_func([a, b])), f"stock_total_{next(_numbers)}"

    def schedule():
        rows, terms = sch.get_loops("B")
        step = row = sch.split(rows, [None, 4])[1]
        if length > 2:
            step, term = sch.split(terms, [None, 2])
            sch.reorder(step, row, term)
        described, reads = (SUM, "") if reset == "init" else (UPDATE, "Y[0:4], ")
        s_tir.TensorIntrin.register(name, summing(described, reads), summing(impl, reads))
        if reset == "init":
            return sch.tensorize(row, name)
        block = sch.decompose_reduction("B", step)
        sch.tensorize(row, name)
        if reset == "intrinsic":
            s_tir.TensorIntrin.register(f"{name}_reset", zeroing, zeroing)
            sch.tensorize(sch.get_loops(block)[-1], f"{name}_reset")

    report = findings(schedule)
    x, y = run(tvm.compile(sch.mod, "llvm"), [a, b])
    return [d.code for d in report.diagnostics], np.array_equal(y, start + x.sum(1))


@pytest.mark.parametrize("reset", ["init", "block", "intrinsic"])
def test_the_implementation_of_a_whole_sum_may_overwrite(reset):
    assert row_sums(OVERWRITES, 2, reset) == ([], True)


@pytest.mark.parametrize("reset", ["init", "block"])
def test_a_sum_that_is_split_or_does_not_start_at_zero_must_be_added(reset):
    assert row_sums(OVERWRITES, 4, reset) == (["update-overwrites"], False)
    assert row_sums(OVERWRITES, 2, reset, start=1.0) == (["update-overwrites"], False)


def test_the_init_of_a_description_does_not_count():
    assert row_sums(ADDS, 2, "init") == row_sums(ADDS, 4, "init") == ([], True)


def test_a_wrong_whole_sum_is_not_blamed_on_overwriting():
    assert row_sums(OVERWRITES.replace("4, 2", "4, 1"), 2, "init") == (["wrong-result"], False)


@pytest.mark.parametrize(
    ("impl", "expected"), [(OVERWRITES, []), (ADDS, ["body-accumulates"])], ids=["zeroes", "adds"]
)
def test_a_description_that_resets_and_then_sums(impl, expected):
    def schedule():
        name = f"stock_total_{next(_numbers)}"
        s_tir.TensorIntrin.register(name, summing(RESET + UPDATE), summing(impl))
        block = 'with T.sblock("both"):\n  T.reads(X[0:4, 0:2])\n  T.writes(Y[0:4])\n  '
        both = (block + RESET + UPDATE).replace("\n", "\n ")
        s_tir.Schedule(summing(both)).tensorize("both", name)

    assert [d.code for d in findings(schedule).diagnostics] == expected


@pytest.mark.thorough
def test_a_file_of_tests_that_registers_its_intrinsics_as_tvm_0_26_did(tmp_path):
    (script := tmp_path / "test_mine.py").write_text(
        f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import tvm.testing
from tvm import s_tir, te, tirx
import test_legacy_stock as kit

tirx.TensorIntrin.register("ones", kit.zeroing, kit.filling_with_ones)

def test_reset():
    sch = s_tir.Schedule(te.create_prim_func(kit.matmul(2, 4, 3)))
    reset = sch.decompose_reduction("C", sch.get_loops("C")[1])
    sch.tensorize(sch.get_loops(reset)[-1], "ones")

if __name__ == "__main__":
    tvm.testing.main()
"""
    )
    command = [Path(sys.executable).with_name("intrinsics"), "validate", "--legacy", script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "1 passed" in done.stdout and "wrong-result" in done.stdout
