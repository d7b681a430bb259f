import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNEL = """\
// Doubles a vector; café.
void twice(const float *x, float *y, long n) {
  for (long i = 0; i < n; i++) y[i] = 2 * x[i];
}
"""
PRELUDE = """\
from tvm import s_tir, te
from intrinsics import call, decl_tensor_intrin, tensorize

def doubling(n):
    x = te.placeholder((n,), name="x")
    return [x, te.compute((n,), lambda i: 2 * x[i], name="y")]

def declare(name, symbol="twice", extra=0, **keywords):
    n = te.var("n")
    calls = lambda ins, outs: call(symbol, *ins, *outs, n + extra)
    return decl_tensor_intrin(doubling(n)[1].op, calls, name, source="twice.c", **keywords)

def use(intrin):
    sch = s_tir.Schedule(te.create_prim_func(doubling(8)))
    tensorize(sch, sch.get_loops(sch.get_sblock("y"))[0], intrin)
"""
NEXT_LINE = PRELUDE.count("\n") + 1


@pytest.fixture
def script(tmp_path):
    def write(text, name="script.py", **saving):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        for file, content in ((path, PRELUDE + text), (path.parent / "twice.c", KERNEL)):
            file.write_text(content, **{"encoding": "utf-8", **saving})
        return name

    return write


def codes(result):
    return [diagnostic["code"] for diagnostic in json.loads(result.out)["diagnostics"]]


def test_a_correct_script_runs_as_main_with_its_neighbours(command, script, tmp_path):
    name = script(
        "import neighbour, sys\nassert sys.argv == [__file__]\n"
        "if __name__ == '__main__':\n    use(declare('good'))\n    print(neighbour.WORD)\n",
        "folder/script.py",
    )
    (tmp_path / "folder/neighbour.py").write_text("WORD = 'hello'")
    status, out, err = command("validate", name)
    assert (status, err) == (0, "")
    assert out.startswith("hello\n") and out.endswith("ok: 0 errors, 0 warnings\n")
    assert "coverage: ran body" in out and "\x1b" not in out


def test_all_findings_are_collected_from_uses_and_unused_declarations(command, script):
    name = script("use(declare('a', symbol='twise'))\nuse('nothing')\ndeclare('b', extra=1)\n")
    result = command("validate", name, "--json")
    assert (result.status, json.loads(result.out)["ok"]) == (1, False)
    assert codes(result) == ["missing-symbol", "unknown-intrinsic", "out-of-bounds"]
    last = json.loads(result.out)["diagnostics"][-1]
    assert last.keys() >= {"code", "severity", "message", "help", "file", "line"}
    assert (Path(last["file"]).name, last["line"]) == ("twice.c", 3)


def test_json_is_alone_on_standard_output(command, script):
    name = script(
        "import ctypes, os\nuse(declare('good'))\n"
        "print('from Python')\nctypes.CDLL(None).puts(b'from C')\nos.write(1, b'raw')\n"
    )
    status, out, err = command("validate", "--json", name)
    assert (status, json.loads(out)["ok"], json.loads(out)["version"]) == (0, True, 1)
    assert all(text in err for text in ("from Python", "from C", "raw"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "script.py has nothing to check"),
        ("raise KeyError('k')", f"script.py:{NEXT_LINE} raised KeyError: 'k'"),
        ("def (:", f"script.py:{NEXT_LINE} raised SyntaxError"),
        ("use(declare('good')); raise SystemExit(3)", "script.py exited with 3"),
        ("import os; os.kill(os.getpid(), 9)", "script.py died (Killed)"),
        ("import os; os._exit(0)", "script.py ended its process"),
    ],
)
def test_a_script_that_cannot_be_checked(command, script, text, message):
    status, out, err = command("validate", "--json", script(text))
    assert (status, json.loads(out)["ok"]) == (2, False)
    assert err == f"error: {json.loads(out)['problems'][0]}\n" and message in err


def test_a_clean_exit_is_no_problem(command, script):
    assert command("validate", script("use(declare('good')); raise SystemExit(0)")).status == 0


def test_errors_outrank_the_exception_that_they_lead_to(command, script):
    result = command("validate", "--json", script("use('nothing'); assert False"))
    assert (result.status, codes(result)) == (1, ["unknown-intrinsic"])
    assert "raised AssertionError" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "absent.py is missing"),
        (["./"], "is a folder"),
        (["twice.c"], "twice.c is not a Python file"),
        (["mconv2"], "did you mean `mconv2d`?"),
        (["mconv2d", "--size", "q=3"], "has no size `q`"),
        (["mconv2d", "--size", "f=0"], "must be a positive integer"),
        (["mconv2d", "--size", "f"], "not of the form f=32,c=32"),
        (["mconv2d", "--timeout", "0"], "not a positive number"),
        (["mconv2d", "--target", "llvm -mcpu=z80"], "z80"),
        (["mconv2d", "--target", "nonsense"], "the target `nonsense` cannot be used"),
    ],
)
def test_bad_arguments(command, script, arguments, message):
    script("")
    status, _, err = command("validate", *arguments)
    assert status == 2 and message in err and "Traceback" not in err


