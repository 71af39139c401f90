"""Arrays, views, tensors and the loads and stores of tiles, as CPython runs them."""

import math
import operator

import numpy as np

from tests.fuzz.arithmetic import FLOATS, WRAPPING, Number, Vector, convert, lanewise, stored
from tests.fuzz.history import Undecided, history

VECTORS = {
    f"{name}{lanes}": (scalar, lanes)
    for name, scalar in (("half", "float16"), ("float", "float32"), ("int", "int32"))
    for lanes in (2, 4)
}
# Where an access goes after a fault: a spare cell after the others.
_NOWHERE = -1


class Converter:
    """A type, called as in `pk.int32(x)` or `pk.float4(a, b, c, d)`."""

    def __init__(self, name):
        self.scalar, self.count = VECTORS.get(name, (name, 1))

    def __call__(self, *values, how=convert):
        if self.count == 1:
            return lanewise(lambda number: how(number, self.scalar), *values)
        lanes = [
            lane for value in values for lane in (value if isinstance(value, Vector | Array) else [value])
        ]
        if isinstance(values[0], Array) and len(lanes) != self.count:
            history.fault("a short slice out of range")
            lanes = [0]
        return Vector([how(lane, self.scalar) for lane in lanes] * (self.count // len(lanes)))


class Cells:
    """The memory behind an array and its views. With `is_watched`, two items that store to one element race."""

    def __init__(self, name, shape, converter, values, is_watched=False):
        self.name, self.shape, self.converter = name, shape, converter
        self.values = [*values, converter(0)]
        self.writers = {} if is_watched else None

    def write(self, place, value, writer):
        if self.writers is not None and place >= 0 and self.writers.setdefault(place, writer) is not writer:
            raise Undecided
        self.values[place] = self.converter(value, how=stored)

    def miss(self, axis, shortfall):
        key = self.name, axis
        history.needs[key] = max(history.needs.get(key, 0), self.shape[axis] + shortfall)
        history.fault(f"an index out of range on axis {axis} of {self.name}")


class Array:
    """`places` gives each element's cell, and `axes` the axis of the whole array along which each of its own runs."""

    def __init__(self, cells, places=None, axes=None):
        self.cells = cells
        self.places = np.arange(math.prod(cells.shape)).reshape(cells.shape) if places is None else places
        self.axes = axes or range(self.places.ndim)

    @classmethod
    def of(cls, name, array, is_watched=False):
        scalar = array.dtype.name
        type = scalar if scalar in FLOATS or scalar in WRAPPING else "int"
        values = [Number(type, value) for value in array.ravel().tolist()]
        return cls(Cells(name, array.shape, Converter(scalar), values, is_watched))

    @classmethod
    def zeros(cls, shape, dtype):
        shape = tuple(map(operator.index, shape if isinstance(shape, tuple) else (shape,)))
        return cls(Cells("scratch", shape, dtype, [dtype(0)] * math.prod(shape)))

    @property
    def shape(self):
        return tuple(Number("int", length) for length in self.places.shape)

    @property
    def size(self):
        return Number("int", self.places.size)

    def __iter__(self):
        for index in range(len(self.places)):
            history.step()
            yield self[index]

    def _part(self, index):
        places, keys, axes = self.places, [], []
        for key, length, axis in zip(index if type(index) is tuple else (index,), places.shape, self.axes):
            if type(key) is slice:
                key = _bounds(key, length)
                axes.append(axis)
            elif not -length <= (key := operator.index(key)) < length:
                self.cells.miss(axis, max(key + 1, -key) - length)
                places, key = np.broadcast_to(_NOWHERE, [size or 1 for size in places.shape]), 0
            keys.append(key)
        return places[tuple(keys)], [*axes, *self.axes[len(keys) :]]

    def __getitem__(self, index):
        places, axes = self._part(index)
        return Array(self.cells, places, axes) if axes else self.cells.values[places]

    def __setitem__(self, index, value):
        for place in self._part(index)[0].reshape(-1).tolist():
            self.cells.write(place, value, history.item)


def _bounds(key, length):
    start, stop, step = (
        None if bound is None else operator.index(bound) for bound in (key.start, key.stop, key.step)
    )
    if step == 0:
        history.fault("a zero step")
        step = 1
    # If its length is plainly one of these then it is a vector, all of which must be in range.
    lanes = step is None and stop is not None and stop - (start or 0)
    if lanes in (2, 4) and len(range(length)[start:stop]) != lanes:
        history.doubt("a short slice out of range")
    return slice(start, stop, step)


class Tensor:
    """Over an array of shape HWC or BHWC. An address is the vector (x, y, s, b)."""

    def __init__(self, array):
        self.cells, self._places = array.cells, array.places
        self._height, self._width, self._channels = array.places.shape[-3:]

    def Width(self):
        return Number("int", self._width)

    def Height(self):
        return Number("int", self._height)

    def Slices(self):
        return Number("int", -(-self._channels // 4))

    def _texel(self, x, y, s, b, border=None):
        """The cells of its channels, or None where it reads as zero."""
        given = [operator.index(coordinate) for coordinate in (b, y, x, s) if coordinate is not None]
        lengths = [*self._places.shape[:-1], self.Slices().value]
        outside = [axis for axis, length in enumerate(lengths) if not 0 <= given[axis] < length]
        # Only y and x have a border.
        missed = [axis for axis in outside if not (border and len(given) - axis in (2, 3))]
        if border == "zero" and missed and missed != outside:
            raise Undecided  # a read that gives the border need not look at its other coordinates
        for axis in missed:
            self.cells.miss(
                axis, max(given[axis] + 1 - lengths[axis], 0) * (4 if axis == len(given) - 1 else 1)
            )
        given = [
            min(max(coordinate, 0), length - 1) for coordinate, length in zip(given, lengths, strict=True)
        ]
        places = self._places[tuple(given[:-1])][4 * given[-1] :][:4].tolist()
        return [_NOWHERE] * len(places) if outside and border != "clamp" else places

    def Read(self, x, y=None, s=None, b=None, border=None, fill=0):
        x, y, s, b = x.lanes if y is None else (x, y, s, b)
        zero, padding = self.cells.converter(0), self.cells.converter(fill)
        lanes = [zero if place < 0 else self.cells.values[place] for place in self._texel(x, y, s, b, border)]
        return Vector(lanes + [padding] * (4 - len(lanes)))

    def ReadPerChannel(self, x, y, c, b=None, border=None):
        if operator.index(c) >= self._channels:
            self.cells.miss(self._places.ndim - 1, operator.index(c) + 1 - self._channels)
        return self.Read(x, y, c // 4, b, border)[c % 4]

    def Write(self, value, x, y, s):
        lanes = value.lanes if isinstance(value, Vector) else [value] * 4
        for place, lane in zip(self._texel(x, y, s, None), lanes):
            self.cells.write(place, lane, history.item)

    def GetAddress(self, x, y, s, b):
        return Vector([x, y, s, b])

    def SliceStride(self):
        return Vector([Number("int", step) for step in (0, 0, 1, 0)])


def _tile_access(array, indices, mask, value, action):
    """`action(place, value)` for each element. A tile skips what is masked or out of range, and None stands for that."""

    def access(value, is_wanted, *keys):
        keys = tuple(map(operator.index, keys))
        if array.places.size < len(array.cells.values) - 1 and any(abs(key) >> 56 for key in keys):
            history.doubt("overflow")  # of its place in the whole array
        is_inside = all(0 <= key < length for key, length in zip(keys, array.places.shape, strict=True))
        return action(array.places[keys] if is_inside and getattr(is_wanted, "value", True) else None, value)

    return lanewise(access, value, mask, *(indices if isinstance(indices, tuple) else (indices,)))


def load_tile(array, indices, mask=None, other=0):
    other = array.cells.converter(other, how=stored)
    return _tile_access(
        array,
        indices,
        mask,
        other,
        lambda place, other: other if place is None else array.cells.values[place],
    )


def store_tile(array, indices, value, mask=None, adds=False):
    cells = array.cells

    def store(place, value):
        if place is not None:
            cells.write(place, cells.values[place] + value if adds else value, object())
        elif cells.converter(value).value != operator.index(value):
            history.doubt("a value that does not fit, and is not stored")

    if history.item.local == 0:
        _tile_access(array, indices, mask, value, store)
