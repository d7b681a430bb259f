"""Checking a case's contestants, then timing them in turns."""

import statistics
import sys
from collections.abc import Iterable

import numpy as np

from intrinsics.tuning.timing import take_turns

from .case import Case, Result, Runner, Unsupported


class WrongResult(Exception):
    pass


def measure(case: Case, seconds: float, names: Iterable[str] | None = None) -> Result:
    """Time the contestants, or those in `names`, for about `seconds` in all."""
    runners, expected = {}, case.expected()
    for name in names or case.contestants:
        try:
            runners[name] = case.contestants[name]()
        except Unsupported as reason:
            print(f"{case.title}: {name} is left out: {reason}", file=sys.stderr)
            continue
        check(case, name, runners[name], expected)
    rounds = take_turns({name: runner.run for name, runner in runners.items()}, seconds)
    return Result(
        case.suite,
        case.name,
        {name: statistics.median(times) for name, times in rounds.items()},
        {name: min(times) for name, times in rounds.items()},
        case.operations,
        case.against,
    )


def check(case: Case, name: str, runner: Runner, expected: np.ndarray) -> None:
    found = runner.result()
    if found.shape != expected.shape:
        raise WrongResult(
            f"{case.title}: {name} gives the shape {found.shape}, not {expected.shape}"
        )
    error = np.abs(found.astype(np.float64) - expected).max() / np.abs(expected).max()
    if not error <= case.tolerance:
        raise WrongResult(f"{case.title}: {name} is off by {error:.2g} of the largest output")
