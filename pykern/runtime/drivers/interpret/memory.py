"""Memory as a running kernel sees it: every access is checked."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykern.errors import Span
from pykern.ir.nodes import Buffer, Image
from pykern.ir.tensor import AXES
from pykern.runtime.drivers.interpret import exchange
from pykern.runtime.drivers.interpret.items import Fault, Frame, Grid, first, spell
from pykern.runtime.drivers.interpret.races import READ, UPDATE, WRITE, History, Race, Stamps

_RACE_REMEDY = "Put pk.barrier() between the two, or give each work item its own element, or use an atomic."
_GROUPS_REMEDY = (
    "No barrier orders work items of different groups. Give each its own element, or use an atomic or a "
    "second launch."
)


class Clock:
    """Which statement or read is running, and how many barriers each group of the current chunk has passed."""

    def __init__(self, grid: Grid, sites: dict[Any, int]) -> None:
        self.grid = grid
        self.stamps = Stamps(grid, len(sites))
        self.node: Any = None
        self._sites = sites
        self.start_chunk(0, 0)

    def start_chunk(self, first_group: int, count: int) -> None:
        self.first_group = first_group
        self._epochs = {space: np.zeros(count, np.int64) for space in ("local", "global")}
        self._stamped: tuple[Any, str, Any] = (None, "", None)

    def groups_of(self, frame: Frame) -> np.ndarray:
        """Each item's group, counted from the start of the chunk."""
        return frame.items // self.grid.group_size - self.first_group

    def pass_barrier(self, frame: Frame, fences_global: bool) -> None:
        groups = self.groups_of(frame)[:: self.grid.group_size]
        for space in ("local", "global")[: 1 + fences_global]:
            self._epochs[space][groups] += 1 << self.stamps.epoch_shift
        self._stamped = (None, "", None)

    def now(self, frame: Frame, space: str) -> np.ndarray:
        if self._stamped[:2] != (frame, space):
            stamps = self.stamps.of_items(frame.items) | self._epochs[space][self.groups_of(frame)]
            self._stamped = (frame, space, stamps)
        return self._stamped[2] | self.site

    @property
    def site(self) -> int:
        return self._sites[self.node]

    def span_of(self, site: int) -> Span | None:
        return list(self._sites)[site - 1].span


class CheckedMemory:
    """The scalars of one buffer or image. A place is a position among them."""

    # Local and private memory know which places have been written, which tests the dropping of their zeroing.
    _written: np.ndarray | None = None
    _space = "global"

    def __init__(self, memory: Buffer | Image, scalars: np.ndarray, clock: Clock, may_race: bool) -> None:
        self._memory, self._scalars, self._clock = memory, scalars, clock
        self._history = History(scalars.size, clock.stamps) if may_race else None

    def load(self, frame: Frame, places: np.ndarray) -> np.ndarray:
        self._check_written(frame, places)
        self._check_races(READ, frame, places)
        return self._get(places)

    def store(self, frame: Frame, places: np.ndarray, values: np.ndarray) -> None:
        places, values = frame.spread(places), frame.spread(values).astype(self._scalars.dtype, copy=False)
        if self._history:
            self._check_races(WRITE, frame, places, _differ(self._get(places), values))
        self._put(places, values)
        if self._written is not None:
            self._written[places] = True
        if self._history and (lost := _differ(self._get(places), values)).any():
            position, lane = np.argwhere(lost)[0]
            place = places[position, lane]
            winner = first((places == place) & _differ(values, values[position, lane, None]))
            race = Race(
                max(position, winner), lane, WRITE, frame.items[min(position, winner)], self._clock.site
            )
            raise self._race_fault(WRITE, frame, place, race)

    def atomic(self, name: str, frame: Frame, places: np.ndarray, operands: list[np.ndarray]) -> np.ndarray:
        places = frame.spread(places)
        if self._written is not None and name == "exchange":
            self._written[places] = True
        self._check_written(frame, places)
        self._check_races(UPDATE, frame, places)
        columns = [frame.spread(operand)[:, 0] for operand in operands]
        return exchange.atomic(name, self._scalars, places[:, 0], *columns)[:, None]

    def describe(self, place: int) -> str:
        """The place as the kernel's author would write it."""
        raise NotImplementedError

    def _get(self, places: np.ndarray) -> np.ndarray:
        return self._scalars.take(places)

    def _put(self, places: np.ndarray, values: np.ndarray) -> None:
        self._scalars[places] = values

    def _check_written(self, frame: Frame, places: np.ndarray) -> None:
        if self._written is None or (written := self._written.take(places)).all():
            return
        position, lane = np.argwhere(~written)[0]
        raise Fault(
            frame.items[position],
            f"reads {self.describe(places[position, lane])}, which has not been written",
            "Scratch memory starts as zeros, so this is a fault in pykern. Please report it.",
        )

    def _check_races(self, kind: str, frame: Frame, places: np.ndarray, changes: Any = None) -> None:
        if not self._history:
            return
        places = frame.spread(places)
        if race := self._history.record(kind, places, self._clock.now(frame, self._space), changes):
            raise self._race_fault(kind, frame, places[race.position, race.lane], race)

    def _race_fault(self, kind: str, frame: Frame, place: int, race: Race) -> Fault:
        grid, item = self._clock.grid, frame.items[race.position]
        span = self._clock.span_of(race.site)
        other = f"{grid.describe(int(race.item))} {race.kind} it"
        if span:
            other += f" at {span.place}:{span.excerpt()}"
        together = item // grid.group_size == race.item // grid.group_size
        remedy = _RACE_REMEDY if together or not grid.shows_groups else _GROUPS_REMEDY
        return Fault(item, f"{kind} {self.describe(place)} in a race", f"{other}\n{remedy}")


