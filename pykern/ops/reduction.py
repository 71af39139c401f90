"""Reductions over any axes, and cumulative sums. Floats are combined in float32 under every precision."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.binary import larger, smaller
from pykern.ops.op import op
from pykern.ops.operands import FLOATS, NUMBERS, axis_of, bhwc, chained, described, flag, result, single
from pykern.ops.overflow import WideningOp
from pykern.ops.places import (
    BATCH,
    CHANNELS,
    WIDTH,
    Place,
    position,
    replaced,
    texel_shape,
    texel_type,
    unravel,
    volume,
)
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.sums import LONGEST_CHAIN, RUN, carried, summed
from pykern.ops.teams import Teams, across_team, capacity, form_teams, memory_order, texel_sizes
from pykern.targets.description import DeviceDescription

Axes = int | Sequence[int] | None

# Past this many terms for each work item, a second launch pays for itself by spreading the first wider.
_LONG_ON_GPU, _LONG_ON_CPU = 32, 1 << 14
_EXACT = pk.int64.with_lanes(4)


class Reduction(NamedTuple):
    combine: Callable[[Any, Any], Any]
    identity: Any
    # The vector type in which values are combined.
    texel: Any
    is_mean: bool = False
    over_lanes: bool = False
    in_runs: bool = False

    def read(self, src: pk.Tensor, place: Place) -> Any:
        b, y, x, s = place
        return self.texel(src.Read(x, y, s, b=b, fill=self.identity if self.over_lanes else 0))

    def finish(self, total: Any, count: Any) -> Any:
        if self.over_lanes:
            total = self.texel(self.combine(self.combine(total.x, total.y), self.combine(total.z, total.w)))
        return total / count if self.is_mean else total


@pk.kernel(checked="arithmetic")
def reduce_alone(
    src: pk.Tensor, dst: pk.Tensor, reduction: pk.Const, reduced: pk.Const, count: float
) -> None:
    """Each work item makes one texel of the result."""
    x, y, s = position()
    batch, height, width, slices = [
        size if axis in reduced else 1 for axis, size in enumerate(texel_shape(src))
    ]
    total = reduction.texel(reduction.identity)
    for ds in range(slices):
        for dy in range(height):
            # A total for each row keeps chains of additions short: faster, and more accurate.
            row = reduction.texel(reduction.identity)
            for dx in range(width):
                for db in range(batch):
                    row = reduction.combine(
                        row, reduction.read(src, (pk.batch_id() + db, y + dy, x + dx, s + ds))
                    )
            total = reduction.combine(total, row)
    dst.Write(reduction.finish(total, count), x, y, s)


@pk.kernel(checked="arithmetic")
def reduce_in_teams(
    src: pk.Tensor, dst: pk.Tensor, reduction: pk.Const, kept: pk.Const, reduced: pk.Const, count: float
) -> None:
    """Each team makes one texel of the result. Spare teams repeat the last, to reach the barriers."""
    team, worker, sizes = pk.global_id(0), pk.local_id(1), texel_shape(src)
    last = volume(sizes, kept) - 1
    origin = unravel(min(team, last), sizes, kept)

    def term(index: Any) -> Any:
        return reduction.read(src, unravel(index, sizes, reduced, origin))

    if reduction.in_runs:
        # Terms cost so little here that shorter runs would show in the time.
        total = summed(term, worker, volume(sizes, reduced), pk.group_size(1), True, LONGEST_CHAIN)
    else:
        total = reduction.texel(reduction.identity)
        for index in range(worker, volume(sizes, reduced), pk.group_size(1)):
            total = reduction.combine(total, term(index))
    total = across_team(total, reduction.combine)
    if worker == 0 and team <= last:
        b, y, x, s = origin
        dst.Write(reduction.finish(total, count), x, y, s, b=b)


def _reduce(
    device: DeviceDescription,
    x: Value,
    axes: Axes,
    reduction: Reduction,
    like: TensorDescriptor | None = None,
) -> Plan:
    src = x.descriptor
    like = like or src
    given: Any = range(len(src.shape)) if axes is None else axes
    listed = tuple(given) if np.iterable(given) else (given,)
    chosen = {axis_of(src, axis) for axis in listed}
    if any(bhwc(src.shape)[axis] == 0 for axis in chosen):
        raise LaunchError(f"shape {src.shape} has no elements along axes {listed}")
    teams = form_teams(device, src, chosen)
    if len(teams.reduced) < 2 or not _is_narrow(device, teams):
        return _stage(device, x, chosen, reduction, like)
    # The slowest axis waits for a second stage, and meanwhile multiplies the number of teams.
    first = _stage(device, x, chosen - {teams.reduced[-1]}, reduction, _widened(src, reduction))
    return chained(first, _stage(device, first.outputs[0], {teams.reduced[-1]}, reduction, like))


def _is_narrow(device: DeviceDescription, teams: Teams) -> bool:
    if not device.is_gpu:
        return teams.terms > _LONG_ON_CPU
    return (
        teams.terms > teams.workers * _LONG_ON_GPU and teams.results * teams.workers < capacity(device) // 2
    )


def _widened(src: TensorDescriptor, reduction: Reduction) -> TensorDescriptor:
    if reduction.texel is _EXACT:
        return src.replace(dtype=np.int64, storage="buffer")
    return src.replace(precision="f32") if src.precision else src


def _stage(
    device: DeviceDescription, x: Value, axes: set[int], reduction: Reduction, like: TensorDescriptor
) -> Plan:
    src = x.descriptor
    sizes = [1 if axis in axes else size for axis, size in enumerate(bhwc(src.shape))]
    dst = result(device, like, sizes[-len(src.shape) :])
    count = float(math.prod(bhwc(src.shape)[axis] for axis in axes))
    reduction = reduction._replace(over_lanes=CHANNELS in axes and src.channels > 1)
    teams, precision = form_teams(device, src, axes), like.precision
    options: dict[str, Any] = {"precision": precision, "flops": math.prod(src.shape)}
    if src.precision and reduction.combine is operator.add:
        reduction = reduction._replace(in_runs=_longest_chain(src, teams) > LONGEST_CHAIN)
    if teams.workers == 1 and not reduction.in_runs:
        return single(reduce_alone, dst, x, dst, reduction, teams.reduced, count, **options)
    arguments = x, dst, reduction, teams.kept, teams.reduced, count
    return Plan((Step(reduce_in_teams, teams.grid, arguments, teams.group, **options),), (dst,))


def _longest_chain(src: TensorDescriptor, teams: Teams) -> int:
    """The most terms that one total would take in turn. `reduce_alone` has a total for each row."""
    if teams.workers > 1:
        return teams.terms // teams.workers
    row = volume(texel_sizes(src), tuple(axis for axis in teams.reduced if axis in (BATCH, WIDTH)))
    return max(row, teams.terms // row)


def _texel(src: TensorDescriptor) -> Any:
    return pk.float4 if src.precision else src.element.with_lanes(4)


def _total_like(x: Value, dtype: Any) -> TensorDescriptor:
    """What a sum or a product of `x` holds."""
    src = described(x, NUMBERS)
    if dtype is None:
        return src
    like = src.replace(dtype=dtype, storage="dense" if src.storage == "dense" else "buffer")
    if src.precision or not like.element.is_integer:
        raise LaunchError(
            f"dtype= takes integers to integers, not {src.dtype} to {like.dtype}", "Convert with pk.ops.cast."
        )
    return like


def _total(
    device: DeviceDescription,
    x: Value,
    axes: Axes,
    dtype: Any,
    combine: Callable[[Any, Any], Any],
    identity: int,
) -> Plan:
    like = _total_like(x, dtype)
    return _reduce(
        device, x, axes, Reduction(combine, identity, pk.float4 if like.precision else _EXACT), like
    )


@op
def reduce_mean(device: DeviceDescription, x: Value, axis: Axes = None) -> Plan:
    """The mean of floats over `axis`: one, several or by default all. Reduced axes stay, with length 1."""
    return _reduce(device, x, axis, Reduction(operator.add, 0, _texel(described(x, FLOATS)), is_mean=True))


@WideningOp
def reduce_sum(device: DeviceDescription, x: Value, axis: Axes = None, *, dtype: Any = None) -> Plan:
    """The sum over `axis`: one, several or by default all. Reduced axes stay, with length 1."""
    return _total(device, x, axis, dtype, operator.add, 0)


@WideningOp
def reduce_product(device: DeviceDescription, x: Value, axis: Axes = None, *, dtype: Any = None) -> Plan:
    """The product over `axis`: one, several or by default all. Reduced axes stay, with length 1."""
    return _total(device, x, axis, dtype, operator.mul, 1)


@op
def reduce_max(device: DeviceDescription, x: Value, axis: Axes = None) -> Plan:
    """The largest over `axis`: one, several or by default all; NaN if any is. Reduced axes stay, with length 1."""
    src = described(x, NUMBERS)
    return _reduce(
        device, x, axis, Reduction(larger, -math.inf if src.precision else src.element.minimum, _texel(src))
    )


@op
def reduce_min(device: DeviceDescription, x: Value, axis: Axes = None) -> Plan:
    """The smallest over `axis`: one, several or by default all; NaN if any is. Reduced axes stay, with length 1."""
    src = described(x, NUMBERS)
    return _reduce(
        device, x, axis, Reduction(smaller, math.inf if src.precision else src.element.maximum, _texel(src))
    )


@pk.kernel(checked="arithmetic")
def running_sum(
    src: pk.Tensor,
    dst: pk.Tensor,
    axis: pk.Const,
    kept: pk.Const,
    exclusive: pk.Const,
    reverse: pk.Const,
    in_runs: pk.Const,
) -> None:
    """Each work item walks one line of texels along `axis`."""
    sizes = texel_shape(src)
    origin = unravel(pk.global_id(0), sizes, kept)
    texel = pk.float4 if texel_type(src).is_float else _EXACT

    def add_up(total: Any, start: Any, stop: Any, earlier: Any = None) -> Any:
        for step in range(start, stop):
            b, y, x, s = replaced(origin, axis, sizes[axis] - 1 - step if reverse else step)
            value, sums = texel(src.Read(x, y, s, b=b)), total
            if axis == CHANNELS:
                for lane in (3, 2, 1, 0) if reverse else (0, 1, 2, 3):
                    sums[lane] = total.x if exclusive else total.x + value[lane]
                    total += value[lane]
            else:
                total += value
                sums = sums if exclusive else total
            dst.Write(sums if earlier is None else earlier + sums, x, y, s, b=b)
        return total

    if in_runs:
        earlier, part = texel(0), texel(0)
        for start in range(0, sizes[axis], RUN):
            earlier, part = carried(earlier, add_up(part, start, min(start + RUN, sizes[axis]), earlier))
    else:
        add_up(texel(0), 0, sizes[axis])


@WideningOp
def cumsum(
    device: DeviceDescription,
    x: Value,
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
) -> Plan:
    """Running sums along `axis`: from its end if `reverse`, and without each element's own if `exclusive`."""
    like, src = _total_like(x, dtype), x.descriptor
    along = axis_of(src, axis)
    kept = tuple(other for other in memory_order(src) if other != along)
    dst = result(device, like, src.shape)
    in_runs = src.element.is_float and bhwc(src.shape)[along] > LONGEST_CHAIN
    arguments = x, dst, along, kept, flag("exclusive", exclusive), flag("reverse", reverse), in_runs
    lines = volume(texel_sizes(src), kept) if src.nbytes else 0
    return Plan((Step(running_sum, (lines,), arguments),), (dst,))
