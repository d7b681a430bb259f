"""Timing our own code on several threads and on one, in turns."""

import multiprocessing
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import tvm

from intrinsics.tuning.timing import take_turns

from .case import OURS, Case, Result
from .peers import use_threads
from .suites import all_cases
from .timing import check

_ONE_THREAD = f"{OURS}, one thread"
_TURN_SECONDS, _LEAST_TURNS = 0.05, 5


def measure_scaling(cases: Sequence[Case], seconds: float, threads: int) -> list[Result]:
    """In a process of its own, since TVM reads its greatest number of threads once."""
    titles = [case.title for case in cases]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure_all, titles, seconds, threads).result()


def _measure_all(titles: list[str], seconds: float, threads: int) -> list[Result]:
    use_threads(threads)
    cases = {case.title: case for case in all_cases()}
    return [_measure(cases[title], seconds, threads) for title in titles]


def _measure(case: Case, seconds: float, threads: int) -> Result:
    use = tvm.get_global_func("runtime.config_threadpool")
    runner, counts = case.contestants[OURS](), {OURS: threads, _ONE_THREAD: 1}
    check(case, OURS, runner, case.expected())
    turns: dict[str, list[float]] = {name: [] for name in counts}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(turns[OURS]) < _LEAST_TURNS:
        for name, count in reversed(counts.items()):
            use(1, count)
            turns[name].append(
                statistics.median(take_turns({name: runner.run}, _TURN_SECONDS)[name])
            )
    median = {name: statistics.median(times) for name, times in turns.items()}
    best = {name: min(times) for name, times in turns.items()}
    return Result(case.suite, case.name, median, best, case.operations, (_ONE_THREAD,))
