"""Time the kernels, operators and models beside other libraries.

Those are onnxruntime and NumPy, and where installed OpenVINO, ncnn (with pnnx) and PyTorch.
Every result is checked before it is timed. Contestants take turns, on one thread except in the
suite `threads`, and the median turn counts. Needs the `bench` extra.
"""

import argparse
import sys
from pathlib import Path

from benchmarks import peers, suites, tables
from benchmarks.machine import describe_machine
from benchmarks.threads import measure_scaling
from benchmarks.timing import WrongResult, measure
from rich.console import Console


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="CASE",
        help="a suite, such as gemm, or part of a title, such as 'at 56' (default: all)",
    )
    parser.add_argument("--list", action="store_true", help="print the titles, and run nothing")
    parser.add_argument("--seconds", type=float, default=1, help="for each case (default: 1)")
    parser.add_argument("--threads", type=int, default=2, help="for `threads` (default: 2)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw a .png, .svg or .pdf")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    try:
        cases = suites.select(options.patterns)
    except LookupError as error:
        parser.error(str(error))
    if options.list:
        print(*(case.title for case in cases), sep="\n")
        return 0
    single = [case for case in cases if case.suite != suites.THREADS]
    scaling = [case for case in cases if case.suite == suites.THREADS]
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if chart := options.chart:
        if chart.suffix not in (".png", ".svg", ".pdf") or not chart.parent.is_dir():
            parser.error("--chart must name a .png, .svg or .pdf file in a folder that exists")
        if not any(case.operations for case in single):
            parser.error("--chart needs a one-thread case of an operator, such as gemm or conv")

    peers.use_threads(1)
    # A line for each case, since a live progress bar would take time from the contestants.
    progress = Console(stderr=True, style="dim", highlight=False)
    machine, results = describe_machine(), []
    try:
        for case in single:
            results.append(measure(case, options.seconds))
            progress.print(f"{case.title}: {results[-1].ratio:.2f}x")
        # The 40 layers of `any` would drown the rest.
        counted = [result for result in results if result.operations]
        charted = [result for result in counted if result.suite != "any"] or counted
        if scaling:
            progress.print(f"{options.threads} threads and one, in turns")
            results += measure_scaling(scaling, options.seconds, options.threads)
    except WrongResult as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    finally:  # a failed download or an interrupt loses nothing that was measured
        render = tables.as_json if options.json else tables.as_markdown
        print(render(machine, results, options.threads))
    if chart:
        from benchmarks.chart import draw  # matplotlib is slow to import

        draw(machine, charted, chart)
    return 0


if __name__ == "__main__":
    sys.exit(main())
