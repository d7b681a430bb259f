"""Ready operators on the shipped kernels, compiled once and called on NumPy arrays."""

from .attention.api import Attention
from .conv.api import Conv2d
from .matmul.api import MatMul

__all__ = ["Attention", "Conv2d", "MatMul"]
