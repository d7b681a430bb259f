import json
from pathlib import Path

DECLARATION = '''
from tvm import te
from intrinsics import call, decl_tensor_intrin

CODE = """
void both(const float *x, float *twice, float *more, long n) {
  for (long i = 0; i < n; i++) twice[i] = 2 * x[i], more[i] = x[i] + 1;
}
"""
n = te.var("n")
x = te.placeholder((n,), name="x")
twice, more = te.compute((n,), lambda i: (2.0 * x[i], x[i] + 1.0), name="y")
decl_tensor_intrin(twice.op, lambda ins, outs: call("both", *ins, *outs, n), "both", code=CODE)
'''


def test_a_kernel_with_two_results_is_timed(command):
    Path("zwei é.py").write_text(DECLARATION)
    status, out, _ = command("bench", "zwei é.py", "--size", "n=100", "--seconds", 0.01, "--json")
    (timing,) = json.loads(out)["kernels"]
    assert (status, timing["name"], timing["sizes"]) == (0, "both", "n=100")
    assert round(timing["gflops"] * timing["seconds"] * 1e9) == 200


def test_a_wrong_kernel_is_not_timed(command):
    Path("wrong.py").write_text(DECLARATION.replace("x[i] + 1;", "x[i] - 1;"))
    status, out, err = command("bench", "wrong.py")
    assert status == 1 and "wrong-result" in out + err and "GFLOP" not in out


def test_an_unknown_size_is_named(command):
    status, _, err = command("bench", "softmax_f32", "--size", "q=3")
    assert status == 2 and "no kernel has a size `q`" in err


def test_what_cannot_be_timed_is_a_usage_error(command):
    Path("leaves.py").write_text("import os\nos.chdir('/')\nraise SystemExit(3)")
    Path("guarded.py").write_text("import sys\nsys.exit()")
    for subject, cause in (
        ("leaves.py", "leaves.py exited with 3"),
        ("guarded.py", "declares no intrinsic when it is run"),
        ("nope", "no intrinsic is named `nope`"),
    ):
        status, _, err = command("bench", subject)
        assert status == 2 and cause in err
