"""Refuses the uses of a list or an iterator that would show it to be a tuple here."""

from __future__ import annotations

import ast
from collections import defaultdict
from functools import lru_cache

from pykern.errors import CompileError
from pykern.frontend.tracer import Frame, Tracer

_LOOPS = (ast.For, ast.While)
_REPEATING = (*_LOOPS, ast.ListComp, ast.GeneratorExp, ast.Lambda, ast.FunctionDef)
# These keep no reference to their argument.
_CONSUMERS = {"len", "sum", "min", "max", "any", "all", "tuple", "list", "prod"}


class Once(tuple[object, ...]):
    """What Python would give as an iterator, which can be read only once."""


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

    def may_keep(self, read: ast.Name) -> bool:
        parent = self.parents[read]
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
        uses.may_keep(read) and (read.lineno <= node.lineno or loops & uses.around(read, _LOOPS))
        for read in uses.reads[name]
    )
    if is_kept or not all(map(_is_new, values)):
        operator = "+" if isinstance(node.op, ast.Add) else "*"
        raise CompileError(
            f"{name!r} may be a list that has another name, and a list cannot be changed in a kernel",
            f"Write {name} = {name} {operator} ... to make a new one, or use pk.private_array.",
        )


def is_reversed(node: ast.expr) -> bool:
    return _called(node) == "reversed"


def refuse_second_reading(frame: Frame, name: str) -> None:
    """For a name that holds an iterator."""
    uses = _uses(frame.node)
    reads, bindings = uses.reads[name], uses.bindings[name]
    renewed = set[ast.AST]().union(*(uses.around(binding, _REPEATING) for binding in bindings))
    if len(reads) > len(bindings) or any(uses.around(read, _REPEATING) - renewed for read in reads):
        raise CompileError(
            f"{name!r} is an iterator, which Python would find empty the second time that it is read",
            "Make it a tuple with tuple(...), or write the call where it is used.",
        )


def consume(tracer: Tracer) -> None:
    """A `Once` is being read, which may have come through the parameters of any call that is under way."""
    for frame in tracer.stack[1:]:
        if Once in map(type, frame.names.values()):
            for name, value in frame.names.items():
                if type(value) is Once:
                    refuse_second_reading(frame, name)
