"""Apply random schedule primitives before and after `tensorize`, and check what comes of it.

docs/build.md gives the method. Each schedule follows from its seed alone.
"""

import argparse
import gc
import os
import pickle
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fuzzing.choices import CHOICES, register_stock_intrinsic
from fuzzing.jobs import kernels
from fuzzing.play import Fault, Log, Player

from intrinsics.check.kernel import compile_kernel
from intrinsics.schedule.run.process import Runner
from intrinsics.target.cpu import resolve_target

ACCEPTED, REFUSED, FAULT = "accepted and right", "refused", "fault"
TVM_FAILS = "TVM fails without the kernel too"
_SECONDS = 120


def forked(seed: int, play: Callable[[Player], None], is_quiet: bool) -> Log:
    """The last log of a child process, which inherits TVM and the compiled kernels."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.alarm(_SECONDS)
        if is_quiet:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with open(writing, "wb", buffering=0) as pipe:
            player = Player(seed, lambda log: pickle.dump(log, pipe))
            try:
                play(player)
            except Exception as error:
                traceback.print_exc()
                kind = "" if isinstance(error, Fault) else f"{type(error).__name__}: "
                player.log.fault = kind + " ".join(str(error).split())[:200]
            pickle.dump(player.log, pipe)
        os._exit(0)
    os.close(writing)
    log = Log()
    with open(reading, "rb") as replies, suppress(EOFError):
        while True:
            log = pickle.load(replies)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        log.fault = f"the process ended with status {status}"
    return log


def judge(seed: int, is_quiet: bool = True) -> tuple[str, Log]:
    log = forked(seed, Player.with_kernel, is_quiet)
    if not (log.fault or log.refusal):
        return ACCEPTED, log
    # Later steps may hide, by chance, that the loops were wrong already. Each control has a process
    # of its own, or a stage that runs too early would find the last run's right values in memory.
    later = [*log.after, *filter(None, [log.trying])]
    # Without the kernel there are more loops, so a sampled place is another one.
    unsampled = [step for step in later if "sample_compute_location" not in step.primitives]
    controls = [[], *([later] if later else []), *([unsampled] if unsampled != later else [])]
    for steps in (log.before + each for each in controls):
        control = forked(seed, partial(Player.without_kernel, steps=steps), is_quiet)
        if control.fault:
            log.fault_without_kernel = control.fault
            return TVM_FAILS, log
    return FAULT if log.fault else REFUSED, log


def describe(seed: int, verdict: str, log: Log) -> str:
    lines = [f"seed {seed}, {log.kernel}: {verdict}"]
    lines += [f"  in {log.doing}: {log.fault}"] if log.fault else []
    lines += [f"  without it: {log.fault_without_kernel}"] if log.fault_without_kernel else []
    lines += [f"  {text}" for text in (log.refusal, *log.warnings) if text]
    lines += [f"    {step}" for step in (*log.before, "TENSORIZE", *log.after, log.trying) if step]
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--verbose", action="store_true", help="show refusals and tracebacks too")
    parser.add_argument("--floor", type=float, default=0.9, help="the share that must be accepted")
    options = parser.parse_args()
    register_stock_intrinsic()
    for kernel in kernels().values():
        compile_kernel(kernel, resolve_target())
    Runner(resolve_target())
    gc.freeze()  # or each child copies the pages that the collector visits
    verdicts, refusals, before, after = (Counter[str]() for _ in range(4))
    warned = declined = 0
    for seed in range(options.seed, options.seed + options.count):
        verdict, log = judge(seed, is_quiet=not (options.verbose and options.count == 1))
        verdicts[verdict] += 1
        if verdict == FAULT or (options.verbose and (verdict != ACCEPTED or log.warnings)):
            print(describe(seed, verdict, log), flush=True)
        if verdict == REFUSED:
            refusals[": ".join(log.refusal.split(": ")[:2])] += 1
        warned += verdict == ACCEPTED and bool(log.warnings)
        declined += verdict == ACCEPTED and log.stock_declines
        for counts, steps in ((before, log.before), (after, log.after)):
            counts.update(name for step in steps for name in step.primitives)
    print(f"\n{'primitive':<28}{'before':>7}{'after':>7}")
    for name in sorted({*CHOICES, *before, *after}):
        print(f"{name:<28}{before[name]:>7}{after[name]:>7}")
    print()
    for label, count in (*refusals.most_common(), *verdicts.most_common()):
        print(f"{count:>6}  {label}")
    share = verdicts[ACCEPTED] / max(options.count - verdicts[TVM_FAILS], 1)
    print(f"{share:.1%} of the schedules that TVM can build were accepted, {warned} with a warning")
    print(f"stock tvm.compile gave an error for {declined} of those")
    return int(verdicts[FAULT] > 0 or share < options.floor)


if __name__ == "__main__":
    # Every module is new, and would only push other things out of the user's cache.
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"XDG_CACHE_HOME": folder, "TVM_NUM_THREADS": "2"}
        sys.exit(main())
