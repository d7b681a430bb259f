"""What the figures were measured on, and its FMA peak."""

import platform
from dataclasses import dataclass
from importlib.metadata import version

from intrinsics.library.tiles import tiles_for
from intrinsics.target.cpu import resolve_target
from intrinsics.toolchain.environment import find_clang
from intrinsics.tuning.timing import peak_gflops

from .peers import HAS_TORCH
from .runtimes import HAS_NCNN, HAS_OPENVINO


@dataclass(frozen=True)
class Machine:
    cpu: str
    isa: str
    peak_gflops: float  # of one core, in float32
    versions: dict[str, str]

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        peak = f"FMA peak {self.peak_gflops:.1f} GFLOP/s on one core"
        return f"{self.cpu}, {self.isa} kernels, {peak}. {versions}."


def describe_machine() -> Machine:
    packages = ["apache-tvm", "onnxruntime", "numpy"]
    optional = {"openvino": HAS_OPENVINO, "ncnn": HAS_NCNN, "torch": HAS_TORCH}
    packages += [name for name, is_installed in optional.items() if is_installed]
    versions = {"Python": platform.python_version(), "clang": str(find_clang().major)}
    versions |= {name: version(name) for name in packages}
    return Machine(str(resolve_target()), tiles_for().isa, peak_gflops(), versions)
