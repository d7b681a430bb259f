"""Two requests that TVM gets wrong on a loop around a call, and that the call gains nothing from.

The lanes of a vectorised loop would share its temporaries. And a loop that is partitioned by a
hint may be cut at a negative bound, which runs tiles that do not exist.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from . import nodes
from .nodes import Schedule

_HINT = "pragma_loop_partition_hint"
IsCall = Callable[[nodes.Block], object]


def plain_loop(loop: nodes.For, is_call: IsCall) -> nodes.For:
    """The loop itself, unless it is around a call and has such a request."""
    is_vector = loop.kind == nodes.ForKind.VECTORIZED
    if not is_vector and _HINT not in loop.annotations:
        return loop
    if not any(map(is_call, nodes.find_all(loop.body, nodes.Block))):
        return loop
    kept = {key: value for key, value in loop.annotations.items() if key != _HINT}
    kind = nodes.ForKind.SERIAL if is_vector else loop.kind
    return nodes.loop_with(loop, kind=kind, annotations=kept)


def make_loops_plain(sch: Schedule, is_call: IsCall) -> None:
    """One at a time, since replacing a loop renews those around it."""
    functions = (f for f in sch.mod.functions.values() if isinstance(f, nodes.PrimFunc))
    for loop in (loop for f in functions for loop in nodes.find_all(f.body, nodes.For)):
        if (plain := plain_loop(loop, is_call)) is not loop:
            sch.state.replace(sch.state.get_sref(loop), plain)
            make_loops_plain(sch, is_call)
            return


@cache
def keep_loops_plain(is_call: IsCall) -> None:
    """A schedule takes no attributes, so the class's methods are wrapped."""

    def mending(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def mended(sch: Schedule, *args: Any, **kwargs: Any) -> Any:
            result = method(sch, *args, **kwargs)
            make_loops_plain(sch, is_call)
            return result

        return mended

    for name in ("vectorize", "annotate", "compute_at", "reverse_compute_at"):
        setattr(Schedule, name, mending(getattr(Schedule, name)))
