"""Refuses the uses of a list or an iterator that would show it to be a tuple here."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

from pykern.errors import CompileError
from pykern.frontend.tracer import Frame, Tracer
from pykern.frontend.values import Special, Value

_LOOPS = (ast.For, ast.While)
# These keep no reference to their argument.
_CONSUMERS = {"len", "sum", "min", "max", "any", "all", "tuple", "list", "prod", "print"}
# These keep it for as long as their result is kept.
_WRAPPERS = {"zip", "enumerate", "reversed", "unroll", "map"}
# What a name holds, in the order in which one prevails where paths meet.
_OTHER, _UNREAD, _READ = range(3)


class Iterating:
    """Marks what Python would give as an iterator, which can be read only once."""


class Once(Iterating, tuple[object, ...]):
    def __bool__(self) -> bool:
        return True


class Lazy(Iterating, Special):
    """A `map` or a generator, whose items are traced only as they are read."""

    description = "an iterator"
    remedy = "Make it a tuple with tuple(...)."

    def __init__(self, start: Callable[[], Iterator[Value]]) -> None:
        # A loop's body is traced more than once, so each reading starts afresh.
        self._start = start

    def stream(self, tracer: Tracer) -> Iterator[Value]:
        consume(tracer)
        return self._start()

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        return tuple(tracer.in_order(self.stream(tracer)))


def is_iterator(tracer: Tracer, value: Value) -> bool:
    return isinstance(value, Iterating) or (type(value) is range and id(value) in tracer.reversed_ranges)


class _Uses:
    """Where a function binds and reads each name."""

    def __init__(self, function: ast.AST) -> None:
        self.parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
        self.bindings: dict[str, list[ast.Name | ast.arg]] = defaultdict(list)
        self.reads: dict[str, list[ast.Name]] = defaultdict(list)
        self.makes_lists = False
        for node in self.parents:
            if isinstance(node, ast.Name):
                (self.reads if isinstance(node.ctx, ast.Load) else self.bindings)[node.id].append(node)
            elif isinstance(node, ast.arg):
                self.bindings[node.arg].append(node)
            is_display = isinstance(node, ast.List) and isinstance(node.ctx, ast.Load)
            is_rest = isinstance(node, ast.Starred) and isinstance(node.ctx, ast.Store)
            self.makes_lists |= (
                is_display or is_rest or isinstance(node, ast.ListComp) or _called(node) == "list"
            )

    def around(self, node: ast.AST, kinds: tuple[type, ...]) -> set[ast.AST]:
        """The loops, or the like, that may evaluate `node` many times."""
        found, is_iterable = set(), False
        while parent := self.parents.get(node):
            is_iterable = is_iterable or (
                isinstance(parent, ast.For | ast.comprehension) and parent.iter is node
            )
            if isinstance(parent, ast.ListComp | ast.GeneratorExp):
                is_iterable = is_iterable and node is parent.generators[0]
            if isinstance(parent, kinds) and not is_iterable:
                found.add(parent)
            node, is_iterable = parent, is_iterable and isinstance(parent, ast.comprehension)
        return found

    def value_of(self, binding: ast.AST) -> ast.AST | None:
        """What a plain assignment to this name alone gives it."""
        parent = self.parents[binding]
        is_alone = isinstance(parent, ast.AnnAssign) or (
            isinstance(parent, ast.Assign) and not parent.targets[1:]
        )
        return parent.value if is_alone else None  # type: ignore[attr-defined]

    def may_keep(self, read: ast.AST, change: ast.AST) -> bool:
        """Whether what `read` gives may still be held at `change`."""
        parent = self.parents[read]
        if isinstance(parent, ast.For):
            return parent in self.around(change, _LOOPS)
        if _called(parent) in _WRAPPERS:
            return self.may_keep(parent, change)
        if isinstance(parent, ast.Assign):
            return not all(isinstance(target, ast.Tuple | ast.List) for target in parent.targets)
        passing = (ast.Subscript, ast.BinOp, ast.Compare, ast.Starred, ast.Return, ast.comprehension)
        tests = (ast.AugAssign, ast.If, ast.While, ast.UnaryOp)
        return not isinstance(parent, (*passing, *tests)) and _called(parent) not in _CONSUMERS


_uses = lru_cache(maxsize=256)(_Uses)


def _called(node: ast.AST | None) -> str | None:
    return (
        getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if isinstance(node, ast.Call)
        else None
    )


def _is_new(value: ast.AST | None) -> bool:
    is_slice = isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Slice)
    displays = (ast.List, ast.ListComp, ast.Tuple, ast.BinOp)
    return is_slice or isinstance(value, displays) or _called(value) in ("list", "tuple")


def refuse_shared_list(tracer: Tracer, node: ast.AugAssign, name: str) -> None:
    """Python's `+=` and `*=` change a list in place, for every name that it has."""
    uses = _uses(tracer.frame.node)
    bindings = [item for item in uses.bindings[name] if not isinstance(uses.parents[item], ast.AugAssign)]
    values = [uses.value_of(binding) for binding in bindings]
    if all(isinstance(value, ast.Tuple) or _called(value) == "tuple" for value in values):
        return
    if not tracer.dependencies.has_lists and not any(
        _uses(item).makes_lists for item in tracer.definitions.values()
    ):
        return
    # A read further down still comes first, if a loop brings the same list round again.
    renewing = {uses.parents[uses.parents[item]] for item in bindings if item.lineno < node.lineno}
    loops = uses.around(node, _LOOPS) - renewing
    is_kept = any(
        uses.may_keep(read, node) and (read.lineno <= node.lineno or loops & uses.around(read, _LOOPS))
        for read in uses.reads[name]
    )
    if is_kept or not all(map(_is_new, values)):
        operator = "+" if isinstance(node.op, ast.Add) else "*"
        raise CompileError(
            f"{name!r} may be a list that has another name, and a list cannot be changed in a kernel",
            f"Write {name} = {name} {operator} ... to make a new one, or use pk.private_array.",
        )


