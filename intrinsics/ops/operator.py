"""What every operator shares: named activations, packed constants, and the call."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy import may_share_memory, ndarray

from ..library import ACTIVATIONS
from ..schedule.build import build
from ..schedule.function import Function
from ..schedule.runtime.archive import Archive, Json
from ..schedule.runtime.arrays import ArrayLike, converted
from ..schedule.runtime.caller import Caller
from ..schedule.runtime.saveable import Saveable
from ..tvm_ir import runtime, threads
from .plan import Epilogue, Plan

_CLAMPS = {None: (None, None), "relu": (0.0, None), "relu6": (0.0, 6.0)}


def epilogue_for(has_bias: bool, activation: str | None) -> Epilogue:
    if not isinstance(activation, str | None) or activation not in (*_CLAMPS, *ACTIVATIONS):
        names = ", ".join(map(repr, (*_CLAMPS, *ACTIVATIONS)))
        raise ValueError(f"`activation` must be one of {names}, not {activation!r}")
    if activation in ACTIVATIONS:
        return Epilogue(bias=has_bias, activation=activation)
    low, high = _CLAMPS[activation]
    return Epilogue(bias=has_bias, low=low, high=high)


def checked_shape(name: str, shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, Sequence) or not all(isinstance(size, Integral) for size in shape):
        raise TypeError(f"`{name}` must be a shape, a sequence of integers, not {shape!r}")
    if any(size < 1 for size in shape):
        raise ValueError(f"`{name}` has the shape {tuple(shape)}; each size must be at least 1")
    return tuple(map(int, shape))


def checked_constant(name: str, value: Any, dtype: str) -> np.ndarray:
    """`value` as `dtype`. Numbers are rounded to a float type, but never wrapped to an integer."""
    given = converted(name, value)
    kind = "f" if given.dtype.name == "bfloat16" else given.dtype.kind
    if kind not in ("fiu" if np.dtype(dtype).kind == "f" else "iu"):
        raise TypeError(f"`{name}` must hold {dtype} numbers, not {given.dtype}")
    cast = given.astype(dtype, copy=False)
    if cast.dtype.kind != "f" and not np.array_equal(cast, given):
        raise ValueError(f"`{name}` has values that {dtype} cannot hold")
    return cast


class Operator(Saveable):
    """A plan, compiled. Call it as `op(*inputs)` or `op(*inputs, out=y)`.

    `schedule` is the tensorized schedule, or None after loading. `kernels` names its intrinsics.
    """

    def __init__(
        self,
        plan: Plan,
        constants: Sequence[np.ndarray],
        target: Any,
        input_names: Sequence[str] = ("x",),
    ) -> None:
        """The plan's function takes the inputs, then `constants`, then the output."""
        self.schedule, self.kernels = plan.schedule, plan.kernels
        # TVM's copies are aligned to 64 bytes, and need no conversion at each call.
        tensors = [runtime.copied(constant) for constant in constants]
        self._bind(build(plan.schedule, target), tensors, input_names)

    def _bind(
        self, function: Function, constants: Sequence[runtime.Tensor], input_names: Sequence[str]
    ) -> None:
        self._function, self._constants = function, tuple(constants)
        self._input_names = tuple(input_names)
        *others, output = function.parameters
        assert output
        self.output_shape = tuple(map(int, output.shape))
        self.output_dtype = output.dtype
        private = range(len(input_names), len(others))
        self._caller = Caller(function.entry, function.parameters, private)
        self._direct = function.entry if self._caller.is_direct else None

    def __call__(self, *inputs: ArrayLike, out: ArrayLike = None) -> ArrayLike:
        if out is None:
            out = np.empty(self.output_shape, self.output_dtype)
        # The caller's own shortcut, written out: one more call would slow a small product by 20%.
        if self._direct is not None and type(out) is ndarray and not threads.forked_thread:
            for x in inputs:
                if type(x) is not ndarray or x is out:
                    break
                if x.base is None and out.base is None:
                    continue
                if may_share_memory(x, out) or not (x.flags.aligned and out.flags.aligned):
                    break
            else:
                try:
                    self._direct(*inputs, *self._constants, out)
                    return out
                except (BufferError, TypeError, ValueError):
                    pass
        if len(inputs) != len(self._input_names):
            usage = ", ".join(self._input_names)
            raise TypeError(f"call this operator as op({usage}) or op({usage}, out=y)")
        self._caller.call((*inputs, *self._constants, out))
        return out

    def _store(self, archive: Archive) -> Json:
        return {
            **self._function._store(archive),
            "inputs": self._input_names,
            "constants": list(map(archive.add_tensor, self._constants)),
            "kernels": self.kernels,
        }

    def _restore(self, archive: Archive, fields: Json) -> None:
        function = object.__new__(Function)
        function._restore(archive, fields)
        self.schedule, self.kernels = None, tuple(fields["kernels"])
        self._bind(function, list(map(archive.tensor, fields["constants"])), fields["inputs"])
