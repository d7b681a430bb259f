"""All the cases, and the choice among them by name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from . import attention, convolutions, drawn, four_bits, matrices, models, ranges, tuned
from .case import Case

THREADS = "threads"
# The cases that are large enough to gain from threads.
_SCALED = (
    "gemm 1024x1024x1024",
    "gemm 128x768x3072",
    "tuned 1024x1024x1024",
    "conv 3x3 64 to 64 at 56",
    "conv 3x3 256 to 256 at 14",
    "conv 7x7 stride 2 3 to 64 at 224",
    "models resnet18",
    "models resnet50",
    "models mobilenet_v2",
    "models mobilenet_v3",
    "models efficientnet_b0",
    "models minilm",
    "models whisper_encoder",
)


def all_cases() -> Iterator[Case]:
    cases = [
        *convolutions.cases(),
        *matrices.cases(),
        *four_bits.cases(),
        *attention.cases(),
        *drawn.cases(),
        *tuned.cases(),
        *models.cases(),
        *ranges.cases(),
    ]
    yield from cases
    by_title = {case.title: case for case in cases}
    for title in _SCALED:
        yield replace(by_title[title], suite=THREADS, name=title)


def select(patterns: Sequence[str]) -> list[Case]:
    """A pattern is the name of a suite, or else a part of the title of a case. None selects all."""
    cases = list(all_cases())
    suites = list(dict.fromkeys(case.suite for case in cases))

    def matches(pattern: str, case: Case) -> bool:
        if pattern in suites:
            return pattern == case.suite
        # A `threads` case repeats the title of another, so it must be asked for.
        return pattern in case.title and (case.suite == THREADS) == pattern.startswith(THREADS)

    for pattern in patterns:
        if not any(matches(pattern, case) for case in cases):
            raise LookupError(f"no case matches {pattern!r}; the suites are {', '.join(suites)}")
    return [case for case in cases if not patterns or any(matches(p, case) for p in patterns)]
