"""Shortens a failing kernel."""

import ast

from tests.fuzz.cases import evaluate
from tests.fuzz.checking import check
from tests.fuzz.oracle import Reference


def _smaller(tree):
    """Changes `tree` in one way after another. Sending True keeps a change."""
    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            for position in reversed(range(len(children))):
                child = children[position]
                if isinstance(child, ast.stmt):
                    options = [
                        [],
                        *(getattr(child, name) for name in ("body", "orelse") if hasattr(child, name)),
                    ]
                elif isinstance(child, ast.expr) and not isinstance(getattr(child, "ctx", None), ast.Store):
                    options = [[part] for part in ast.iter_child_nodes(child) if isinstance(part, ast.expr)]
                else:
                    continue
                for option in options:
                    changed = children[:position] + option + children[position + 1 :]
                    setattr(node, field, changed if isinstance(value, list) else changed[0])
                    if (yield):
                        children = changed
                        break
                    setattr(node, field, children if isinstance(value, list) else children[0])


def reduce(problem, device):
    """A problem of the same kind, in a shorter kernel."""
    case, [launch] = problem.case, problem.case.launches
    tree, kind = ast.parse(case.text), problem.message.partition(":")[0]
    changes, kept = _smaller(tree), None
    while True:
        try:
            changes.send(kept)
        except StopIteration:
            return problem
        try:
            text = ast.unparse(tree)
            launches = [evaluate(Reference(text, case.options.group), launch.grid, launch.arguments)]
            found = check(case._replace(text=text, launches=launches), device)
        except Exception:
            found = None
        if kept := bool(found) and found.message.partition(":")[0] == kind:
            problem = found
