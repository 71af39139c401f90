"""Where the statements go that must run before the present one, and how an `int` is held."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from pykern.errors import Span
from pykern.ir import build, walk
from pykern.ir.analysis.paths import Path
from pykern.ir.nodes import Assign, Block, Check, Constant, Expression, Kernel, Operation, Parameter, WorkItem
from pykern.ir.signature import Checked
from pykern.ir.types import Type, bool_, int32, int64
from pykern.transforms.checks.premises import Premises, Side, within

_NARROW = within(int32)


class Writer:
    """Questions are asked of expressions as they were traced. What is rewritten from an int64 may be an int32."""

    def __init__(self, kernel: Kernel, premises: Premises, checked: Checked, stops: bool) -> None:
        self.index, self.premises, self.stops = kernel.index, premises, stops
        self.is_checked, self.checks_indices = bool(checked), checked is True
        self.out: Block = []
        self.path = Path()
        self.span: Span | None = None
        self.checks, self.has_left_ssa = 0, False
        self.narrowed: dict[Any, Any] = {}
        # Where a work item goes on after a fault: that it has had none.
        self.sound = build.variable("sound", bool_)
        # And what it goes on with, in place of each integer that may not fit.
        self.stand_ins: set[Expression] = set()

    def holds(self, value: Expression, *sides: Side, before_wrapping: bool = False) -> bool:
        return self.premises.holds(value, self.path, *sides, before_wrapping=before_wrapping)

    def plainly(self, value: Expression, side: Side) -> bool:
        """`holds` with no search, for what a later pass can prove as well."""
        return self.premises.holds(value, None, side)

    def fits_32_bits(self, value: Expression, before_wrapping: bool = False) -> bool:
        # In a launch of huge arrays most guesses would be wrong.
        return self.premises.holds(
            value, self.path, *_NARROW, before_wrapping=before_wrapping, may_assume=self.index is int32
        )

    def leaf(self, leaf: Expression) -> Expression:
        """A constant, variable, parameter or id, as it is held."""
        if leaf.type.scalar is not int64:
            return leaf
        if leaf not in self.narrowed:
            if isinstance(leaf, Constant):
                fits = int32.minimum <= leaf.value <= int32.maximum
            else:
                fits = isinstance(leaf, (Parameter, WorkItem)) and self.premises.limits.paths.is_narrow(leaf)
            if not fits:
                return leaf
            self.narrowed[leaf] = narrow = walk.copied(leaf)
            narrow.type = leaf.type.with_scalar(int32)
        return self.narrowed[leaf]

    def size(self, size: Expression) -> Expression:
        """A length or a stride, in the type of addresses."""
        return converted(self.leaf(size), self.index)

    def narrow(self, traced: Expression, value: Expression) -> Expression | None:
        """`value` in 32 bits, if it fits."""
        if value.type.scalar is int32:
            return value
        if isinstance(value, Constant):
            fits = int32.minimum <= value.value <= int32.maximum
        else:
            fits = not isinstance(value, walk.READS) and self.fits_32_bits(traced)
        return converted(value, value.type.with_scalar(int32)) if fits else None

    def all_narrow(
        self, traced: tuple[Expression, ...], values: tuple[Expression, ...]
    ) -> tuple[Expression, ...] | None:
        """The `values` with each int64 in 32 bits, if all fit."""
        result = []
        for old, new in zip(traced, values):
            if old.type.scalar is int64 and (new := self.narrow(old, new)) is None:  # type: ignore[assignment]
                return None
            result.append(new)
        return tuple(result)

    def name(self, name: str, value: Expression) -> Expression:
        """`value` in a form that is fit to use several times."""
        if not value.operands and not isinstance(value, walk.READS):
            return value
        self.out.append(Assign((value,), target := build.variable(name, value.type), span=self.span))
        return target

    def stand_in(self, value: Expression) -> Expression:
        self.stand_ins.add(named := self.name("nearest", value))
        return named

    def check(
        self, condition: Expression, message: str, *details: Expression, is_of_range: bool = False
    ) -> Expression:
        """Gives what the work item must test before it relies on the condition."""
        if condition.type.lanes > 1:
            lanes = build.lanes_of(self.name("holds", condition))
            details = tuple(_first_failing(lanes, detail) for detail in details)
            condition = reduce(partial(build.apply, "and"), lanes)
        if build.is_constant(condition, True):
            return condition
        self.checks += 1
        if self.stops:
            self.out.append(Check((condition, *details), message, span=self.span, is_of_range=is_of_range))
            return build.TRUE
        condition, self.has_left_ssa = self.name("holds", condition), True
        self.out += [
            Check((condition, *details), message, stops=False, span=self.span),
            Assign((build.apply("and", self.sound, condition),), self.sound, span=self.span),
        ]
        return condition


def converted(value: Expression, type: Type) -> Expression:
    """A cast of an integer that loses nothing, and so undoes any widening before it."""
    if type.scalar is int32 and isinstance(value, Operation) and value.name == "cast":
        source = value.operands[0]
        if value.type.scalar is int64 and (source.type.scalar is int32 or source.type.is_float):
            return build.cast(source, type)
    return build.cast(value, type)


def is_truncation(value: Expression) -> bool:
    """Whether it makes an `int` of a float."""
    is_cast = isinstance(value, Operation) and value.name == "cast" and value.type.scalar is int64
    return is_cast and value.operands[0].type.is_float


def _first_failing(holds: list[Expression], detail: Expression) -> Expression:
    *earlier, result = build.lanes_of(detail)
    for passes, lane in reversed([*zip(holds, earlier)]):
        result = build.choose(passes, result, lane)
    return result
