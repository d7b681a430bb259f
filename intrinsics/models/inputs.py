"""A model's inputs: settling their shapes, and checking what is fed to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral

import numpy as np

from ..schedule.runtime.archive import Json
from ..schedule.runtime.arrays import converted

Extent = int | range
Shapes = Mapping[str, Sequence[Extent]]
Declared = tuple[int | str, ...] | None  # a name stands for a symbolic size; None for any rank
UNNAMED = "?"
_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[Extent, ...]
    dtype: str
    table_size: int | None = None  # of the smallest table that the input's values index
    size_names: tuple[str, ...] = ()  # one for each range; sizes of one name must be equal

    @property
    def named_shape(self) -> tuple[int | str, ...]:
        names = iter(self.size_names)
        return tuple(next(names) if isinstance(size, range) else size for size in self.shape)

    def to_json(self) -> Json:
        shape = [[n.start, n.stop, n.step] if isinstance(n, range) else n for n in self.shape]
        return asdict(self) | {"shape": shape}

    @staticmethod
    def from_json(fields: Json) -> Input:
        shape = tuple(range(*n) if isinstance(n, list) else n for n in fields["shape"])
        typed: Json = {"shape": shape, "size_names": tuple(fields.get("size_names", ()))}
        return Input(**fields | typed)


def settled_inputs(
    declared: Mapping[str, Declared],
    dtypes: Mapping[str, str],
    shapes: Shapes | None,
    stated: Mapping[str, range],
) -> list[Input]:
    """A named size that one given shape settles is settled for all inputs.

    `stated` are the model's own ranges for named sizes.
    """
    if not isinstance(shapes, Mapping | None):
        raise TypeError(
            f"`shapes` must map input names to shapes, not be a {type(shapes).__name__}"
        )
    given = {name: _checked(name, shape, declared) for name, shape in (shapes or {}).items()}
    known: dict[int | str, Extent] = dict(stated.items())
    for name, shape in given.items():
        known |= {s: value for s, value in zip(declared[name] or (), shape) if s != UNNAMED}
    inputs, unset = [], []
    for name, sizes in declared.items():
        if name in given:
            shape = given[name]
        elif sizes is not None and all(isinstance(s, int) or s in known for s in sizes):
            shape = tuple(s if isinstance(s, int) else known[s] for s in sizes)
        else:
            unset.append(name)
            continue
        size_names = (
            own if isinstance(own, str) and known.get(own) == size else f"{name}[{axis}]"
            for axis, (own, size) in enumerate(zip(sizes or [UNNAMED] * len(shape), shape))
            if isinstance(size, range)
        )
        inputs.append(Input(name, shape, dtypes[name], size_names=tuple(size_names)))
    if unset:
        raise ValueError(_unset(unset, declared, known))
    return inputs


def ranges_of(inputs: Sequence[Input]) -> dict[str, range]:
    pairs = (pair for x in inputs for pair in zip(x.named_shape, x.shape))
    return {str(name): size for name, size in pairs if isinstance(size, range)}


def narrowed(inputs: Sequence[Input], shapes: Shapes) -> list[Input]:
    """With the sizes that `shapes` choose for some of their ranges."""
    declared = {x.name: x.named_shape for x in inputs}
    ranges = ranges_of(inputs)
    chosen = settled_inputs(declared, {x.name: x.dtype for x in inputs}, shapes, ranges)
    return [
        replace(x, shape=new.shape, size_names=new.size_names) for x, new in zip(inputs, chosen)
    ]


def _unset(
    names: list[str], declared: Mapping[str, Declared], known: Mapping[int | str, Extent]
) -> str:
    first = names[0]
    example = [s if isinstance(s, int) else known.get(s, 1) for s in declared[first] or [1]]
    option = ",".join(f"{n[0]}:{n[-1]}" if isinstance(n, range) else str(n) for n in example)
    listed = ", ".join(f"`{name}` {_spelled(declared[name])}" for name in names)
    return (
        f"symbolic dimensions are unset in {listed}; give sizes, as in "
        f"shapes={{{first!r}: {tuple(example)}}} or --shape {first}={option}"
    )


def _checked(name: str, shape: object, declared: Mapping[str, Declared]) -> tuple[Extent, ...]:
    if name not in declared:
        raise ValueError(f"a shape is given for `{name}`, but the inputs are {_listed(declared)}")
    sizes = tuple(shape) if isinstance(shape, Iterable) else (None,)
    if isinstance(shape, range) or not all(map(_is_extent, sizes)):
        raise ValueError(
            f"the shape of `{name}` must be positive integers, zeros or rising ranges of them "
            f"below 2**31, not {shape!r}"
        )
    extents = tuple((n if len(n) > 1 else n[0]) if isinstance(n, range) else int(n) for n in sizes)
    wanted = declared[name]
    # Some exporters write 0 for a size that is open.
    if wanted is not None and (
        len(wanted) != len(extents)
        or any(isinstance(w, int) and w not in (0, s) for w, s in zip(wanted, extents))
    ):
        raise ValueError(
            f"`{name}` is given the shape {extents}, but the model has {_spelled(wanted)}"
        )
    return extents


def _is_extent(size: object) -> bool:
    if isinstance(size, range):
        return bool(size) and 0 <= size[0] <= size[-1] <= _LARGEST
    return isinstance(size, Integral) and 0 <= int(size) <= _LARGEST


def checked_feeds(inputs: Sequence[Input], feeds: object) -> list[np.ndarray]:
    """The arrays in the order of `inputs`."""
    if type(feeds) is dict and len(feeds) == len(inputs):  # the usual case, kept short
        arrays = []
        for wanted in inputs:
            if type(array := feeds.get(wanted.name)) is not np.ndarray:
                break
            arrays.append(_checked_feed(wanted, array))
        else:
            return arrays
    names = [wanted.name for wanted in inputs]
    if not isinstance(feeds, Mapping):
        raise TypeError(f"`feeds` must be a dict with {_listed(names)}, not {type(feeds).__name__}")
    if unknown := [name for name in feeds if name not in names]:
        raise ValueError(f"the model has no input {_listed(unknown)}; it has {_listed(names)}")
    if missing := [name for name in names if name not in feeds]:
        raise ValueError(f"no array is fed to {_listed(missing)}")
    return [_checked_feed(wanted, converted(wanted.name, feeds[wanted.name])) for wanted in inputs]


def _checked_feed(wanted: Input, array: np.ndarray) -> np.ndarray:
    name, size = wanted.name, wanted.table_size
    if array.dtype != wanted.dtype:
        raise ValueError(f"`{name}` must have the dtype {wanted.dtype}, not {array.dtype}")
    if array.shape != wanted.shape and not _is_within(array.shape, wanted.shape):
        sizes = tuple(f"{_spelled_range(n)}" if isinstance(n, range) else n for n in wanted.shape)
        shape = _spelled(sizes) if wanted.size_names else wanted.shape
        raise ValueError(f"`{name}` must have the shape {shape}, not {array.shape}")
    if size is not None and (outside := array[(array < -size) | (array >= size)]).size:
        raise ValueError(f"`{name}` holds {outside[0]}, but it indexes a table of {size} entries")
    return array


def _is_within(shape: Sequence[int], extents: Sequence[Extent]) -> bool:
    return len(shape) == len(extents) and all(
        size in extent if isinstance(extent, range) else size == extent
        for size, extent in zip(shape, extents)
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def _spelled(sizes: Declared) -> str:
    return "(of unknown rank)" if sizes is None else f"({', '.join(map(str, sizes))})"


def _spelled_range(sizes: range) -> str:
    return f"{sizes[0]} to {sizes[-1]}" + f" in steps of {sizes.step}" * (sizes.step > 1)
