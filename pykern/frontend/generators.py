"""`sum(f(k) for k in range(n))` and its kin, where the length is known only at run time. Each becomes a loop."""

from __future__ import annotations

import ast
import math
from functools import lru_cache
from typing import Any

Comprehension = ast.GeneratorExp | ast.ListComp

_EXTREME = (
    "best_, found_ = 0, False",
    "best_, found_ = (element_ if not found_ or element_ {} best_ else best_), True",
    "assert found_, 'an empty sequence has no smallest or largest item'; return best_",
)
# For each function: what comes before the loop, in it, and after it.
_STEPS: dict[Any, tuple[str, ...]] = {
    sum: ("total_ = 0", "total_ = total_ + element_", "return total_"),
    math.prod: ("total_ = 1", "total_ = total_ * element_", "return total_"),
    min: tuple(step.format("<") for step in _EXTREME),
    max: tuple(step.format(">") for step in _EXTREME),
    any: ("found_ = False", "if element_: found_ = True", "return found_"),
    all: ("holds_ = True", "if not element_: holds_ = False", "return holds_"),
}
# A generator stops there, and a list has been computed whole.
_EARLY: dict[Any, str] = {any: "if element_: return True", all: "if not element_: return False"}


def _private(name: str) -> str:
    """No name of the user's has a space. A parameter's cannot either, but the parser leaves none with a wide "_"."""
    return name.replace("_", "\N{FULLWIDTH LOW LINE}" if name == "items_" else " ")


@lru_cache(maxsize=1024)
def as_function(callee: Any, node: Comprehension) -> ast.FunctionDef:
    """A function that takes the comprehension's first sequence, and gives what `callee` would."""

    def parsed(text: str) -> Any:
        tree = ast.parse(text)
        for part in ast.walk(tree):
            ast.copy_location(part, node)
            if isinstance(part, ast.Name):
                part.id = _private(part.id)
            elif isinstance(part, ast.arg):
                part.arg = _private(part.arg)
        return tree.body

    before, step, after = _STEPS[callee]
    body = parsed(f"element_ = 0\n{_EARLY.get(callee, step) if isinstance(node, ast.GeneratorExp) else step}")
    body[0].value = node.elt
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), node)]
        sequence = parsed("items_")[0].value if clause is node.generators[0] else clause.iter
        body = [ast.copy_location(ast.For(clause.target, sequence, body, []), node)]
    function = parsed(f"def {callee.__name__}(items_): {before}")[0]
    function.body += [*body, *parsed(after)]
    return function
