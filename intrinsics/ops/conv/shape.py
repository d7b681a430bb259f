"""The sizes that follow from a `ConvSpec`, and the refusal of one that describes no convolution."""

import math

from ...library.layout import Taps
from ..plan import ConvSpec

MAX_ELEMENTS = 2**31 - 1  # of any one tensor


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def taps_of(spec: ConvSpec) -> Taps:
    return Taps(spec.weight_shape[2:], spec.stride, spec.dilation)


def padded_size(spec: ConvSpec) -> tuple[int, int]:
    top, left, bottom, right = spec.padding
    return top + spec.input_shape[2] + bottom, left + spec.input_shape[3] + right


def output_shape(spec: ConvSpec) -> tuple[int, int, int, int]:
    """As NCHW, whatever the layout."""
    axes = zip(padded_size(spec), taps_of(spec).span(1, 1), spec.stride)
    height, width = ((size - span) // stride + 1 for size, span, stride in axes)
    return spec.input_shape[0], spec.weight_shape[0], height, width


def is_depthwise(spec: ConvSpec) -> bool:
    return 1 < spec.groups == spec.input_shape[1] == spec.weight_shape[0]


def check_spec(spec: ConvSpec) -> None:
    for name, shape, axes in (
        ("input", spec.input_shape, "batch, channels, height, width"),
        ("weight", spec.weight_shape, "filters, channels / groups, height, width"),
    ):
        if len(shape) != 4 or min(shape) < 1:
            raise ValueError(
                f"the {name} must have the shape ({axes}), all at least 1, not {shape}"
            )
    for name, values, least in (
        ("stride", spec.stride, 1),
        ("dilation", spec.dilation, 1),
        ("padding", spec.padding, 0),
        ("groups", (spec.groups,), 1),
    ):
        if min(values) < least:
            raise ValueError(f"`{name}` must be at least {least}, not {min(values)}")
    channels, (filters, per_filter) = spec.input_shape[1], spec.weight_shape[:2]
    if channels % spec.groups or filters % spec.groups:
        raise ValueError(
            f"`groups` is {spec.groups}, which must divide both the {channels} input channels "
            f"and the {filters} filters"
        )
    if per_filter * spec.groups != channels:
        raise ValueError(
            f"each filter has {per_filter} channels, but the input's {channels} with "
            f"groups={spec.groups} call for {channels // spec.groups}"
        )
    span, size = taps_of(spec).span(1, 1), padded_size(spec)
    if span[0] > size[0] or span[1] > size[1]:
        raise ValueError(
            f"the filter spans {span[0]}x{span[1]} pixels, "
            f"more than the {size[0]}x{size[1]} of the padded input"
        )
    shapes = (*spec.input_shape[:2], *size), spec.weight_shape, output_shape(spec)
    for name, sizes in zip(("padded input", "weight", "output"), shapes):
        if math.prod(sizes) > MAX_ELEMENTS:
            raise ValueError(f"the {name} has the shape {sizes}, more than {MAX_ELEMENTS} elements")
