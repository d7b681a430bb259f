"""`load`."""

import os
from importlib import import_module
from typing import Any

from .schedule.runtime.archive import Archive, Unloadable

# Each kind of saved file, with its class. Only the module that is needed is imported.
_CLASSES = {
    "function": ("schedule.function", "Function"),
    "matmul": ("ops", "MatMul"),
    "attention": ("ops", "Attention"),
    "conv2d": ("ops", "Conv2d"),
    "model": ("models.runtime", "CompiledModel"),
}


def load(path: str | os.PathLike[str]) -> Any:
    """The built function, operator or compiled model that `save` wrote. No compiler is needed.

    The file is machine code: trust it as you would a shared library. Raises `ValueError` if it is
    cut, damaged or newer than this package, or if this machine cannot run it.
    """
    try:
        archive = Archive.from_file(os.fspath(path))
        kind = archive.manifest["kind"]
        if kind not in _CLASSES:
            raise Unloadable(f"holds a `{kind}`, which only a newer tvm-intrinsics knows: upgrade")
        module, name = _CLASSES[kind]
        loaded = object.__new__(getattr(import_module(f".{module}", __package__), name))
        loaded._restore(archive, archive.manifest)
    except Unloadable as problem:
        raise ValueError(f"{os.fspath(path)} {problem}") from None
    return loaded
