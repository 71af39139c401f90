"""Looks for a fault before a launch runs, by working out the checks of the work items at the grid's corners."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pykern.compiler.arguments import Triple
from pykern.compiler.races import item_name, user_ids
from pykern.errors import CheckError
from pykern.ir.nodes import Kernel, Source
from pykern.ir.operations import evaluate
from pykern.ir.types import BY_NAME

# Loops in loops double the trips that are tried.
_MOST_STEPS = 2000


class Witness(NamedTuple):
    # Its position in `Kernel.tried`.
    check: int
    item: Triple
    details: tuple[int, ...]


def find_fault(
    trials: str, grid: Triple, group: Sequence[int] | None, value_of: Callable[[Source], int]
) -> Witness | None:
    """`trials` is as `transforms/checks/trials.py` writes it."""
    values, steps = json.loads(trials)
    with np.errstate(all="ignore"):
        for ids in itertools.product(*(sorted({0, length - 1}) for length in grid)):
            item = _Item(values, ids, grid, group, value_of)  # type: ignore[arg-type]
            item.run(steps)
            if item.witness:
                return item.witness
    return None


def explained(witness: Witness, kernel: Kernel, grid: Triple) -> CheckError:
    check = kernel.tried[witness.check]
    deed = check.message.format(*witness.details)
    return CheckError(f"work item {item_name(witness.item, grid)} {deed}", "Nothing has run.", check.span)


class _Item:
    def __init__(
        self,
        values: list[Any],
        ids: Triple,
        grid: Triple,
        group: Sequence[int] | None,
        value_of: Callable[[Source], int],
    ) -> None:
        self._ids = user_ids(ids, grid, group)
        self._values, self._value_of = values, value_of
        self._counters: dict[int, int] = {}
        self._known: dict[int, int] = {}
        self._steps = 0
        self.witness: Witness | None = None

    def run(self, steps: list[Any]) -> bool:
        """Whether it is sure to reach their end."""
        for kind, *parts in steps:
            self._steps += 1
            if kind == "skip" or self.witness or self._steps > _MOST_STEPS:
                return False
            if kind == "check" and not self._value(parts[1]):
                self.witness = Witness(parts[0], self._ids["global_id"], tuple(map(self._value, parts[2:])))
            elif kind == "if" and not self.run(parts[1] if self._value(parts[0]) else parts[2]):
                return False
            elif kind == "for":
                self._loop(*parts)
        return True

    def _loop(
        self, counter: int, start: int, stop: int, step: int, reaches_last: bool, body: list[Any]
    ) -> None:
        trips = range(self._value(start), self._value(stop), self._value(step) or 1)
        for value in dict.fromkeys([*trips[:1], *trips[-1:]] if reaches_last else trips[:1]):
            self._counters[counter] = value
            self._known = self._counters.copy()
            self.run(body)

    def _value(self, place: int) -> int:
        if place not in self._known:
            kind, *parts = self._values[place]
            if kind == "constant":
                result = parts[0]
            elif kind == "source":
                result = self._value_of(Source(*parts))
            elif kind == "operation":
                result = self._operation(*parts)
            else:
                result = self._ids[kind][parts[0]]
            self._known[place] = result
        return self._known[place]

    def _operation(self, name: str, type: str, operand_type: str, *places: int) -> int:
        operands = [np.array([self._value(place)], BY_NAME[operand_type].dtype) for place in places]
        return int(evaluate(name, BY_NAME[type], *operands)[0])
