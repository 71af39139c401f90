"""Names, attributes and calls. A helper is traced afresh at each call, in a region of its own."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pykern.errors import CompileError
from pykern.frontend import aliases, integers, maths, names, numba_calls, operators, sequences
from pykern.frontend.arrays import ArrayView
from pykern.frontend.bindings import bindings_in
from pykern.frontend.conversions import concrete, truth, typed
from pykern.frontend.dependencies import is_plain
from pykern.frontend.source import Definition, definition_of
from pykern.frontend.tracer import FUNCTIONS, Frame, Tracer, implements, syntax, takes_views
from pykern.frontend.values import (
    ArrayLike,
    Bundle,
    Method,
    Special,
    Table,
    Undecided,
    Unusable,
    Value,
    describe,
    imported,
    is_literal,
    is_number,
    known,
    leaves,
    map_expressions,
    refusal,
)
from pykern.ir import build, walk
from pykern.ir.aggregate_nodes import Field
from pykern.ir.nodes import Expression, Leave, Operation, Region, Variable
from pykern.ir.operations import can_fault
from pykern.ir.types import Type
from pykern.language.accessors import TensorAccessors
from pykern.language.standard import NUMBER_METHODS, STAND_INS
from pykern.language.types import PrecisionType

MAX_CALL_DEPTH = 32

_UNBOUND = Unusable("", "")

# Methods of constants that change nothing, so Python can run them.
_PURE_METHODS = {"get", "keys", "values", "items", "index", "count", "startswith", "endswith", "bit_length"}
# These can run for hours on large numbers. The factorial of the limit is the largest that a float holds.
_COUNTING_FUNCTIONS, _MAX_COUNTED = (math.factorial, math.comb, math.perm), 170
_RANDOM_MODULES = ("random.", "_random.", "secrets.", "numpy.random.", "numba.cuda.random.")
# The functions that take a whole sequence, and the methods that an array has beyond its own attributes.
_REDUCERS = (sum, min, max, any, all, math.prod)
_ARRAY_METHODS = (
    "sum",
    "prod",
    "mean",
    "min",
    "max",
    "any",
    "all",
    "argmin",
    "argmax",
    "dot",
    "searchsorted",
)


class Closure(Special):
    """A function defined inside a kernel."""

    description = "a function"

    def __init__(self, tracer: Tracer, node: Definition) -> None:
        def default(value: ast.expr) -> Value:
            return map_expressions(tracer.visit(value), functools.partial(tracer.temporary, "default"))

        self.node, self.frame = node, tracer.frame
        self.defaults = tuple(map(default, node.args.defaults))
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults)
        self.keyword_defaults = {parameter.arg: default(value) for parameter, value in pairs if value}

    def call(self, tracer: Tracer, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        bound = _match(self.node, arguments, keywords, lambda: (self.defaults, self.keyword_defaults))
        return _inline(tracer, self.frame.function, self.node, self.frame, bound)


@syntax(ast.Lambda)
def _lambda(tracer: Tracer, node: ast.Lambda) -> Value:
    return Closure(tracer, node)


@syntax(ast.FunctionDef)
def _nested_function(tracer: Tracer, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        raise CompileError("a function inside a kernel cannot be decorated", "Define it outside the kernel.")
    names.bind(tracer, node.name, Closure(tracer, node))


@syntax(ast.Constant)
def _constant(tracer: Tracer, node: ast.Constant) -> Value:
    if isinstance(node.value, bytes):
        raise CompileError("a kernel has no bytes values", "Use a tuple of integers, or an array of uint8.")
    return imported(node.value) if node.value.__class__ is complex else node.value


@syntax(ast.Name)
def _name(tracer: Tracer, node: ast.Name) -> Value:
    value = tracer.frame.names.get(node.id, _UNBOUND)
    if value.__class__ is Unusable:
        value = names.look_up(tracer, node.id)
    return value.resolve(tracer.precision) if value.__class__ is PrecisionType else value


def _resolved(tracer: Tracer, value: Value) -> Value:
    return value.resolve(tracer.precision) if value.__class__ is PrecisionType else value


@syntax(ast.Attribute)
def _attribute(tracer: Tracer, node: ast.Attribute) -> Value:
    name = _mangled(tracer.frame.function, node.attr) if node.attr[:2] == "__" else node.attr
    owner = tracer.visit(node.value)
    # Taking a lane or a field drops the others.
    if isinstance(node.value, ast.Call) and (isinstance(owner, tuple) or type(owner) is Operation):
        owner = tracer.evaluated(owner)
    return attribute(tracer, owner, name)


def _mangled(function: FunctionType, name: str) -> str:
    """Inside a class, `self.__scale` means `self._Class__scale`."""
    if name.endswith("__"):
        return name
    scopes = itertools.pairwise(function.__code__.co_qualname.split("."))
    classes = [pair[0].lstrip("_") for pair in scopes if "<locals>" not in pair]
    return f"_{classes[-1]}{name}" if classes else name


def attribute(tracer: Tracer, owner: Value, name: str) -> Value:
    if owner.__class__ is ModuleType:
        if owner.__name__ == "numba.cuda":
            raise refusal(name, f"numba.cuda.{name} cannot be used in a kernel", "Use its counterpart in pk.")
        return _read_attribute(tracer, owner, name)
    if isinstance(owner, Special):
        if name in _ARRAY_METHODS and _holds_numbers(owner):
            return method(getattr(np, name), owner)
        return owner.attribute(tracer, name)
    if name in _ARRAY_METHODS and _is_vector(owner):
        return method(getattr(np, name), owner)
    if name in NUMBER_METHODS and is_number(owner) and not (is_literal(owner) and name in _PURE_METHODS):
        return method(NUMBER_METHODS[name], owner)
    if isinstance(owner, Expression) and name in ("real", "imag", "conjugate") and owner.type.lanes == 1:
        if name == "conjugate":
            return Method(lambda _, value: value, owner)
        return owner if name == "real" else build.constant(0, owner.type)
    if isinstance(owner, Expression) or (is_literal(owner) and name in ("dtype", "astype")):
        value = typed(tracer, owner)
        if name in ("dtype", "astype"):
            return concrete(tracer, value).type.scalar if name == "dtype" else Method(maths.as_type, value)
        return sequences.pick_lanes(value, sequences.lanes_named(value, name))
    if isinstance(owner, Table):
        return _table_attribute(owner, name)
    if isinstance(owner, Type) and name in ("type", "kind", "itemsize"):
        return {"type": owner.scalar, "kind": owner.kind, "itemsize": owner.scalar.size}[name]
    if isinstance(owner, TensorAccessors) and name[0].isupper():
        raise CompileError("a kernel can use only the tensors that it is passed", "Make this an argument.")
    if type(owner) is tuple and hasattr(list, name) and not hasattr(tuple, name):
        raise CompileError("a list cannot be changed in a kernel", "Use a comprehension or pk.private_array.")
    return _read_attribute(tracer, owner, name)


def method(function: Any, owner: Value) -> Value:
    return Method(_call_method, (function, owner))


@takes_views
def _call_method(tracer: Tracer, bound: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return call(tracer, bound[0], [bound[1], *arguments], keywords)


def _read_attribute(tracer: Tracer, owner: Value, name: str) -> Value:
    read = tracer.dependencies.read
    try:
        if isinstance(owner, tuple) and not tracer.dependencies.knows(owner) and hasattr(owner, "_fields"):
            # A named tuple made in the kernel may hold run-time values, so its methods are helpers.
            if name in owner._fields:
                return getattr(owner, name)
            member = read("attribute", type(owner), name)
            if isinstance(member, property):
                return call(tracer, read("attribute", member, "fget"), [owner], {})
            return MethodType(member, owner) if isinstance(member, FunctionType) else imported(member)
        return _resolved(tracer, imported(read("attribute", owner, name)))
    except CompileError:
        raise
    except Exception as error:  # a property may raise anything
        raise CompileError(
            f"cannot read {name!r}: {error}",
            "Check the spelling, and that Python can read it outside the kernel.",
        ) from error


def _table_attribute(table: Table, name: str) -> Value:
    shape: list[int] = []
    row: Value = table
    while isinstance(row, Table):
        shape.append(len(row))
        row = row[0] if row else None
    attributes = {"shape": tuple(shape), "size": math.prod(shape), "ndim": len(shape)}
    if name not in attributes:
        raise CompileError(
            f"a constant array has no attribute {name!r} inside a kernel", "Compute it outside."
        )
    return attributes[name]


@syntax(ast.Call)
def _call(tracer: Tracer, node: ast.Call) -> Value:
    callee = tracer.visit(node.func)
    is_comprehension = len(node.args) == 1 and isinstance(node.args[0], (ast.GeneratorExp, ast.ListComp))
    if (
        is_comprehension
        and not node.keywords
        and (total := _looped(tracer, callee, node.args[0])) is not None
    ):
        return total
    if (
        len(node.args) == 1
        and isinstance(node.args[0], ast.GeneratorExp)
        and (callee is any or callee is all)
    ):
        tests = map(truth, sequences.generate(tracer, node.args[0]))
        return operators.short_circuit(tracer, tests, stop_at=callee is any, empty=callee is all)

    callee, *arguments = tracer.in_order(_operands(tracer, node, callee))
    if not node.keywords:
        return call(tracer, callee, arguments, {})
    keywords: dict[str, Value] = {}
    count = len(arguments) - len(node.keywords)
    for keyword, value in zip(node.keywords, arguments[count:]):
        if keyword.arg is None and not isinstance(value, dict):
            raise CompileError(
                f"** needs a dict, not {describe(value)}",
                "Name each keyword, or define a dict outside the kernel.",
            )
        keywords |= (
            {keyword.arg: value} if keyword.arg else {key: imported(item) for key, item in value.items()}
        )
    return call(tracer, callee, arguments[:count], keywords)


def _looped(tracer: Tracer, callee: Value, node: Any) -> Value:
    """A comprehension's sum or the like as a loop, if it cannot be unrolled. Otherwise None."""
    first = node.generators[0].iter
    if isinstance(first, ast.GeneratorExp) or not any(callee is reducer for reducer in _REDUCERS):
        return None
    with tracer.nested():
        sequence = tracer.visit(first)
    if not (isinstance(sequence, sequences.Range | sequences.Zipped) or _is_argument(sequence)):
        return None
    from pykern.frontend import generators

    return Closure(tracer, generators.as_function(callee, node)).call(tracer, [tracer.visit(first)], {})


