"""Keeps tiles of `int`s in 32 bits where that is safe.

The general pass comes after tiles are lowered. By then it is too late for what lies in local memory or in a matrix unit.
"""

from __future__ import annotations

from functools import reduce

from pykern.ir import build, walk
from pykern.ir.analysis import intervals
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.intervals import Interval
from pykern.ir.nodes import Assert, Assign, Block, Constant, Expression, For, Kernel, Statement, Variable
from pykern.ir.tile_nodes import AlongRows, TileCombine, TileDot, TileIndex, TileReduce, Viewed
from pykern.ir.types import int32, int64


def narrow_running_products(kernel: Kernel, may_assume: bool) -> None:
    """`total += a @ b` of bytes sums in int32 for the whole of a loop that is short enough, and is added on after it.

    With `may_assume`, the loop's length may be a premise of the launch.
    """
    for block in walk.blocks(kernel.body):
        for loop in walk.only(block, For):
            for total, dots in _running_products(loop).items():
                start, stop, step = loop.operands
                assert isinstance(step, Constant)
                longest = int32.maximum // sum(_largest_sum(dot) for dot, _ in dots) * step.value
                is_short = build.apply("le", build.apply("sub", stop, start), longest)
                if is_short.operands and may_assume:
                    block.insert(block.index(loop), Assert((is_short,), "", is_premise=True, span=loop.span))
                elif not build.is_constant(is_short, True):
                    continue
                _sum_apart(block, loop, total, dots)


def _running_products(loop: For) -> dict[Variable, list[tuple[TileDot, Assign]]]:
    """The totals that the loop only adds products of bytes to, with each product and the copy that follows it."""
    found: dict[Variable, list[tuple[TileDot, Assign]]] = {}
    if not (isinstance(step := loop.operands[2], Constant) and 0 < step.value <= int32.maximum):
        return found
    for dot, copy in zip(loop.body, loop.body[1:]):
        if (
            isinstance(dot, TileDot)
            and isinstance(copy, Assign)
            and all(factor.type.is_integer and factor.type.size == 1 for factor in dot.operands[:2])
            and (copy.operands[0], copy.target, int64) == (dot.target, dot.operands[2], dot.target.type)
        ):
            found.setdefault(copy.target, []).append((dot, copy))
    if not found:
        return found
    inside = Definitions(loop.body)
    return {
        total: dots
        for total, dots in found.items()
        if len(inside.of[total]) == len(dots) == _reads(inside, total)
        and all(_reads(inside, dot.target) == 1 for dot, _ in dots)
    }


def _reads(inside: Definitions, variable: Variable) -> int:
    return sum(walk.subexpressions(user.operands).count(variable) for user in set(inside.uses[variable]))


def _largest_sum(dot: TileDot) -> int:
    left, right = (max(factor.type.maximum, -factor.type.minimum) for factor in dot.operands[:2])
    return left * right * dot.depth


def _sum_apart(block: Block, loop: For, total: Variable, dots: list[tuple[TileDot, Assign]]) -> None:
    part = build.variable(total.name, int32)
    for dot, copy in dots:
        dot.operands, dot.target = (*dot.operands[:2], part), build.variable(dot.target.name, int32)
        copy.operands, copy.target = (dot.target,), part
    at, added = block.index(loop), build.apply("add", total, build.cast(part, int64))
    block[at : at + 1] = [
        Assign((build.constant(0, int32),), part, span=loop.span),
        loop,
        Assign((added,), total, span=dots[0][0].span),
    ]


def narrow_selections(kernel: Kernel) -> None:
    """Sorts, slices, gathers and extremes of small integers, such as those that come from `arange`."""
    if not any(_selects(item) and item.target.type is int64 for item in walk.statements(kernel.body)):  # type: ignore[attr-defined]
        return
    ranges, widened = _Ranges(kernel), dict[Expression, Expression]()
    small = [
        item
        for item in ranges.definitions.statements
        if isinstance(item, AlongRows) and item.target.type is int64 and ranges.of(item.target).fits(int32)
    ]
    for item in small:
        old, item.target = item.target, build.variable(item.target.name, int32)
        item.operands = build.cast(item.operands[0], int32), *item.operands[1:]
        widened[old] = build.cast(item.target, int64)
    for statement in ranges.definitions.statements if widened else ():
        statement.operands = tuple([walk.substituted(operand, widened) for operand in statement.operands])


def _selects(statement: Statement) -> bool:
    """Whether its result is made of elements of its first operand."""
    is_sum = isinstance(statement, TileReduce) and statement.name == "sum"
    return isinstance(statement, AlongRows) and not (is_sum or isinstance(statement, TileCombine))


class _Ranges:
    """What holds of an integer on every path and in every launch."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.definitions = kernel, Definitions(kernel.body)
        self._known: dict[Expression, Interval] = {}
        for variable in self.definitions.of:  # in order, which keeps the recursion shallow
            self.of(variable)

    def of(self, value: Expression) -> Interval:
        if value.type.is_float:
            return intervals.whole(int64)
        if value not in self._known:
            self._known[value] = intervals.whole(value.type)  # for a variable that depends on itself
            self._known[value] = self._new(value).wrapped(value.type)
        return self._known[value]

    def _new(self, value: Expression) -> Interval:
        if isinstance(value, TileIndex):
            return Interval(0, value.length - 1)
        if isinstance(value, Viewed):
            return self.of(value.operands[0])
        if value.operands:
            return intervals.of_node(value, [*map(self.of, value.operands)])
        if not isinstance(value, Variable):
            return intervals.of_leaf(self.kernel, value)
        whole = intervals.whole(value.type)
        given = [
            self.of(operands[0]) if isinstance(statement, Assign) or _selects(statement) else whole
            for statement, operands in self.definitions.of.get(value, ())
        ]
        return reduce(Interval.union, given) if given else whole
