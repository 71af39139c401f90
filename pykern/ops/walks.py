"""What the kernels that move data share: each says what belongs at a place, and a `Walk` does the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import pykern as pk
from pykern.ir.device import DeviceDescription
from pykern.ops.places import Place, texel_type
from pykern.ops.plan import Plan, Step, Value


class Walk(NamedTuple):
    """How a launch covers its result. An element is a slice if the op keeps them `whole`, else a channel."""

    whole: bool
    # Texels for each work item, from rows that are a grid's height apart.
    rows: int
    # Finish all slices of a row before the next row, while the texels that they share are in the cache.
    slices_first: bool

    def fetch(self, src: pk.Tensor, place: Place, fill: Any = 0) -> Any:
        b, y, x, c = place
        return src.Read(x, y, c // 4, b=b, fill=fill) if self.whole else src.ReadPerChannel(x, y, c, b=b)

    def constant(self, src: pk.Tensor, value: Any) -> Any:
        return texel_type(src)(value) if self.whole else texel_type(src).scalar(value)

    def fill(self, dst: pk.Tensor, element: Callable[[Place], Any]) -> None:
        """Writes this work item's part of `dst`."""
        row_axis, slice_axis = (2, 1) if self.slices_first else (1, 2)
        b, x, s = pk.batch_id(), pk.global_id(0), pk.global_id(slice_axis)

        def texel(y: Any) -> Any:
            if self.whole:
                return element((b, y, x, 4 * s))
            # Padding lanes repeat the last channel, which keeps their reads in range.
            return texel_type(dst)(
                *[element((b, y, x, min(4 * s + i, dst.Channels() - 1))) for i in range(4)]
            )

        # All the reads come before the first write, so that they are in flight together.
        first = pk.global_id(row_axis)
        others = [first + i * pk.grid_size(row_axis) for i in range(1, self.rows)]
        values = [texel(min(y, dst.Height() - 1)) for y in others]
        dst.Write(texel(first), x, first, s)
        for y, value in zip(others, values):
            if y < dst.Height():
                dst.Write(value, x, y, s)


def walked(
    device: DeviceDescription,
    kernel: Any,
    dst: Value,
    *arguments: Any,
    whole: bool,
    slices_first: bool = False,
    group: tuple[int, ...] | None = None,
) -> Plan:
    """The plan that runs `kernel(dst, walk, *arguments)`."""
    width, height, slices = dst.descriptor.grid
    # With under 16 bytes for each work item, a GPU cannot keep its memory busy.
    rows = 2 if device.is_gpu and dst.descriptor.dtype.itemsize < 4 and height > 1 else 1
    blocks = -(-height // rows)
    grid = (width, slices, blocks) if slices_first else (width, blocks, slices)
    return Plan((Step(kernel, grid, (dst, Walk(whole, rows, slices_first), *arguments), group),), (dst,))
