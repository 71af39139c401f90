"""Ops that move the elements of one tensor. Each kernel says where an element of `dst` comes from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.elementwise import filled
from pykern.ops.op import op
from pykern.ops.operands import axis_of, bhwc, described, integer, integers, option, per_axis, result, scalar
from pykern.ops.places import BATCH, CHANNELS, HEIGHT, WIDTH, Place, shape, unravel
from pykern.ops.plan import Plan, Value
from pykern.ops.spreads import ROWS, SLICES, Spread, choose_spread, spare_texels, spread_along
from pykern.ops.teams import largest_group, power_of_two
from pykern.ops.walks import walked
from pykern.targets.description import DeviceDescription

# The most pixels that one work item gathers: a block of three by three.
_MOST_PIXELS = 9


@pk.kernel(checked="arithmetic")
def reshape_tensor(dst: pk.Tensor, walk: pk.Const, src: pk.Tensor) -> None:
    def element(place: Place) -> Any:
        b, y, x, c = place
        index = ((b * dst.Height() + y) * dst.Width() + x) * dst.Channels() + c
        return walk.fetch(src, unravel(index, shape(src), (CHANNELS, WIDTH, HEIGHT, BATCH)))

    walk.fill(dst, element)


@op
def reshape(device: DeviceDescription, x: Value, shape: Sequence[int]) -> Plan:
    """The same elements in the same order, as HWC or BHWC. One length may be -1."""
    src, wanted = described(x), integers("the shape", shape, least=-1)
    size, known = math.prod(src.shape), math.prod(length for length in wanted if length != -1)
    sizes = tuple(size // max(known, 1) if length == -1 else length for length in wanted)
    if wanted.count(-1) > 1 or math.prod(sizes) != size or len(sizes) not in (3, 4):
        raise LaunchError(
            f"shape {src.shape} cannot become {wanted}", "Keep the size, in three or four axes."
        )
    dst = result(device, src, sizes)
    whole = src.channels == sizes[-1] or src.channels % 4 == sizes[-1] % 4 == 0
    spread = None if src.channels == sizes[-1] else _regrouping(device, src, dst.descriptor)
    return walked(device, reshape_tensor, dst, x, whole=whole, spread=spread)


def _regrouping(device: DeviceDescription, src: TensorDescriptor, dst: TensorDescriptor) -> Spread:
    """For an op that moves pixels into the channels or out of them.

    Where a few neighbouring pixels become one, a work item takes the same slice of each: those share a cache line.
    """
    pixels, rest = divmod(dst.channels, max(src.channels, 1))
    is_whole = not rest and src.channels % 4 == 0
    if dst.storage != "dense" and is_whole and 1 < pixels <= min(_MOST_PIXELS, spare_texels(device, dst)):
        return spread_along(dst, SLICES, pixels, is_apart=True)
    return choose_spread(device, dst, 4 if src.channels % 4 == dst.channels % 4 == 0 else 2)._replace(
        slices_first=True
    )


@pk.kernel(checked="arithmetic")
def transpose_tensor(dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, inverse: pk.Const) -> None:
    """Axis `i` of `src` is axis `inverse[i]` of `dst`."""
    walk.fill(dst, lambda place: walk.fetch(src, tuple(place[axis] for axis in inverse)))


@op
def transpose(device: DeviceDescription, x: Value, axes: Sequence[int]) -> Plan:
    """`np.transpose`: axis `i` of the result is axis `axes[i]` of `x`."""
    src = described(x)
    axes = per_axis("axes", axes, src)
    order = [BATCH] * (len(src.shape) == 3) + [axis_of(src, axis) for axis in axes]
    if len(set(order)) != 4:
        raise LaunchError(f"{axes} does not name each axis of shape {src.shape} once")
    dst = result(device, src, [src.shape[axis] for axis in axes])
    inverse = tuple(map(order.index, range(4)))
    spread, group = _transposing(device, src, dst.descriptor, order)
    return walked(
        device,
        transpose_tensor,
        dst,
        x,
        inverse,
        whole=order[CHANNELS] == CHANNELS,
        spread=spread,
        group=group,
    )


def _transposing(
    device: DeviceDescription, src: TensorDescriptor, dst: TensorDescriptor, order: list[int]
) -> tuple[Spread, tuple[int, ...] | None]:
    """The spread and the group that use the whole of each cache line that they read."""
    is_whole = order[CHANNELS] == CHANNELS
    spread = choose_spread(device, dst, 4 if is_whole else 2)
    if not device.is_gpu or (spread.is_dense and (is_whole or src.batch > 1)):
        return spread, None
    spread = spread._replace(is_dense=False)
    if order[HEIGHT] == CHANNELS and spare_texels(device, dst) >= 4:
        # The four lanes of a texel become four rows.
        spread = spread_along(dst, ROWS, 4)
    # A batch that stays first, or else a width that stays, keeps neighbouring items on neighbouring texels.
    if order[BATCH] == BATCH and (src.batch >= 8 or order[WIDTH] == WIDTH):
        return spread, None
    # Otherwise the group is long on the axis that was the width, or has some length on each.
    wanted = (8, 8, 4)
    if order[BATCH] == BATCH and dst.storage != "dense":
        wanted = (8, 16, 1) if order[HEIGHT] == WIDTH else (8, 1, 16) if src.batch == 1 else (16, 1, 8)
    width, height, slices = spread.grid(dst)
    return spread, _brick(device, (width * dst.batch, height, slices), wanted)


def _brick(device: DeviceDescription, grid: tuple[int, ...], wanted: tuple[int, ...]) -> tuple[int, ...]:
    """The group `wanted`, with the items that a short axis cannot use moved to the others."""
    limits = [min(power_of_two(length), most) for length, most in zip(grid, device.max_group_shape)]
    items, group = min(math.prod(wanted), largest_group(device)), [1, 1, 1]
    for sizes in (wanted, limits):
        for axis in range(3):
            group[axis] = min(sizes[axis], limits[axis], group[axis] * (items // math.prod(group)))
    return tuple(group)


@pk.kernel(checked="arithmetic")
def slice_tensor(
    dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, b0: int, y0: int, x0: int, c0: int, strides: pk.Const
) -> None:
    def element(place: Place) -> Any:
        source = [start + index * stride for start, index, stride in zip((b0, y0, x0, c0), place, strides)]
        return walk.fetch(src, tuple(source))

    walk.fill(dst, element)


@op
def strided_slice(
    device: DeviceDescription,
    x: Value,
    starts: Sequence[int | None],
    ends: Sequence[int | None],
    strides: Sequence[int] | None = None,
) -> Plan:
    """`x[start:end:stride]` on every axis, by Python's rules."""
    src = described(x)
    steps = (1,) * len(src.shape) if strides is None else per_axis("strides", strides, src)
    slices = list(map(slice, per_axis("starts", starts, src), per_axis("ends", ends, src), steps))
    try:
        spans = [range(length)[part] for length, part in zip(src.shape, slices)]
    except (TypeError, ValueError) as error:
        raise LaunchError(
            f"shape {src.shape} cannot be cut from {starts} to {ends} by {steps}: {error}"
        ) from None
    dst = result(device, src, [len(span) for span in spans])
    spans = [range(1)] * (4 - len(spans)) + spans
    steps = tuple(span.step if len(span) > 1 else 1 for span in spans)
    whole = spans[CHANNELS].start % 4 == 0 and steps[CHANNELS] == 1
    return walked(device, slice_tensor, dst, x, *(span.start for span in spans), steps, whole=whole)


