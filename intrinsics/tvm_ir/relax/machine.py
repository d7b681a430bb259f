"""Relax's virtual machine, and the programs that it runs."""

import numpy as np
import tvm
from tvm import ir, relax

from ..nodes import IRModule, find_all, rebuild
from ..runtime import Module, ShapeTuple, Tensor, is_packed, side_by_side, viewed
from .tensors import is_constant, operator_of


def with_weights_apart(module: IRModule) -> tuple[IRModule, list[Tensor]]:
    """`main` takes its constants as one last argument, an array of the returned tensors.

    TVM copies each constant in a program several times as it loads it, and logs a warning for it.
    """
    main, weights = module["main"], relax.Var("weights", relax.ObjectType())
    bindings: dict[Tensor, relax.VarBinding] = {}

    def as_variable(constant: ir.GenericConst) -> ir.Expr:
        tensor = constant.value
        if not is_constant(constant) or not tensor.numel() or is_packed(tensor.dtype):
            return constant
        if tensor not in bindings:
            # Unlike a typed tuple's items, these are not checked again at each run.
            place = relax.prim_value(len(bindings))
            item = relax.call_pure_packed(
                "vm.builtin.tuple_getitem", weights, place, ty_args=constant.ty
            )
            bindings[tensor] = relax.VarBinding(relax.Var("weight", constant.ty), item)
        return bindings[tensor].var

    body = rebuild(main.body, (ir.GenericConst, as_variable))
    body = relax.SeqExpr([relax.BindingBlock(list(bindings.values())), *body.blocks], body.body)
    main = relax.Function([*main.params, weights], body, main.ret_ty, main.is_pure, main.attrs)
    module = module.clone()
    module["main"] = relax.BlockBuilder(module).normalize(main)
    return module, side_by_side(list(bindings))


def may_write_inputs(module: IRModule) -> bool:
    functions = [f for f in module.functions.values() if isinstance(f, relax.Function)]
    calls = (call for function in functions for call in find_all(function.body, ir.Call))
    return not module["main"].is_pure or any("inplace" in operator_of(c) for c in calls)


def native_modules(program: Module) -> list[Module]:
    """What the program calls. TVM gives one that calls nothing an empty C module."""
    return [m for m in program.imports if m.kind != "c" or m.inspect_source().strip("; \n")]


def load_program(content: bytes, native: Module) -> Module:
    program = tvm.get_global_func("ffi.Module.load_from_bytes.relax.VMExecutable")(content)
    program.import_module(native)
    return program


def start_machine(program: Module, keeps_memory: bool) -> relax.VirtualMachine:
    """TVM's pool keeps a block of every size that it was ever asked for."""
    return relax.VirtualMachine(program, tvm.cpu(), "pooled" if keeps_memory else "naive")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, tvm.error.InternalError) and "bad_alloc" in str(error)


def arrays_in(result: object) -> list[np.ndarray]:
    """Copies of what a function returned, with its tuples flattened."""
    if isinstance(result, Tensor):
        try:
            return [np.from_dlpack(result).copy()]  # a third of the time of the other ways
        except (BufferError, RuntimeError):  # a type that is not NumPy's own
            return [result.numpy() if is_packed(result.dtype) else viewed(result).copy()]
    if isinstance(result, ShapeTuple | int | float):
        return [np.array(result)]
    return [array for field in result for array in arrays_in(field)]  # type: ignore[attr-defined]
