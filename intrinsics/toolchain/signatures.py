"""C prototypes as clang sees them, read from debug info, where typedefs resolve to the end."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from ..diagnostics import Location, Refusal
from . import ir_facts, ir_text
from .clang import Compiler
from .sources import INLINE_NAME, Source

_FRONT_END_ONLY = (
    "-g",
    "-fstandalone-debug",
    "-S",
    "-emit-llvm",
    "-Xclang",
    "-disable-llvm-passes",
)
C_TYPES = {
    "bool": "_Bool",
    "float32": "float",
    "float64": "double",
    **{f"{u}int{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_PROBE = "intrinsics_prototype_of_"


@dataclass(frozen=True)
class CType:
    """`dtype` is the number's or the pointee's; None where the C does not say, as for `void *`."""

    kind: Literal["pointer", "number", "void", "other"]
    dtype: str | None
    spelling: str

    @staticmethod
    def of(dtype: str | None) -> CType:
        """The type of a number; or for None, of any pointer."""
        return CType("number", dtype, dtype) if dtype else CType("pointer", None, "void *")

    @staticmethod
    def void() -> CType:
        return CType("void", None, "void")

    @property
    def plain(self) -> str:
        """The type without typedefs. Raises `ValueError` if it cannot be written so."""
        base = C_TYPES.get(self.dtype or "", "void")
        if self.kind == "pointer":
            return f"const {base} *" if self.spelling.startswith("const ") else f"{base} *"
        if self.kind != "void" and (self.kind != "number" or base == "void"):
            raise ValueError(f"a `{self.spelling}` is passed by value, and has no name in plain C")
        return base


@dataclass(frozen=True)
class Parameter:
    name: str
    type: CType


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    returns: CType
    location: Location
    linkage: Literal["c", "c++", "static"] = "c"
    variadic: bool = False

    @staticmethod
    def of_call(name: str, dtypes: Iterable[str | None], where: Location) -> Signature:
        """That of a function which takes just these types, None being a pointer."""
        parameters = tuple(Parameter(f"arg{n}", CType.of(t)) for n, t in enumerate(dtypes, 1))
        return Signature(name, parameters, _VOID, where)

    def __str__(self) -> str:
        parts = [f"{p.type.spelling} {p.name}" for p in self.parameters]
        return _declarator(self.name, parts, self.variadic)

    def prototype(self, name: str | None = None, *, with_result: bool = True) -> str:
        """A declaration that needs only <stdint.h>, and none of the kernel's own typedefs."""
        parts = [f"{p.type.plain} arg{n}" for n, p in enumerate(self.parameters, 1)]
        result = self.returns.plain if with_result else "void"
        return f"{result} {_declarator(name or self.name, parts or ['void'], self.variadic)}"


def _declarator(name: str, parameters: list[str], is_variadic: bool) -> str:
    listed = [*parameters, "..."] if is_variadic else parameters
    return f"{name}({', '.join(listed)})".replace("* ", "*")


_VOID = CType.void()


def defined_signatures(compiler: Compiler, source: Source) -> dict[str, Signature]:
    if source.language == "ir":
        return _ir_signatures(source)
    if not source.is_c:
        return {}
    return _definitions(DebugInfo(compiler, source, _front_end_ir(compiler, source)))


def _front_end_ir(compiler: Compiler, source: Source) -> str:
    return os.fsdecode(compiler.translate(source, *_FRONT_END_ONLY, level="-O1")[0])


def _definitions(info: DebugInfo) -> dict[str, Signature]:
    found: dict[str, Signature] = {}
    for key, node in info.nodes.items():
        if node[""] == "DISubprogram" and "DISPFlagDefinition" in node.get("spFlags", ""):
            signature = info.subprogram(key)
            if signature.linkage == "c" or signature.name not in found:
                found[signature.name] = signature
    return found


def function_type(compiler: Compiler, source: Source, symbol: str) -> tuple[DebugInfo, str] | None:
    """The node of the type of a function that `source` defines or declares."""
    probed = _with_probe(source, symbol)
    try:
        info = DebugInfo(compiler, probed, _front_end_ir(compiler, probed))
    except Refusal:
        return None
    variable = next(n for n in info.nodes.values() if n.get("name") == _PROBE + symbol)
    function = info.nodes[variable["type"]]["baseType"]
    while "baseType" in info.nodes[function]:
        function = info.nodes[function]["baseType"]
    return (info, function) if "types" in info.nodes[function] else None


