"""AMD's GPUs. The choices of storage and of convolution follow the TensorFlow Lite GPU delegate's."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from pykern.targets.convolution import Parameters, Problem, slice_block
from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import HALF, IMAGE_WRITES_3D, WIDE_ATOMICS, Vendor


class AMD(Vendor):
    words = r"amd|radeon|advanced micro devices|gfx"
    is_discrete = True
    converts_nan_to_zero = True
    winograd_transform = "tile"

    @staticmethod
    def generation(name: str) -> int:
        model = re.search(r"gfx(\d\d?)[0-9a-f]{2}\b", name)
        return int(model[1]) if model else 0

    def family(self) -> DeviceDescription:
        return replace(
            self.device,
            compute_units=32,
            max_group_size=256,
            max_group_shape=(256, 256, 256),
            half_arithmetic=True,
            float64=True,
            extensions=HALF | IMAGE_WRITES_3D | WIDE_ATOMICS | {"cl_khr_fp64"},
        )

    def fastest_opencl_storage(self) -> str:
        return "image_buffer"

    def convolution(self, problem: Problem) -> Parameters:
        block = {4: [2, 2, 4], 2: [4, 2, 2]}.get(slice_block(problem), [4, 4, 1])
        waves = problem.texels / self.device.compute_units / 16 / 64
        for _ in range((problem.dst.precision != "f16") + sum(waves < limit for limit in (4, 2, 1, 0.5))):
            if even := [axis for axis in (2, 1, 0) if block[axis] % 2 == 0]:
                block[even[0]] //= 2
        unroll = math.gcd(problem.src_slices, max(1, 8 // math.prod(block)))
        x, y, slices = block
        p = Parameters((x, y, slices), (8, 4, 1), unroll=unroll, linear="none")
        return replace(p, weights="constant") if self.device.api == "opencl" else p

    def least_for_winograd(self) -> tuple[int, int, int]:
        return 16, 8, 32
