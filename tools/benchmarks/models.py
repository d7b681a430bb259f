"""The suites `models`, `converted` and `export`: whole networks at batch 1."""

import ctypes
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
import tvm

from intrinsics import models

from .case import OURS, Case, Runner, returning, writing_to
from .networks import NETWORKS, SHAPES, feeds_for
from .peers import Job, onnx_session, runtimes

_IMAGES = (
    "two_convolutions",
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3",
    "efficientnet_b0",
)
_SEQUENCES = ("minilm", "whisper_encoder")
# With how far runtimes may differ: one activation that rounds the other way changes all the rest.
_CONVERTED = {
    "minilm_quantized": 0.15,
    "minilm_4_bits": 1e-4,
    "minilm_float16": 1e-2,
    "resnet18_qdq": 0.1,
}


@dataclass(frozen=True)
class Network:
    name: str

    @property
    def original(self) -> str:
        return self.name if self.name in NETWORKS else self.name.partition("_")[0]

    @cached_property
    def model(self) -> Any:
        if self.name in NETWORKS:
            return NETWORKS[self.name]()
        from .published import file_of  # onnxruntime's quantiser is slow to import

        return onnx.load(file_of(self.name, platformdirs.user_cache_path("intrinsics-benchmarks")))

    @cached_property
    def feeds(self) -> dict[str, np.ndarray]:
        return feeds_for(self.original, self.model)

    def expected(self) -> np.ndarray:
        return onnx_session(self.model).run(None, self.feeds)[0]

    def compiled(self) -> Runner:
        compiled, feeds = (
            models.compile_model(self.model, shapes=SHAPES.get(self.original)),
            self.feeds,
        )
        return returning(lambda: compiled.run(feeds)[0])

    def job(self) -> Job:
        return self.model, self.feeds

    def exported(self) -> Runner:
        """Built by its own Makefile with `cc`, but as a shared library, to be called from here."""
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "export")
            plan = models.export_c(self.model, folder, shapes=SHAPES.get(self.name))
            command = ["make", "-s", "-C", str(folder), "CFLAGS=-O3 -fPIC", "LDFLAGS=-shared"]
            subprocess.run(command, check=True)
            function = ctypes.CDLL(str(folder / "model")).model_run
            weights = [np.fromfile(path, np.uint8) for path in folder.glob("model.weights")]
        inputs = [self.feeds[p["label"]] for p in plan["parameters"] if p["role"] == "input"]
        outputs = [np.empty(p["shape"], p["dtype"]) for p in plan["parameters"][len(inputs) :]]
        arrays = *inputs, *outputs, *weights, np.empty(plan["workspace_bytes"], np.uint8)
        aligned = [np.from_dlpack(tvm.runtime.tensor(array)) for array in arrays]
        pointers = (array.ctypes.data_as(ctypes.c_void_p) for array in aligned)
        return writing_to(aligned[len(inputs)], partial(function, *pointers))


def cases() -> Iterator[Case]:
    for name in (*_IMAGES, *_SEQUENCES, *_CONVERTED):
        network, suite = Network(name), "converted" if name in _CONVERTED else "models"
        contestants = {OURS: network.compiled, **runtimes(network.job, suits_ncnn=name in _IMAGES)}
        yield Case(suite, name, contestants, network.expected, tolerance=_CONVERTED.get(name, 1e-4))
    network = Network("resnet18")
    contestants = {"exported C": network.exported, OURS: network.compiled}
    yield Case("export", network.name, contestants, network.expected, against=(OURS,))
