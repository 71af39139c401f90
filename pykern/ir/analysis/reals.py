"""The ranges that a driver's compiler might find for a float, if it leaves NaN aside.

They come from running each operation's own meaning on a few points, so every operation has them. Sampling can
only make a range too narrow, which is the safe side for a pass that must foresee what the driver will fold.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pykern.ir import walk
from pykern.ir.nodes import Assign, Block, Constant, Expression, If, Load, Operation, Swizzle
from pykern.ir.operations import evaluate
from pykern.ir.types import float64


class Range(NamedTuple):
    low: float
    high: float
    may_be_nan: bool


# The ranges that conditions give to values, by their numbers.
Facts = dict[int, tuple[float, float]]

# Which operand a comparison says is the larger.
LARGER = {"gt": 0, "ge": 0, "lt": 1, "le": 1}
_ANYTHING = Range(-math.inf, math.inf, True)
# Past this depth nothing is known, so a value counts as being at either end.
_DEEPEST, _UNFOLLOWED = 100, [Range(-math.inf, -math.inf, True), Range(math.inf, math.inf, True)]
_MOST_RANGES = 6
_TURNING_POINTS = (0.0, 1.0, -1.0, math.pi / 2, -math.pi / 2, math.pi, -math.pi)


def sides(test: Expression) -> tuple[Expression, Expression] | None:
    """The larger and the smaller, if `test` orders two floats."""
    if type(test) is Operation and test.name in LARGER and test.operands[0].type.is_float:
        return test.operands[LARGER[test.name]], test.operands[1 - LARGER[test.name]]
    return None


class Reals:
    """A value has a range for each way that it can come about, as a compiler may follow each path by itself."""

    def __init__(self, body: Block) -> None:
        # A variable's values, each with the conditions under which it is assigned.
        self._values: dict[Expression, list[tuple[Expression, list[tuple[Expression, bool]]]]] = defaultdict(
            list
        )
        self._ranges: dict[Expression, list[Range]] = {}
        self._numbers: dict[object, int] = {}
        self._depth = 0
        self._collect(body, [])

    def _collect(self, block: Block, conditions: list[tuple[Expression, bool]]) -> None:
        for statement in block:
            if type(statement) is Assign:
                self._values[statement.target].append((statement.operands[0], conditions))
            for at, inner in enumerate(statement.blocks):
                is_branch = isinstance(statement, If)
                self._collect(
                    inner, [*conditions, (statement.operands[0], at == 0)] if is_branch else conditions
                )
                # What one arm assigns keeps its value on the other, as in `if x < 1: x = 1`.
                for side in (sides(statement.operands[0]) or ()) if is_branch else ():
                    if side in walk.assigned_in(inner):
                        self._values[side].append((side, [(statement.operands[0], at == 1)]))

    def test_of(self, condition: Expression, holds: bool) -> tuple[Expression, bool]:
        """`condition` without the names and negations round it, and whether that then holds."""
        for _ in range(_DEEPEST):
            if len(values := self._values.get(condition, [])) == 1:
                condition = values[0][0]
            elif isinstance(condition, Operation) and condition.name == "not":
                condition, holds = condition.operands[0], not holds
            else:
                break
        return condition, holds

    def number(self, value: Expression, depth: int = 8) -> int:
        """Equal for values that a compiler may find to be the same."""
        if value not in self._numbers:
            key: object = value
            operands = value.operands
            if depth and len(values := self._values.get(value, [])) == 1:
                return self.number(values[0][0], depth - 1)
            if isinstance(value, Constant):
                key = "constant", value.value
            elif depth and isinstance(value, Operation | Load | Swizzle):
                what = (
                    getattr(value, "name", None)
                    or getattr(value, "buffer", None)
                    or getattr(value, "lanes", None)
                )
                key = what, *sorted(self.number(operand, depth - 1) for operand in operands)
            elif not operands:
                key = walk.structure(value)
            self._numbers[value] = self._numbers.setdefault(key, len(self._numbers))
        return self._numbers[value]

    def given(self, facts: Facts, condition: Expression, holds: bool) -> Facts:
        """`facts`, and what follows where `condition` is `holds`."""
        test, holds = self.test_of(condition, holds)
        if not (pair := sides(test)):
            return facts
        larger, smaller = pair if holds else pair[::-1]
        facts = facts.copy()
        least = min(item.low for item in self.ranges(smaller, {}))
        most = max(item.high for item in self.ranges(larger, {}))
        for value, (low, high) in ((larger, (least, math.inf)), (smaller, (-math.inf, most))):
            old = facts.get(self.number(value), _ANYTHING)
            facts[self.number(value)] = max(low, old[0]), min(high, old[1])
        return facts

    def ranges(self, value: Expression, facts: Facts) -> list[Range]:
        if isinstance(value, Constant):
            return [Range(value.value, value.value, False)]
        if self._depth > _DEEPEST:
            return _UNFOLLOWED
        self._depth += 1
        found = self._unconditional(value, facts) or [_ANYTHING]
        self._depth -= 1
        if facts and (limits := facts.get(self.number(value))):
            clipped = [Range(max(low, limits[0]), min(high, limits[1]), nan) for low, high, nan in found]
            return [item for item in clipped if item.low <= item.high] or found
        return found

    def _unconditional(self, value: Expression, facts: Facts) -> list[Range]:
        if value in self._values:
            if value not in self._ranges:
                # A value that a loop carries sees those that are assigned before it.
                self._ranges[value] = []
                for assigned, conditions in self._values[value]:
                    known: Facts = {}
                    for condition in conditions:
                        known = self.given(known, *condition)
                    self._ranges[value] = _fewest([*self._ranges[value], *self.ranges(assigned, known)])
            return self._ranges[value]
        if isinstance(value, Swizzle):
            return self.ranges(value.operands[0], facts)
        if not isinstance(value, Operation):
            return []
        name, operands = value.name, value.operands
        if name in ("select", "where"):
            arms = zip(operands[1:], (True, False))
            return _fewest(
                r for arm, holds in arms for r in self.ranges(arm, self.given(facts, operands[0], holds))
            )
        if not operands[0].type.is_float:
            return (
                [Range(operands[0].type.minimum, operands[0].type.maximum, False)] if name == "cast" else []
            )
        if name in ("cast", "vector"):
            return _fewest(item for operand in operands for item in self.ranges(operand, facts))
        if name in ("mul", "dot", "fma"):
            product = self._product(operands[0], operands[1], facts)
            return _applied("add", product, self.ranges(operands[2], facts)) if name == "fma" else product
        last = self.ranges(operands[-1], facts)
        if name in ("add", "sub") and last == [_ANYTHING]:  # spares following a long sum back
            return last
        return _applied(name, *(self.ranges(operand, facts) for operand in operands[:-1]), last)

    def _product(self, left: Expression, right: Expression, facts: Facts) -> list[Range]:
        factors = self.ranges(left, facts), self.ranges(right, facts)
        (first, is_negated), (second, is_negated_too) = self._unsigned(left), self._unsigned(right)
        if self.number(first) != self.number(second):
            return _applied("mul", *factors)
        # Both factors came about in the same way, so no range is paired with another.
        square = _fewest(_sampled("mul", size, size) for size in _applied("abs", factors[0]))
        return _applied("neg", square) if is_negated != is_negated_too else square

    def _unsigned(self, value: Expression) -> tuple[Expression, bool]:
        inner = self.test_of(value, True)[0]
        is_negated = isinstance(inner, Operation) and inner.name == "neg"
        return inner.operands[0] if is_negated else value, is_negated


def _fewest(ranges: Iterable[Range]) -> list[Range]:
    """The narrowest, as those decide the most comparisons."""
    found = list(dict.fromkeys(ranges))
    if len(found) <= _MOST_RANGES:
        return found
    return sorted(found, key=lambda item: (not item.may_be_nan, np.nan_to_num(item.high - item.low)))[
        :_MOST_RANGES
    ]


def _applied(name: str, *operands: list[Range]) -> list[Range]:
    return _fewest(_sampled(name, *ranges) for ranges in itertools.product(*operands))


@lru_cache(4096)
def _sampled(name: str, *operands: Range) -> Range:
    points = [
        [low, high, *(point for point in _TURNING_POINTS if low < point < high)] for low, high, _ in operands
    ]
    with np.errstate(all="ignore"):
        results = evaluate(name, float64, *np.array(list(itertools.product(*points)), np.float64).T)
    numbers = results[~np.isnan(results)].tolist() or [-math.inf, math.inf]
    return Range(
        min(numbers), max(numbers), bool(np.isnan(results).any()) or any(item[2] for item in operands)
    )
