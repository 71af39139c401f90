"""Resizing images, with TensorFlow Lite's rules for where a sample falls."""

from __future__ import annotations

import pykern as pk
from pykern.errors import LaunchError
from pykern.ir.device import DeviceDescription
from pykern.ops.op import op
from pykern.ops.operands import ANY, FLOATS, described, result, single
from pykern.ops.places import position
from pykern.ops.plan import Plan, Value
from pykern.ops.window import Pair, pair


@pk.kernel
def resize_bilinear(src: pk.Tensor, dst: pk.Tensor, scale_y: float, scale_x: float, centre: pk.Const) -> None:
    x, y, s = position()
    dst.Write(src.ReadBilinear((x + centre) * scale_x - centre, (y + centre) * scale_y - centre, s), x, y, s)


@pk.kernel
def resize_nearest(
    src: pk.Tensor, dst: pk.Tensor, scale_y: float, scale_x: float, centre: pk.Const, rounding: pk.Const
) -> None:
    x, y, s = position()
    dst.Write(
        src.ReadNearest((x + centre) * scale_x + rounding, (y + centre) * scale_y + rounding, s), x, y, s
    )


@op
def resize(
    device: DeviceDescription,
    x: Value,
    size: Pair,
    mode: str = "bilinear",
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Plan:
    """`x` at a new (height, width), by "bilinear" or "nearest" sampling."""
    if mode not in ("bilinear", "nearest"):
        raise LaunchError(f"mode is 'bilinear' or 'nearest', not {mode!r}")
    if align_corners and half_pixel_centers:
        raise LaunchError("align_corners and half_pixel_centers exclude each other")
    src, sizes = described(x, FLOATS if mode == "bilinear" else ANY), pair("size", size)
    if not src.height or not src.width:
        raise LaunchError(f"shape {src.shape} has nothing to sample for a size of {sizes}")
    scales = [
        (old - 1) / (new - 1) if align_corners and new > 1 else old / new
        for old, new in zip((src.height, src.width), sizes)
    ]
    dst = result(device, src, (*src.shape[:-3], *sizes, src.channels))
    centre = 0.5 if half_pixel_centers else 0.0
    if mode == "bilinear":
        return single(resize_bilinear, dst, x, dst, *scales, centre)
    return single(resize_nearest, dst, x, dst, *scales, centre, 0.5 if align_corners else 0.0)
