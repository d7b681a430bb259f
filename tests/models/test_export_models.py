"""C from whole models."""

import argparse

import numpy as np
import onnx
import onnxruntime
import pytest
from exporting import (
    STRICT,
    assert_close,
    attempt,
    clang,
    contents,
    make,
    make_for_aarch64,
    needs,
    normal,
    onnx_model,
    plan_of,
    run,
)
from tvm import relax

from intrinsics.cli import export as command
from intrinsics.models import export_c


def convolutional():
    return onnx_model(
        """(float[1, 8, 12, 12] image) => (float[1, 10] scores, float[1, 8, 6, 6] pooled) {
            c = Conv <pads = [1, 1, 1, 1]> (image, w, b)
            s = Add (c, image)
            r = Relu (s)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
            flat = Flatten (pooled)
            logits = MatMul (flat, dense)
            scores = Softmax (logits)
        }""",
        w=normal(8, 8, 3, 3) / 8,
        b=normal(8),
        dense=normal(288, 10) / 32,
    )


def assert_matches_onnxruntime(folder, **options):
    image = normal(1, 8, 12, 12)
    session = onnxruntime.InferenceSession(convolutional().SerializeToString())
    expected = session.run(None, {"image": image})
    for actual, wanted in zip(run(folder, image, **options), expected, strict=True):
        assert_close(actual, wanted)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    export_c(convolutional(), folder := tmp_path_factory.mktemp("model"))
    return folder


@needs("gcc")
@pytest.mark.thorough
def test_gcc_with_threads_and_sanitizers(exported):
    sanitizers = "-fsanitize=address,undefined -fno-sanitize-recover=all"
    make(exported, "CC=gcc", "OPENMP=1", cflags=f"-O1 {STRICT} {sanitizers}")
    assert_matches_onnxruntime(exported, env={"OMP_NUM_THREADS": "3"})


def test_clang(exported):
    make(exported, clang(), cflags=f"-O3 {STRICT}")
    assert_matches_onnxruntime(exported)


def test_the_plan(exported):
    plan = plan_of(exported)
    assert [p["label"] for p in plan["parameters"]] == ["image", "scores", "pooled"]
    assert any(step["microkernels"] for step in plan["steps"])
    assert plan["workspace_bytes"] <= 1.25 * plan["peak_live_bytes"]


@pytest.mark.thorough
def test_aarch64(tmp_path):
    export_c(convolutional(), tmp_path, target={"kind": "llvm", "mtriple": "aarch64-linux-gnu"})
    assert_matches_onnxruntime(tmp_path, launcher=make_for_aarch64(tmp_path))


def test_the_command_writes_iso_c99(tmp_path, capsys):
    model = convolutional()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path := tmp_path / "modèle 1.onnx")
    command.add_arguments(parser := argparse.ArgumentParser())
    arguments = [str(path), "-o", str(out := tmp_path / "out"), "--portable"]
    with pytest.raises(ValueError, match="batch"):
        command.run(parser.parse_args(arguments))
    assert command.run(parser.parse_args([*arguments, "--shape", "image=1,8,12,12"])) == 0
    assert "kernel_0" in capsys.readouterr().out
    assert not any(b"__attribute__" in text for text in contents(out).values())
    make(out, cflags=f"-O1 {STRICT} -std=c99 -pedantic-errors")
    assert_matches_onnxruntime(out)


def test_the_same_model_gives_the_same_bytes(exported, tmp_path):
    export_c(convolutional(), tmp_path)
    assert contents(tmp_path).items() <= contents(exported).items()


def returning(constant):
    """A model whose outputs are a constant, its input, and one result twice."""
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4,), "float32"))
    with builder.function("main", [x]):
        square = builder.emit(relax.op.multiply(x, x))
        builder.emit_func_output((relax.const(constant), x, square, square))
    return builder.get()


@pytest.mark.parametrize("count", [1000, 300_000], ids=["embedded", "in a file"])
def test_weights_keep_every_bit(tmp_path, count):
    bits = np.random.default_rng(0).integers(0, 2**32, count, "uint32")
    bits[:4] = 0x80000000, 0x00000001, 0xFF800000, 0x7FA00123  # -0, subnormal, -inf, signalling NaN
    plan = export_c(returning(bits.view("float32")), tmp_path)
    assert plan["weights_file"] == ("model.weights" if count > 1000 else None)
    make(tmp_path)
    constant, *others = run(tmp_path, x := normal(4))
    np.testing.assert_array_equal(constant.view("uint32"), bits)
    np.testing.assert_array_equal(others, [x, x * x, x * x])


def test_a_wrong_weights_file_is_refused(tmp_path):
    for seed in (0, 1):
        export_c(returning(normal(300_000, seed=seed)), tmp_path / str(seed))
    good, other = ((tmp_path / seed / "model.weights").read_bytes() for seed in "01")
    make(tmp_path / "0")
    for content, problem in [
        (b"", "is not a weights file"),
        (good[:8] + b"\2" + good[9:], "another version"),
        (other, "belongs to another model"),
        (good[:-4], "wrong size"),
        (good + b"\0", "wrong size"),
        (good[:100] + good[104:108] + good[100:104] + good[108:], "is damaged"),
    ]:
        (path := tmp_path / "given").write_bytes(content)
        done, _ = attempt(tmp_path / "0", normal(4), env={"MODEL_WEIGHTS": str(path)})
        assert done.returncode == 1 and problem in done.stderr


def test_an_index_outside_its_table_is_refused(tmp_path):
    graph = "(int64[3] ids) => (float[3, 4] rows) { rows = Gather (table, ids) }"
    export_c(onnx_model(graph, table=(table := normal(10, 4))), tmp_path)
    make(tmp_path)
    np.testing.assert_array_equal(run(tmp_path, np.array([9, 0, -10]))[0], table[[9, 0, -10]])
    for outside in (10, -11):
        done, _ = attempt(tmp_path, np.array([0, outside, 0]))
        assert done.returncode == 1 and "index outside its table" in done.stderr
