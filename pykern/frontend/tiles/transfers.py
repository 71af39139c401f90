"""Loads, stores and atomics of tiles."""

from __future__ import annotations

import math
from functools import partial

from pykern.errors import CompileError
from pykern.frontend import sequences
from pykern.frontend.arrays import ArrayView, check_atomic
from pykern.frontend.conversions import convert, fit, integer
from pykern.frontend.tensors import Address, TensorView, check_stand_in, coordinates_of
from pykern.frontend.tiles.values import (
    Sizes,
    broadcast_sizes,
    element_of,
    fitted,
    positions,
    require_group,
    shaped,
    spread,
)
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements, takes_views
from pykern.frontend.values import (
    Value,
    describe,
)
from pykern.frontend.windows import Window
from pykern.ir import build
from pykern.ir.nodes import Expression, Load, Operation, TensorRead, TensorWrite
from pykern.ir.tile_nodes import (
    Supplied,
    TileAtomic,
    TileLoad,
    TileStore,
    TileWrite,
)
from pykern.ir.types import bool_, int32, promote, uint64
from pykern.language import tile as language


def _access(
    tracer: Tracer, memory: Value, indices: Value, mask: Value, takes_one: bool = False
) -> tuple[Value, Expression, Sizes]:
    """The element of `memory` at `indices` as a read, the mask, and the shape that the indices make."""
    given = indices if isinstance(indices, tuple) else (indices,)
    sizes = broadcast_sizes(*given)
    if not (sizes or takes_one):
        raise CompileError(
            "none of these indices is a tile", "Use one such as first + pk.tile.arange(0, 64)."
        )
    mask, given = fitted("the mask", mask, sizes), tuple(spread(index, sizes) for index in given)
    holds = build.TRUE if mask is None else convert(element_of(tracer, mask), bool_)
    places = [integer(tracer, element_of(tracer, index), "an index") for index in given]
    if isinstance(memory, TensorView):
        if len(given) not in (3, 4, 5):
            raise CompileError(
                f"a tensor takes the indices HWC, BHWC or BHWDC, and {len(given)} are given",
                "Give a tuple with one index for each axis of its shape.",
            )
        at = dict(zip(("yxs", "byxs", "byxzs")[len(given) - 3], places))
        operands, omitted = coordinates_of(tracer, Address(*map(at.get, "xysbz")))
        type = memory.tensor.type.element.with_lanes(4)
        return (
            TensorRead(type, (*operands, build.constant(0, type)), memory.tensor, None, omitted),
            holds,
            sizes,
        )
    if (
        not isinstance(memory, ArrayView)
        or memory.buffer.space == "private"
        or memory.buffer.element.lanes > 1
    ):
        raise CompileError(
            "tiles are loaded from and stored to tensors, array arguments and local arrays of scalars",
            "Keep the values in a pk.local_array of scalars.",
        )
    if len(given) != len(memory.shape):
        raise CompileError(
            f"{memory.buffer.name!r} has {len(memory.shape)} axes here, and {len(given)} are indexed",
            "Give one index for each axis.",
        )
    # Lowering keeps to the array's bounds, and knows nothing of a slice's. Sliced axes come first in a view.
    for window, place in zip([entry for entry in memory.leading if isinstance(entry, Window)], places):
        type = promote(place.type, window.size.type)
        position, size = build.cast(place, type), build.cast(tracer.loaded(window.size), type)
        is_inside = build.apply("and", build.apply("ge", position, 0), build.apply("lt", position, size))
        holds = is_inside if build.is_constant(holds, True) else build.apply("and", holds, is_inside)
    return Load(memory.buffer.element, memory.unchecked(tracer, places), memory.buffer), holds, sizes


@takes_views
@implements(language.load)
def _load(tracer: Tracer, source: Value, indices: Value, mask: Value = None, other: Value = 0) -> Value:
    if isinstance(source, tuple):
        source = sequences.table_of(tracer, sequences.items(tracer, source)) or source
    read, holds, sizes = _access(tracer, source, indices, mask)
    other = fitted("other", other, sizes)
    loaded = build.variable("tile", read.type.scalar)
    check_stand_in("other", other := element_of(tracer, other), loaded.type)
    tracer.emit(TileLoad((read, holds, fit(tracer, other, loaded.type)), loaded))
    return shaped(loaded, sizes)


@takes_views
@implements(language.store)
def _store(tracer: Tracer, destination: Value, indices: Value, value: Value, mask: Value = None) -> None:
    read, holds, sizes = _access(tracer, destination, indices, mask)
    value = fitted("the value", value, sizes)
    # A fault in working it out counts in the elements that are skipped too, as it would if the tile had a name.
    element = fit(tracer, tracer.evaluated(element_of(tracer, value)), read.type.scalar)
    if isinstance(read, Load):
        destination.element(tracer, tuple(build.variable("index", tracer.index) for _ in destination.shape))
        tracer.emit(TileStore((*read.operands, holds, element), read.buffer))
        return
    if isinstance(element, Operation) and element.name == "cast" and element.exact:
        # Texels are put together before they are found to be outside, and what is not stored need not fit.
        is_stored = holds
        for axis, size, place in zip("xysbz", "xycbz", read.operands):
            if axis not in read.omitted:
                sides = (build.cast(side, uint64) for side in (place, read.tensor.sizes[size]))
                is_stored = build.apply("and", is_stored, build.apply("lt", *sides))
        element = fit(tracer, build.choose(is_stored, element.operands[0], 0), element.type)
    supplied = tuple(Supplied(operand.type, (), position) for position, operand in enumerate(read.operands))
    with tracer.nested() as body:
        place = [
            own if axis in read.omitted else slot for axis, own, slot in zip("xysbz", read.operands, supplied)
        ]
        tracer.emit(TensorWrite((*place, supplied[5]), read.tensor, read.omitted))
    tracer.emit(TileWrite((*read.operands[:5], holds, element), read.tensor, body))


def _atomic(
    name: str, tracer: Tracer, array: Value, indices: Value, value: Value, mask: Value = None
) -> None:
    if not isinstance(array, ArrayView):
        raise CompileError(
            f"an atomic needs an array argument or a local array, not {describe(array)}",
            "Pass the array whole, and the indices separately.",
        )
    read, holds, sizes = _access(tracer, array, indices, mask, takes_one=True)
    value = fitted("the value", value, sizes)
    require_group(tracer)
    array.element(tracer, tuple(build.variable("index", tracer.index) for _ in array.shape))
    element = tracer.evaluated(element_of(tracer, value))
    check_atomic(tracer, name, read.type, (element,))
    # Lowering sees only the axes along which something changes, and here equal elements each count.
    position = positions(math.prod(sizes), int32).reshaped(sizes).element
    holds = build.apply("and", holds, build.apply("ge", position, 0))
    tracer.emit(TileAtomic((*read.operands, holds, fit(tracer, element, read.type)), read.buffer, name=name))


for _name in ("add", "min", "max", "and", "or", "xor"):
    FUNCTIONS[getattr(language, f"atomic_{_name}")] = takes_views(partial(_atomic, _name))
