"""From a convolution's spec to a tensorized schedule."""

from typing import Any

from ...library.tiles import tiles_for
from ...target.caches import cache_sizes
from ...target.cpu import resolve_target
from ..plan import ConvSpec, Plan
from .blocking import Blocking, WinogradBlocking, model_of, winograd_blockings
from .direct import plan_direct
from .pointwise import is_one_pixel, is_pointwise, plan_one_pixel, plan_pointwise
from .shape import check_spec
from .winograd import plan_winograd


def plan_conv2d(spec: ConvSpec, target: Any = None) -> Plan:
    """The plan estimated to be fastest. Its `pack` takes OIHW weights and gives two arrays."""
    check_spec(spec)
    cpu = resolve_target(target)
    if is_pointwise(spec, cpu):
        return plan_pointwise(spec, cpu)
    if is_one_pixel(spec):
        return plan_one_pixel(spec, cpu)
    blocking = choose_blocking(spec, cpu)
    if isinstance(blocking, WinogradBlocking):
        return plan_winograd(spec, blocking, cpu)
    return plan_direct(spec, blocking.block, cpu)


def choose_blocking(spec: ConvSpec, target: Any = None) -> Blocking:
    tiles, caches = tiles_for(target), cache_sizes(resolve_target(target))
    options = [model_of(spec, tiles, caches).cheapest()]
    if spec.algorithm != "direct":
        options += winograd_blockings(spec, tiles, caches)
    return min(options, key=lambda option: option.cost)
