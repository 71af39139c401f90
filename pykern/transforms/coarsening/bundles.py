"""A bundle is the work items that a thread takes at one time. They differ along one axis."""

from __future__ import annotations

from pykern.ir import build, walk
from pykern.ir.build import apply
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Check,
    Expression,
    For,
    If,
    Load,
    RolledFor,
    Store,
    Variable,
    While,
)
from pykern.ir.signature import Scale
from pykern.ir.types import bool_, int32
from pykern.transforms.coarsening.abreast import Abreast
from pykern.transforms.coarsening.axes import ADJACENT, NEAR, SCATTERED, Axes
from pykern.transforms.coarsening.items import Item
from pykern.transforms.coarsening.steps import LANES, Steps

# What a thread should have in flight from each array, to hide the memory's latency.
_BYTES = 16
_MOST_SCALARS = 8
# The nodes of a body, times the items of a bundle. Beyond this the compilers' time would show.
_MOST_NODES = 800
# A check that must be repeated for each item takes a driver as long as this many.
_CHECK_NODES = 30


def is_straight(body: Block) -> bool:
    statements = walk.statements(body)
    is_private = any(store.buffer.space == "private" for store in walk.only(statements, Store))
    return not is_private and not walk.any_is(statements, (For, While))


class Bundle:
    """It has `count` items, in runs of `lanes` neighbours. The runs lie `width` runs apart.

    `size` is the grid's along the `axis`. With no `scale` it has one item.
    """

    def __init__(self, body: Block, axes: Axes, axis: int, size: Expression, scale: Scale | None) -> None:
        self._body, self.axis, self._size = body, axis, size
        self.count = self._lanes = 1
        # Which of the `width` bundles along the axis it is.
        self.position, self.width = build.variable("position", int32), build.variable("width", int32)
        if scale and is_straight(body):
            self._steps = Steps(body, axis)
            self._grow(axes, scale)

    def _grow(self, axes: Axes, scale: Scale) -> None:
        steps, everything = self._steps, walk.everything(self._body)
        distances = axes.distances[self.axis]
        moving = [access for access in distances if distances[access] and not isinstance(access, Atomic)]
        # Loads from all over a large array wait for the caches' throughput, and more in flight only evict each other.
        scattered = [item.buffer.source for item in moving if distances[item] == SCATTERED]
        if not moving or not all(source and scale.capacities[source.argument or 0] for source in scattered):
            return
        count = _BYTES // max(
            (item if isinstance(item, Load) else item.operands[1]).type.size for item in moving
        )
        if count < 2:
            return
        # Runs would spread a SIMD group's other accesses over more cache lines, or more of a bank.
        close = [access for access in moving if distances[access] in (ADJACENT, NEAR)]
        is_vector = bool(close) and all(
            isinstance(item, Load | Store) and steps.is_vector(item) for item in close
        )
        is_banked = any(steps.of(atomic.operands[0]).size for atomic in walk.only(everything, Atomic))
        lanes = LANES if is_vector and not is_banked and self.axis == axes.order[0] else 1
        count = max(count, LANES) if lanes > 1 else min(count, _MOST_SCALARS)
        has_atomics = walk.any_is(everything, Atomic)
        nodes = len(everything) + _CHECK_NODES * len(walk.only(everything, Check)) * has_atomics
        while count > lanes and count * nodes > _MOST_NODES:
            count //= 2
        if count * nodes <= _MOST_NODES:
            self.count, self._lanes = count, lanes

    def measure(self) -> Assign:
        """Sets `width`."""
        return Assign((apply("quotient", build.add(self._size, self.count - 1), self.count),), self.width)

    def work(self, ids: dict[int, Expression], shared: set[Variable]) -> Block:
        """Runs the bundle at `position`, whose items have those `ids` along the other axes."""
        lanes, out = self._lanes, Block()
        if self.count == 1:
            return Item({**ids, self.axis: self.position}, shared).statements(self._body)
        items = []
        for run in range(self.count // lanes):
            first = build.multiply(build.add(self.position, build.multiply(self.width, run)), lanes)
            for lane in range(lanes):
                out.append(Assign((build.add(first, lane),), own := build.variable("item", int32)))
                items.append(Item({**ids, self.axis: own}, shared))
        finished = build.variable("finished", bool_)
        out += Abreast(items, self._steps, lanes > 1, finished).attempt(self._body)
        return [*out, If((apply("not", finished),), self._one_by_one(ids, shared), [])]

    def _one_by_one(self, ids: dict[int, Expression], shared: set[Variable]) -> Block:
        """Drivers would unroll a loop that counted the items, and take twice as long over the kernel."""
        lanes, own = self._lanes, build.variable("item", int32)
        each = Item({**ids, self.axis: own}, shared).statements(self._body)
        if lanes == 1:
            return [RolledFor((self.position, self._size, self.width), own, each)]
        ends_run = apply("eq", apply("and", own, lanes - 1), lanes - 1)
        step = build.choose(ends_run, build.subtract(build.multiply(self.width, lanes), lanes - 1), 1)
        return [
            Assign((build.multiply(self.position, lanes),), own),
            While((apply("lt", own, self._size),), [*each, Assign((build.add(own, step),), own)]),
        ]
