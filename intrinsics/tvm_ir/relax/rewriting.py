"""Rewriting Relax functions one binding at a time, with a view of each value's producer."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from tvm import ir, relax

from ..nodes import find_all
from .passes import canonical, without_dead_code
from .tensors import name_of, named, operator_of

# Receives a value whose arguments are already rewritten; returns its replacement, or None.
Rule = Callable[["Graph", Any], Any]


class Graph:
    """The function that is being built, as a rule sees it."""

    def __init__(self, builder: Any, rule: Rule) -> None:
        self.builder, self._rule = builder, rule
        self.name = ""  # of the operator in hand, which passes to whatever replaces it
        self.variable: Any = None  # that held the value in hand before this rewrite
        self.consumers: list[Any] = []  # of the value in hand, as they were before this rewrite
        self.inlined_count = 0  # functions that have been written out so far
        self.definitions: dict[Any, Any] = {}
        self.use_counts: dict[Any, int] = {}

    def emit(self, value: Any) -> Any:
        """A variable or a constant that holds `value`."""
        if isinstance(value, ir.Var | ir.GenericConst):
            return value
        if operator_of(value) and not name_of(value):
            value = named(value, self.name)
        value = self.builder.normalize(value)
        variable = self.builder.emit(value)
        self.definitions[variable] = value
        return variable

    def apply(self, value: Any) -> Any:
        """Emit `value` as the rule rewrites it."""
        value = self.builder.normalize(value)
        replacement = self._rule(self, value)
        return self.emit(value if replacement is None else replacement)

    def definition(self, expr: Any) -> Any:
        return self.definitions.get(expr) if isinstance(expr, ir.Var) else None

    def producer(self, expr: Any, *operators: str) -> Any:
        """The call that computes `expr`, if it is one of `operators`."""
        value = self.definition(expr)
        return value if operator_of(value) in operators else None

    def sole_producer(self, expr: Any, *operators: str) -> Any:
        """The same, but only if nothing else needs `expr`."""
        call = self.producer(expr, *operators)
        return call if call is not None and self.use_counts.get(expr, 1) == 1 else None

    def callee(self, value: Any) -> Any:
        """The Relax function that `value` calls, if it is such a call."""
        if not isinstance(value, ir.Call) or not isinstance(value.op, ir.Var | ir.GlobalVar):
            return None
        is_global = isinstance(value.op, ir.GlobalVar)
        function = (
            self.builder.get()[value.op] if is_global else self.builder.lookup_binding(value.op)
        )
        return function if isinstance(function, relax.Function) else None


def rewrite(module: Any, rule: Rule, inline: Callable[[Any], bool] = lambda _: False) -> Any:
    """Apply `rule` to each value, after writing out the calls of functions that `inline` picks.

    Those functions are dropped from the module, and so is whatever else is no longer used.
    """
    return without_dead_code(canonical(_rebuilt(module, rule, inline)))


def with_outputs_apart(module: Any) -> Any:
    """Each output as a second name for its value, for TVM copies a `reshape` that is an output."""
    return _rebuilt(module, lambda graph, value: None, lambda function: False)


def _rebuilt(module: Any, rule: Rule, inline: Callable[[Any], bool]) -> Any:
    errors: list[BaseException] = []

    def until_error(graph: Graph, value: Any) -> Any:
        """An exception that passed through TVM's mutator would come out as a RuntimeError."""
        try:
            return None if errors else rule(graph, value)
        except BaseException as error:
            errors.append(error)

    mutator = _Mutator(module, until_error, inline)
    functions = [(g, f) for g, f in module.functions_items() if isinstance(f, relax.Function)]
    for variable, function in functions:
        if not inline(function) and not is_partition(function):
            mutator.count_uses(function)
            mutator.builder_.update_func(variable, mutator.visit_expr(function))
    if errors:
        raise errors[0]
    result = mutator.builder_.get().clone()
    for variable, function in functions:
        if inline(function):
            del result[variable]
    return result


def is_partition(function: Any) -> bool:
    """Whether a partitioning pass made `function`, for any back end."""
    return any(key in function.attrs for key in ("Composite", "Codegen", "Primitive"))


def bindings_of(function: Any) -> list[Any]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def use_counts(function: Any) -> Counter[Any]:
    """How often each variable is an operand, or the result."""
    return Counter({variable: len(users) for variable, users in _consumers(function).items()})


