"""Looks for two work items of a launch that race, by working out where a few of them read and write."""

from __future__ import annotations

import itertools
import json
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pykern.compiler.arguments import Triple
from pykern.errors import CheckError
from pykern.ir.nodes import Kernel, Source

_MEANINGS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "floordiv", "mod", "xor", "rshift", "abs")
    },
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.not_, "min": min, "max": max},
    "in_view": lambda index, length: range(length)[index],
}
# Up to here a float32 tells integers apart.
_EXACT = 1 << 24
# How many work items are tried at each end of an axis, by the number of long axes.
_TRIED = (1, 3, 2, 1)


class Witness(NamedTuple):
    """Positions among the suspects: the memory, and each of its two accesses with the item that makes it."""

    memory: int
    element: tuple[int, ...]
    accesses: tuple[int, int]
    items: tuple[Triple, Triple]


class _Touch(NamedTuple):
    access: int
    item: Triple
    group: tuple[int, ...]
    kind: str
    phase: int
    value: int | None


def find_race(
    suspects: str, grid: Triple, group: Sequence[int] | None, size_of: Callable[[Source], Any]
) -> Witness | None:
    """`suspects` is as on `Usage`."""
    for number, (_, space, shape, accesses) in enumerate(json.loads(suspects)):
        sizes = [_Item((0, 0, 0), grid, group, size_of).value(size) for size in shape]
        seen: dict[Any, list[_Touch]] = {}
        # Each group has its own local arrays, so one will do.
        for ids in _items(group if group and space == "local" else grid, group, sizes):
            item = _Item(ids, grid, group, size_of)
            for at, access in enumerate(accesses):
                for element, touch in item.touches(at, access, sizes, wraps=space != "tensor"):
                    earlier = seen.setdefault(element, [])
                    if other := next((other for other in earlier if _conflict(other, touch)), None):
                        return Witness(number, element, (other.access, at), (other.item, ids))
                    earlier.append(touch)
    return None


def explained(witness: Witness, kernel: Kernel, grid: Triple) -> CheckError:
    name, space, _, accesses = kernel.suspects[witness.memory]
    other, own = (accesses[at] for at in witness.accesses)
    first, second = (item_name(ids, grid) for ids in witness.items)
    if space == "tensor":
        element = "{!r} at (x={}, y={}, s={})".format(name, *witness.element)
    else:
        element = f"{name}[{', '.join(map(str, witness.element)) or '()'}]"
    where = f" at {other.span.place}:{other.span.excerpt()}" if other.span else ""
    remedy = (
        "Put pk.barrier() between the two, or give each work item its own element."
        if space == "local"
        else "Give each work item its own element, write to a second array, or use += or an atomic for both."
    )
    return CheckError(
        f"work item {second} {own.kind} {element} in a race",
        f"work item {first} {other.kind} it{where}\nNothing has run. {remedy}",
        own.span,
    )


def item_name(ids: Triple, grid: Triple) -> str:
    rank = max((axis for axis, length in enumerate(grid) if length > 1), default=0) + 1
    return str(ids[:rank] if rank > 1 else ids[0])


def user_ids(ids: Triple, grid: Triple, group: Sequence[int] | None) -> dict[str, Any]:
    """Each kind of id along each axis, for the first batch element."""
    groups, places = zip(*map(divmod, ids, group or (1, 1, 1)))
    return {"global_id": ids, "group_id": groups, "local_id": places, "grid_size": grid, "batch_id": (0,)}


def _items(grid: Sequence[int], group: Sequence[int] | None, sizes: list[int]) -> Iterator[Any]:
    """Those at the ends of the grid, of the first group and of the memory."""
    count = _TRIED[sum(length > 1 for length in grid)]
    axes = []
    for axis, length in enumerate(grid):
        ends = {length, *sizes[:3], *(group[axis : axis + 1] if group else ())}
        near = {*range(count + 1), *(end - step for end in ends for step in range(1, count + 1))}
        axes.append(sorted(place for place in near if 0 <= place < length))
    return itertools.product(*axes)


def _conflict(one: _Touch, other: _Touch) -> bool:
    if one.item == other.item or (one.group == other.group and one.phase != other.phase):
        return False
    # Stores of one value are harmless in either order.
    return one.kind != other.kind or (None not in (one.value, other.value) and one.value != other.value)


class _Item:
    def __init__(
        self, ids: Triple, grid: Triple, group: Sequence[int] | None, size_of: Callable[[Source], Any]
    ) -> None:
        self._size_of, self._ids = size_of, user_ids(ids, grid, group)

    def value(self, formula: Any) -> int:
        if isinstance(formula, int):
            return formula
        name, first, *rest = formula
        if name == "id":
            return self._ids[first][rest[0]]
        if name == "size":
            return self._size_of(Source(first, *rest))
        if name == "select":
            return self.value(rest[not self.value(first)])
        if name in ("logical_and", "logical_or"):
            left = self.value(first)
            return self.value(rest[0]) if bool(left) == (name == "logical_and") else left
        result = _MEANINGS[name](self.value(first), *map(self.value, rest))
        if not -(1 << 31) <= result < 1 << 31:
            raise OverflowError
        return result

    def _element(self, indices: Any, sizes: list[int], wraps: bool) -> tuple[int, ...]:
        places = map(self.value, indices)
        return tuple([place + size * (wraps and place < 0) for place, size in zip(places, sizes)])

    def touches(
        self, at: int, access: Any, sizes: list[int], wraps: bool
    ) -> list[tuple[tuple[int, ...], _Touch]]:
        kind, indices, lanes, conditions, phase, stored, copied = access
        try:
            if not all(map(self.value, conditions)):
                return []
            element = self._element(indices, sizes, wraps)
            if copied and self._element(copied, sizes, wraps) == element:
                return []  # it stores what is there
            value = None if stored is None else self.value(stored)
        except (ArithmeticError, IndexError, ValueError):
            return []
        value = None if value is None or abs(value) > _EXACT else value
        touch = _Touch(at, self._ids["global_id"], self._ids["group_id"], kind, phase, value)
        elements = [element, *((*element[:-1], element[-1] + lane) for lane in range(1, lanes))]
        return [
            (each, touch) for each in elements if all(0 <= place < size for place, size in zip(each, sizes))
        ]
