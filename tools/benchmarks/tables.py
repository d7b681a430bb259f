"""Results as Markdown, or as JSON."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby

from .case import Result
from .machine import Machine
from .suites import THREADS


def as_json(machine: Machine, results: Sequence[Result], threads: int) -> str:
    rows = [
        asdict(result)
        | {"ratio": result.ratio, "threads": threads if result.suite == THREADS else 1}
        for result in results
    ]
    return json.dumps({"version": 2, "machine": asdict(machine), "results": rows}, indent=2)


def as_markdown(machine: Machine, results: Sequence[Result], threads: int) -> str:
    suites = groupby(results, lambda result: result.suite)
    tables = (
        _table(list(rows), machine.peak_gflops * (threads if suite == THREADS else 1))
        for suite, rows in suites
    )
    return "\n\n".join([*tables, str(machine)])


def _table(results: list[Result], peak: float) -> str:
    rows = [_cells(result, peak) for result in results]
    columns = [*dict.fromkeys(c for row in rows for c in row if c != "Ratio"), "Ratio"]
    columns = [column for column in columns if any(row.get(column) for row in rows)]
    cells = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        f"| {' | '.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])} |"
        for row in cells
    ]
    present = dict.fromkeys(n for result in results for n in result.median if n in result.against)
    rival = f"{'the fastest of ' * (len(present) > 1)}{', '.join(present)}"
    mean = statistics.geometric_mean(result.ratio for result in results)
    worst = min(result.ratio for result in results)
    summary = f"Geometric mean {mean:.2f}x, worst {worst:.2f}x."
    return "\n".join([*lines, "", f"Ratio: speed over that of {rival}. {summary}"])


def _cells(result: Result, peak: float) -> dict[str, str]:
    gflops = result.gflops(result.seconds)
    (own, seconds), *others = result.median.items()
    return {
        result.suite: result.name,
        own: _duration(seconds),
        "GFLOP/s": f"{gflops:.1f}" if gflops else "",
        "Of peak": f"{gflops / peak:.0%}" if gflops else "",
        **{name: _duration(seconds) for name, seconds in others},
        "Ratio": f"{result.ratio:.2f}x",
    }


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
