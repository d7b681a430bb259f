"""All the sources of one intrinsic, compiled for one target."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ..diagnostics import Refusal, finding
from ..target.arch import Arch
from . import constants, elf, ir_text, libraries
from .cache import Inputs, cached, cached_with_inputs, digest
from .clang import Compiler
from .embedding import BINDER, embed
from .libraries import Library
from .linker import Linked, LinkError
from .prebuilt import Prebuilt
from .signatures import Signature, declared_signature, defined_signatures
from .sources import CSRC, Snapshot, Source
from .stated import stated_signature
from .units import Unit, compile_units

_DEFINITION = re.compile(r"^define [^@\n]*@([\w.$]+)\(.*\n(?:(?!}).*\n)*}$", re.M)


@dataclass(frozen=True, kw_only=True)
class Program:
    """Facts about compiled code. Its symbols carry a suffix, so kernels may share their C names."""

    digest: str  # of the code that ships
    names: dict[str, str]  # each function that is called and is there, and its name in that code
    exported: tuple[str, ...]  # all that the sources define
    signatures: dict[str, Signature]  # of the functions that are called
    imported: tuple[str, ...]  # what is taken from the declaration's libraries
    undefined: tuple[str, ...]  # what is left for the system's libraries
    binder: str | None  # if there are imports, the function to call before any other
    mutable: tuple[str, ...]
    features: frozenset[str]
    untraceable: tuple[str, ...]  # the parts whose memory accesses tracing cannot see
    may_need_alignment: bool
    may_test_addresses: bool  # and so take another path at each alignment
    inlined: bool
    compiler: str = ""  # as `clang --version` names it
    unreached: tuple[str, ...] = ()  # defined nowhere, and used only by C that no call reaches


@dataclass(frozen=True)
class Code:
    """The code itself, and what it was made from."""

    snapshot: Snapshot
    import_ir: str  # what TVM is given
    assembly: str  # the machine code, as `embed` writes it
    units: tuple[Source | Prebuilt, ...]  # the sources, with archives and bitcode opened
    objects: tuple[bytes, ...]  # one for each unit, with its own names
    compared: tuple[float, ...]  # the constants that its C compares with
    compares_reals: bool
    equates_pointers: bool
    may_test_pages: bool
    immediates: tuple[int, ...]  # those of its assembly, whose comparisons tracing cannot see
    divisors: tuple[int, ...]
    size_thresholds: tuple[float, ...]  # with which it compares integers that it has made reals


def compile_program(
    compiler: Compiler,
    sources: Sequence[Source],
    entries: Sequence[str],
    shared: Sequence[Library],
    unless_cached: Callable[[], None] = lambda: None,
    *,
    setup: str | None = None,
    may_inline: bool = True,
) -> tuple[Program, Code]:
    """Compile `sources`, and find the prototypes of `entries`, of which `setup` runs only once."""
    check_readable(compiler, sources)
    key = (
        ("program", compiler.key, compiler.cpu.family.assembler_flags(compiler.cpu.features)),
        [(source.path, source.text) for source in sources],
        (entries, [library.unique_path for library in shared], setup, may_inline),
    )

    def make() -> tuple[tuple[Program, Code], Inputs]:
        unless_cached()
        return _compile(compiler, sources, entries, shared, setup, may_inline)

    try:
        return cached_with_inputs(key, make)[0]
    except LinkError as error:
        raise Refusal(finding("compile-error", compiler.declared_at, *error.args)) from None


def native_object(compiler: Compiler, program: Program, code: Code) -> bytes:
    """The machine code that ships, with its entry points made global."""
    entries = filter(None, [*program.names.values(), program.binder])
    text = "".join(f".globl {name}\n" for name in entries) + code.assembly
    text += '.section .note.GNU-stack,"",%progbits\n'
    return cached(("object", compiler.clang.key, text), lambda: compiler.assemble(text))


def native_library(compiler: Compiler, program: Program, code: Code) -> bytes:
    return compiler.link([native_object(compiler, program, code)], "-shared", "-nostdlib")


def debuggable_library(
    compiler: Compiler, code: Code, entries: Sequence[str], shared: Sequence[Library]
) -> bytes:
    """Compiled again, with the debug information that the flags ask for and that does not ship."""
    objects = [
        made
        if isinstance(unit, Prebuilt) or unit.is_assembly
        else compiler.translate(unit, "-c")[0]
        for unit, made in zip(code.units, code.objects)
    ]
    return library_of(compiler, objects, entries, shared)


def library_of(
    compiler: Compiler,
    objects: Sequence[bytes],
    entries: Sequence[str],
    shared: Sequence[Library],
    *flags: str,
) -> bytes:
    """A shared library of what `entries` reach, under their C names."""
    exposed = [elf.exposing(content, entries) for content in objects]
    options = "-Wl,-Bsymbolic,--gc-sections,--no-as-needed,-z,noexecstack"
    paths = (library.unique_path for library in shared)
    return compiler.link(exposed, "-shared", "-nostdlib", options, *flags, *paths)


def check_readable(compiler: Compiler, sources: Sequence[Source]) -> None:
    for source in sources:
        _check_readable(compiler, source)


def _check_readable(compiler: Compiler, source: Source) -> None:
    if source.language is None:
        problem, fix = "is of no known kind", "name it .c, .h, .cc, .cpp, .S, .ll, .bc, .o or .a"
        if ".so" in Path(source.path).suffixes:
            problem, fix = "is a shared library", "list it in `libraries`"
    elif source.text is None and not (
        os.path.isfile(source.path) and os.access(source.path, os.R_OK)
    ):
        problem, fix = "is not a readable file", "give its path relative to the declaring file"
    else:
        return
    message = f"the source {source.path} {problem}"
    raise Refusal(finding("compile-error", compiler.declared_at, message, fix))


def _compile(
    compiler: Compiler,
    sources: Sequence[Source],
    entries: Sequence[str],
    shared: Sequence[Library],
    setup: str | None,
    may_inline: bool,
) -> tuple[tuple[Program, Code], Inputs]:
    def is_missing(name: str) -> bool:
        in_shared = any(libraries.defines(library, name) for library in shared)
        return not in_shared and not libraries.system_defines(name)

    with ThreadPoolExecutor() as pool:
        found = pool.submit(_signatures, compiler, sources, entries)
        compiled = compile_units(compiler, sources, entries, is_missing)
        signatures = found.result()
    units, inputs = compiled.all, compiled.inputs
    arch, whole = compiler.cpu.family, [unit.module for unit in units if unit.module]
    objects = [replace(unit.file, name=os.path.basename(unit.source.path)) for unit in units]
    own = Linked(objects, entries)
    _check_relocations(own, units, arch)
    reached = [_reached_part(own, number, unit) for number, unit in enumerate(units)]
    modules = [unit.module for unit in reached if unit.module]
    for name in (name for name in entries if name in own.exported and name not in signatures):
        unit = units[own.exported[name].unit]
        if unit.listed.is_binary and (stated := stated_signature(compiler, unit, name)):
            signatures[name] = stated
    declared = (name for name, signature in signatures.items() if signature.linkage == "c")
    wanted = dict.fromkeys(
        [*sorted(own.undefined), *(n for n in declared if n not in own.exported)]
    )
    imports = {
        name: library.unique_path
        for name in wanted
        for library in reversed(shared)
        if libraries.defines(library, name)
    }
    called = [name for name in entries if name in own.exported or name in imports]
    texts = [ir_text.for_import(unit.text) for unit in units]
    suffix = "_" + digest(_content(own), texts, called, imports.items())[:12]
    names = {name: name + suffix for name in called}
    if imports:
        bare = replace(compiler, cflags=(), folder=str(CSRC))
        binder, _ = bare.translate(Source(str(CSRC / "imports.c")), "-c")
        objects.append(elf.read_object(binder, arch.rare_relocations))
    everything = Linked(objects, [*entries, BINDER]) if imports else own
    assembly = embed(everything, arch, {**names, BINDER: BINDER + suffix}, imports, suffix)
    inlined = (
        may_inline
        and arch.inlines
        and len(modules) == len(units) == 1
        and not imports
        and not any(section.is_writable for section in own.sections.values())
        and all(s.returns.kind in ("void", "number") for s in signatures.values())
        and whole[0].inlines_whole(called, arch)
    )
    if inlined:
        import_ir = ir_text.rename(texts[0], {n: n + suffix for n in modules[0].defined_names})
        import_ir = ir_text.without_type_aliasing(import_ir)
    else:
        import_ir = ir_text.module_asm(assembly)
    machine_code = [os.path.basename(unit.listed.path) for unit in units if not unit.module]
    has_assembly = any(module.has_assembly for module in modules)
    untraceable = list(dict.fromkeys(machine_code))
    if has_assembly or any(module.uses_untraceable_intrinsics(arch) for module in modules):
        untraceable.append("inline assembly and masked moves")
    is_opaque = bool(machine_code or has_assembly or imports)
    program = Program(
        digest=digest(import_ir, assembly),
        names=names,
        exported=tuple(sorted(own.exported)),
        signatures=signatures,
        imported=tuple(imports),
        undefined=tuple(
            sorted(n for n, weak in own.undefined.items() if not weak and n not in imports)
        ),
        binder=BINDER + suffix if imports else None,
        mutable=_mutable(Linked(objects, [e for e in entries if e != setup]), reached),
        features=frozenset().union(*(module.target_features for module in modules)),
        untraceable=tuple(untraceable),
        may_need_alignment=is_opaque or any(module.has_aligned_accesses for module in modules),
        may_test_addresses=is_opaque
        or len(called) < len(entries)
        or any(module.turns_pointers_into_numbers for module in modules),
        inlined=inlined,
        compiler=compiler.clang.banner,
        unreached=tuple(
            filter(is_missing, sorted(_mentioned(own.objects) - {*own.exported, *own.undefined}))
        ),
    )
    files = [path for path, content in inputs.by_content.items() if content]
    snapshot = Snapshot.take(compiler.folder, sources, compiler.cflags, files, compiled.binaries)
    inline_assembly = (text for module in modules for text in module.assembly)
    code = Code(
        snapshot=snapshot,
        import_ir=import_ir,
        assembly=assembly,
        units=tuple(unit.source for unit in units),
        objects=tuple(unit.content for unit in units),
        compared=constants.compared_in_ir(unit.text for unit in reached if unit.module),
        divisors=constants.divisors_in_ir(unit.text for unit in reached if unit.module),
        size_thresholds=tuple(sorted({n for module in modules for n in module.size_thresholds})),
        compares_reals=any(module.compares_reals for module in modules),
        equates_pointers=any(module.equates_pointers for module in modules),
        may_test_pages=program.may_test_addresses
        and constants.mention_pages(unit.text for unit in reached),
        immediates=constants.immediates(
            [
                *(unit.text for unit in units if not unit.module),
                *map(ir_text.unescape, inline_assembly),
            ]
        ),
    )
    return (program, code), inputs


def _reached_part(linked: Linked, number: int, unit: Unit) -> Unit:
    """For its facts: functions that no call reaches say nothing about the kernel."""
    if unit.module is None:
        return unit
    places = (place for place in linked.sections if place[0] == number)
    unreached = {symbol.name for symbol in unit.file.symbols}
    unreached -= {symbol.name for place in places for symbol in linked.symbols_in(place)}
    text = _DEFINITION.sub(lambda found: "" if found[1] in unreached else found[0], unit.text)
    return replace(unit, text=text, module=unit.module.ignoring(unreached))


def _signatures(
    compiler: Compiler, sources: Sequence[Source], entries: Sequence[str]
) -> dict[str, Signature]:
    found: dict[str, Signature] = {}
    for source in (source for source in sources if not source.is_binary):
        for name, signature in defined_signatures(compiler, source).items():
            if signature.linkage == "c" or name not in found:
                found[name] = signature
    for entry in entries:
        for source in sources:
            wanted = entry not in found and source.is_c
            if wanted and (declared := declared_signature(compiler, source, entry)):
                found[entry] = declared
    return {entry: found[entry] for entry in entries if entry in found}


def _check_relocations(linked: Linked, units: Sequence[Unit], arch: Arch) -> None:
    for (unit, _), section in linked.sections.items():
        for relocation in section.relocations:
            definition = linked.resolve(unit, linked.objects[unit].symbols[relocation.symbol])
            is_number = definition is not None and definition.symbol.section == elf.ABSOLUTE
            if (
                arch.fixed_addresses.fullmatch(relocation.kind)
                and section.is_code
                and not is_number
            ):
                raise LinkError(
                    f"{units[unit].source.path} needs a fixed address ({relocation.kind})",
                    "compile it with -fPIC; in assembly, take addresses from the program counter",
                )
            if not relocation.kind.startswith("R_"):
                message = f"{units[unit].source.path} has a kind of relocation that is not known"
                raise LinkError(message, "build it again with -fPIC, or give its sources")


def _mentioned(objects: Sequence[elf.ObjectFile]) -> set[str]:
    symbols = (symbol for file in objects for symbol in file.symbols)
    return {s.name for s in symbols if s.name and s.section == elf.UNDEFINED and not s.is_weak}


def _content(linked: Linked) -> list[bytes | None]:
    return [section.content for section in linked.sections.values()]


def _mutable(linked: Linked, units: Sequence[Unit]) -> tuple[str, ...]:
    """The variables that the code may write, leaving out tables that it only reads."""
    unreached = {symbol.name for file in linked.objects for symbol in file.symbols}
    unreached -= {symbol.name for place in linked.sections for symbol in linked.symbols_in(place)}
    # What assembly or another variable holds the address of is beyond the analysis of IR.
    escaped = {
        definition.place
        for place, section in linked.sections.items()
        if not section.is_code or units[place[0]].module is None
        for definition in linked.references(place)
    }
    found = []
    for place in (place for place, section in linked.sections.items() if section.is_writable):
        for symbol in linked.symbols_in(place):
            seen_by = [units[place[0]]] if symbol.is_local else units
            modules = [unit.module for unit in seen_by if unit.module]
            is_read_only = place not in escaped and all(
                not module.has_assembly and module.only_reads(symbol.name, unreached)
                for module in modules
            )
            if not is_read_only and not symbol.name.startswith("__emutls_"):  # one for each thread
                found.append(symbol.name)
        if place in escaped and not any(linked.symbols_in(place)):
            found.append(linked.sections[place].name)
    return tuple(found)
