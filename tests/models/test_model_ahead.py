"""Other processes validate a model's layers ahead of the one that compiles it."""

import os

import pytest
from small_models import model_of

from intrinsics.models import backend
from intrinsics.models.lowering import lower_model
from intrinsics.models.place import ahead
from intrinsics.models.place.functions import Plans
from intrinsics.target.cpu import resolve_target
from intrinsics.toolchain import cache

MODEL = model_of(
    """g (float[1,3,9,9] x) => (float[1,5] y) {
        a = Conv<strides=[2,2]>(x, w1, b1)
        b = Relu(a)
        c = Conv(b, w2)
        d = GlobalAveragePool(c)
        e = Flatten(d)
        f = MatMul(e, w3)
        y = Softmax(f)
    }""",
    **{"w1": (8, 3, 3, 3), "b1": (8,), "w2": (4, 8, 1, 1), "w3": (4, 5)},
)


@pytest.fixture(scope="module")
def requests():
    """Those that the survey foresaw, and those that were then made."""
    foreseen, made, get = [], [], Plans.get
    with pytest.MonkeyPatch.context() as spy:
        spy.setattr(backend, "plan_ahead", lambda requests, *_: foreseen.extend(requests))
        spy.setattr(Plans, "get", lambda plans, *a: made.append(a) or get(plans, *a))
        lower_model(MODEL)
    return foreseen, made


def test_the_survey_foresees_each_layer(requests):
    foreseen, made = requests
    assert foreseen == made
    assert len(made) == 4


@pytest.mark.thorough
def test_what_another_process_has_checked_is_not_run_again(requests, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cpu, last = resolve_target(), requests[0][-1]
    with ahead._planning([last], cpu) as process:
        assert process.wait() == 0
    stored = sorted(os.listdir(cache.folder()))
    assert Plans(cpu, {}, False).get(*last).kernels == ("softmax_f32",)
    assert sorted(os.listdir(cache.folder())) == stored


def test_a_process_ends_with_the_compilation(requests):
    with pytest.raises(KeyboardInterrupt), ahead._planning(requests[0], resolve_target()) as other:
        raise KeyboardInterrupt
    assert other.returncode is not None