@pk.kernel(checked="arithmetic")
def tile_tensor(dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, repeats: pk.Const) -> None:
    def element(place: Place) -> Any:
        source = [
            index % length if repeat else index for index, length, repeat in zip(place, shape(src), repeats)
        ]
        return walk.fetch(src, tuple(source))

    walk.fill(dst, element)


@op
def tile(device: DeviceDescription, x: Value, multiples: Sequence[int]) -> Plan:
    """`np.tile`, with one count for each axis."""
    src = described(x)
    counts = integers("multiples", per_axis("multiples", multiples, src), least=0)
    dst = result(device, src, [length * count for length, count in zip(src.shape, counts)])
    whole = counts[-1] == 1 or src.channels % 4 == 0
    return walked(device, tile_tensor, dst, x, tuple(count > 1 for count in bhwc(counts)), whole=whole)


@pk.kernel(checked="arithmetic")
def blocks_to_channels(dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, block: pk.Const) -> None:
    def element(place: Place) -> Any:
        b, y, x, c = place
        cell = c // src.Channels()
        return walk.fetch(src, (b, y * block + cell // block, x * block + cell % block, c % src.Channels()))

    walk.fill(dst, element)


@op
def space_to_depth(device: DeviceDescription, x: Value, block_size: int) -> Plan:
    """Moves each square of positions into the channels: channel `(dy * block_size + dx) * C + c`."""
    src, block = described(x), integer("block_size", block_size, least=1)
    if src.height % block or src.width % block:
        raise LaunchError(
            f"blocks of shape {(block, block)} do not divide the height and width of {src.shape}"
        )
    dst = _spatial(device, src, src.height // block, src.width // block, src.channels * block**2)
    spread = _regrouping(device, src, dst.descriptor)
    return walked(device, blocks_to_channels, dst, x, block, whole=src.channels % 4 == 0, spread=spread)


@pk.kernel(checked="arithmetic")
def channels_to_blocks(dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, block: pk.Const) -> None:
    def element(place: Place) -> Any:
        b, y, x, c = place
        cell = y % block * block + x % block
        return walk.fetch(src, (b, y // block, x // block, cell * dst.Channels() + c))

    walk.fill(dst, element)


@op
def depth_to_space(device: DeviceDescription, x: Value, block_size: int) -> Plan:
    """The inverse of `space_to_depth`."""
    src, block = described(x), integer("block_size", block_size, least=1)
    channels, rest = divmod(src.channels, block**2)
    if rest:
        raise LaunchError(f"the channels of {src.shape} do not fill blocks of shape {(block, block)}")
    dst = _spatial(device, src, src.height * block, src.width * block, channels)
    return walked(device, channels_to_blocks, dst, x, block, whole=channels % 4 == 0)


def _spatial(device: DeviceDescription, src: TensorDescriptor, *hwc: int) -> Value:
    return result(device, src, (*src.shape[:-3], *hwc))


@pk.kernel(checked="arithmetic")
def pad_with_value(
    dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, paddings: pk.Const, value: pk.Const
) -> None:
    def element(place: Place) -> Any:
        source = tuple(index - ends[0] for index, ends in zip(place, paddings))
        for index, length, ends in zip(source, shape(src), paddings):
            if any(ends) and not 0 <= index < length:
                return walk.constant(src, value)
        return walk.fetch(src, source, fill=value)

    walk.fill(dst, element)


def _folded(index: Any, length: Any, mode: str) -> Any:
    """The index in [0, length) that stands for one outside."""
    if mode == "edge":
        return pk.clamp(index, 0, length - 1)
    shift = 1 if mode == "symmetric" else 0
    return min(max(index, -index - shift), 2 * (length - 1) + shift - index)


@pk.kernel(checked="arithmetic")
def pad_with_edges(
    dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, paddings: pk.Const, mode: pk.Const
) -> None:
    def element(place: Place) -> Any:
        axes = zip(place, shape(src), paddings)
        source = [
            _folded(index - ends[0], length, mode) if any(ends) else index for index, length, ends in axes
        ]
        return walk.fetch(src, tuple(source))

    walk.fill(dst, element)


@op
def pad(
    device: DeviceDescription,
    x: Value,
    paddings: Sequence[Sequence[int]],
    mode: str = "constant",
    value: float = 0,
) -> Plan:
    """`np.pad`, with (before, after) for each axis. Modes: "constant", "edge", "reflect", "symmetric"."""
    src = described(x)
    pairs = tuple(integers("paddings", ends, least=0) for ends in per_axis("paddings", paddings, src))
    if any(len(ends) != 2 for ends in pairs):
        raise LaunchError(f"paddings has a pair (before, after) for each axis of {src.shape}, and is {pairs}")
    dst = result(device, src, [length + sum(ends) for length, ends in zip(src.shape, pairs)])
    full = ((0, 0),) * (4 - len(pairs)) + pairs
    constant = scalar("value", value, src.dtype)
    if option("mode", mode, ("constant", "edge", "reflect", "symmetric")) == "constant":
        if not src.nbytes:
            return filled(dst, constant)
        return walked(device, pad_with_value, dst, x, full, constant, whole=full[CHANNELS][0] % 4 == 0)
    if constant != 0:
        raise LaunchError(f"a value goes with mode 'constant', not {mode!r}")
    for length, ends in zip(src.shape, pairs):
        if any(ends) and (length == 0 or (mode != "edge" and max(ends) > length - (mode == "reflect"))):
            raise LaunchError(f"shape {src.shape} is too small for '{mode}' paddings of {pairs}")
    return walked(device, pad_with_edges, dst, x, full, mode, whole=not any(full[CHANNELS]))
