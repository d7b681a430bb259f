"""OpenVINO and ncnn, where they are installed. Both are given the ONNX model, at full precision."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .case import Runner, Unsupported

HAS_OPENVINO = find_spec("openvino") is not None
HAS_NCNN = find_spec("ncnn") is not None and find_spec("pnnx") is not None


def openvino_runner(model: Any, feeds: Mapping[str, np.ndarray], threads: int) -> Runner:
    # Its converter reports each import to Intel, and is not needed to read ONNX.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    options = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "ENABLE_CPU_PINNING": False,
    }
    core = openvino.Core()
    try:
        network = core.read_model(model.SerializeToString())
        network.reshape({name: x.shape for name, x in feeds.items()})
        request = core.compile_model(network, "CPU", options).create_infer_request()
    except RuntimeError as error:
        raise Unsupported(str(error).strip().splitlines()[-1]) from None
    for name, x in feeds.items():
        request.get_tensor(name).data[...] = x

    def run() -> None:
        openvino._pyopenvino.InferRequest.infer(request, {}, True, False)  # which copies nothing

    def result() -> np.ndarray:
        run()
        return np.array(request.get_output_tensor(0).data)

    return Runner(run, result)


def ncnn_runner(model: Any, feeds: Mapping[str, np.ndarray], threads: int) -> Runner:
    """For a model with one input, which is an image or a matrix."""
    import ncnn

    (x,), net = feeds.values(), ncnn.Net()
    net.opt.num_threads = threads
    for option in ("bf16_storage", "fp16_storage", "fp16_packed", "fp16_arithmetic"):
        setattr(net.opt, f"use_{option}", False)
    converter = Path(str(find_spec("pnnx").origin)).with_name("pnnx")  # type: ignore[union-attr]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        done = subprocess.run([converter, "model.onnx", "fp16=0"], cwd=folder, capture_output=True)
        files = [str(Path(folder, f"model.ncnn.{suffix}")) for suffix in ("param", "bin")]
        if done.returncode or net.load_param(files[0]) or net.load_model(files[1]):
            raise Unsupported("pnnx cannot convert it")
    given = ncnn.Mat(x[0] if len(x) == 1 else x).clone()

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", given)
            return extractor.extract("out0")[1]

    return Runner(run, lambda: np.array(run())[None] if len(x) == 1 else np.array(run()))
