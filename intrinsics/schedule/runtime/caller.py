"""The one rule by which arrays reach compiled code.

An array is passed as it is if it is contiguous and aligned as the code needs. Any other is copied,
and copied back if it is an output. The code assumes that no argument overlaps an output, so an
input that does is copied too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import may_share_memory, ndarray

from ...tvm_ir import runtime, threads
from ...tvm_ir.runtime import Tensor
from .arrays import ArrayLike, as_array, is_on_cpu
from .parameters import Parameter, Sizes


class Caller:
    """`private` are the places of arguments that are tensors of our own, which need no checks."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Sequence[Parameter | None],
        private: Sequence[int] = (),
    ) -> None:
        self._function, self._parameters = function, tuple(parameters)
        self._arrays = {n: p for n, p in enumerate(parameters) if p and n not in private}
        self._outputs = [n for n, p in self._arrays.items() if p.is_output]
        self._pairs = [
            (n, out)
            for out in self._outputs
            for n in self._arrays
            if n > out or n not in self._outputs
        ]
        # Whether the code's own checks suffice for NumPy arrays that are aligned and apart.
        is_plain = all(
            p.alignment == 1 and p.dtype.isbuiltin == 1 and not p.has_strides
            for p in self._arrays.values()
        )
        self.is_direct = is_plain and bool(self._pairs)
        self._only_reads = is_plain and not self._outputs

    def call(self, args: Sequence[Any]) -> Any:
        if threads.forked_thread:
            threads.leave_dead_pool()
        # A small product takes less time than checking its arguments in Python. Compiled code
        # checks shapes, types and strides itself before it computes, so try that first.
        if self.is_direct:
            try:
                for n, out in self._pairs:
                    x, y = args[n], args[out]
                    if type(x) is not ndarray or type(y) is not ndarray or x is y:
                        break
                    if x.base is None and y.base is None:
                        continue
                    if may_share_memory(x, y) or not (x.flags.carray and y.flags.carray):
                        break
                else:
                    return self._function(*args)
            except (BufferError, IndexError, TypeError, ValueError):
                pass
        elif self._only_reads and self._are_as_declared(args):
            return self._function(*args)
        return self._call_with_checks(args)

    def _are_as_declared(self, args: Sequence[Any]) -> bool:
        """A model's run leaves the caches cold, and the full checks then take some 60 us."""
        if len(args) != len(self._parameters):
            return False
        for n, parameter in self._arrays.items():
            x = args[n]
            if type(x) is not ndarray or x.shape != parameter.shape or x.dtype != parameter.dtype:
                return False
            if not x.flags.carray or not x.size:
                return False
        return True

    def _call_with_checks(self, args: Sequence[Any]) -> Any:
        if len(args) != len(self._parameters):
            names = ", ".join(p.name if p else "a scalar" for p in self._parameters)
            count = len(self._parameters)
            raise TypeError(f"expected {count} arguments ({names}), not {len(args)}")
        given, passed = list(args), list(args)
        sizes: Sizes = {}
        copies = set[int]()
        for n, parameter in self._arrays.items():
            given[n] = _checked(parameter, args[n], sizes)
            passed[n] = _in_place(parameter, given[n])
            if passed[n] is None:
                passed[n] = _copy(given[n])
                copies.add(n)
        for n, out in self._pairs:
            if n in self._outputs:
                self._check_apart(n, out, given)
            elif _overlap(passed[n], self._arrays[n], passed[out], self._arrays[out]):
                passed[n] = _copy(given[n])
        result = self._function(*passed)
        for n in copies.intersection(self._outputs):
            _copy_back(passed[n], given[n])
        return result

    def _check_apart(self, n: int, out: int, given: Sequence[ndarray | Tensor]) -> None:
        first, second = self._arrays[out], self._arrays[n]
        if given[n] is given[out] or (
            not (first.is_packed or second.is_packed)
            and np.shares_memory(as_array(first.name, given[out]), as_array(second.name, given[n]))
        ):
            raise ValueError(f"the outputs `{first.name}` and `{second.name}` share memory")


def _checked(parameter: Parameter, arg: ArrayLike, sizes: Sizes) -> ndarray | Tensor:
    """A TVM tensor that may suit the code as it is; anything else as a NumPy view."""
    name = parameter.name
    if (
        isinstance(arg, Tensor)
        and is_on_cpu(arg)
        and (parameter.has_strides or arg.is_contiguous())
    ):
        has_type = str(arg.dtype) == parameter.dtype_name
    else:
        arg = as_array(name, arg)
        has_type = arg.dtype == parameter.dtype
    if not has_type:
        raise TypeError(f"`{name}` must be {parameter.dtype}, not {arg.dtype}")
    if arg.shape != parameter.shape:
        parameter.check_shape(arg.shape, sizes)
    if parameter.is_output and isinstance(arg, ndarray) and not arg.flags.carray:
        if not arg.flags.writeable:
            raise ValueError(f"`{name}` is an output, but the array is read-only")
        if _repeats_elements(arg):
            raise ValueError(f"`{name}` is an output, but the array repeats its elements")
    return arg


def _repeats_elements(array: ndarray) -> bool:
    """As a broadcast does, or overlapping windows."""
    # Two indices that meet differ first at some axis, and only their difference matters.
    for axis in range(array.ndim if array.size else 0):
        rest = np.asarray(array)[(0,) * axis]
        if np.shares_memory(rest[:1], rest[1:]):
            return True
    return False


def _in_place(parameter: Parameter, given: ndarray | Tensor) -> Tensor | None:
    if isinstance(given, ndarray):
        # NumPy gives an empty array strides that TVM refuses.
        if not given.flags.c_contiguous or not given.size or parameter.is_packed:
            return None
        given = runtime.borrowed(given)
    alignment = max(parameter.alignment, parameter.dtype.alignment)
    return None if given.data_ptr() % alignment else given


def _overlap(a: Tensor, first: Parameter, b: Tensor, second: Parameter) -> bool:
    if first.has_strides or second.has_strides:
        return may_share_memory(runtime.viewed(a), runtime.viewed(b))
    distance = b.data_ptr() - a.data_ptr()
    return -b.numel() * second.dtype.itemsize < distance < a.numel() * first.dtype.itemsize


def _copy(given: ndarray | Tensor) -> Tensor:
    if isinstance(given, Tensor):
        given = given.numpy() if given.is_contiguous() else runtime.viewed(given)
    return runtime.copied(given)


def _copy_back(used: Tensor, given: ndarray | Tensor) -> None:
    if isinstance(given, ndarray):
        given[...] = used.numpy()
    else:
        given.copyfrom(used)
