"""Normalisation of each position's channels, in float32 under every precision."""

from __future__ import annotations

import math
import operator
from typing import Any

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ops.op import op
from pykern.ops.operands import FLOATS, described, real, result
from pykern.ops.places import CHANNELS, texel_shape, unravel, volume
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.sums import LONGEST_CHAIN, summed
from pykern.ops.teams import across_team, form_teams
from pykern.targets.description import DeviceDescription

# Texels that a work item should keep in registers, and the most that it may.
_HELD, _MOST_HELD = 4, 16


def _deviation(value: Any, mean: Any, s: Any, channels: Any) -> Any:
    """`value - mean` for slice `s`, and zero past the last channel."""
    return pk.where(pk.int4(0, 1, 2, 3) + 4 * s < channels, value - mean, 0)


@pk.kernel(checked="arithmetic")
def normalize_alone(src: pk.Tensor, dst: pk.Tensor, epsilon: float, in_runs: pk.Const) -> None:
    """A work item takes one position, in three passes. Summing squares in the first would cancel badly."""
    x, y = pk.global_id(0), pk.global_id(1)
    mean = sum(summed(lambda s: src.Read(x, y, s), 0, src.Slices(), 1, in_runs)) / src.Channels()

    def square(s: Any) -> Any:
        deviation = _deviation(src.Read(x, y, s), mean, s, src.Channels())
        return deviation * deviation

    squares = summed(square, 0, src.Slices(), 1, in_runs)
    scale = pk.rsqrt(sum(squares) / src.Channels() + epsilon)
    for s in range(src.Slices()):
        dst.Write((src.Read(x, y, s) - mean) * scale, x, y, s)


@pk.kernel(checked="arithmetic")
def normalize_in_teams(
    src: pk.Tensor, dst: pk.Tensor, epsilon: float, kept: pk.Const, held: pk.Const
) -> None:
    """A team takes one position, and keeps its channels in registers, so memory is read once."""
    team, sizes, channels = pk.global_id(0), texel_shape(src), src.Channels()
    last = volume(sizes, kept) - 1
    b, y, x, _ = unravel(min(team, last), sizes, kept)
    slices = [pk.local_id(1) + i * pk.group_size(1) for i in range(held)]
    values = [pk.float4(src.Read(x, y, s, b=b)) if s < src.Slices() else pk.float4(0) for s in slices]
    mean = sum(across_team(sum(values), operator.add)) / channels
    deviations = [_deviation(value, mean, s, channels) for value, s in zip(values, slices)]
    squares = across_team(sum(deviation * deviation for deviation in deviations), operator.add)
    scale = pk.rsqrt(sum(squares) / channels + epsilon)
    for deviation, s in zip(deviations, slices):
        if team <= last and s < src.Slices():
            dst.Write(deviation * scale, x, y, s, b=b)


@op
def mean_stddev_normalization(device: DeviceDescription, x: Value, *, epsilon: float = 1e-8) -> Plan:
    """`(x - mean) / sqrt(variance + epsilon)`, over the channels at each position."""
    src, epsilon = described(x, FLOATS), real("epsilon", epsilon)
    if not epsilon >= 0:
        raise LaunchError(f"epsilon is at least 0, not {epsilon}")
    dst = result(device, src, src.shape)
    teams = form_teams(device, src, {CHANNELS}, most_each=_HELD)
    held, flops = -(-src.slices // teams.workers), 6 * math.prod(src.shape)
    if device.is_gpu and 0 < held <= _MOST_HELD:
        step = Step(normalize_in_teams, teams.grid, (x, dst, epsilon, teams.kept, held), teams.group, flops)
    else:
        grid = (src.width, src.height) if src.channels else (0,)
        step = Step(normalize_alone, grid, (x, dst, epsilon, src.slices > LONGEST_CHAIN), flops=flops)
    return Plan((step,), (dst,))
