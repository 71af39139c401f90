"""What the code inside a syntax node binds. One walk finds it all, as `ast.walk` would be a fifth of tracing."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any, NamedTuple

_SCOPES = frozenset({ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp})
# These hold no name, and are most of a tree.
_SKIPPED = frozenset({"ctx", "op", "ops", "attr", "type_comment"})
_CONSUMERS = frozenset({"sum", "min", "max", "any", "all", "tuple", "list"})


class Bindings(NamedTuple):
    # The names that it binds in its own scope.
    assigned: tuple[str, ...]
    # Those, and the names whose lanes may be assigned, as in `v.x = 1`.
    changed: tuple[str, ...]
    # Or hands on a generator. Either may read the function's names after it has returned.
    defines_functions: bool
    returns: int


@lru_cache(maxsize=4096)
def bindings_in(root: ast.AST) -> Bindings:
    assigned, owners, defines_functions = [], [], False
    own: list[Any] = []
    nested: list[Any] = []
    _add_children(root, own)
    for nodes in (own, nested):
        for node in nodes:
            kind = node.__class__
            if kind is ast.Name:
                if node.ctx.__class__ is ast.Store and nodes is own:
                    assigned.append(node.id)
            elif kind in _SCOPES:
                defines_functions |= kind in (ast.FunctionDef, ast.Lambda)
                if kind is ast.FunctionDef and nodes is own:
                    assigned.append(node.name)
                _add_children(node, nested)
            elif kind is not ast.Constant and isinstance(node, ast.AST):
                is_part = kind is ast.Attribute or kind is ast.Subscript
                if is_part and node.ctx.__class__ is ast.Store and node.value.__class__ is ast.Name:  # type: ignore[attr-defined]
                    owners.append(node.value.id)  # type: ignore[attr-defined]
                elif kind is ast.Call and ast.GeneratorExp in map(type, node.args):  # type: ignore[attr-defined]
                    defines_functions |= getattr(node.func, "id", "") not in _CONSUMERS  # type: ignore[attr-defined]
                _add_children(node, nodes)
    return Bindings(
        tuple(dict.fromkeys(assigned)),
        tuple(dict.fromkeys(assigned + owners)),
        defines_functions,
        [*map(type, own)].count(ast.Return),
    )


def _add_children(node: ast.AST, nodes: list[Any]) -> None:
    for field in node._fields:
        if field not in _SKIPPED:
            child = getattr(node, field)
            if child.__class__ is list:
                nodes += child
            else:
                nodes.append(child)
