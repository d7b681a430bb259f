"""A float64 convolution, and running a plan on NCHW arrays whatever its layouts."""

import numpy as np

from intrinsics import build
from intrinsics.ops.conv.shape import output_shape
from intrinsics.ops.conv.stages import in_memory_order, in_nchw_order


def reference(spec, x, weight, bias=None, residual=None):
    top, left, bottom, right = spec.padding
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (top, bottom), (left, right)])
    spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], spec.dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    windows = windows[(..., *(slice(None, None, n) for n in (*spec.stride, *spec.dilation)))]
    groups = zip(
        np.split(windows, spec.groups, 1), np.split(weight.astype(np.float64), spec.groups)
    )
    result = np.concatenate([np.einsum("ncyxhw,fchw->nfyx", *g, optimize=True) for g in groups], 1)
    if bias is not None:
        result += bias[:, None, None]
    if residual is not None:
        result += residual
    if spec.epilogue.activation:
        assert spec.epilogue.activation == "silu"
        return result / (1 + np.exp(-result))
    low, high = spec.epilogue.low, spec.epilogue.high
    return np.clip(result, -np.inf if low is None else low, np.inf if high is None else high)


def plan_error(spec, plan, seed=0, target=None):
    """The largest error on random data, as a fraction of the largest output before the clamp."""
    random = np.random.default_rng(seed)
    shapes = spec.input_shape, spec.weight_shape, spec.weight_shape[:1], output_shape(spec)
    x, weight, bias, residual = (random.standard_normal(s, np.float32) for s in shapes)
    weight /= np.sqrt(weight[0].size)
    bias = bias if spec.epilogue.bias else None
    residual = residual if spec.epilogue.residual else None

    def laid_out(image, layout):
        return np.ascontiguousarray(image.transpose(in_memory_order(range(4), layout)))

    out = laid_out(np.full(output_shape(spec), np.nan, np.float32), spec.output_layout)
    added = [] if residual is None else [laid_out(residual, spec.output_layout)]
    function = build(plan.schedule, target)
    function(laid_out(x, spec.input_layout), *plan.pack(weight, bias), *added, out)
    expected = reference(spec, x, weight, bias, residual)
    error = np.abs(out.transpose(in_nchw_order(range(4), spec.output_layout)) - expected).max()
    return error / max(np.abs(expected).max(), 1)
