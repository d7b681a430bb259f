"""Layers of a model that run as one function."""

import numpy as np
import pytest
from exporting import make, run
from small_models import checked, kernels_of, model_of, reference, relu

from intrinsics.models import export_c
from intrinsics.models.trial import difference

WEIGHTS = {"w1": (48, 8, 1, 1), "w2": (48, 1, 3, 3), "b2": (48,), "w3": (8, 48, 1, 1)}
BODY = """
    [widen] a = Conv(x, w1)  b = Relu(a)
    [filter] c = Conv<group=48, pads=[1,1,1,1]>(b, w2, b2)
    [narrow] d = Conv(c, w3)  y = Add(d, x)
"""


def bottleneck(outputs="y"):
    return model_of(f"g (float[1,8,64,64] x) => ({outputs}) {{ {BODY} }}", **WEIGHTS)


def test_each_layer_of_a_chain_is_reported():
    report = checked(bottleneck()).report
    assert [(p.name, *p.kernels) for p in report] == [
        ("widen", "conv2d_f32"),
        ("filter", "depthwise_f32"),
        ("narrow", "conv2d_f32_residual"),
    ]
    assert len(report.steps) < 3
    assert " + ".join(name for step in report.steps for name in step.names) == (
        "widen + filter + narrow"
    )


@pytest.mark.thorough
def test_an_image_that_is_also_an_output_is_written_whole():
    report = checked(bottleneck("y, b, c")).report
    assert not any(" + " in name for step in report.steps for name in step.names)


@pytest.mark.parametrize(
    "body",
    [
        "a = Conv(x, w1)  c = Conv<group=48, pads=[1,1,1,1]>(a, w2)  y = Add(c, a)",
        "a = Conv(x, w1)  c = Conv<group=48, strides=[4,4]>(a, w2)  y = Conv(c, w3)",
    ],
    ids=["its input is its residual", "it skips rows"],
)
def test_a_depthwise_layer_that_cannot_follow_stays_apart(body):
    weights = {name: shape for name, shape in WEIGHTS.items() if name in body}
    report = checked(model_of(f"g (float[1,8,64,64] x) => (y) {{ {body} }}", **weights)).report
    assert all(placement.kernels for placement in report)
    assert report.steps[0].names == (report.placements[0].name,)


def test_a_users_kernel_takes_its_part_of_a_chain():
    model = model_of(
        """g (float[1,48,64,64] x) => (y) {
            c = Conv<group=48, pads=[1,1,1,1]>(x, w2)  d = Relu(c)  y = Conv(d, w3)
        }""",
        **{name: WEIGHTS[name] for name in ("w2", "w3")},
    )
    assert ("relu4",) in [p.kernels for p in checked(model, intrinsics=[relu()]).report]


@pytest.mark.thorough
def test_a_chain_is_exported(tmp_path):
    x = np.random.default_rng(0).standard_normal((1, 8, 64, 64), np.float32)
    export_c(bottleneck(), tmp_path)
    make(tmp_path)
    assert difference(run(tmp_path, x)[0], reference(bottleneck(), {"x": x})[0]) < 2e-5


def test_a_convolution_of_one_row_takes_in_what_follows():
    model = model_of(
        "g (float[2,5,30] x) => (y) { a = Conv<pads=[1,1]>(x, w, b)  y = Relu(a) }",
        **{"w": (6, 5, 3), "b": (6,)},
    )
    assert kernels_of(checked(model)) == [("conv2d+bias+relu", True)]
