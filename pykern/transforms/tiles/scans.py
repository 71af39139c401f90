"""Scans, and reductions that keep their order. The function need only be associative.

Both climb the bits of the column from the lowest. Each step combines neighbours: those in registers as they are,
those in other lanes by a shuffle, and the rest through local memory.
"""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from pykern.ir import build
from pykern.ir.nodes import Assign, Expression
from pykern.ir.tile_nodes import TileCombine
from pykern.ir.tile_views import COLUMNS, Extent, View, log2
from pykern.transforms.tiles.emitter import Emitter, instantiated
from pykern.transforms.tiles.layouts import Layout, Offset

# An element of each of the tiles that are combined together.
Values = tuple[Expression, ...]

# A work item reads this many neighbours from local memory in one step, if they come to no more than so many values.
_MOST_NEIGHBOURS, _MOST_READ = 8, 64
# Unlike 0.0, -0.0 leaves every float as it is.
_IDENTITIES = {"add": -0.0, "mul": 1, "or": 0, "xor": 0}


class _Partials(NamedTuple):
    """A tile, of which each element stands for a run of the first one's."""

    layout: Layout
    extent: Extent
    values: dict[Offset, Values]


class _Prefix(NamedTuple):
    """All that comes before an element, combined. Before the first there is nothing."""

    exists: Expression
    values: Values


_NOTHING = _Prefix(build.FALSE, ())


def combine(emitter: Emitter, statement: TileCombine) -> None:
    siblings = emitter.tiles.siblings[statement.key]
    if statement is not siblings[0]:
        return
    layout, extent = emitter.placement.layouts[statement], statement.extent
    tiles = [emitter.elements(operand, layout, extent) for operand in statement.operands]
    values = {at: tuple(emitter.name("term", tile[at]) for tile in tiles) for at in tiles[0]}
    climber, partials = _Climber(emitter, statement), _Partials(layout, extent, values)
    results = climber.scanned(partials) if statement.scans else climber.reduced(partials)
    for sibling in siblings:
        elements = {offset: result[sibling.position] for offset, result in results.items()}
        emitter.define(sibling.target, elements, layout.within(statement.result_extent))