def _with_probe(source: Source, symbol: str) -> Source:
    probe = f"\n__typeof__({symbol}) *{_PROBE}{symbol} = {symbol};\n"
    return replace(source, text=source.read() + probe)


def declared_signature(compiler: Compiler, source: Source, symbol: str) -> Signature | None:
    """The prototype of a function that `source` only declares, or keeps static and unused."""
    if (found := function_type(compiler, source, symbol)) is None:
        return None
    (info, function), probed = found, _with_probe(source, symbol)
    for key, node in info.nodes.items():
        if node[""] == "DISubprogram" and node.get("name") == symbol:
            return info.subprogram(key)
    # Debug info has no names or line for a mere declaration; the syntax tree has.
    dump = ("-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", f"-ast-dump-filter={symbol}")
    trees = _json_values(compiler.translate(probed, *dump)[0])
    tree = next(tree for tree in trees if tree["name"] == symbol)
    names = [p.get("name") for p in tree.get("inner", ()) if p["kind"] == "ParmVarDecl"]
    place = tree["loc"].get("expansionLoc", tree["loc"])
    line = place.get("presumedLine", place.get("line", 1))
    where = info.location(place.get("file", INLINE_NAME), line)
    signature = info.signature(symbol, function, dict(enumerate(names, 1)), where)
    mangled = tree.get("mangledName", symbol) != symbol
    return replace(signature, linkage="c++") if mangled else signature


def _json_values(output: bytes) -> Iterable[dict]:
    return map(json.loads, re.findall(r"^\{$.*?^\}", os.fsdecode(output), re.M | re.S))


@lru_cache(maxsize=32)  # each call of `tensorize` asks again
def _metadata(
    text: str,
) -> tuple[dict[str, dict[str, str]], dict[str, dict[int, str | None]], dict[str, str]]:
    """The nodes, the names of each function's parameters, and the lists."""
    nodes: dict[str, dict[str, str]] = {}
    parameters: dict[str, dict[int, str | None]] = {}
    pattern = r"^(!\d+) = (?:distinct )?!(DI(?!Location|Lexical)\w+)\((.*)\)$"
    for key, kind, body in re.findall(pattern, text, re.M):
        fields = re.findall(r'(\w+): ("[^"]*"|[^,]*)', body)
        nodes[key] = node = {"": kind, **{k: ir_text.unescape(v.strip('"')) for k, v in fields}}
        if "arg" in node:
            parameters.setdefault(node["scope"], {})[int(node["arg"])] = node.get("name")
    return nodes, parameters, dict(re.findall(r"^(!\d+) = !\{(.*)\}$", text, re.M))


