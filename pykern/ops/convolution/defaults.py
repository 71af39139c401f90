"""The convolution's parameters for each vendor, chosen without timing anything.

The rules for Adreno, AMD, Apple, Intel, Mali and PowerVR follow the TensorFlow Lite GPU delegate's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

from pykern.ir.precision import Precision
from pykern.ops.convolution import nvidia
from pykern.ops.convolution.parameters import Parameters, Problem, ceil_div, slices_abreast
from pykern.targets.catalogue import BIFROST, MIDGARD, VALHALL
from pykern.targets.description import DeviceDescription

Rule = Callable[[DeviceDescription, Problem], Parameters]


def default_parameters(device: DeviceDescription, problem: Problem) -> Parameters:
    rule = _cpu if device.api == "cpu" else _RULES.get(device.vendor, _other) if device.is_gpu else _other
    parameters = rule(device, problem).suited_to(problem)
    if parameters.weights == "constant" and parameters.weight_bytes(problem) > device.constant_memory:
        return replace(parameters, weights="global")
    return parameters


def plain_parameters(device: DeviceDescription, problem: Problem) -> Parameters:
    """Parameters that any one field can be changed in."""
    plain = Parameters((1, 1, _slice_block(problem)), (min(32, device.max_group_size), 1, 1))
    return plain.suited_to(problem)


def candidate_parameters(device: DeviceDescription, problem: Problem) -> list[Parameters]:
    """What an exhaustive search times, the default first."""
    if device.vendor == "nvidia" and device.is_gpu:
        others = list(nvidia.ranked(device, problem))
    else:
        others = list(_variations(device, problem))
    every = dict.fromkeys([default_parameters(device, problem), *(p.suited_to(problem) for p in others)])
    return [p for p in every if p.objection(device, problem) is None]


def _variations(device: DeviceDescription, problem: Problem) -> Iterator[Parameters]:
    default = default_parameters(device, problem)
    if device.api == "cpu":
        for block, order in product(
            [(6, 1, 2), (4, 1, 3), (4, 1, 2), (8, 1, 1), (6, 1, 4)], [(0, 1, 2), (2, 0, 1)]
        ):
            yield replace(default, block=block, order=order)
        return
    for positions, slices in product([(1, 1), (2, 1), (2, 2)], [1, 2, 4]):
        if slices <= problem.dst_slices:
            block = (*positions, slices)
            yield replace(default, block=block)
            for weights in ("global", "local"):
                yield Parameters(
                    block, (64, 1, 1), unroll=_unroll(problem, slices), weights=weights, layout=default.layout
                )
    for group in [(4, 4, 1), (8, 4, 1), (16, 4, 1), (8, 4, 2), (8, 4, 4), (16, 8, 1)]:
        yield replace(default, group=group)
    if problem.steps >= 16:
        for split in (4, 8):
            yield Parameters((1, 1, min(2, problem.dst_slices)), (16, 1, 1), split, layout=default.layout)


def _slice_block(problem: Problem) -> int:
    slices = problem.dst_slices
    return 4 if slices % 4 == 0 or slices >= 8 else 2 if slices % 2 == 0 or slices >= 4 else slices


def _unroll(problem: Problem, slice_block: int) -> int:
    return _dividing(problem.src_slices, 4 if slice_block <= 2 else 2)


def _dividing(count: int, limit: int) -> int:
    """The largest power of two up to `limit` that divides `count`."""
    return math.gcd(count, limit)


def _other(device: DeviceDescription, problem: Problem) -> Parameters:
    slices = _slice_block(problem)
    return Parameters((1, 1, slices), (8, 2, 1), unroll=_unroll(problem, slices), linear="none")


def _cpu(device: DeviceDescription, problem: Problem) -> Parameters:
    """The items of a group share each vector register, so a tile is six positions by a few registers."""
    abreast = slices_abreast(device, problem.dst_slices)
    # NEON has twice the registers of AVX2, and each is half as wide.
    most = 4 if "neon" in device.extensions else 2
    registers = max(1, min(most, ceil_div(problem.dst_slices, abreast)))
    positions = max(1, min(6 if registers > 1 else 8, problem.positions))
    return Parameters((positions, 1, registers), (1, 1, abreast), order=(2, 0, 1))


def _adreno(device: DeviceDescription, problem: Problem) -> Parameters:
    precision = problem.dst.precision
    if device.generation == 3:
        block = {Precision.F16: (2, 2, 2), Precision.F32_F16: (2, 1, 2)}.get(precision, (2, 2, 1))  # type: ignore[arg-type]
    else:
        waves = problem.texels / device.compute_units / (128 if device.generation >= 6 else 64)
        block = [(1, 1, 1), (2, 1, 1), (2, 1, 2), (2, 2, 2)][sum(waves > limit for limit in (6, 12, 24))]
    p = Parameters((*block[:2], min(block[2], problem.dst_slices)), (8, 2, 1), linear="none")
    # Small filters fit in the constant registers.
    small = p.weight_bytes(problem) <= (3584 if device.generation >= 6 else 2560)
    return replace(p, weights="constant") if small else p


def _amd(device: DeviceDescription, problem: Problem) -> Parameters:
    block = {4: [2, 2, 4], 2: [4, 2, 2]}.get(_slice_block(problem), [4, 4, 1])
    waves = problem.texels / device.compute_units / 16 / 64
    for _ in range(
        (problem.dst.precision is not Precision.F16) + sum(waves < limit for limit in (4, 2, 1, 0.5))
    ):
        if even := [axis for axis in (2, 1, 0) if block[axis] % 2 == 0]:
            block[even[0]] //= 2
    unroll = _dividing(problem.src_slices, max(1, 8 // math.prod(block)))
    x, y, slices = block
    p = Parameters((x, y, slices), (8, 4, 1), unroll=unroll, linear="none")
    return replace(p, weights="constant") if device.api == "opencl" else p


def _intel(device: DeviceDescription, problem: Problem) -> Parameters:
    slices = _slice_block(problem)
    p = Parameters((1, 1, slices), (16, 1, 1), unroll=_unroll(problem, slices), weights="local")
    if problem.dst.precision is Precision.F32_F16 or not device.subgroup_sizes:
        return p
    if 8 in device.subgroup_sizes and (device.api == "metal" or 16 not in device.subgroup_sizes):
        return replace(p, weights="simd8")
    if 16 in device.subgroup_sizes:
        return replace(p, weights="simd16")
    return replace(p, weights="simd32", group=(32, 1, 1))


# Loads, in units of 256 texels for each compute unit, past which a block doubles.
_MALI_LIMITS: dict[int, dict[Precision | None, tuple[float, ...]]] = {
    MIDGARD: {Precision.F16: (4, 16), Precision.F32_F16: (4,), Precision.F32: (16,)},
    BIFROST: {Precision.F16: (2, 8, 16), Precision.F32_F16: (2, 8), Precision.F32: (0.5, 4)},
    VALHALL: {Precision.F16: (1, 6, 16), Precision.F32_F16: (1, 8), Precision.F32: (1, 12)},
}


def _mali(device: DeviceDescription, problem: Problem) -> Parameters:
    precision, family = (
        problem.dst.precision,
        device.generation if device.generation in _MALI_LIMITS else VALHALL,
    )
    load = problem.texels / device.compute_units / 256
    budget = 1 << sum(load > limit for limit in _MALI_LIMITS[family][precision])
    if family != VALHALL and problem.window.taps > 1:
        budget = min(budget, 4)
    x, y, slices = {1: (1, 1, 1), 2: (2, 1, 1), 4: (2, 1, 2), 8: (2, 2, 2)}[budget]
    if slices == 2 and (
        problem.dst_slices in (1, 3) or (budget, family, precision) == (4, VALHALL, Precision.F32)
    ):
        x, y, slices = 2, 2, 1
    if problem.columns == 1:
        x, y = 1, x * y
    elif problem.dst.height == 1:
        x, y = x * y, 1
    most = 1 if family == MIDGARD or budget > 2 else 4 if (budget, precision) == (1, Precision.F16) else 2
    return Parameters((x, y, slices), (4, 4, 1), unroll=_dividing(problem.src_slices, most), linear="none")


def _powervr(device: DeviceDescription, problem: Problem) -> Parameters:
    slices = 8 if problem.dst_slices % 8 == 0 or problem.dst_slices >= 32 else _slice_block(problem)
    p = Parameters((1, 1, slices), order=(2, 0, 1), weights="local")
    if problem.dst.precision is not Precision.F16:
        return p
    slices = min(4, slices)
    unroll = problem.src_slices if slices == 1 and problem.src_slices <= 8 else _unroll(problem, slices)
    return replace(p, block=(2, 1, slices), unroll=unroll)


def _apple(device: DeviceDescription, problem: Problem) -> Parameters:
    early = device.generation in (1, 2)
    waves = problem.texels / 32 / device.compute_units
    budget = 1 << sum(waves >= limit for limit in (16, 32, 64))
    pair = (2, 1) if problem.dst.height % 2 and problem.columns % 2 == 0 else (1, 2)
    x, y = pair if device.generation >= 4 and budget >= 2 else (1, 1)
    budget //= x * y
    count = problem.dst_slices
    if budget >= 4 and (count % 4 == 0 or count >= 16):
        slices = 4
    elif budget >= 2 and (count % 2 == 0 or count >= 4):
        slices = 2
    else:
        slices = 3 if budget >= 4 and count == 3 else 1
    if early:
        x, y = (2, 2) if budget // slices >= 4 else (2, 1) if budget // slices >= 2 else (1, 1)
    unroll = _dividing(problem.src_slices, {1: 4, 2: 2}.get(x * y * slices, 1))
    boxed = Parameters(
        (x, y, slices), (8, 4, 1), 1, unroll, "none", (2, 0, 1), "local" if early else "global"
    )
    boxed = replace(boxed, layout="O4I4")
    flat = replace(boxed, group=(32, 1, 1), linear="spatial", order=(0, 1, 2))
    loose = replace(flat, linear="all", weights="global")
    # The grid that launches the fewest groups, with a handicap for giving up shared weights.
    handicap = 3.1 if early else 1.0 if device.generation >= 4 else 1.04
    costs = {p: float(math.prod(p.tiles(problem))) for p in (boxed, flat)}
    costs[loose] = ceil_div(math.prod(loose.tiles(problem)), 32) * handicap
    p = min(costs, key=costs.__getitem__)
    return replace(p, weights="constant") if problem.steps == unroll and count <= slices else p


_RULES: dict[str, Rule] = {
    "adreno": _adreno,
    "amd": _amd,
    "apple": _apple,
    "intel": _intel,
    "mali": _mali,
    "nvidia": lambda device, problem: nvidia.ranked(device, problem)[0],
    "powervr": _powervr,
}
