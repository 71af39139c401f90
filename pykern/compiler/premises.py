"""Works out, for a launch, the premises that its code was compiled on."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pykern.ir.nodes import Source
from pykern.ir.terms import FUNCTIONS, range_of

_parsed = lru_cache(1024)(json.loads)


class Open(NamedTuple):
    """An integer that is not known yet: its range, and Python that gives it."""

    low: int
    high: int
    text: str


def failed(premises: str, value_of: Callable[[Source], int]) -> set[int]:
    """The keys of those that do not hold. `premises` is as on `Usage`."""
    return {key for key, margin in _margins(premises, value_of, []) if margin < 0}


def as_python(premises: str, value_of: Callable[[Source], int | Open]) -> tuple[list[str], str]:
    """Statements that call `FUNCTIONS`, and then a test of the premises that an open integer could break."""
    lines: list[str] = []
    margins = [margin for _, margin in _margins(premises, value_of, lines)]
    return lines, " and ".join(
        f"{each.text} >= 0" for each in margins if isinstance(each, Open) and each.low < 0
    )


def _margins(premises: str, value_of: Callable[[Source], Any], lines: list[str]) -> list[tuple[int, Any]]:
    program, margins = _parsed(premises)
    values: list[Any] = []
    for name, *parts in program:
        if name == "source":
            values.append(value_of(Source(*parts)))
            continue
        operands = [_sum(part, values) for part in parts]
        if Open not in map(type, operands):
            values.append(FUNCTIONS[name](*operands))
            continue
        opened = [each if isinstance(each, Open) else Open(each, each, str(each)) for each in operands]
        low, high = range_of(name, [each[:2] for each in opened])
        values.append(low if low == high else Open(low, high, f"term{len(values)}"))
        lines += [f"term{len(values) - 1} = {name}({', '.join(each.text for each in opened)})"] * (low < high)
    return [(key, _sum(margin, values)) for key, margin in margins]


def _sum(parts: Sequence[int], values: list[Any]) -> Any:
    total, low, high, text = parts[0], 0, 0, ""
    for at in range(1, len(parts), 2):
        value, factor = values[parts[at]], parts[at + 1]
        if type(value) is Open:
            least, most = sorted((factor * value.low, factor * value.high))
            low, high = low + least, high + most
            text += f" {'+' if factor > 0 else '-'} {f'{abs(factor)} * ' * (abs(factor) > 1)}{value.text}"
        else:
            total += factor * value
    return Open(total + low, total + high, f"{total}{text}") if text else total
