"""Functions that TVM would compute with one call of libm for each element: `<function>_f32`."""

from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin
from ..toolchain.sources import CSRC
from .epilogue import FUNCTIONS, TOLERANCE
from .tiles import TILES, Tiles


def describe(function: str, n: Any) -> list[Any]:
    """The input and the output."""
    x = te.placeholder((n,), name="x")
    return [x, te.compute((n,), lambda i: FUNCTIONS[function](x[i]), name="y")]


def _declare(function: str, tiles: Tiles) -> None:
    n = te.var("n")
    decl_tensor_intrin(
        describe(function, n)[-1].op,
        lambda ins, outs: call("activation_f32", *ins, *outs, n),
        f"{function}_f32",
        source=CSRC / "activation" / "activation_f32.c",
        cflags=(*tiles.cflags, f"-DFUNCTION={function}"),
        features=tiles.features,
        tolerance=TOLERANCE,
    )


for _form in product(FUNCTIONS, TILES):
    _declare(*_form)
