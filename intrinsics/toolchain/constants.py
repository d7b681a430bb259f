"""The numbers that a kernel's code compares with. They only suggest data and sizes to try."""

import math
import re
import struct
from collections.abc import Iterable

_MOST = 48
_COMPARES = re.compile(r"^.* (?:[fi]cmp |@llvm\.\S*(?:min|max|cmp)).*$", re.M)
# A mask of the offset in a page, in bytes or in elements; or a shift that leaves the page's number.
_PAGE = re.compile(
    r"\b(?:40(?:3[2-9]|[4-9]\d)|511|1023|2047|0x(?:f[c-f][0-9a-f]|1000))\b|shr .*[ $#]12\b", re.I
)
_TYPED_NUMBER = r"(?:^|, |\b(?:half|float|double|i\d+) )"
_NUMBER = re.compile(rf"{_TYPED_NUMBER}(0x[0-9A-F]{{16}}|-?\d+(?:\.\d+e[+-]\d+)?)(?=[,>)]|$)")


def compared_in_ir(texts: Iterable[str]) -> tuple[float, ...]:
    found = (n for text in texts for line in _COMPARES.findall(text) for n in _NUMBER.findall(line))
    numbers = {
        struct.unpack(">d", bytes.fromhex(n[2:]))[0] if "x" in n else float(n) for n in found
    }
    return _spread(number for number in numbers if math.isfinite(number))


def divisors_in_ir(texts: Iterable[str]) -> tuple[int, ...]:
    """Those that could be a block's size or a stride. Of the masks that powers of 2 have become,
    only large ones count, since a multiple of the others is always tried."""
    text = "\n".join(texts)
    found = set(map(int, re.findall(r" [su](?:rem|div) i\d+ \S+, (\d+)$", text, re.M)))
    found |= {
        int(n) + 1 for n in re.findall(r" and i\d+ \S+, (8191|16383|32767|65535)$", text, re.M)
    }
    return tuple(map(int, _spread(n for n in found if 8 < n <= 1 << 16)))


def mention_pages(texts: Iterable[str]) -> bool:
    """Whether IR or assembly has a number by which it could tell where a page ends."""
    return any(_PAGE.search(text) for text in texts)


def immediates(assembly: Iterable[str]) -> tuple[int, ...]:
    """Those of x86 and Arm instructions that could be a block size or a threshold."""
    lines = (
        re.findall(r"\b(?:cmp|mov|sub|test|tst|and)[a-z]?\s[^;\n]*", text) for text in assembly
    )
    operands = " ".join(line for some in lines for line in some)
    found = re.findall(r"(?:[$#]|, *)(0x[0-9a-fA-F]+|[1-9]\d*)\b(?!\()", operands)
    return tuple(map(int, _spread({n for text in found if 8 < (n := int(text, 0)) <= 1 << 24})))


def _spread(numbers: Iterable[float]) -> tuple[float, ...]:
    ordered = sorted(numbers)
    return tuple(ordered[:: math.ceil(len(ordered) / _MOST) or 1])