class DebugInfo:
    """The metadata nodes of a source's IR, each as a dictionary with its kind under ""."""

    def __init__(self, compiler: Compiler, source: Source, text: str) -> None:
        self._compiler, self._source = compiler, source
        self.nodes, self._parameters, self._lists = _metadata(text)

    def listed(self, key: str) -> list[str]:
        return self._lists[key].split(", ") if self._lists.get(key) else []

    def location(self, file: str, line: int) -> Location:
        if os.path.basename(file) in (INLINE_NAME, "<stdin>"):
            return self._source.at(line)
        return Location(os.path.normpath(os.path.join(self._compiler.folder, file)), line)

    def subprogram(self, key: str) -> Signature:
        node = self.nodes[key]
        file = self.nodes.get(node.get("file", ""), {})
        path = os.path.join(file.get("directory", ""), file.get("filename", INLINE_NAME))
        where = self.location(path, int(node.get("line", 1)))
        names = self._parameters.get(key, {})
        signature = self.signature(node.get("name", ""), node["type"], names, where)
        if "DIFlagPrototyped" not in node.get("flags", ""):
            signature = replace(signature, parameters=tuple(map(_promoted, signature.parameters)))
        if "DISPFlagLocalToUnit" in node.get("spFlags", ""):
            return replace(signature, linkage="static")
        return replace(signature, linkage="c++") if "linkageName" in node else signature

    def signature(
        self, name: str, function: str, names: dict[int, str | None], where: Location
    ) -> Signature:
        returns, *types = self.listed(self.nodes[function]["types"]) or ["null"]
        parameters = tuple(
            Parameter(names.get(number) or f"arg{number}", self.type_of(key))
            for number, key in enumerate(types, 1)
            if key != "null"
        )
        return Signature(name, parameters, self.type_of(returns), where, variadic="null" in types)

    def type_of(self, key: str) -> CType:
        if key == "null":
            return _VOID
        node = self.nodes[key]
        tag, name = node.get("tag", "").removeprefix("DW_TAG_"), node.get("name", "")
        if node[""] == "DIBasicType":
            dtype = _basic_dtype(name, node.get("encoding", ""), int(node.get("size", 0)))
            return CType("number" if dtype else "other", dtype, name)
        if tag == "enumeration_type":
            # An ordinary enum is signed or not at clang's choice, and stands for an int.
            is_ordinary = node.get("size", "32") == "32" or "baseType" not in node
            dtype = (
                f"int{node.get('size', 32)}"
                if is_ordinary
                else self.type_of(node["baseType"]).dtype
            )
            return CType("number", dtype, f"enum {name}")
        if "baseType" not in node:
            return CType("other", None, f"struct {name}" if name else "a struct or function")
        base = self.type_of(node["baseType"])
        pointee = "handle" if base.kind == "pointer" else base.dtype
        if tag in ("pointer_type", "reference_type", "rvalue_reference_type"):
            return CType("pointer", pointee, f"{base.spelling} *")
        if tag == "array_type":  # or a vector: behind a pointer, its elements are what count
            return CType("other", pointee, f"{base.spelling}[]")
        if tag == "ptr_to_member_type":
            return CType("other", None, "a pointer to a member")
        if tag == "const_type" and base.kind != "pointer":
            return replace(base, spelling=f"const {base.spelling}")
        if tag == "typedef":  # __m128i and its kin stand for integers of any width
            any_width = re.fullmatch(r"__m\d+i(_u)?", name)
            return replace(base, spelling=name, dtype=None if any_width else base.dtype)
        return base


def _promoted(parameter: Parameter) -> Parameter:
    """As a function that is defined in the old style, with no prototype, receives it."""
    narrow = dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32")
    wider = (narrow | {"float32": "float64"}).get(parameter.type.dtype or "")
    if parameter.type.kind != "number" or not wider:
        return parameter
    return replace(parameter, type=replace(parameter.type, dtype=wider))


def _basic_dtype(name: str, encoding: str, bits: int) -> str | None:
    if name == "__bf16":
        return "bfloat16"
    if encoding == "DW_ATE_boolean":
        return "bool"
    kind = re.fullmatch(r"DW_ATE_(float|signed|unsigned)(_char)?", encoding)
    if not kind or bits > 64:
        return None
    return {"float": "float", "signed": "int", "unsigned": "uint"}[kind[1]] + str(bits)


def _ir_signatures(source: Source) -> dict[str, Signature]:
    text = source.read()
    try:
        definitions = ir_facts.Module(text).definitions
    except ir_facts.BadIr:  # clang's report of it will be better
        return {}
    found = {}
    for name, function in definitions.items():
        # LLVM no longer keeps what a pointer points to, nor the line; older IR still shows both.
        header = re.search(rf'^define [^@\n]*@"?{re.escape(name)}"?\((.*)', text, re.M)
        written = [part.split()[:1] for part in header[1].split(",")] if header else []
        kinds = list(function.parameters)
        if len(written) == len(kinds):
            pairs = zip(written, kinds)
            kinds = [w[0] if kind == "ptr" and w and w[0][-1] == "*" else kind for w, kind in pairs]
        found[name] = Signature(
            name,
            tuple(Parameter(f"arg{n}", _ir_type(kind)) for n, kind in enumerate(kinds, 1)),
            _ir_type(function.returns),
            source.at(text.count("\n", 0, header.start()) + 1 if header else 1),
            linkage="static" if function.is_local else "c",
            variadic=function.is_variadic,
        )
    return found


def _ir_type(spelling: str) -> CType:
    """IR integers have no sign, so a pointer to one says nothing that we could check."""
    if spelling == "void":
        return _VOID
    if spelling == "ptr" or spelling.endswith("*"):
        pointee = ir_facts.DTYPES.get(spelling[:-1], "")
        return CType("pointer", pointee if "float" in pointee else None, spelling)
    dtype = ir_facts.DTYPES.get(spelling)
    return CType("number" if dtype else "other", dtype, spelling)