class _Climber:
    def __init__(self, emitter: Emitter, statement: TileCombine) -> None:
        self.emitter, self.name, self.reverse = emitter, statement.name, statement.reverse
        self.function = emitter.tiles.functions.get(statement.key)
        self._joined: dict[tuple[_Prefix, _Prefix], _Prefix] = {}

    def reduced(self, partials: _Partials) -> dict[Offset, Values]:
        while partials.extent[COLUMNS] > 1:
            partials = self._step(partials)[0]
        return partials.values

    def scanned(self, partials: _Partials) -> dict[Offset, Values]:
        return {
            offset: self._join(prefix, _Prefix(build.TRUE, partials.values[offset])).values
            for offset, prefix in self._prefixes(partials).items()
        }

    def _prefixes(self, partials: _Partials) -> dict[Offset, _Prefix]:
        if partials.extent[COLUMNS] == 1:
            return dict.fromkeys(partials.values, _NOTHING)
        totals, neighbours, rank = self._step(partials)
        count = partials.extent[COLUMNS] // totals.extent[COLUMNS]
        prefixes = {}
        if rank is None:
            for (row, column), prefix in self._prefixes(totals).items():
                places = range(column * count, (column + 1) * count)
                for place, values in zip(places[::-1] if self.reverse else places, neighbours[row, column]):
                    prefixes[row, place] = prefix
                    prefix = self._join(prefix, _Prefix(build.TRUE, values))
            return prefixes
        # Steps among work items gather their prefix on the way up, so that what they received need not be kept.
        inner = dict.fromkeys(totals.values, _NOTHING)
        while rank is not None:
            for number in reversed(range(len(neighbours[0, 0]) - 1)):
                is_before = self.emitter.name("is_before", build.apply("gt", rank, number))
                for offset, run in neighbours.items():
                    inner[offset] = self._join(self._optional(is_before, run[number]), inner[offset])
            if totals.layout.position(0) is None:
                break
            higher, neighbours, rank = self._step(totals)
            count = totals.extent[COLUMNS] // higher.extent[COLUMNS]
            totals, inner = higher, {(row, column // count): inner[row, column] for row, column in inner}
        count = partials.extent[COLUMNS] // totals.extent[COLUMNS]
        return {
            (row, column * count): self._join(prefix, inner[row, column])
            for (row, column), prefix in self._prefixes(totals).items()
        }

    def _step(self, partials: _Partials) -> tuple[_Partials, dict[Offset, list[Values]], Expression | None]:
        """Combines runs of neighbours.

        It gives their totals, the neighbours in order, and which of them is this work item's, unless all are.
        """
        emitter, (layout, extent, values) = self.emitter, partials
        positions = [layout.position(number) for number in range(log2(extent[COLUMNS]))]
        first = positions[0]
        count = 1 << len([*takewhile(lambda position: (position is None) == (first is None), positions)])
        is_near = first is not None and 1 << first < emitter.lanes
        if first is not None:
            count = 2 if is_near else min(count, _MOST_NEIGHBOURS, max(_MOST_READ // len(values), 2))
        smaller = extent[0], extent[COLUMNS] // count
        view = View.of_columns(smaller, count)
        rank = None if first is None else emitter.base(layout.within((1, count)), COLUMNS)
        if rank is not None and self.reverse:
            rank = emitter.name("rank", build.apply("xor", rank, count - 1))
        if is_near:
            assert first is not None and rank is not None
            is_second = emitter.name("is_second", build.apply("ne", rank, 0))
            runs = {
                (row, column // 2): self._pair(own, first, is_second) for (row, column), own in values.items()
            }
        else:
            if first is not None:
                tiles = [dict(zip(values, elements)) for elements in zip(*values.values())]
                tiles = emitter.through_memory(tiles, extent, layout, layout.behind(view).seen_through(view))
                values = {offset: tuple(tile[offset] for tile in tiles) for offset in tiles[0]}
            order = range(count)[::-1] if self.reverse else range(count)
            runs = {
                (row, column // count): [values[row, column + number] for number in order]
                for row, column in values
                if column % count == 0
            }
        totals = {offset: self._total(run) for offset, run in runs.items()}
        return _Partials(layout.behind(view), smaller, totals), runs, rank

    def _pair(self, own: Values, position: int, is_second: Expression) -> list[Values]:
        other = tuple(self.emitter.shuffle(value, position) for value in own)
        if not self.function:  # the operations commute, and only the second of the two looks at the first
            return [other, own]
        return [self._chosen(is_second, other, own), self._chosen(is_second, own, other)]

    def _chosen(self, condition: Expression, if_true: Values, if_false: Values) -> Values:
        return tuple(
            self.emitter.name("part", build.choose(condition, *pair)) for pair in zip(if_true, if_false)
        )

    def _total(self, run: list[Values]) -> Values:
        """Combines by pairs, which rounds less than a chain does and leaves the operations independent."""
        while len(run) > 1:
            run = [*map(self._apply, run[::2], run[1::2])]
        return run[0]

    def _apply(self, left: Values, right: Values) -> Values:
        if not self.function:
            return (self.emitter.name("part", build.apply(self.name, *left, *right)),)
        *body, results = instantiated(self.function.body, [*left, *right])
        self.emitter.out += body
        return tuple(self.emitter.name("part", result) for result in results.operands)

    def _optional(self, exists: Expression, values: Values) -> _Prefix:
        if self.function:
            return _Prefix(exists, values)
        identity = build.constant(_IDENTITIES[self.name], values[0].type)
        return _Prefix(build.TRUE, self._chosen(exists, values, (identity,)))

    def _join(self, first: _Prefix, second: _Prefix) -> _Prefix:
        if first is _NOTHING or second is _NOTHING:
            return second if first is _NOTHING else first
        if (first, second) not in self._joined:
            self._joined[first, second] = self._join_now(first, second)
        return self._joined[first, second]

    def _join_now(self, first: _Prefix, second: _Prefix) -> _Prefix:
        emitter, both = self.emitter, build.all_of([first.exists, second.exists])
        if build.is_constant(both, True):
            return _Prefix(both, self._apply(first.values, second.values))
        # The user's function may fail on values that do not belong together, so it never sees them.
        choices = (build.choose(second.exists, *pair) for pair in zip(second.values, first.values))
        results = tuple(emitter.variable("prefix", choice) for choice in choices)
        with emitter.when(both):
            for result, value in zip(results, self._apply(first.values, second.values)):
                emitter.emit(Assign((value,), result))
        is_sure = any(build.is_constant(prefix.exists, True) for prefix in (first, second))
        either = build.TRUE if is_sure else build.apply("or", first.exists, second.exists)
        return _Prefix(emitter.name("exists", either), results)
