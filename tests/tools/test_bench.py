"""The benchmark tool checks before it times. No test here looks at how long anything took."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TOOLS = Path(__file__).parents[2] / "tools"


def bench(*arguments):
    command = [sys.executable, str(TOOLS / "bench.py"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)


@pytest.mark.thorough
def test_json_and_chart(tmp_path):
    chart = tmp_path / "speed chart.svg"
    done = bench("gemm 64x64x64", "--seconds", 0, "--json", "--chart", chart)
    assert done.returncode == 0, done.stderr
    (row,) = json.loads(done.stdout)["results"]
    assert {"intrinsics", "onnxruntime", "NumPy"} <= row["median"].keys()
    assert "FMA peak" in chart.read_text("utf-8")


def test_choosing_cases():
    from benchmarks.suites import select

    assert {case.suite for case in select(["gemm", "forum"])} == {"gemm", "forum"}
    assert [case.title for case in select(["resnet50"])] == ["models resnet50"]
    assert [case.title for case in select(["threads models resnet5"])] == [
        "threads models resnet50"
    ]
    with pytest.raises(LookupError, match="the suites are forum, conv, gemm"):
        select(["gemm", "no such case"])


@pytest.mark.parametrize("wrong", [np.full(3, 1.01), np.full(3, np.nan), np.ones(1)])
def test_a_wrong_result_is_not_timed(wrong):
    from benchmarks.case import Case, returning
    from benchmarks.timing import WrongResult, measure

    case = Case("suite", "case", {"liar": lambda: returning(wrong.copy)}, lambda: np.ones(3))
    with pytest.raises(WrongResult, match="suite case: liar"):
        measure(case, 0)


def test_the_table_compares_with_the_fastest_peer():
    from benchmarks.case import LIBRARIES, Result
    from benchmarks.machine import Machine
    from benchmarks.tables import as_markdown

    times = {"intrinsics": 2e-3, "onnxruntime": 4e-3, "NumPy": 3e-3, "no peer": 1e-3}
    result = Result("gemm", "made up", times, times, 10**8, LIBRARIES)
    row = as_markdown(Machine("cpu", "isa", 100, {}), [result], 2).splitlines()[2]
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    assert cells == ["2.00 ms", "50.0", "50%", "4.00 ms", "3.00 ms", "1.00 ms", "1.50x"]
