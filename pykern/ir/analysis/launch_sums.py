"""Sums of the integers that a launch decides, with what can be told of them before any launch."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from pykern.ir.analysis.affine import Affine, Unknown
from pykern.ir.nodes import Source
from pykern.ir.terms import FUNCTIONS, range_of

# The sizes and scalars of a small launch. What fails even for one of those is not worth assuming.
_SMALL = 1, 8


class Reach(NamedTuple):
    """A sum's range over all launches, and over the small ones."""

    low: int
    high: int
    small_low: int
    small_high: int


class Term(Unknown):
    """`subject` is a `Source`, or a name in `FUNCTIONS` with the sums that it takes."""

    __slots__ = ("digest", "reach")

    def __init__(self, subject: Any, reach: Reach, digest: int) -> None:
        super().__init__(subject)
        self.reach, self.digest = reach, digest


def number(value: int) -> Affine:
    return Affine({}, value)


def is_decided(form: Affine) -> bool:
    return all(type(unknown) is Term for unknown in form.terms)


def reach(form: Affine) -> Reach:
    low = high = small_low = small_high = form.constant
    for term, factor in form.terms.items():
        least, most, small_least, small_most = term.reach  # type: ignore[attr-defined]
        if factor < 0:
            least, most, small_least, small_most = most, least, small_most, small_least
        low, high = low + factor * least, high + factor * most
        small_low, small_high = small_low + factor * small_least, small_high + factor * small_most
    return Reach(low, high, small_low, small_high)


def digest(*parts: object) -> int:
    """Equal in every process for equal parts."""
    return zlib.crc32(repr(parts).encode())


def signature(form: Affine) -> list[tuple[int, int]]:
    """What tells its terms apart in any compilation."""
    return sorted((term.digest, factor) for term, factor in form.terms.items())  # type: ignore[attr-defined]


class LaunchSums:
    """Makes each term once, so that equal ones cancel."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Affine] = {}

    def source(self, source: Source, low: int, high: int) -> Affine:
        if source not in self._known:
            small = max(low, _SMALL[0]), min(high, _SMALL[1])
            self._known[source] = Affine({Term(source, Reach(low, high, *small), digest(*source)): 1})
        return self._known[source]

    def call(self, name: str, *operands: Affine) -> Affine:
        if not any(operand.terms for operand in operands):
            return number(FUNCTIONS[name](*(operand.constant for operand in operands)))
        key = name, *(operand.key for operand in operands)
        if key not in self._known:
            reaches = [reach(operand) for operand in operands]
            low, high = range_of(name, [each[:2] for each in reaches])
            whole = Reach(low, high, *range_of(name, [each[2:] for each in reaches]))
            mark = digest(name, *((signature(operand), operand.constant) for operand in operands))
            self._known[key] = (
                number(low) if low == high else Affine({Term((name, *operands), whole, mark): 1})
            )
        return self._known[key]

    def product(self, left: Affine, right: Affine) -> Affine:
        if left.terms and right.terms:
            return self.call("mul", left, right)
        return left * right.constant if left.terms else right * left.constant

    def floor(self, dividend: Affine, divisor: int) -> Affine:
        """For a positive `divisor`."""
        if all(factor % divisor == 0 for factor in dividend.terms.values()):
            terms = {term: factor // divisor for term, factor in dividend.terms.items()}
            return Affine(terms, dividend.constant // divisor)
        return self.call("floordiv", dividend, number(divisor))

    def when(self, natural: Affine, then: Affine, otherwise: Affine) -> Affine:
        """`then` in a launch where `natural` is not negative."""
        low, high, _, _ = reach(natural)
        return then if low >= 0 else otherwise if high < 0 else self.call("when", natural, then, otherwise)

    def largest(self, *forms: Affine) -> Affine:
        return self._extreme("max", 1, forms)

    def smallest(self, *forms: Affine) -> Affine:
        return self._extreme("min", -1, forms)

    def _extreme(self, name: str, sign: int, forms: Iterable[Affine]) -> Affine:
        kept: list[Affine] = []
        for form in forms:
            leads = [reach((form - other) * sign) for other in kept]
            if not any(lead.high <= 0 for lead in leads):
                kept = [*(other for other, lead in zip(kept, leads) if lead.low < 0), form]
        return self.call(name, *kept) if kept[1:] else kept[0]


def as_program(forms: list[Affine]) -> tuple[list[Any], list[list[int]]]:
    """The terms that `forms` need, and the forms themselves, as `pykern.ir.terms` describes."""
    needed, pending = set[Unknown](), [*forms]
    for form in pending:
        for term in form.terms.keys() - needed:
            needed.add(term)
            pending += () if isinstance(term.subject, Source) else term.subject[1:]
    places = {term: at for at, term in enumerate(sorted(needed, key=lambda term: term.rank))}

    def flat(form: Affine) -> list[int]:
        return [
            form.constant,
            *(part for term, factor in form.terms.items() for part in (places[term], factor)),
        ]

    program = [
        ["source", *subject]
        if isinstance(subject := term.subject, Source)
        else [subject[0], *map(flat, subject[1:])]
        for term in places
    ]
    return program, [flat(form) for form in forms]
