"""Every shipped kernel is tested by being registered.

Each C file is compiled for each instruction set. One variant of each C file is run for this CPU,
and one for each other instruction set, natively, under qemu or through SIMDe. RUN_ALL_VARIANTS=1
compiles and runs all.
"""

import os
import shutil
import subprocess
from operator import attrgetter

import pytest

from intrinsics.audit.declarations import can_compile_for, cpu_with
from intrinsics.check.kernel import compile_kernel
from intrinsics.check.sandbox.launch import CannotRun, launchers
from intrinsics.check.static import linkage
from intrinsics.declare import registry
from intrinsics.diagnostics import caller
from intrinsics.target.cpu import resolve_target
from intrinsics.testing import assert_correct

SHIPPED = [v for vs in registry.registered().values() for v in vs if registry.is_shipped(v)]
NAMES = sorted({variant.name for variant in SHIPPED})
FOR_HOST = [registry.choose(name, resolve_target(), caller()) for name in NAMES]
OTHERS = [variant for variant in SHIPPED if variant not in FOR_HOST]
AVX2 = "avx2", "fma"
# RISC-V's vectors are so slow under qemu that a convolution takes minutes.
SLOW = [variant for variant in OTHERS if variant.features == ("v",)]


def one_for_each(fields, variants):
    if os.environ.get("RUN_ALL_VARIANTS"):
        return variants
    # Names are sorted, so the last of a family has most options, such as a bias and an activation.
    return list({attrgetter(*fields.split())(variant): variant for variant in variants}.values())


ONE_OF_EACH_OTHER = one_for_each(
    "features", sorted(OTHERS, key=lambda v: v in SLOW and v.name == "tanh_f32")
)


def label(variant):
    return "-".join((variant.name, *variant.features))


def cpu_for(variant):
    cpu = cpu_with(variant.features)
    if not can_compile_for(cpu):
        pytest.skip(f"needs `tools/install_system.sh {cpu.arch}`")
    return cpu


def assert_ran_cleanly(report):
    assert not report.diagnostics, report
    assert any(line.startswith("ran ") for line in report.coverage), report


def test_every_name_has_a_variant_for_any_cpu():
    assert "mconv2d" in NAMES
    assert {variant.name for variant in SHIPPED if not variant.features} == set(NAMES)


def slow_if_an_operator_checks_it(variant):
    is_slow = variant.name.startswith(
        ("attention", "gemm", "gemv", "conv2d", "depthwise", "winograd")
    )
    return pytest.param(variant, marks=[pytest.mark.thorough] * is_slow, id=label(variant))


@pytest.mark.parametrize(
    "variant", [*map(slow_if_an_operator_checks_it, one_for_each("sources", FOR_HOST))]
)
def test_variant_for_this_cpu(variant):
    assert_ran_cleanly(assert_correct(variant))


def slow_unless_for(*common):
    def marked(variant):
        is_slow = variant.features not in common
        return pytest.param(variant, marks=[pytest.mark.thorough] * is_slow, id=label(variant))

    return marked


@pytest.mark.parametrize(
    "variant",
    [
        *map(
            slow_unless_for(AVX2, ("avx512f",), ("neon",), ("dotprod",), ("avx512vnni",)),
            one_for_each("sources features", SHIPPED),
        )
    ],
)
def test_variant_compiles(variant):
    kernel = compile_kernel(variant, cpu_for(variant)).kernel
    faults, _ = linkage.check_roles(kernel, kernel.contract.roles)
    assert [*linkage.check_program(kernel), *linkage.check_state(kernel, None), *faults] == []


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_gcc_has_no_warning_for_what_a_model_may_export():
    variants = one_for_each("sources cflags", [v for v in FOR_HOST if "gelu" not in v.name])
    for variant in variants:
        flags = [flag for flag in variant.cflags if flag.startswith("-D")]
        command = ["gcc", "-fsyntax-only", "-march=native", "-Wall", "-Wextra", *flags]
        done = subprocess.run([*command, *(s.path for s in variant.sources)], capture_output=True)
        assert (done.returncode, done.stderr.decode()) == (0, ""), variant


@pytest.mark.parametrize(
    "variant",
    [*map(slow_unless_for((), AVX2, ("avx512f",), ("neon",), ("v",)), ONE_OF_EACH_OTHER)],
)
def test_variant_for_another_cpu_runs(variant):
    cpu = cpu_for(variant)
    try:
        launchers(cpu)
    except CannotRun as reason:
        pytest.skip(str(reason))
    assert_ran_cleanly(assert_correct(variant, target=cpu))
