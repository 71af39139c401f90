"""Resizing images, with TensorFlow Lite's rules for where a sample falls."""

from __future__ import annotations

from typing import Any

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ops.op import op
from pykern.ops.operands import ANY, FLOATS, described, flag, option, result
from pykern.ops.places import Place, position
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.teams import capacity, power_of_two
from pykern.ops.walks import walked
from pykern.ops.window import Pair, pair
from pykern.targets.description import DeviceDescription

# The most that a work item makes: bytes of a column on a GPU, and rows on a CPU.
_BYTES_ON_GPU, _ROWS_ON_CPU = 64, 16


def _taps(index: Any, scale: Any, centre: float, length: Any) -> tuple[Any, Any, Any]:
    """The two input coordinates around output `index`, and the weight of the second."""
    place = max((index + centre) * scale - centre, 0.0)
    first = min(pk.int32(place), length - 1)
    return first, min(first + 1, length - 1), place - first


@pk.kernel(checked="arithmetic")
def resize_bilinear(
    src: pk.Tensor, dst: pk.Tensor, scale_y: float, scale_x: float, centre: pk.Const, rows: pk.Const
) -> None:
    """A work item goes down `rows` outputs, and reads again only when it reaches a new input row."""
    x, block, s = position()
    left, right, across = _taps(x, scale_x, centre, src.Width())

    def blend(row: Any) -> Any:
        return src.Read(left, row, s) * (1 - across) + src.Read(right, row, s) * across

    if rows == 1:  # elementwise, so that a graph can fuse it
        top, bottom, down = _taps(block, scale_y, centre, src.Height())
        dst.Write(blend(top) * (1 - down) + blend(bottom) * down, x, block, s)
        return
    upper, lower, held = pk.float4(0), pk.float4(0), -2
    for y in range(block * rows, min((block + 1) * rows, dst.Height())):
        top, bottom, down = _taps(y, scale_y, centre, src.Height())
        if top != held:
            upper = lower if top == held + 1 else blend(top)
            lower, held = blend(bottom), top
        dst.Write(upper * (1 - down) + lower * down, x, y, s)


@pk.kernel(checked="arithmetic")
def resize_nearest(
    dst: pk.Tensor,
    walk: pk.Const,
    src: pk.Tensor,
    scale_y: float,
    scale_x: float,
    centre: pk.Const,
    rounding: pk.Const,
) -> None:
    def element(place: Place) -> Any:
        b, y, x, c = place
        return src.ReadNearest(
            (x + centre) * scale_x + rounding, (y + centre) * scale_y + rounding, c // 4, b=b
        )

    walk.fill(dst, element)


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
    option("mode", mode, ("bilinear", "nearest"))
    has_both = flag("align_corners", align_corners) & flag("half_pixel_centers", half_pixel_centers)
    if has_both and mode == "bilinear":
        raise LaunchError("in bilinear sampling, align_corners and half_pixel_centers exclude each other")
    src, sizes = described(x, FLOATS if mode == "bilinear" else ANY), pair("size", size)
    if not src.height or not src.width:
        raise LaunchError(f"shape {src.shape} has nothing to sample for a size of {sizes}")
    scales = [
        (old - 1) / (new - 1) if align_corners and new > 1 else old / new
        for old, new in zip((src.height, src.width), sizes)
    ]
    dst = result(device, src, (*src.shape[:-3], *sizes, src.channels))
    centre = 0.5 if half_pixel_centers else 0.0
    if mode == "nearest":
        return walked(
            device, resize_nearest, dst, x, *scales, centre, 0.5 if align_corners else 0.0, whole=True
        )
    width, height, slices = dst.descriptor.grid
    rows = _ROWS_ON_CPU
    if device.is_gpu:
        most = _BYTES_ON_GPU // (4 * src.dtype.itemsize)
        rows = min(most, power_of_two(src.batch * width * height * slices / capacity(device)))
    step = Step(resize_bilinear, (width, -(-height // rows), slices), (x, dst, *scales, centre, rows))
    return Plan((step,), (dst,))
