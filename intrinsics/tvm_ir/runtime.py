"""TVM's runtime: its tensors, and how compiled modules leave a process and enter another."""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names of bfloat16 and the float8 types)
import numpy as np
import tvm
import tvm_ffi
from tvm.runtime import Executable as Executable
from tvm.runtime import Module as Module
from tvm.runtime import ShapeTuple as ShapeTuple
from tvm.runtime import Tensor as Tensor
from tvm.runtime import load_module as load_module
from tvm_ffi import Array as Array
from tvm_ffi import Function as PackedFunction  # noqa: F401
from tvm_ffi import convert_func as packed  # noqa: F401
from tvm_ffi import from_dlpack as from_dlpack

TENSOR_ALIGNMENT = 64  # of TVM's own tensors; compiled code assumes it unless told otherwise
# The calling convention: a function's symbol, and the type indices of its arguments.
SYMBOL_PREFIX, ANY_INT, ANY_FLOAT, ANY_TENSOR = "__tvm_ffi_", 1, 3, 7
_loads = count()


@cache
def is_packed(dtype: str) -> bool:
    """Whether TVM lays the type out unlike NumPy: several values to a byte, or to an element."""
    described = tvm_ffi.dtype(dtype)
    return described.bits % 8 != 0 or described.lanes != 1


def aligned_bytes(size: int) -> np.ndarray:
    room = np.empty(size + TENSOR_ALIGNMENT, np.uint8)
    start = -from_dlpack(room).data_ptr() % TENSOR_ALIGNMENT
    return room[start : start + size]


def copied(array: np.ndarray) -> Tensor:
    """An aligned copy. TVM's own way is slow for a small array."""
    if array.dtype.isbuiltin != 1 or not array.size:
        return tvm.runtime.tensor(np.asarray(array, order="C"))
    copy = np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes))
    copy[...] = array
    return from_dlpack(copy)


def side_by_side(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Aligned copies in one array, for which NumPy asks for huge pages.

    On Zen 5, a product whose weights come from memory is then 3% faster.
    """
    arrays = list(map(viewed, tensors))
    rooms = [array.nbytes + -array.nbytes % TENSOR_ALIGNMENT for array in arrays]
    memory, copies = aligned_bytes(sum(rooms)), []
    for array, start in zip(arrays, accumulate(rooms, initial=0)):
        copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        copies.append(borrowed(copy))
    return copies


def borrowed(array: np.ndarray) -> Tensor:
    """A tensor on the memory of a contiguous array, whose type is not packed."""
    if not array.flags.writeable:  # which DLPack refuses, though nothing will write to it
        interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
        holder = SimpleNamespace(__array_interface__=interface, owner=array)
        array = np.asarray(holder).view(array.dtype)
    if array.dtype.isbuiltin == 1:
        return from_dlpack(array)
    # NumPy's DLPack knows NumPy's own types only.
    bits = from_dlpack(array.view(f"u{array.itemsize}"))
    return bits._create_view(array.shape, array.dtype.name)


def viewed(tensor: Tensor, writeable: bool = True) -> np.ndarray:
    """An array on the memory of a CPU tensor, whose type is not packed."""
    dtype = np.dtype(str(tensor.dtype))
    if not tensor.numel():  # its address may be null
        return np.empty(tensor.shape, dtype)
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), not writeable),
        "typestr": f"|V{dtype.itemsize}",
        "shape": tensor.shape,
        "strides": tuple(stride * dtype.itemsize for stride in tensor.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype)


def written(module: Module, suffix: str = "") -> bytes:
    """The module without its imports; ".o" asks an LLVM module for its object file."""
    with tempfile.TemporaryDirectory() as folder:
        module.write_to_file(str(path := Path(folder, f"module{suffix}")))
        return path.read_bytes()


def repeated(executable: Executable, count: int) -> Callable[..., Any]:
    """Calls `main` so many times from compiled code, and gives their `mean` time."""
    return executable.jit().time_evaluator("main", tvm.cpu(), number=count)


def call_instead(executable: Executable, loaded: Module) -> None:
    """Have it call this linked form of its module, so that the JIT generates no code of its own."""
    executable._jitted_mod = loaded


def load_shared_object(descriptor: int) -> Module:
    """It is unloaded with the last of its functions."""
    # The loader knows libraries by name, and descriptors are reused: spell each path anew.
    steps = f"{next(_loads):b}".replace("0", "./").replace("1", ".//")
    path = f"/proc/self/fd/{steps}{descriptor}"
    return tvm.get_global_func("ffi.Module.load_from_file.so")(path, "so")
