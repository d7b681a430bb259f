"""Edits of LLVM IR as text, for the user's clang may be too old to read what a parser prints."""

import os
import re
from collections.abc import Mapping

_NAME = r'(?:"[^"]*"|[-\w$.]+)'


def rename(ir: str, names: Mapping[str, str]) -> str:
    def change(match: re.Match[str]) -> str:
        name = unescape(match[2].strip('"')) if match[2] else ""
        return f'{match[1]}"{_escaped(names[name])}"' if name in names else match[0]

    # The first alternatives step over comments, strings, and other words, which may hold a `$`.
    return re.sub(rf';.*|"[^"]*"|%{_NAME}|\w[-\w$.]*|([@$])({_NAME})(?![-\w$.]*:)', change, ir)


def for_import(ir: str) -> str:
    """Drop module-wide settings that could conflict with those of TVM's module."""
    return re.sub(
        r"^(!llvm\.(module\.flags|ident) =|source_filename|; ModuleID).*\n", "", ir, flags=re.M
    )


def without_type_aliasing(ir: str) -> str:
    """Once inlined, a call that stores integers could move past one that reads them as reals."""
    return re.sub(r'("[^"]*")|, !tbaa(\.struct)? !\d+', lambda match: match[1] or "", ir)


def with_attribute(ir: str, attribute: str) -> str:
    """Give every defined function an attribute. It goes first, right after the parameters."""

    def change(match: re.Match[str]) -> str:
        line, depth = match[0], 0
        bare = re.sub(r'"[^"]*"', lambda quoted: "_" * len(quoted[0]), line)
        for position in range(bare.index("(", bare.index("@")), len(line)):
            depth += {"(": 1, ")": -1}.get(bare[position], 0)
            if depth == 0:
                break
        marker = re.match(r"\)( (local_)?unnamed_addr)?", line[position:])
        assert marker is not None
        end = position + marker.end()
        return f"{line[:end]} {attribute}{line[end:]}"

    return re.sub(r"^define .*$", change, ir, flags=re.M)


def module_asm(assembly: str) -> str:
    return "".join(f'module asm "{_escaped(line)}"\n' for line in assembly.split("\n") if line)


def _escaped(text: str) -> str:
    plain, data = range(ord(" "), ord("~") + 1), text.encode(errors="surrogateescape")
    return "".join(chr(b) if b in plain and b not in b'"\\' else f"\\{b:02X}" for b in data)


def unescape(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes.fromhex(match[1].decode())

    return os.fsdecode(re.sub(rb"\\([0-9A-Fa-f]{2}|\\)", byte, os.fsencode(text)))