def test_no_clang_is_one_sentence(command, monkeypatch):
    monkeypatch.setenv("CLANG", "no-such-clang")
    status, out, err = command("validate", "--json", "mconv2d")
    assert (status, json.loads(out)["ok"], err.count("\n")) == (2, False, 1)
    assert "apt install clang" in err


def test_scripts_do_not_see_each_other(command, script):
    first, second = script("use(declare('good'))", "one.py"), script("use('good')", "two.py")
    assert codes(command("validate", "--json", first, second)) == ["unknown-intrinsic"]


def test_a_name_from_a_script_is_checked_at_the_given_sizes(command, script):
    name = script("n = te.var('n')\ndeclare('mine')")
    Path("twice.c").write_text(KERNEL.replace("2 * x[i]", "n == 1000 ? 0 : 2 * x[i]"))
    assert command("validate", name, "mine", "--size", "n=999").status == 0
    result = command("validate", "--json", name, "mine", "--size", "n=3000", "--tile", "n=1000")
    assert codes(result) == ["wrong-result"]


def test_variants_for_other_cpus_are_checked_on_those(command, script):
    feature = "avx512f" if platform.machine() == "x86_64" else "sve2"
    name = script(f"use(declare('v'))\ndeclare('v', symbol='twise', features='{feature}')")
    assert codes(command("validate", "--json", name)) == ["missing-symbol"]


def test_the_target_is_the_default_of_the_script(command, script):
    cpu = "nehalem" if platform.machine() == "x86_64" else "cortex-a53"
    status, out, _ = command(
        "validate", script("use(declare('v'))"), "--target", f"llvm -mcpu={cpu}"
    )
    assert status == 0 and f"on {cpu}" in out


def test_files_from_windows_in_a_folder_with_accents(command, script):
    text = "declare('b', extra=1)\n"
    saved = script(text, "mes noyaux é/à b.py", encoding="utf-8-sig", newline="\r\n")
    found = [
        json.loads(command("validate", "--json", name).out)["diagnostics"]
        for name in (script(text), saved)
    ]
    plain, windows = ([(d["code"], d["line"], d["message"]) for d in each] for each in found)
    assert plain == windows and len(plain) == 1


@pytest.mark.thorough
def test_the_tool_is_the_same_program():
    tool = [sys.executable, ROOT / "tools/validate_intrin.py", "mconv2d", "--json"]
    sizes = "--size", "f=32,c=32", "--tile", "f=16"
    done = subprocess.run([*tool, *sizes], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["diagnostics"]) == (0, []), done.stderr


@pytest.mark.thorough
def test_te_schedules_need_the_legacy_flag(command, script):
    name = script(
        "import tvm\nx, y = doubling(8)\ns = te.create_schedule(y.op)\n"
        "s[y].tensorize(y.op.axis[0], declare('b', extra=1))\ntvm.lower(s, [x, y])\n"
    )
    assert codes(command("validate", "--legacy", "--json", name)) == ["out-of-bounds"]
    # In a fresh interpreter, as other tests may have installed the old names in this one.
    without = subprocess.run(
        [sys.executable, "-m", "intrinsics.cli", "validate", name], capture_output=True, text=True
    )
    assert without.returncode == 2 and "add --legacy" in without.stderr


def test_warnings_fail_only_when_strict(command, script, tmp_path):
    name = script('use(declare("counting"))')
    (tmp_path / "twice.c").write_text("int calls;\n" + KERNEL.replace("  for", "  calls++; for"))
    assert [command("validate", name, *flags).status for flags in ([], ["--strict"])] == [0, 1]


def test_findings_as_github_annotations(command, script):
    result = command(
        "validate", script('use(declare("past", extra=1))', "a, b/s.py"), "--format", "github"
    )
    annotation, summary = result.out.splitlines()
    assert annotation.startswith(
        "::error file=a%2C b/twice.c,line=3,title=out-of-bounds::`twice` reads"
    )
    assert "%0Ahelp: " in annotation and summary.startswith("refused")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("2 * x[i + 1]", "of the memory around `x`"),
        ("3 * x[i]", "fault: y[0] is"),
        ("2 * x[i] + (1 << 8 * i) * 0", "shifts"),
    ],
)
@pytest.mark.thorough
def test_a_kept_failure_is_a_program_that_shows_it(command, script, tmp_path, fault, words):
    name = script('use(declare("kept"))')
    (tmp_path / "twice.c").write_text(KERNEL.replace("2 * x[i]", fault))
    assert command("validate", name, "--keep", "it's $(kept)").status == 1
    (folder,) = (tmp_path / "it's $(kept)").iterdir()
    shown = subprocess.run(["make", "-C", folder], capture_output=True, text=True)
    assert shown.returncode and words in shown.stdout + shown.stderr
    (folder / "kernel" / "twice.c").write_text(KERNEL)
    assert subprocess.run(["make", "-C", folder], capture_output=True).returncode == 0
