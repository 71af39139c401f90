"""Several texels for each work item. With one of under 16 bytes, a GPU cannot keep its memory busy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pykern import core as pk
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.places import position, replaced
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.teams import capacity
from pykern.targets.description import DeviceDescription

# The axes of a tensor's `grid`.
COLUMNS, ROWS, SLICES = range(3)
# (x, y, s, b), where b is None if the launch runs once for each batch element.
Position = tuple[Any, ...]


class Spread(NamedTuple):
    """What a work item makes of a result: so many `texels` along `axis`."""

    texels: int = 1
    axis: int = ROWS
    # A grid's length apart, rather than next to each other.
    is_apart: bool = False
    # Whether they leave a remainder of the axis, so that some work items have fewer.
    is_ragged: bool = False
    # Finish all slices of a row before the next row, while the texels that they share are in the cache.
    slices_first: bool = False
    # For dense storage: the grid is (slices times width, height, batch), which is the order of its memory.
    is_dense: bool = False

    def grid(self, dst: TensorDescriptor) -> tuple[int, int, int]:
        width, height, slices = (
            -(-length // self.texels) if axis == self.axis else length for axis, length in enumerate(dst.grid)
        )
        if self.is_dense:
            return slices * width, height, dst.batch
        return (width, slices, height) if self.slices_first else (width, height, slices)

    def _ids(self, dst: pk.Tensor) -> Position:
        first, second, third = position()
        if self.is_dense:
            return first // dst.Slices(), second, first % dst.Slices(), third
        return (first, third, second, None) if self.slices_first else (first, second, third, None)

    def positions(self, dst: pk.Tensor) -> list[Position]:
        """Those of this work item's texels. Only the first is sure to be inside."""
        ids = self._ids(dst)
        first = ids[self.axis] * (1 if self.is_apart else self.texels)
        step = (_grid(dst)[self.axis] + self.texels - 1) // self.texels if self.is_apart else 1
        return [replaced(ids, self.axis, first + index * step) for index in range(self.texels)]

    def fill(self, dst: pk.Tensor, texel: Callable[[Any, Any, Any, Any], Any]) -> None:
        """Writes `texel(x, y, s, b)` to each of this work item's positions."""
        if self.texels == 1:
            x, y, s, b = self._ids(dst)
            dst.Write(texel(x, y, s, b), x, y, s, b=b)
        else:
            # All the reads come before the first write, and behind no branch, so that they are in flight together.
            positions, last = self.positions(dst), _grid(dst)[self.axis] - 1
            inside = [
                replaced(at, self.axis, min(at[self.axis], last)) if self.is_ragged else at
                for at in positions
            ]
            self.write(dst, positions, [texel(*at) for at in inside])

    def write(self, dst: pk.Tensor, positions: Sequence[Position], values: Sequence[Any]) -> None:
        for index in pk.unroll(range(self.texels)):
            at = positions[index]
            if not (index and self.is_ragged) or at[self.axis] < _grid(dst)[self.axis]:
                dst.Write(values[index], *at[:3], b=at[3])


def _grid(tensor: pk.Tensor) -> tuple[Any, Any, Any]:
    return tensor.Width(), tensor.Height(), tensor.Slices()


def spare_texels(device: DeviceDescription, dst: TensorDescriptor) -> int:
    """The most texels that each work item can take with the device still full."""
    texels = dst.batch * dst.width * dst.height * dst.slices
    return max(texels // capacity(device), 1) if device.is_gpu else 1


def spread_along(dst: TensorDescriptor, axis: int, count: int, is_apart: bool = False) -> Spread:
    count = min(count, dst.grid[axis])
    return Spread(count, axis, is_apart, dst.grid[axis] % count != 0) if count > 1 else Spread()


def choose_spread(device: DeviceDescription, dst: TensorDescriptor, most: int = 4) -> Spread:
    """Up to `most` texels, 1, 2 or 4, where they are narrow and there are enough."""
    is_dense = device.is_gpu and dst.storage == "dense"
    # Where memory holds no padding, each lane is an access already.
    most = 1 if dst.dtype.itemsize >= 4 else min(most, 2) if is_dense and dst.channels % 4 else most
    count = min(most, 1 << spare_texels(device, dst).bit_length() - 1)
    axes = (ROWS, COLUMNS) if is_dense else (ROWS, SLICES, COLUMNS)
    # The first axis that leaves few work items short. Neighbouring columns stay with neighbouring items.
    axis = next((axis for axis in axes if -dst.grid[axis] % count <= dst.grid[axis] // 8), ROWS)
    return spread_along(dst, axis, count, is_apart=axis == COLUMNS)._replace(is_dense=is_dense)


def elementwise(device: DeviceDescription, kernel: Any, dst: Value, *arguments: Any, **options: Any) -> Plan:
    """The plan that runs `kernel(*arguments, spread)`, in a form that a graph can fuse."""
    spread = choose_spread(device, dst.descriptor)
    coarse = (spread.grid(dst.descriptor), spread) if spread != Spread() else None
    step = Step(kernel, dst.descriptor.grid, (*arguments, Spread()), coarse=coarse, **options)
    return Plan((step,), (dst,))
