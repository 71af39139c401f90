"""The accessors that are written in the language itself, in terms of `Read`."""

from __future__ import annotations

from typing import Any

from pykern.ir.types import int32
from pykern.language.maths import clamp, floor, where
from pykern.language.types import float4, int4

_FARTHEST = int32.maximum


def _cell(position: Any, size: Any) -> Any:
    # Every position beyond the edge reads alike, and clamping keeps the next cell's number in range.
    return min(int32(clamp(floor(position), -2, _FARTHEST)), size)


def read_nearest(
    tensor: Any, x: Any, y: Any, s: Any, *, b: Any = None, z: Any = None, border: str = "clamp", fill: Any = 0
) -> Any:
    layer = None if z is None else _cell(z, tensor.Depth())
    return tensor.Read(
        _cell(x, tensor.Width()), _cell(y, tensor.Height()), s, b=b, z=layer, border=border, fill=fill
    )


def _blend(position: Any, size: Any, read: Any) -> Any:
    cell = _cell(position, size)
    weight = float(clamp(position - cell, 0, 1))
    return float4(read(cell)) * (1 - weight) + float4(read(cell + 1)) * weight


def read_bilinear(
    tensor: Any, x: Any, y: Any, s: Any, *, b: Any = None, z: Any = None, border: str = "clamp", fill: Any = 0
) -> Any:
    def along_row(row: Any, layer: Any) -> Any:
        return _blend(
            x, tensor.Width(), lambda column: tensor.Read(column, row, s, b=b, z=layer, border=border)
        )

    def across_plane(layer: Any) -> Any:
        return _blend(y, tensor.Height(), lambda row: along_row(row, layer))

    blended = across_plane(None) if z is None else _blend(z, tensor.Depth(), across_plane)
    if fill != 0:
        blended = where(int4(0, 1, 2, 3) + 4 * s < tensor.Channels(), blended, fill)
    return blended.astype(tensor.dtype) if tensor.dtype.is_float else blended