class CheckedBuffer(CheckedMemory):
    """A buffer from the launch, or a table. `shape` and `strides` serve only to name elements."""

    def __init__(self, buffer: Buffer, scalars: np.ndarray, clock: Clock, may_race: bool) -> None:
        super().__init__(buffer, scalars, clock, may_race)
        self._length = len(scalars)
        self.measure: Any = None

    def places(self, frame: Frame, indices: np.ndarray, lanes: int, aligned: bool = False) -> np.ndarray:
        starts = indices.astype(np.int64)
        if self._memory.element.lanes > 1:
            starts *= self._memory.element.lanes
        # As unsigned numbers, negative starts are too large as well.
        if int(starts.view(np.uint64).max()) + lanes > self._length:
            position = first((starts < 0) | (starts > self._length - lanes))
            raise Fault(
                frame.items[position],
                f"is out of bounds: element {indices[position, 0]} of '{self._memory.name}', "
                f"which has {self._length // self._memory.element.lanes}",
            )
        if lanes == 1:
            return starts
        if aligned and (starts & lanes - 1).any():
            position = first(starts & lanes - 1)
            raise Fault(
                frame.items[position], f"makes a misaligned access to {self.describe(starts[position, 0])}"
            )
        return starts + np.arange(lanes)

    def describe(self, place: int) -> str:
        buffer = self._memory
        assert isinstance(buffer, Buffer)
        element = int(place) % self._length // buffer.element.lanes
        # A size that the launch did not pass leaves only the flat position to tell.
        with contextlib.suppress(KeyError, ZeroDivisionError):
            if buffer.tensor:
                sizes = {axis: self.measure(size) for axis, size in buffer.tensor.sizes.items()}
                if buffer.tensor.type.storage == "dense":
                    pixel, channel = divmod(int(place), sizes["c"])
                    return _texel(buffer, [pixel * sizes["s"] + channel // 4], sizes)
                return _texel(buffer, [int(place) // 4], sizes)
            shape = [self.measure(size) for size in buffer.shape]
            position = element - (self.measure(buffer.offset) if buffer.offset else 0)
            if buffer.strides:
                indices = _unstride(position, shape, [self.measure(stride) for stride in buffer.strides])
            else:
                indices = _unflatten(position, range(len(shape)), shape)
            return f"{buffer.name}[{', '.join(str(indices[axis]) for axis in range(len(shape))) or '()'}]"
        return f"element {element} of '{buffer.name}'"


class CheckedScratch(CheckedBuffer):
    """A local or private array: a copy for each group, or for each item, of the current chunk."""

    def __init__(self, buffer: Buffer, clock: Clock, group_count: int) -> None:
        length = buffer.length * buffer.element.lanes
        self._space = buffer.space
        self._sharers = clock.grid.group_size if buffer.space == "local" else 1
        copies = group_count * clock.grid.group_size // self._sharers
        super().__init__(buffer, np.zeros(copies * length, buffer.element.dtype), clock, self._sharers > 1)
        self._length = length
        self._written = np.zeros(copies * length, np.bool_)

    def places(self, frame: Frame, indices: np.ndarray, lanes: int, aligned: bool = False) -> np.ndarray:
        copies = (frame.items - self._clock.first_group * self._clock.grid.group_size) // self._sharers
        return super().places(frame, indices, lanes, aligned) + (copies * self._length)[:, None]


class CheckedImage(CheckedMemory):
    """An image, whose rows may be padded."""

    def __init__(self, image: Image, texels: np.ndarray, clock: Clock, may_race: bool) -> None:
        super().__init__(image, texels, clock, may_race)
        self._extent = texels.shape[2::-1]
        self.measure: Any = None

    def inside(self, coordinates: list[np.ndarray]) -> np.ndarray:
        inside = np.ones((1, 1), np.bool_)
        for coordinate, length in zip(coordinates, self._extent):
            inside = inside & (coordinate >= 0) & (coordinate < length)
        return inside

    def places(self, frame: Frame, coordinates: list[np.ndarray]) -> np.ndarray:
        if not (inside := self.inside(coordinates)).all():
            position = first(~inside)
            texel = spell([frame.spread(coordinate)[position, 0] for coordinate in coordinates])
            raise Fault(
                frame.items[position],
                f"is out of bounds: texel {texel} of '{self._memory.name}', "
                f"whose extent is {spell(self._extent[: len(coordinates)])}",
            )
        texels = np.zeros((1, 1), np.int64)
        for coordinate, length in reversed(list(zip(coordinates, self._extent))):
            texels = texels * length + coordinate
        channels = self._scalars.shape[3]
        return texels * channels + np.arange(channels)

    def describe(self, place: int) -> str:
        coordinates = [int(index) for index in np.unravel_index(place, self._scalars.shape)[2::-1]]
        assert self._memory.tensor
        with contextlib.suppress(KeyError):
            sizes = {axis: self.measure(size) for axis, size in self._memory.tensor.sizes.items()}
            return _texel(self._memory, coordinates, sizes)
        return f"texel {spell(coordinates)} of '{self._memory.name}'"

    def _get(self, places: np.ndarray) -> np.ndarray:
        return self._scalars.take(places) if self._scalars.flags.c_contiguous else self._scalars.flat[places]

    def _put(self, places: np.ndarray, values: np.ndarray) -> None:
        self._scalars.flat[places] = values


def _differ(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    bits = f"u{left.itemsize}"
    return left.view(bits) != right.view(bits)


def _unflatten(position: int, axes: Sequence[Any], sizes: Any) -> dict[Any, int]:
    """The index along each of `axes`, slowest first, of a flat position."""
    indices = {}
    for axis in reversed(axes):
        position, indices[axis] = divmod(position, sizes[axis])
    return indices


def _unstride(position: int, shape: Sequence[int], strides: Sequence[int]) -> dict[Any, int]:
    """The index along each axis of a view, for a position that counts from its first element."""
    position -= sum(stride * (size - 1) for size, stride in zip(shape, strides) if stride < 0)
    indices = {}
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])):
        steps, position = divmod(position, abs(strides[axis])) if strides[axis] else (0, position)
        indices[axis] = shape[axis] - 1 - steps if strides[axis] < 0 else steps
    return indices


def _texel(memory: Buffer | Image, coordinates: Sequence[int], sizes: dict[str, int]) -> str:
    assert memory.tensor
    indices: dict[str, int] = {}
    for coordinate, axes in zip(coordinates, AXES[memory.tensor.type.storage]):
        indices |= _unflatten(coordinate, axes, sizes)
    shown = "xys" + "b" * (sizes["b"] > 1) + "z" * (sizes["z"] > 1)
    return f"'{memory.tensor.name}' at ({', '.join(f'{axis}={indices[axis]}' for axis in shown)})"
