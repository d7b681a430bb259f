"""What a kernel's LLVM IR does, as LLVM's own parser and passes see it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from ..target.arch import Arch

DTYPES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
_CALLS = ("call", "invoke", "callbr")
_DERIVES_A_POINTER = ("getelementptr", "bitcast", "addrspacecast", "phi", "select")
_READS_AN_ADDRESS = ("ptrtoint", "ptrtoaddr")
_MOVES_AN_ADDRESS = ("add", "inttoptr", *_DERIVES_A_POINTER)
_COPIES = ("llvm.memcpy.", "llvm.memmove.")
_PROBE = "intrinsics.probe"


class BadIr(Exception):
    """LLVM's reason."""


@cache
def _llvm() -> Any:
    """Imported on first use: it takes 0.1 s, and a check that is cached needs none of it."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def triple_of(bitcode: bytes) -> str:
    try:
        return str(_llvm().parse_bitcode(bitcode).triple)
    except RuntimeError as error:
        raise BadIr(str(error).strip().splitlines()[-1]) from None


@dataclass(frozen=True)
class Definition:
    """A function with a body. Types are spelled as LLVM does, and every pointer is `ptr`."""

    name: str
    returns: str
    parameters: tuple[str, ...]
    is_variadic: bool
    is_local: bool


class Module:
    def __init__(self, text: str) -> None:
        self._module = self._parse(text)
        self._ignored: Collection[str] = ()

    def ignoring(self, functions: Collection[str]) -> Module:
        """Without their instructions, which are slow to read, and most of a library's file."""
        if self.definitions.keys().isdisjoint(functions):
            return self
        narrowed = copy(self)
        narrowed._ignored = functions
        for fact in ("_instructions", "_with_operands", "assembly"):
            vars(narrowed).pop(fact, None)
        return narrowed

    def _parse(self, text: str) -> Any:
        # In LLVM's global context: the collector might free one of our own before its module.
        try:
            return _llvm().parse_assembly(text.encode(errors="replace").decode())
        except RuntimeError as error:
            raise BadIr(str(error).strip().splitlines()[1].partition("error: ")[2]) from None

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        found = {}
        for function in self._bodies:
            kind = function.global_value_type
            found[function.name] = Definition(
                name=function.name,
                returns=str(kind.get_function_return()),
                parameters=tuple(str(argument.type) for argument in function.arguments),
                is_variadic=kind.is_function_vararg,
                is_local=_is_local(function),
            )
        return found

    @property
    def defined_names(self) -> dict[str, bool]:
        """Every function and variable that it defines, and whether that is local to it."""
        values = (*self._bodies, *self._variables)
        return {v.name: _is_local(v) for v in values if v.name and not v.name.startswith("llvm.")}

    @cached_property
    def declared_names(self) -> frozenset[str]:
        return frozenset(f.name for f in self._module.functions if f.is_declaration)

    @property
    def target_features(self) -> frozenset[str]:
        listed = (
            attribute.removeprefix('"target-features"=').strip('"')
            for function in self._bodies
            for attribute in _attributes(function)
            if attribute.startswith('"target-features"=')
        )
        return frozenset(f[1:] for features in listed for f in features.split(",") if f[:1] == "+")

    @property
    def has_assembly(self) -> bool:
        """Other than an empty statement, which only holds the optimiser back."""
        return self._has_module_assembly or any(self.assembly)

    @property
    def has_aligned_accesses(self) -> bool:
        # llvmlite shows an access's alignment only in print, which ends each with it.
        words = (line.replace(",", " ").split() for line in self._printed if "align" in line)
        return any(
            int(line[line.index("align") + 1]) >= 16
            for line in words
            if "align" in line and ("store" in line[:1] or "load" in line[2:3])
        )

    @property
    def compares_reals(self) -> bool:
        return any(opcode == "fcmp" for opcode, _ in self._instructions)

    @property
    def size_thresholds(self) -> Iterator[float]:
        """The large constants that are compared with a product of integers, taken as reals."""
        from_data, from_sizes = set[Any](), set[Any]()
        for opcode, instruction, operands in self._with_operands if self.compares_reals else ():
            if opcode in ("load", *_CALLS) or not from_data.isdisjoint(operands):
                from_data.add(instruction)
            elif opcode == "fcmp" and not from_sizes.isdisjoint(operands):
                constants = (o for o in operands if o.value_kind.name == "constant_fp")
                numbers = (float(o.get_constant_value(round_fp=True)) for o in constants)
                yield from (number for number in numbers if 64 <= number < 2**48)
            elif opcode in ("sitofp", "uitofp") or not from_sizes.isdisjoint(operands):
                from_sizes.add(instruction)

    @property
    def turns_pointers_into_numbers(self) -> bool:
        """Other than to work out where to prefetch, which can change no result."""
        numbers = {each for opcode, each in self._instructions if opcode in _READS_AN_ADDRESS}
        known = 0
        while known < len(numbers):
            known = len(numbers)
            for opcode, instruction, operands in self._with_operands:
                if numbers.isdisjoint(operands):
                    continue
                if opcode in _MOVES_AN_ADDRESS:
                    numbers.add(instruction)
                elif opcode != "call" or not operands[-1].name.startswith("llvm.prefetch"):
                    return True
        return False

    @property
    def equates_pointers(self) -> bool:
        # llvmlite shows a comparison's predicate only in print.
        return any(" icmp eq ptr " in line or " icmp ne ptr " in line for line in self._printed)

    def uses_untraceable_intrinsics(self, arch: Arch) -> bool:
        own = (name for name in self.declared_names if name.startswith(arch.intrinsics))
        return any(part in name for name in own for part in arch.untraceable)

    def only_reads(self, variable: str, spared: Collection[str] = ()) -> bool:
        """Whether the code, but for the functions `spared`, only loads through its address."""
        pointers: set[Any] = set()

        def is_derived(value: Any) -> bool:
            if value.value_kind.name == "constant_expr":  # whose operands llvmlite does not give
                return variable in str(value)
            is_itself = value.value_kind.name == "global_variable" and value.name == variable
            return is_itself or value in pointers

        users = [
            (opcode, instruction, list(instruction.operands))
            for opcode, instruction in self._instructions
            if opcode != "load" and not (spared and instruction.function.name in spared)
        ]
        known = -1
        while known < len(pointers):
            known = len(pointers)
            for opcode, instruction, operands in users:
                if opcode == "call" and operands[-1].name.startswith(_COPIES):
                    operands = operands[:1]  # the source is only read
                if opcode != "icmp" and any(map(is_derived, operands)):
                    if opcode not in _DERIVES_A_POINTER:
                        return False
                    pointers.add(instruction)
        return True

    def inlines_whole(self, entries: Collection[str], arch: Arch) -> bool:
        """Whether TVM can be given this IR. It keeps no body, so what it fails to inline is null.

        Instructions of the target's own would abort TVM under a lesser target, and `noinline` is
        the user's way to keep the machine code.
        """
        keeps_its_code = (
            self._has_module_assembly
            or any(name.startswith((*arch.intrinsics, "llvm.fma.")) for name in self.declared_names)
            or self.assembly
            or any({"noinline", "naked"}.intersection(_attributes(f)) for f in self._bodies)
            or any(not _is_local(variable) for variable in self._variables)
            or any(d.is_variadic or "i1" in d.parameters for d in self.definitions.values())
            # TVM would leave a comdat without its members, and an alias without its target.
            or any(line.startswith("$") for line in self._printed)
            or any(line.startswith("!llvm.dbg.cu") for line in self._printed)  # it would warn
            or any("alias" in line.split()[:8] for line in self._printed if line[:1] == "@")
        )
        if keeps_its_code or not self.definitions.keys() >= set(entries):
            return False
        return self._nothing_is_left_after_inlining(entries)

    def _nothing_is_left_after_inlining(self, entries: Collection[str]) -> bool:
        """Do as TVM does with an import, to a function that calls each entry as TVM would."""
        llvm, trial = _llvm(), self._module.clone()
        try:
            trial.link_in(self._parse(self._probe(entries)))
        except (BadIr, RuntimeError):  # an entry takes a type that TVM could not pass either
            return False
        machine = llvm.Target.from_triple(trial.triple).create_target_machine()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0))
        simplifier = llvm.create_new_function_pass_manager()
        simplifier.add_instruction_combine_pass()  # which drops a call of another convention
        simplifier.run(probe := trial.get_function(_PROBE), builder)
        calls = [i for block in probe.blocks for i in block.instructions if i.opcode == "call"]
        if len(calls) != len(entries):
            return False
        for name in self.definitions:
            function = trial.get_function(name)
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
        inliner = llvm.create_new_module_pass_manager()
        inliner.add_always_inliner_pass()
        inliner.add_global_dead_code_eliminate_pass()
        inliner.run(trial, builder)
        return [f.name for f in trial.functions if not f.is_declaration] == [_PROBE]

    def _probe(self, entries: Collection[str]) -> str:
        declarations, calls, parameters = [], [], list[str]()
        for entry in (self.definitions[name] for name in entries):
            arguments = [
                f"{kind} %a{len(parameters) + n}" for n, kind in enumerate(entry.parameters)
            ]
            parameters += arguments
            declarations.append(
                f'declare {entry.returns} @"{entry.name}"({", ".join(entry.parameters)})'
            )
            calls.append(f'call {entry.returns} @"{entry.name}"({", ".join(arguments)})')
        return "\n".join(
            [
                f'target datalayout = "{self._module.data_layout}"',
                f'target triple = "{self._module.triple}"',
                *declarations,
                f"define void @{_PROBE}({', '.join(parameters)}) {{",
                *calls,
                "ret void }",
            ]
        )

    @cached_property
    def _bodies(self) -> list[Any]:
        return [function for function in self._module.functions if not function.is_declaration]

    @cached_property
    def _variables(self) -> list[Any]:
        return [
            variable for variable in self._module.global_variables if not variable.is_declaration
        ]

    @cached_property
    def _instructions(self) -> list[tuple[str, Any]]:
        bodies = (function for function in self._bodies if function.name not in self._ignored)
        blocks = (block for function in bodies for block in function.blocks)
        return [(i.opcode, i) for block in blocks for i in block.instructions]

    @cached_property
    def _with_operands(self) -> list[tuple[str, Any, list[Any]]]:
        return [(opcode, each, list(each.operands)) for opcode, each in self._instructions]

    @cached_property
    def assembly(self) -> list[str]:
        """The text of each `asm` statement."""
        callees = (list(i.operands)[-1] for opcode, i in self._instructions if opcode in _CALLS)
        return [str(c).split('"')[1] for c in callees if c.value_kind.name == "inline_asm"]

    @cached_property
    def _printed(self) -> list[str]:
        """The module as LLVM prints it: one thing to a line, and no comment of the user's."""
        return str(self._module).split("\n")

    @property
    def _has_module_assembly(self) -> bool:
        return any(line.startswith("module asm") for line in self._printed)


def _is_local(value: Any) -> bool:
    return value.linkage.name in ("internal", "private")


def _attributes(function: Any) -> Iterator[str]:
    return (word for group in function.attributes for word in group.decode().split())
