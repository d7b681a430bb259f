"""A disposable on-disk cache, safe with concurrent processes and damaged entries."""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from .files import write_atomically
from .sources import CSRC

T = TypeVar("T")
SIZE_LIMIT = 1 << 30  # bytes
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_BYTES_BETWEEN_TRIMS = 1 << 24  # on average; listing the folder at each store would cost too much
Part = str | bytes | int | None | Iterable["Part"]
_unwritten: dict[Path, bytes] = {}


def folder() -> Path:
    return platformdirs.user_cache_path("tvm-intrinsics")


def digest(*parts: Part) -> str:
    """A hash of text, bytes, integers and nested sequences of them."""
    hasher = hashlib.sha256()

    def add(part: Part) -> None:
        if isinstance(part, str | bytes | int | None):
            data = part if isinstance(part, bytes) else str(part).encode(errors="surrogatepass")
            hasher.update(f"{type(part).__name__} {len(data)} ".encode() + data)
        else:
            hasher.update(b"(")
            for item in part:
                add(item)
            hasher.update(b")")

    add(parts)
    return hasher.hexdigest()


@dataclass(frozen=True)
class Inputs:
    """The files that a result depends on, as they were. One that was absent has the state None."""

    by_content: Mapping[str, str | None]
    by_status: Mapping[str, str | None]  # for files that nobody edits, or that are large

    @staticmethod
    def now(by_content: Iterable[str] = (), by_status: Iterable[str] = ()) -> "Inputs":
        return Inputs({p: file_digest(p) for p in by_content}, {p: status(p) for p in by_status})

    def __or__(self, other: "Inputs") -> "Inputs":
        return Inputs(
            {**self.by_content, **other.by_content}, {**self.by_status, **other.by_status}
        )

    @property
    def are_unchanged(self) -> bool:
        return self == Inputs.now(self.by_content, self.by_status)


def file_digest(path: str) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None


def status(path: str) -> str | None:
    """Text that changes whenever the file is written or replaced."""
    with suppress(OSError):
        found = os.stat(path)
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    return None


def cached(key: Part, make: Callable[[], T]) -> T:
    return cached_with_inputs(key, lambda: (make(), Inputs.now()))[0]


def cached_with_inputs(key: Part, make: Callable[[], tuple[T, Inputs]]) -> tuple[T, Inputs]:
    """What `make` returns, until one of the inputs that it names changes."""
    entry = load(key)
    if entry is None or not entry[1].are_unchanged:
        store(key, entry := make())
    return entry


def load(key: Part) -> Any:
    """The stored value, or None if it is absent or damaged."""
    path = _path(key)
    if path in _unwritten:
        return pickle.loads(_unwritten[path])
    with suppress(OSError):
        data = path.read_bytes()
        checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            return pickle.loads(payload)
    return None


def store(key: Part, value: object) -> None:
    path, payload = _path(key), pickle.dumps(value)
    checksum = hashlib.sha256(payload).digest()
    _unwritten.pop(path, None)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [checksum, payload])
    except OSError:  # a full or read-only disk; each layer of a model would compile anew
        _unwritten[path] = payload
    if int.from_bytes(checksum, "little") % _BYTES_BETWEEN_TRIMS < len(payload):
        trim()


def trim(limit: int = SIZE_LIMIT) -> None:
    """Remove the entries that were used longest ago, until the rest fit the limit."""
    with suppress(OSError):  # another process is doing the same
        entries = [(entry, entry.stat()) for entry in folder().iterdir() if entry.is_file()]
        for entry, found in sorted(entries, key=lambda pair: -pair[1].st_atime):
            limit -= found.st_size
            if limit < 0:
                entry.unlink()


def _path(key: Part) -> Path:
    return folder() / digest(_OWN_DIGEST, key)


def _own_digest() -> str:
    """Entries made by another version of the compiler driver or the checks must not be found."""
    package = Path(__file__).parents[1]
    layers = ("symbolic", "target", "toolchain", "declare", "match", "check")
    files = sorted(file for layer in layers for file in (package / layer).rglob("*.py"))
    files += sorted(
        file for name in ("sandbox", "emulation") for file in (CSRC / name).rglob("*.[ch]")
    )
    return digest(file_digest(str(file)) for file in files)


_OWN_DIGEST = _own_digest()  # now, while the files are still the code that is running
