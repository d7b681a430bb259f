"""TVM's targets, its code generators, and what its LLVM knows of CPUs."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import tvm
import tvm_ffi
from packaging.version import Version
from tvm.runtime import Executable, Module
from tvm.target import Target, TargetKind, codegen

from ..diagnostics import ToolchainError
from .nodes import IntImm, IRModule

T = TypeVar("T")
TVM_VERSION, FFI_VERSION = tvm.__version__, tvm_ffi.__version__
CUDA_LAUNCH_TAGS, CUDA_DYNAMIC_SHARED = "tirx.kernel_launch_params", "tirx.use_dyn_shared_memory"
_FRAGILE_PASSES = {
    # It lets temporaries of different types share memory, and a pointer to one is then refused.
    "tvm_access_ptr element type": "tirx.StorageRewrite",
    # It mixes the widths of indices, where it cuts a loop at a condition.
    "mismatched types": "s_tir.LoopPartition",
    "exceeds range of int32": "s_tir.LoopPartition",
    # It fails to tell whether a function with a size such as `n + 2` only reshapes.
    "CanProveDivisible(info.padding_factor": "RewriteDataflowReshape",
}
# Reads a module as JSON, takes a target as its argument, and prints the assembly.
ASSEMBLY_SCRIPT = """\
import sys, tvm
mod, target = tvm.ir.load_json(sys.stdin.read()), tvm.target.Target(sys.argv[1])
print(tvm.get_global_func("target.build.llvm")(mod, target).inspect_source("asm"))
"""


def check_ffi() -> None:
    if Version(tvm_ffi.__version__).release >= (0, 1, 15):
        raise ToolchainError(
            f"apache-tvm-ffi {tvm_ffi.__version__} makes TVM 0.27 segfault: "
            "run `pip install 'apache-tvm-ffi>=0.1.14.post0,<0.1.15'`."
        )


def llvm_major() -> int:
    return int(codegen.llvm_version_major())


def host_triple() -> str:
    return str(codegen.llvm_get_system_triple())


def host_cpu_name() -> str:
    return str(codegen.llvm_get_system_cpu())


def host_features() -> frozenset[str]:
    found = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    return frozenset(str(name) for name, present in found.items() if present)


def is_cpu_name(name: str, triple: str) -> bool:
    return bool(codegen.llvm_is_valid_cpu(name, triple))


def llvm_intrinsic_name(number: IntImm) -> str:
    return str(codegen.llvm_get_intrinsic_name(number.value))


def target_options(kind: str) -> dict[str, str]:
    """The type of each option that a kind of target takes, such as "bool" or "Array<str>"."""
    return dict(TargetKind.options_from_name(kind)) if kind in Target.list_kinds() else {}


def features_of(target: Target) -> frozenset[str]:
    return frozenset(map(str, codegen.llvm_get_cpu_features(target)))


def unoptimised(target: Target) -> Target:
    return Target({**json.loads(str(target)), "opt-level": 0})


def compile_module(module: IRModule, target: Target) -> Executable:
    return _compiled(lambda: tvm.compile(module, target=target))


def compile_functions(module: IRModule, target: Target) -> Module:
    """For PrimFuncs alone; the result is the bare runtime module."""
    return _compiled(lambda: tvm.tirx.build(module, target))


def _compiled(make: Callable[[], T], spared: tuple[str, ...] = ()) -> T:
    """If an optimisation trips over a kernel's call, compile again without it."""
    outer = tvm.transform.PassContext.current()
    required, disabled = list(outer.required_pass), [*outer.disabled_pass, *spared]
    options = outer.opt_level, required, disabled, None, dict(outer.config)
    try:
        with tvm.transform.PassContext(*options) if spared else nullcontext():
            return make()
    except (RuntimeError, TypeError, ValueError) as error:
        for symptom, name in _FRAGILE_PASSES.items():
            if symptom in str(error) and name not in spared:
                return _compiled(make, (*spared, name))
        raise


def generate_source(lowered: IRModule, target: Target, form: str = "") -> str:
    """The code generator's text, such as "asm" or "ll", for functions that need no more passes."""
    with target:
        generated = tvm.get_global_func(f"target.build.{target.kind.name}")(lowered, target)
    return str(generated.inspect_source(form))
