"""The convolution's parameters on NVIDIA GPUs."""

from __future__ import annotations

from pykern.ir.device import DeviceDescription
from pykern.ops.convolution.parameters import Parameters, Problem


def ranked(device: DeviceDescription, problem: Problem) -> list[Parameters]:
    if problem.texels >= device.compute_units * 1024 and problem.dst_slices >= 16:
        return [Parameters((8, 1, 2), (16, 1, 8), 1, 2, order=(2, 0, 1), weights="local", inputs="local")]
    split = 8 if problem.steps >= 32 and problem.texels < device.compute_units * 512 else 1
    return [Parameters((1, 1, 2), (128 // split, 1, 1), split, 2)]
