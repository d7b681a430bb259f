"""Setting up the other libraries to do their best, on as many threads as TVM has."""

import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

from .case import Runner
from .runtimes import HAS_NCNN, HAS_OPENVINO, ncnn_runner, openvino_runner

Job = tuple[Any, Mapping[str, np.ndarray]]  # an ONNX model and its feeds
HAS_TORCH = find_spec("torch") is not None


def use_threads(count: int) -> None:
    """TVM reads its number once, so call this before the process runs any kernel."""
    os.environ["TVM_NUM_THREADS"] = str(count)
    threadpool_limits(count)


def _threads() -> int:
    return int(os.environ["TVM_NUM_THREADS"])


def load_torch() -> Any:
    import torch

    torch.set_num_threads(_threads())
    torch.set_grad_enabled(False)
    return torch


def onnx_session(model: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.inter_op_num_threads = _threads(), 1
    options.log_severity_level = 3
    serialized = model.SerializeToString()
    return onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"])


def onnx_runner(model: Any, feeds: Mapping[str, np.ndarray]) -> Runner:
    """Inputs and outputs are bound once, so that a call copies and allocates none of them."""
    session = onnx_session(model)
    outputs = session.run(None, dict(feeds))
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    for info, output in zip(session.get_outputs(), outputs):
        binding.bind_output(info.name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

    def run() -> None:
        session.run_with_iobinding(binding)

    def result() -> np.ndarray:
        outputs[0].fill(77)
        run()
        return outputs[0]

    return Runner(run, result)


def single_node(
    kind: str,
    feeds: Mapping[str, np.ndarray],
    weights: Mapping[str, np.ndarray],
    result_dtype: str = "float32",
    **attributes: Any,
) -> Any:
    """A model of one operator. Its weights are constants, which a runtime packs when it loads."""

    def info(name: str, dtype: Any, shape: Any) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    domain, _, name = kind.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(name, [*feeds, *weights], ["y"], domain=domain, **attributes)],
        name,
        [info(name, x.dtype, x.shape) for name, x in feeds.items()],
        [info("y", result_dtype, None)],
        [numpy_helper.from_array(weight, name) for name, weight in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def runtimes(job: Callable[[], Job], suits_ncnn: bool = True) -> dict[str, Callable[[], Runner]]:
    """onnxruntime, and the others that are installed, on the model and the feeds of `job`."""
    found: dict[str, Callable[[], Runner]] = {"onnxruntime": lambda: onnx_runner(*job())}
    if HAS_OPENVINO:
        found["OpenVINO"] = lambda: openvino_runner(*job(), _threads())
    if HAS_NCNN and suits_ncnn:
        found["ncnn"] = lambda: ncnn_runner(*job(), _threads())
    return found
