"""Sums of unknown integers times constants, and proofs that one is never negative."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# The steps that one proof may take. Most that succeed take under ten.
_EFFORT = 48

_ranks = itertools.count()


class Unknown:
    """An integer. `subject` tells a `Prover`'s caller what it stands for."""

    __slots__ = ("cases", "facts", "rank", "subject")

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        # Proofs remove the newest unknown first, so make one after those that describe it.
        self.rank = next(_ranks)
        # What its definition says of it.
        self.facts: Sequence[Fact] = ()
        # If there are any, it equals the value of one of these, whose sums are then not negative.
        self.cases: Sequence[tuple[Affine, Sequence[Affine]]] = ()


class Affine:
    """`constant`, plus each of the `terms` times its factor, with no limit of width. It is never changed."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[Unknown, int], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = self.terms
        if other.terms and factor:
            terms = terms.copy()
            for unknown, own in other.terms.items():
                if total := terms.get(unknown, 0) + own * factor:
                    terms[unknown] = total
                else:
                    del terms[unknown]
        return Affine(terms, self.constant + other.constant * factor)

    def __add__(self, other: Affine | int) -> Affine:
        return self.plus(other) if isinstance(other, Affine) else Affine(self.terms, self.constant + other)

    def __sub__(self, other: Affine | int) -> Affine:
        return self.plus(other, -1) if isinstance(other, Affine) else self + -other

    def __mul__(self, factor: int) -> Affine:
        return ZERO.plus(self, factor)

    @property
    def key(self) -> tuple[frozenset[tuple[Unknown, int]], int]:
        """Equal for equal sums."""
        return frozenset(self.terms.items()), self.constant


ZERO = Affine({})


class Fact(NamedTuple):
    """`natural` is not negative, as long as none of the sums `given` is."""

    natural: Affine
    given: Sequence[Affine] = ()


class Prover:
    """Removes unknowns from a goal by subtracting facts, as in Fourier-Motzkin elimination.

    `limits` gives an unknown's least and greatest value. False means only that no proof was found.
    """

    def __init__(self, limits: Callable[[Unknown], tuple[float, float]]) -> None:
        self._limits = limits
        self._effort = 0

    def is_natural(self, goal: Affine, assumed: Sequence[Affine]) -> bool:
        self._effort = _EFFORT
        return self._prove(goal, assumed, ())

    def _prove(self, goal: Affine, assumed: Sequence[Affine], used: tuple[Affine, ...]) -> bool:
        least = most = goal.constant
        newest, its_facts, its_worst = None, list[Fact](), 0.0
        for unknown, factor in goal.terms.items():
            low, high = self._limits(unknown)
            worst, best = (factor * low, factor * high) if factor > 0 else (factor * high, factor * low)
            least += worst  # type: ignore[assignment]
            facts = [Fact(natural) for natural in assumed if natural.terms.get(unknown, 0) * factor > 0]
            facts += [fact for fact in unknown.facts if fact.natural.terms[unknown] * factor > 0]
            facts = [fact for fact in facts if fact.natural not in used]
            most += best  # type: ignore[assignment]
            if (facts or unknown.cases) and (newest is None or unknown.rank > newest.rank):
                newest, its_facts, its_worst = unknown, facts, worst
        self._effort -= 1
        if least >= 0 or newest is None or most < 0 or self._effort < 0:
            return least >= 0
        factor = goal.terms[newest]
        for natural, given in its_facts:
            if all(self._prove(condition, assumed, (*used, natural)) for condition in given):
                scale = abs(natural.terms[newest])
                rest = (goal * scale).plus(natural, -abs(factor)) + (scale - 1)
                if self._prove(_reduced(rest), assumed, (*used, natural)):
                    return True
        rest = goal.plus(Affine({newest: 1}), -factor)
        if newest.cases and all(
            self._prove(rest.plus(value, factor), [*assumed, *then], used) for value, then in newest.cases
        ):
            return True
        return its_worst > -math.inf and self._prove(rest + int(its_worst), assumed, used)


def _reduced(goal: Affine) -> Affine:
    """A goal that holds for the same integers, with the smallest factors."""
    common = math.gcd(*goal.terms.values())
    if common < 2:
        return goal
    return Affine(
        {unknown: factor // common for unknown, factor in goal.terms.items()}, goal.constant // common
    )
