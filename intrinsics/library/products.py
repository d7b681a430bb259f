"""What the declarations of the matrix products share with the schedules that use them."""

from typing import Any

# A longer float32 reduction is cut into slices of at most this length, summed through the output.
DEPTH = 512
ADDENDS = ("bias", "residual")
INTEGER_FAMILIES = {"uint8": "gemm_u8s8", "int8": "gemm_s8s8"}  # by the type of `a`
SEVEN_BIT_FAMILIES = {"uint8": "gemm_u8s7", "int8": "gemm_s8s7"}
SEVEN_BITS = (-64, 64)


def kernel_name(family: str, is_packed: bool, addends: int, activation: str | None = None) -> str:
    parts = family, "packed" if is_packed else None, *ADDENDS[:addends], activation
    return "_".join(filter(None, parts))


def scaled_name(family: str, scaling: str, addends: int, activation: str | None) -> str:
    """Of an 8-bit kernel whose sums are "dequantized" or "requantized"."""
    return kernel_name(f"{family}_packed_{scaling}", False, addends, activation)


def with_absent(ins: list[Any], count: int = 4) -> list[Any]:
    """The operands, which end in a bias and a residual, with None for those that a kernel lacks."""
    return [*ins, None, None][:count]


def ceil_div(size: Any, step: Any) -> Any:
    return (size + (step - 1)) // step