def refuse_unlike_sequences(tracer: Tracer, nodes: tuple[ast.expr, ast.expr], *values: Value) -> None:
    """To Python a list equals no tuple, and an iterator equals neither."""
    uses = _uses(tracer.frame.node)

    def kinds(node: ast.AST | None) -> set[str | None]:
        if isinstance(node, ast.Name):
            return {_kind(uses.value_of(binding)) for binding in uses.bindings[node.id]}
        return {_kind(node)}

    if Once in map(type, values) or {"list", "tuple"} <= kinds(nodes[0]) | kinds(nodes[1]):
        raise CompileError(
            "this compares a tuple with a list or an iterator, which Python never finds equal",
            "Make both tuples, with tuple(...).",
        )


def _kind(node: ast.AST | None) -> str | None:
    if isinstance(node, ast.Tuple) or (isinstance(node, ast.Attribute) and node.attr == "shape"):
        return "tuple"
    return "list" if isinstance(node, (ast.List, ast.ListComp)) else _called(node)


class _Readings:
    """Follows a name along each path. Every binding is taken for an iterator, unless it is plainly none."""

    def __init__(self, function: ast.AST, name: str) -> None:
        self._uses = uses = _uses(function)
        self._reads, self._bindings = set(uses.reads[name]), set(uses.bindings[name])
        # The state at the jumps out of the current trip of a loop.
        self._at_jumps = _OTHER
        self.has_second = False
        self._follow(_OTHER, *ast.iter_child_nodes(function))

    def _follow(self, state: int, *nodes: ast.AST) -> int:
        for node in nodes:
            state = self._step(state, node)
        return state

    def _repeat(self, state: int, *nodes: ast.AST) -> int:
        outer, self._at_jumps = self._at_jumps, _OTHER
        while (after := max(self._follow(state, *nodes), self._at_jumps)) > state:
            state = after
        self._at_jumps = outer
        return state

    def _step(self, state: int, node: ast.AST) -> int:
        if node in self._reads:
            self.has_second |= state == _READ
            return state and _READ
        if node in self._bindings:
            value = self._uses.value_of(node)
            return _OTHER if _is_new(value) or isinstance(value, ast.Constant) else _UNREAD
        match node:
            case ast.If(test, body, orelse):
                state = self._step(state, test)
                return max(self._follow(state, *body), self._follow(state, *orelse))
            case ast.IfExp(test, if_true, if_false):
                state = self._step(state, test)
                return max(self._step(state, if_true), self._step(state, if_false))
            case ast.For(target, iterable, body):
                return self._repeat(self._step(state, iterable), target, *body)
            case ast.While(test, body):
                return self._repeat(state, test, *body)
            case ast.Break() | ast.Continue():
                self._at_jumps = max(self._at_jumps, state)
                return _OTHER
            case ast.Assign(targets, value):
                return self._follow(state, value, *targets)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value:
                return self._follow(state, value, target)
            case ast.ListComp(item, [first, *rest]) | ast.GeneratorExp(item, [first, *rest]):
                state = self._step(state, first.iter)
                if any(clause.target in self._bindings for clause in (first, *rest)):
                    return state
                return self._repeat(state, *first.ifs, *rest, item)
            case ast.Lambda() | ast.FunctionDef():
                # It may be called any number of times.
                inside = set(ast.walk(node))
                self.has_second |= bool(inside & self._reads) and not inside & self._bindings
                return state
        state = self._follow(state, *ast.iter_child_nodes(node))
        return _OTHER if isinstance(node, ast.Return) else state


_readings = lru_cache(maxsize=256)(_Readings)


def refuse_second_reading(frame: Frame, name: str) -> None:
    """For a name that holds an iterator."""
    if _readings(frame.node, name).has_second:
        raise CompileError(
            f"{name!r} is an iterator, which Python would find empty the second time that it is read",
            "Make it a tuple with tuple(...), or write the call where it is used.",
        )


def consume(tracer: Tracer) -> None:
    """An iterator is being read, which may have come through the parameters of any call that is under way."""
    for frame in tracer.stack[1:]:
        for name, value in frame.names.items():
            if is_iterator(tracer, value):
                refuse_second_reading(frame, name)