def _is_argument(value: Value) -> bool:
    """A view whose length is not the kernel's own constant, whether or not the launch's shapes are compiled in."""
    if isinstance(value, ArrayLike):
        return isinstance(value, Undecided) or bool(value.shape)
    if not isinstance(value, ArrayView) or value.vector_type or not value.shape:
        return False
    return bool(value.buffer.source) or not is_literal(known(value.shape[0]))


def _operands(tracer: Tracer, node: ast.Call, callee: Value) -> Iterator[Value]:
    yield callee
    for argument in node.args:
        if type(argument) is ast.GeneratorExp:
            is_used_up = len(node.args) == 1 and not node.keywords and _uses_up(callee)
            yield (sequences.consumed if is_used_up else sequences.lazily)(tracer, argument)
        elif type(argument) is ast.Starred:
            yield from sequences.spread(tracer, [argument])
        else:
            yield tracer.visit(argument)
    for keyword in node.keywords:
        yield tracer.visit(keyword.value)


def _uses_up(callee: Value) -> bool:
    """Whether it reads all of an iterator at once, and does nothing in between."""
    return isinstance(callee, Type) or any(callee is each for each in (sum, tuple, list, min, max, math.prod))


def call(tracer: Tracer, callee: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    callee, read = _resolved(tracer, callee), tracer.dependencies.read
    for choice in arguments:
        if isinstance(choice, Undecided) and _needs_one_array(callee):
            return choice.each(
                tracer, functools.partial(_call_with, tracer, callee, arguments, keywords, choice)
            )
    if callee.__class__ is FunctionType and (handler := FUNCTIONS.get(callee)):
        return tracer.invoke(handler, arguments, keywords)
    if isinstance(callee, Special):
        return callee.call(tracer, arguments, keywords)
    if isinstance(callee, Type):
        return tracer.invoke(maths.construct, [callee, *arguments], keywords)
    kind = type(callee)
    is_key = callable(callee) and kind.__hash__ is not None and kind is not MethodType
    if kind is BuiltinFunctionType:
        _require_reals(callee, arguments)
    if is_key and arguments and callee in _REDUCERS and _is_argument(arguments[0]):
        return _reduce_view(tracer, callee, arguments, keywords)
    if is_key and (handler := FUNCTIONS.get(callee)):
        return tracer.invoke(handler, arguments, keywords)
    _refuse_random(callee)
    if isinstance(callee, FunctionType):
        return _call_function(tracer, callee, arguments, keywords)
    if isinstance(callee, MethodType) and isinstance(callee.__self__, Type):
        if callee.__name__ != "with_lanes" or arguments not in ([1], [2], [3], [4], [8]):
            raise CompileError(
                "a type's only method in a kernel is with_lanes(1 | 2 | 3 | 4 | 8)",
                "Work out other types outside the kernel.",
            )
        return callee(*arguments)
    if isinstance(callee, MethodType):
        return call(tracer, callee.__func__, [callee.__self__, *arguments], keywords)
    if isinstance(callee, functools.partial):
        function, leading, named = (read("attribute", callee, name) for name in ("func", "args", "keywords"))
        named = {name: imported(value) for name, value in named.items()}
        return call(tracer, imported(function), [*map(imported, leading), *arguments], named | keywords)
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        read("attribute", callee, "_field_defaults")
        return _run_in_python(callee, arguments, keywords)
    if _is_pure(callee) and is_plain(operands := tuple(map(known, arguments))) and not keywords:
        if callee in _COUNTING_FUNCTIONS and any(
            is_literal(item) and item > _MAX_COUNTED for item in operands
        ):
            raise CompileError(f"{callee.__name__} takes at most {_MAX_COUNTED} here", "Compute it outside.")
        if any(isinstance(leaf, Expression) for leaf in leaves(callee.__self__)):
            raise CompileError(f"{callee.__name__} needs a tuple of literals", "Compare its items with ==.")
        result = _run_in_python(callee, list(operands), {})
        return tuple(result) if callee.__name__ in ("keys", "values", "items") else imported(result)
    if is_key and callee in STAND_INS:
        return call(tracer, STAND_INS[callee], arguments, keywords)
    if is_key and (helper := _numpy_helper(callee, arguments, keywords)):
        return call(tracer, helper, arguments, keywords)
    if numba_calls.is_numbas(callee):
        return numba_calls.call_numba(tracer, call, callee, arguments, keywords)
    if type(callee).__module__.startswith("pykern.") and callable(callee):
        if hasattr(callee, "scalar_function"):  # from pk.vectorize
            return call(tracer, read("attribute", callee, "scalar_function"), arguments, keywords)
        raise CompileError(
            "a kernel or an op cannot be called from a kernel", "Call a plain Python function."
        )
    if callable(callee) and isinstance(type(callee).__call__, FunctionType) and not isinstance(callee, type):
        return call(tracer, read("attribute", callee, "__call__"), arguments, keywords)
    if not callable(callee):
        raise CompileError(
            f"{describe(callee)} cannot be called", "Call a function or a type. To index, use [...]."
        )
    name = getattr(callee, "__name__", describe(callee))
    if _is_pure(callee):
        raise CompileError(
            f"in a kernel, {name} takes only positional arguments that are known at compile time",
            "Write it as a helper function.",
        )
    raise refusal(
        name,
        f"{name} cannot be called in a kernel",
        "Kernels call pk.*, math.*, simple builtins and plain Python functions. Compute constants outside.",
    )


def _require_reals(callee: Any, arguments: list[Value]) -> None:
    """The functions of `math` share their handlers with NumPy's, which take complex numbers."""
    for argument in arguments:
        if isinstance(argument, Bundle) and callee in vars(math).values():
            raise CompileError(
                f"math.{callee.__name__} cannot take {describe(argument)}",
                "Pass a real number. For a complex one, use cmath or abs().",
            )


def _needs_one_array(callee: Value) -> bool:
    """Helpers and iterators can pass on a run-time choice of arrays. The language's own functions cannot."""
    if isinstance(callee, FunctionType | BuiltinFunctionType):
        return callee in FUNCTIONS
    return isinstance(callee, Type | np.ufunc | type(np.sum))


def _call_with(
    tracer: Tracer,
    callee: Value,
    arguments: list[Value],
    keywords: dict[str, Value],
    choice: Value,
    option: Value,
) -> Value:
    return call(
        tracer, callee, [option if argument is choice else argument for argument in arguments], keywords
    )


def _reduce_view(tracer: Tracer, callee: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    from pykern.language.reductions import PYTHONS

    view = arguments[0]
    if len(view.shape) > 1 or (callee in (min, max) and arguments[1:]):
        raise CompileError(
            f"{callee.__name__} takes numbers, or one array with one axis, and {view.name} has {len(view.shape)}",
            f"Index it, or use np.{callee.__name__} for all its elements.",
        )
    return call(tracer, PYTHONS[callee], arguments, keywords)


def _numpy_helper(callee: Value, arguments: list[Value], keywords: dict[str, Value]) -> Any:
    """What stands for one of NumPy's functions, if anything does."""
    from pykern.language.reductions import NUMPYS, OF_NUMBERS
    from pykern.language.ufuncs import UFUNCS

    if callee not in NUMPYS:
        return UFUNCS.get(callee)
    if callee not in (np.dot, np.searchsorted) and (arguments[1:] or keywords):
        raise CompileError(
            f"np.{callee.__name__} takes no axis or other options in a kernel",
            f"Give each work item its own row, as in np.{callee.__name__}(a[i]).",
        )
    first = arguments[0] if arguments else None
    if _holds_numbers(first):
        ranks = {len(argument.shape) for argument in arguments if _holds_numbers(argument)}
        if callee in (np.dot, np.searchsorted) and ranks != {1}:
            raise CompileError(
                f"np.{callee.__name__} takes arrays with one axis in a kernel",
                "Index the others, or loop over them.",
            )
        return NUMPYS[callee]
    is_flat = all(map(is_number, first)) if isinstance(first, tuple) else _is_vector(first)
    if not is_flat or callee not in OF_NUMBERS:
        raise CompileError(
            f"np.{callee.__name__} cannot take {describe(first)} in a kernel",
            "Pass an array or a view, or loop over the values. For a tile use pk.tile.",
        )
    return OF_NUMBERS[callee]


def _holds_numbers(value: Value) -> bool:
    return isinstance(value, ArrayView) or (isinstance(value, ArrayLike) and value.holds_numbers)


def _is_vector(value: Value) -> bool:
    return isinstance(value, Expression) and value.type.lanes > 1


def _refuse_random(callee: Any) -> None:
    """A generator with a state would give every work item the one number that it drew at compile time."""
    owner = getattr(callee, "__self__", None)
    module = getattr(callee if owner is None else type(owner), "__module__", None)
    if isinstance(module, str) and f"{module}.".startswith(_RANDOM_MODULES):
        raise CompileError(
            "a kernel cannot use a random generator that has a state",
            "Use pk.rand(seed, offset), pk.randn or pk.randint, with another offset for each draw.",
        )


def _is_pure(callee: Any) -> bool:
    if not isinstance(callee, BuiltinFunctionType):
        return False
    if getattr(math, callee.__name__, None) is callee:  # from Python 3.15, some belong to math.integer
        return True
    return isinstance(callee.__self__, str | int | tuple | dict) and callee.__name__ in _PURE_METHODS


def _run_in_python(callee: Any, arguments: list[Value], keywords: dict[str, Value]) -> Any:
    try:
        return callee(*arguments, **keywords)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise CompileError(
            f"{callee.__name__} failed: {error}", "Python refuses these constants too. Check them."
        ) from None


def _call_function(
    tracer: Tracer, function: FunctionType, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    def defaults() -> tuple[Any, Any]:
        positional, named = (
            tracer.dependencies.read("attribute", function, name)
            for name in ("__defaults__", "__kwdefaults__")
        )
        return positional or (), named or {}

    node = definition(tracer, function)
    return _inline(tracer, function, node, None, _match(node, arguments, keywords, defaults))


def definition(tracer: Tracer, function: FunctionType) -> Definition:
    # A notebook's automatic reloading replaces a function's code in place.
    tracer.dependencies.read("attribute", function, "__code__")
    if function not in tracer.definitions:
        if function.__code__.co_flags & (
            inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        ):
            raise CompileError(
                f"{function.__name__!r} is a generator or a coroutine", "Use a plain function."
            )
        tracer.definitions[function] = definition_of(function)
    return tracer.definitions[function]


@functools.lru_cache(maxsize=1024)
def _signature(node: Definition) -> inspect.Signature:
    """The parameters of `node`, every one optional."""
    spec, kinds = node.args, inspect.Parameter
    groups: list[tuple[list[Any], Any, Any]] = [
        (spec.posonlyargs, kinds.POSITIONAL_ONLY, None),
        (spec.args, kinds.POSITIONAL_OR_KEYWORD, None),
        ([spec.vararg], kinds.VAR_POSITIONAL, kinds.empty),
        (spec.kwonlyargs, kinds.KEYWORD_ONLY, None),
        ([spec.kwarg], kinds.VAR_KEYWORD, kinds.empty),
    ]
    return inspect.Signature(
        [kinds(item.arg, kind, default=default) for items, kind, default in groups for item in items if item]
    )


def _match(
    node: Definition, arguments: list[Value], keywords: dict[str, Value], defaults: Any
) -> dict[str, Value]:
    """Each parameter's value. `defaults()` is asked only if needed, as that adds a dependency."""
    signature, spec, name = _signature(node), node.args, getattr(node, "name", "the lambda")
    if not keywords and len(arguments) == len(spec.args) == len(signature.parameters):
        return dict(zip(signature.parameters, arguments))
    try:
        bound = dict(signature.bind(*arguments, **keywords).arguments)
    except TypeError as error:
        raise CompileError(
            f"wrong arguments for {name}: {error}", f"It takes ({ast.unparse(spec)})."
        ) from None
    for variadic, empty in ((spec.vararg, ()), (spec.kwarg, {})):
        if variadic:
            bound.setdefault(variadic.arg, empty)
    if missing := [parameter for parameter in signature.parameters if parameter not in bound]:
        positional, named = defaults()
        ordered = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
        available = dict(zip(reversed(ordered), reversed(positional))) | named
        for parameter in missing:
            if parameter not in available:
                raise CompileError(
                    f"wrong arguments for {name}: {parameter!r} is missing",
                    f"It takes ({ast.unparse(spec)}).",
                )
            bound[parameter] = imported(available[parameter])
    return bound


def new_frame(function: FunctionType, node: Definition, parent: Frame | None = None) -> Frame:
    return Frame(function, node, _local_names(node), parent)


@functools.lru_cache(maxsize=1024)
def _local_names(node: Definition) -> frozenset[str]:
    return frozenset([*_signature(node).parameters, *bindings_in(node).assigned])


def _inline(
    tracer: Tracer, function: FunctionType, node: Definition, parent: Frame | None, bound: dict[str, Value]
) -> Value:
    name = getattr(node, "name", "lambda")
    is_active = [
        item
        for item in tracer.stack
        if item.node is node and item.function is function and item.parent is parent
    ]
    # A function that is handed another may meet itself again without being recursive.
    if is_active and not any(callable(value) or isinstance(value, Closure) for value in bound.values()):
        raise CompileError(f"{name!r} calls itself, and a kernel has no recursion", "Use a loop.")
    if len(tracer.stack) >= MAX_CALL_DEPTH:
        raise CompileError(
            f"helpers nest more than {MAX_CALL_DEPTH} deep, and a kernel has no recursion", "Use a loop."
        )
    frame, caller = new_frame(function, node, parent), tracer.frame
    frame.call_site = tracer.span
    for parameter, value in bound.items():
        # The caller's variables cannot change during the call, but a closure may outlive it.
        keep = functools.partial(_argument, tracer, parameter, bindings_in(node).defines_functions)
        is_keywords = isinstance(value, dict) and node.args.kwarg and parameter == node.args.kwarg.arg
        frame.names[parameter] = (
            {key: map_expressions(item, keep) for key, item in value.items()}
            if is_keywords
            else map_expressions(value, keep)
        )
    tracer.frame = frame
    tracer.stack.append(frame)
    with tracer.nested() as body:
        if isinstance(node, ast.Lambda):
            frame.returns.append(tracer.edge(tracer.visit(node.body, returned)))
        elif not tracer.run(node.body):
            frame.returns.append(tracer.edge())
    tracer.stack.pop()
    tracer.frame = caller
    result = _result(tracer, name, frame, Region((), body))
    return integers.chosen(result) if frame.has_chosen and bindings_in(node).returns > 1 else result


def returned(tracer: Tracer, node: ast.expr) -> Value:
    """A helper's result, with any fault in it at its own line. For one of ours, the caller's line tells more."""
    value = tracer.visit(node)
    is_ours = (tracer.frame.function.__module__ or "").startswith("pykern.")
    return value if is_ours else tracer.evaluated(value, _has_arithmetic_fault)


def _has_arithmetic_fault(value: Expression) -> bool:
    """An access knows its own line."""
    return any(
        type(part) is Operation and can_fault(part.name, part.type, part.exact)
        for part in walk.subexpressions((value,))
    )


def _argument(tracer: Tracer, name: str, copy: bool, value: Expression) -> Expression:
    return value if isinstance(value, (Variable, Field)) and not copy else tracer.temporary(name, value)


def _result(tracer: Tracer, name: str, frame: Frame, region: Region) -> Value:
    edges = frame.returns
    if not edges:
        raise CompileError(f"{name!r} never returns", "End its loop with break or return.")
    if len(edges) == 1 and edges[0].block is region.body:
        tracer.block += region.body
        return edges[0].value
    frame.names.clear()  # they differ by path, so a closure that escapes cannot use them
    if len(edges) == 1:
        with tracer.nested(edges[0].block):
            result = map_expressions(edges[0].value, functools.partial(tracer.temporary, name))
    else:
        result = names.merge_values(tracer, f"{name}_result", edges)
    for edge in edges:
        edge.block.append(Leave((), region))
    tracer.emit(region)
    return result


@takes_views
@implements(operator.call)
def _call_operator(tracer: Tracer, callee: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return call(tracer, callee, list(arguments), keywords)


@takes_views
@implements(map)
def _map(tracer: Tracer, function: Value, *iterables: Value) -> Value:
    function = map_expressions(function, functools.partial(tracer.temporary, "owner"))
    rows = sequences.zipped(tracer, iterables)
    return aliases.Lazy(lambda: (call(tracer, function, list(row), {}) for row in rows.stream(tracer)))


@takes_views
@implements(functools.reduce)
def _reduce(tracer: Tracer, function: Value, iterable: Value, /, *initial: Value) -> Value:
    start, source = map_expressions(initial[:1], tracer.loaded), sequences.kept(tracer, iterable)
    values = (
        operators.reusable(tracer, value)
        for value in itertools.chain(start, sequences.stream(tracer, source))
    )
    if (first := next(values, _UNBOUND)) is _UNBOUND:
        raise CompileError("reduce needs at least one value", "Give an initial value as its third argument.")
    return functools.reduce(
        lambda *pair: operators.reusable(tracer, call(tracer, function, list(pair), {})), values, first
    )


def _operator_function(name: str, tracer: Tracer, left: Value, right: Value, /) -> Value:
    return operators.binary(tracer, name, left, right)


for _operation, _function in operators.BINARY.values():
    FUNCTIONS[_function] = functools.partial(_operator_function, _operation)
FUNCTIONS[operator.neg] = lambda tracer, value: operators.unary(tracer, "neg", value)