def operators_in(module: Any) -> set[str]:
    functions = (f for f in module.functions.values() if isinstance(f, relax.Function))
    return {operator_of(call) for f in functions for call in find_all(f.body, ir.Call)}


def substitute(call: Any, values: dict[Any, Any]) -> Any:
    """`call` on other arguments of the same types."""

    def replaced(x: Any) -> Any:
        return (
            ir.Tuple(list(map(replaced, x.fields))) if isinstance(x, ir.Tuple) else values.get(x, x)
        )

    arguments = list(map(replaced, call.args))
    return ir.Call(call.op, arguments, call.attrs, list(call.ty_args), call.span, call.ty)


@relax.expr_functor.mutator
class _Mutator(relax.PyExprMutator):
    def __init__(self, module: Any, rule: Rule, inline: Callable[[Any], bool]) -> None:
        super().__init__(module)
        self._graph = Graph(self.builder_, rule)
        self._inline = inline
        self._values: dict[Any, Any] = {}
        self._consumers: dict[Any, list[Any]] = defaultdict(list)
        self._outputs: dict[Any, Any] = {}

    def count_uses(self, function: Any) -> None:
        for variable, consumers in _consumers(function).items():
            self._consumers[variable] += consumers

    def visit_var_(self, variable: Any) -> Any:
        if variable in self._values:
            return self._values[variable]
        return super().visit_var_(variable)

    def visit_dataflow_var_(self, variable: Any) -> Any:
        if variable in self._values:
            return self._values[variable]
        return super().visit_dataflow_var_(variable)

    def visit_dataflow_block_(self, block: Any) -> Any:
        self._graph.definitions.clear()
        result = super().visit_dataflow_block_(block)
        self._graph.definitions.clear()  # what they mention is out of scope from here on
        self._values |= self._outputs
        self._outputs.clear()
        return result

    def visit_var_binding_(self, binding: Any) -> None:
        result = self._bind(binding)
        if self.builder_.current_block_is_dataflow() and not isinstance(
            binding.var, relax.DataflowVar
        ):
            self._outputs[binding.var] = self.builder_.emit_output(result)

    def _bind(self, binding: Any) -> Any:
        graph, value = self._graph, binding.value
        if isinstance(value, relax.Function) and is_partition(value):
            result = graph.emit(
                relax.utils.copy_with_new_vars(value)
            )  # it may be written out twice
        else:
            name = name_of(value) if isinstance(value, ir.Call) else ""
            value = self.visit_expr(value)
            callee = graph.callee(value)
            if callee is not None and self._inline(callee):
                result = self._write_out(callee, value.args)
            else:
                graph.name, graph.consumers = name or binding.var.name, self._consumers[binding.var]
                graph.variable = binding.var
                result = graph.apply(value)
        if isinstance(result, ir.Var):
            earlier = graph.use_counts.get(result, 1)
            graph.use_counts[result] = earlier - 1 + len(self._consumers[binding.var])
        self._values[binding.var] = result
        return result

    def _write_out(self, function: Any, arguments: Any) -> Any:
        self._graph.inlined_count += 1
        self.count_uses(function)
        self._values |= dict(zip(function.params, arguments))
        for binding in bindings_of(function):
            self._bind(binding)
        return self._graph.emit(self.visit_expr(function.body.body))


def _consumers(function: Any) -> dict[Any, list[Any]]:
    found: dict[Any, list[Any]] = defaultdict(list)

    def note(consumer: Any, expr: Any) -> None:
        if isinstance(expr, ir.Var):
            found[expr].append(consumer)
        elif isinstance(expr, relax.SeqExpr):
            for block in expr.blocks:
                for binding in block.bindings:
                    note(binding.value, binding.value)
            note(expr, expr.body)
        else:
            for part in _parts(expr):
                note(consumer, part)

    note(function, function.body)
    return found


def _parts(expr: Any) -> list[Any]:
    if isinstance(expr, ir.Call):
        return list(expr.args)
    if isinstance(expr, ir.Tuple):
        return list(expr.fields)
    if isinstance(expr, ir.TupleGetItem):
        return [expr.tuple_value]
    if isinstance(expr, relax.If):
        return [expr.cond, expr.true_branch, expr.false_branch]
    return []
