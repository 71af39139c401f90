"""Works out, for a launch, the premises that its code was compiled on."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from pykern.ir.nodes import Source
from pykern.ir.terms import FUNCTIONS

# A number, or Python that gives one.
Value = int | str

_parsed = lru_cache(1024)(json.loads)


def failed(premises: str, value_of: Callable[[Source], int]) -> set[int]:
    """The keys of those that do not hold. `premises` is as on `Usage`."""
    return {key for key, margin in _margins(premises, value_of, []) if margin < 0}  # type: ignore[operator]


def as_python(premises: str, value_of: Callable[[Source], Value]) -> tuple[list[str], str]:
    """Statements, and then a test that the premises which depend on text still hold. They call `FUNCTIONS`."""
    lines: list[str] = []
    margins = [margin for _, margin in _margins(premises, value_of, lines)]
    return lines, " and ".join(f"{margin} >= 0" for margin in margins if isinstance(margin, str))


def _margins(premises: str, value_of: Callable[[Source], Value], lines: list[str]) -> list[tuple[int, Value]]:
    program, margins = _parsed(premises)
    values: list[Any] = []
    for name, *parts in program:
        if name == "source":
            values.append(value_of(Source(*parts)))
            continue
        operands = [_sum(part, values) for part in parts]
        if str in map(type, operands):
            lines.append(f"term{len(values)} = {name}({', '.join(map(str, operands))})")
            values.append(f"term{len(values)}")
        else:
            values.append(FUNCTIONS[name](*operands))
    return [(key, _sum(margin, values)) for key, margin in margins]


def _sum(parts: Sequence[int], values: list[Any]) -> Value:
    total, text = parts[0], ""
    for at in range(1, len(parts), 2):
        value, factor = values[parts[at]], parts[at + 1]
        if type(value) is str:
            text += f" {'+' if factor > 0 else '-'} {f'{abs(factor)} * ' * (abs(factor) > 1)}{value}"
        else:
            total += factor * value
    return f"{total}{text}" if text else total
