"""Compare the ONNX importer with ONNX's node tests, and with onnxruntime.

The exit status is 1 if anything is wrong, crashes or gives an error that is not one of ours.
"""

import argparse
import os
import re
import statistics
import sys
from collections import Counter
from itertools import cycle
from pathlib import Path

import onnx
from conformance import differential, page, trial
from conformance.node_tests import node_tests
from rich.console import Console
from rich.progress import track

_TIE = 1e-2  # of a step: a float32 sum may be off by this, but a wrong one is off by more


def operators(options: argparse.Namespace) -> int:
    def is_chosen(operator: str) -> bool:
        return bool(re.fullmatch(options.only, operator))

    tests = (
        [] if options.drawn_only else [c for c in node_tests() if any(map(is_chosen, c.operators))]
    )
    tests = [c for c in tests if not (options.no_expanded and "_expanded" in c.name)]
    ways = cycle(options.ways)
    drawn = [
        (next(ways), case)
        for operator in filter(is_chosen, differential.OPERATORS)
        for case in differential.drawn_cases(operator, options.count, options.seed)
    ]
    jobs = [("compiled", case) for case in tests] + drawn
    results = _results(jobs, options.log)
    of_tests, of_drawn = results[: len(tests)], results[len(tests) :]
    print("node tests:", dict(Counter(result.outcome.verdict for result in of_tests)))
    print("drawn nodes:", dict(Counter(result.outcome.verdict for result in of_drawn)))
    if options.page:
        options.page.write_text(
            page.render(of_tests, of_drawn, options.count, options.seed), "utf-8"
        )
    return int(any(result.outcome.verdict in trial.FAULTS for result in results))


def _results(jobs: list[tuple[str, trial.Case]], log: Path) -> list[page.Result]:
    """A job that has passed according to `log` is not run again."""
    passed = set(log.read_text("utf-8").splitlines()) if log.exists() else set()
    outcomes = dict.fromkeys(passed, trial.Outcome("passed"))
    left = [(way, case) for way, case in jobs if f"{way} {case.name}" not in passed]
    running = track(trial.outcomes(left), "Running", len(left), console=Console(stderr=True))
    with log.open("a", encoding="utf-8") as file:
        for outcome, (way, case) in zip(running, left):
            outcomes[key := f"{way} {case.name}"] = outcome
            if outcome.verdict == "passed":
                print(key, file=file, flush=True)
            elif outcome.verdict != "refused":
                print(f"{outcome.verdict}: {key}: {outcome.detail}", flush=True)
    return [page.Result(case, way, outcomes[f"{way} {case.name}"]) for way, case in jobs]


def models(options: argparse.Namespace) -> int:
    from benchmarks import published
    from conformance import agreement

    print(f"The median and the worst, over {options.inputs} inputs:\n")
    print("| File | From onnxruntime | Between its levels | Input nudged |\n|---|---|---|---|")
    for name in options.names or published.WRITERS:
        columns = zip(*agreement.agreements(name, options.folder, options.inputs))
        figures = (f"{statistics.median(column):.1e} / {max(column):.1e}" for column in columns)
        print(f"| {name} | {' | '.join(figures)} |", flush=True)
    return 0


def layers(options: argparse.Namespace) -> int:
    from benchmarks import published
    from conformance import roundings

    model = onnx.load(published.file_of(options.name, options.folder))
    found = roundings.layer_by_layer(model, published.image(0))
    print("| Layer | Values | Rounded otherwise | By steps | From a tie |\n|---|---|---|---|---|")
    for x in found:
        print(f"| {x.name} | {x.values} | {x.flips} | {x.steps} | {x.margin:.1e} |")
    print(f"\n{sum(x.flips for x in found)} of {sum(x.values for x in found)} round otherwise.")
    return int(any(x.steps > 1 or x.margin > _TIE for x in found))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    each = commands.add_parser("operators", help="node tests, and seeded random nodes")
    each.set_defaults(run=operators)
    each.add_argument("--only", default=".*", metavar="REGEX", help="of the operators' names")
    each.add_argument("--count", type=int, default=10, help="of drawn nodes for each operator")
    each.add_argument("--seed", type=int, default=0)
    each.add_argument("--ways", nargs="+", choices=trial.WAYS, default=list(trial.WAYS))
    each.add_argument("--drawn-only", action="store_true", help="leave out the node tests")
    each.add_argument("--no-expanded", action="store_true", help="leave out those node tests")
    each.add_argument("--page", type=Path, help="write the table of operators there")
    each.add_argument("--log", type=Path, default=Path(os.devnull), help="to resume a run from")
    whole = commands.add_parser("models", help="quantised and half-precision files; it downloads")
    whole.set_defaults(run=models)
    whole.add_argument("folder", type=Path, help="where the files are kept")
    whole.add_argument("names", nargs="*", help="by default, all")
    whole.add_argument("--inputs", type=int, default=16, help="how many seeded inputs to try")
    apart = commands.add_parser("layers", help="each rounding in a QDQ file, by itself")
    apart.set_defaults(run=layers)
    apart.add_argument("folder", type=Path, help="where the files are kept")
    apart.add_argument("name", choices=("resnet18_qdq", "resnet18_qdq_per_channel"))
    options = parser.parse_args()
    return options.run(options)


if __name__ == "__main__":
    sys.exit(main())
