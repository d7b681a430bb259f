"""Declarations of the kernels in csrc/, one module for each family."""

import importlib

# Declaring every kernel takes longer than a whole check, so a module is imported only when one of
# its names is wanted. These are how its names start.
PREFIXES = {
    "activation": (
        "erf_f32",
        "exp_f32",
        "gelu_",
        "hardswish_f32",
        "sigmoid_f32",
        "silu_f32",
        "tanh_f32",
    ),
    "attention": ("attention_f32",),
    "conv2d": ("conv2d_f32",),
    "depthwise": ("depthwise_f32",),
    "gemm": ("gemm_f32", "gemv_f32"),
    "mconv2d": ("mconv2d",),
    "norm": ("layer_norm_f32",),
    "pack": ("pack_f32",),
    "q4": ("gemm_f32q4", "gemv_f32q4", "gemm_s8q4"),
    "qgemm": ("gemm_u8s", "gemm_s8s"),
    "softmax": ("softmax_f32",),
    "winograd": ("winograd",),
}
# A module with a function `declare_with` has kernels whose names end in one of these.
ACTIVATIONS = ("gelu", "gelu_tanh", "hardswish", "sigmoid", "silu")


def declare(name: str = "") -> None:
    """Declare the families that may have a kernel of this name; all of them if there is none."""
    for family in families(name):
        module = importlib.import_module(f"{__name__}.{family}")
        for activation in ACTIVATIONS if hasattr(module, "declare_with") else ():
            if not name or name.endswith(activation):
                module.declare_with(activation)


def families(name: str) -> list[str]:
    """A name belongs to the family with the longest start that fits."""
    if not name:
        return list(PREFIXES)
    fitting = (
        (s, family) for family, starts in PREFIXES.items() for s in starts if name.startswith(s)
    )
    return [family for _, family in sorted(fitting)[-1:]]
