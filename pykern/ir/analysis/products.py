"""`Forms` that also take apart products of unknowns, and tell which unknowns are the same for every work item."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from pykern.ir.analysis.affine import ZERO, Affine, Fact, Unknown
from pykern.ir.analysis.forms import Forms
from pykern.ir.nodes import Constant, Expression, Kernel, Operation, Parameter, WorkItem

_MOST_FACTORS = 4
_MOST_PRODUCTS = 16


def term(unknown: Unknown) -> Affine:
    return Affine({unknown: 1})


class Products:
    """One unknown for each product of others. A product of none is 1."""

    def __init__(self) -> None:
        self._factors: dict[Unknown, tuple[Unknown, ...]] = {}
        self._known: dict[tuple[Unknown, ...], Unknown] = {}

    def factors(self, unknown: Unknown) -> tuple[Unknown, ...]:
        return self._factors.get(unknown, (unknown,))

    def of(self, factors: Iterable[Unknown]) -> Affine:
        key = tuple(sorted(factors, key=lambda factor: factor.rank))
        if len(key) < 2:
            return term(key[0]) if key else ZERO + 1
        if key not in self._known:
            unknown = self._known[key] = Unknown(None)
            self._factors[unknown] = key
            unknown.facts = [Fact(term(unknown), [*map(term, key)])]
        return term(self._known[key])

    def times(self, left: Affine, right: Affine) -> Affine | None:
        """None if it would be too long to be of use."""
        result = (left * right.constant).plus(right - right.constant, left.constant)
        pairs = [
            (self.factors(one) + self.factors(other), first * second)
            for one, first in left.terms.items()
            for other, second in right.terms.items()
        ]
        if len(pairs) > _MOST_PRODUCTS or any(len(factors) > _MOST_FACTORS for factors, _ in pairs):
            return None
        for factors, number in pairs:
            result = result.plus(self.of(factors), number)
        return result


class ProductForms(Forms):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.products = Products()
        # For a quotient by a run-time number: the remainder, the dividend and the divisor.
        self.divisions: dict[Unknown, tuple[Affine, Affine, Affine]] = {}
        # The unknowns that stand for no expression, with the sums that decide them.
        self._sources_of: dict[Unknown, Affine] = {}
        self._named: dict[Hashable, Affine] = {}
        self._fixed: set[Expression] = set()

    def define(self, variable: Expression, value: Expression) -> None:
        if self._is_fixed_value(value):
            self._fixed.add(variable)

    def _is_fixed_value(self, value: Expression) -> bool:
        if isinstance(value, Operation):
            return all(map(self._is_fixed_value, value.operands))
        is_size = isinstance(value, WorkItem) and value.name == "grid_size"
        return is_size or isinstance(value, Constant | Parameter) or value in self._fixed

    def is_fixed(self, unknown: Unknown) -> bool:
        """Whether it has one value in a launch."""
        if unknown.subject:
            return self._is_fixed_value(unknown.subject)
        source = self._sources_of.get(unknown)
        parts = [*source.terms] if source else self.products.factors(unknown)
        return unknown not in parts and all(map(self.is_fixed, parts))

    def times(self, left: Affine, right: Affine) -> Affine | None:
        return self.products.times(self._whole(left), self._whole(right))

    def _whole(self, form: Affine) -> Affine:
        """A fixed sum such as `w + 2` stays one factor, so that it shows as the stride that it is."""
        if len(form.terms) + bool(form.constant) < 2 or not all(map(self.is_fixed, form.terms)):
            return form
        if form.key not in self._named:
            unknown = Unknown(None)
            self._sources_of[unknown], self._named[form.key] = form, term(unknown)
            unknown.facts = [Fact(term(unknown) - form), Fact(form - term(unknown))]
        return self._named[form.key]

    def _operation(self, node: Operation, subject: Expression) -> Affine:
        if node.name == "mul" and node.exact:
            left, right = map(self.of, node.operands)
            if not (left.terms and right.terms):
                return left * right.constant if left.terms else right * left.constant
            return self.times(left, right) or term(Unknown(subject))
        return super()._operation(node, subject)

    def _division(self, subject: Expression, name: str, first: Expression, last: Expression) -> Affine:
        if isinstance(last, Constant) or name not in ("floordiv", "mod"):
            result = super()._division(subject, name, first, last)
            if isinstance(last, Constant) and self._is_fixed_value(first):
                self._sources_of |= {unknown: ZERO for unknown in result.terms if not unknown.subject}
            return result
        dividend, divisor = self.of(first), self.of(last)
        key = dividend.key, divisor.key
        if key not in self._named:
            # Python raises where the divisor is 0, so one that is not negative is positive.
            quotient, rest = Unknown(None), Unknown(None)
            quotient.facts = [Fact(term(quotient), [dividend, divisor])]
            rest.facts = [Fact(term(rest), [divisor]), Fact(divisor - term(rest) - 1, [divisor])]
            self._sources_of[quotient] = self._sources_of[rest] = Affine(dividend.terms | divisor.terms)
            self._named[key], self.divisions[quotient] = term(quotient), (term(rest), dividend, divisor)
        found = self._named[key]
        return found if name == "floordiv" else self.divisions[next(iter(found.terms))][0]
