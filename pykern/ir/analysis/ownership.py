"""In SSA form: proves that no two work items can touch one element at the same time."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from pykern.ir import build
from pykern.ir.analysis.affine import Affine, Unknown
from pykern.ir.analysis.pairs import Pair, is_size
from pykern.ir.analysis.phases import Phases
from pykern.ir.analysis.places import Place, Places
from pykern.ir.analysis.products import term
from pykern.ir.analysis.uniformity import within_group
from pykern.ir.nodes import Atomic, Expression, Kernel, Store, Variable, WorkItem
from pykern.ir.types import int32, promote
from pykern.locks import cached_property

Access = Store | Atomic
# With more accesses than this, those that differ only by constants are taken together.
_FEW = 6


class Ownership:
    """`axes` are those along which the grid may be longer than 1. `is_batched` says that the grid is repeated."""

    def __init__(
        self, kernel: Kernel, accesses: Collection[Access], axes: Collection[int], is_batched: bool
    ) -> None:
        self._kernel, self._axes, self._is_batched = kernel, axes, is_batched
        self._places, self._phases = Places(kernel, set(accesses)), Phases(kernel.body)

    def proviso(self, accesses: Sequence[Access]) -> Expression | None:
        """A test of the launch, often just true, under which no two items make `accesses` to one element at once.

        They are all to one array. None means that no proof was found.
        """
        accesses = [access for access in accesses if access in self._places.of]
        spots = [([access], self._places.of[access]) for access in accesses]
        spots = _gathered(spots) if len(spots) > _FEW else spots
        provisos: list[Affine] = []
        for one, other in itertools.combinations_with_replacement(spots, 2):
            if not (self._are_apart(one, other, None) or self._are_apart(one, other, provisos)):
                return None
        return build.all_of(map(_as_test, provisos))

    def _are_apart(self, one: _Spot, other: _Spot, provisos: list[Affine] | None) -> bool:
        (firsts, first), (seconds, second), forms = one, other, self._places.forms
        buffer = firsts[0].buffer
        is_local = buffer.space == "local"
        overlaps = any(self._phases.overlap(*pair) for pair in itertools.product(firsts, seconds))
        if is_local and not overlaps:
            return True
        # Two items at such a statement are on the same trip of every loop.
        is_in_step = is_local and firsts == seconds and len(firsts) == 1 and firsts[0] in self._phases.once

        def is_common(unknown: Unknown) -> bool:
            subject = unknown.subject
            if is_local and isinstance(subject, WorkItem) and subject.name in ("group_id", "batch_id"):
                return True
            is_uniform = is_in_step and isinstance(subject, Variable) and subject not in self._varying
            return is_uniform or forms.is_fixed(unknown)

        pair = Pair(self._places, (first, second), is_common, provisos)
        pair.meet([forms.of(length) for length in buffer.shape])

        def agree(name: str, axis: int) -> bool:
            return pair.agree_on(forms.of(WorkItem(self._kernel.index, (), name, axis)))

        if self._is_batched and not is_local and not agree("batch_id", 0):
            return False
        if not self._kernel.group:
            return all(agree("global_id", axis) for axis in self._axes)
        return all(
            (
                (is_local or agree("group_id", axis))
                and (not overlaps or self._kernel.group[axis] == 1 or agree("local_id", axis))
            )
            or (not is_local and agree("global_id", axis))
            for axis in self._axes
        )

    @cached_property
    def _varying(self) -> set[Variable]:
        return within_group(self._kernel).variables


# Accesses, and a place that covers them all.
_Spot = tuple[list[Access], Place]


def _gathered(spots: list[_Spot]) -> list[_Spot]:
    alike: dict[object, list[_Spot]] = {}
    for spot in spots:
        alike.setdefault(tuple([index.key[0] for index in spot[1].indices]), []).append(spot)
    return [
        ([access for accesses, _ in group for access in accesses], _covering([place for _, place in group]))
        for group in alike.values()
    ]


def _covering(places: list[Place]) -> Place:
    first, *others = places

    def shared(lists: list[list[Affine]]) -> list[Affine]:
        keys = set.intersection(*({form.key for form in forms} for forms in lists))
        return [form for form in lists[0] if form.key in keys]

    result = Place(
        [], shared([place.naturals for place in places]), shared([place.zeros for place in places])
    )
    for unknown in first.limits:
        if all(unknown in place.limits for place in others):
            lows, highs = zip(*(place.limits[unknown] for place in places))
            result.limits[unknown] = min(lows), max(highs)
    for axis, index in enumerate(first.indices):
        offsets = [place.indices[axis].constant - index.constant for place in places]
        if any(offsets):
            result.limits[offset := Unknown(None)] = min(offsets), max(offsets)
            index += term(offset)
        result.indices.append(index)
    return result


def _as_test(proviso: Affine) -> Expression:
    """The constant goes with a size, where it cannot overflow."""
    *others, last = sorted(proviso.terms, key=is_size)
    sign, subjects = proviso.terms[last], [unknown.subject for unknown in proviso.terms]
    type = promote(promote(subjects[0].type, subjects[-1].type), int32)
    side, margin = build.cast(last.subject, type), proviso.constant * sign
    if others:
        sides = build.add(side, margin), build.cast(others[0].subject, type)
    else:
        sides = side, build.constant(-margin, type)
    return build.apply("ge" if sign > 0 else "le", *sides)
