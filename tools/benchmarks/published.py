"""Public models, as they are published or as onnxruntime's tools convert them."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from .networks import resnet18


def _minilm(name: str) -> onnx.ModelProto:
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def _float16(path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    OnnxModel(convert_float_to_float16(_minilm("model"))).save_model_to_file(str(path))


def _four_bits(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.getLogger().setLevel(logging.WARNING)  # that import asks for a line for each node
    quantizer = MatMulNBitsQuantizer(_minilm("model"), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def _resnet18(path: Path) -> Path:
    """Trained, with its batch norms folded, as onnxruntime's guide to quantisation has it."""
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    plain = path.with_name("resnet18_float32.onnx")
    quantization.quant_pre_process(resnet18(weights), plain, skip_symbolic_shape=True)
    return plain


class _Images(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self._feeds = (image(seed) for seed in range(1, 9))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def image(seed: int) -> dict[str, np.ndarray]:
    return {"input": np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)}


def _static(form: QuantFormat, per_channel: bool, path: Path) -> None:
    options = {"per_channel": per_channel, "activation_type": QuantType.QUInt8}
    quantization.quantize_static(_resnet18(path), path, _Images(), form, **options)


def _dynamic(path: Path) -> None:
    quantization.quantize_dynamic(_resnet18(path), path, weight_type=QuantType.QUInt8)


WRITERS: dict[str, Callable[[Path], None]] = {
    "minilm_float32": lambda path: onnx.save(_minilm("model"), path),
    "minilm_quantized": lambda path: onnx.save(_minilm("model_quantized"), path),
    "minilm_float16": _float16,
    "minilm_4_bits": _four_bits,
    "resnet18_qdq": partial(_static, QuantFormat.QDQ, False),
    "resnet18_qdq_per_channel": partial(_static, QuantFormat.QDQ, True),
    "resnet18_qoperator": partial(_static, QuantFormat.QOperator, False),
    "resnet18_dynamic": _dynamic,
}


def file_of(name: str, folder: Path) -> Path:
    """It is kept in `folder`."""
    if not (path := folder / f"{name}.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        WRITERS[name](path)
    return path
