"""Intel's GPUs. The choices of storage and of convolution follow the TensorFlow Lite GPU delegate's."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from pykern.targets.convolution import Parameters, Problem, slice_block, unroll_for
from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import HALF, IMAGE_WRITES_3D, Groups, Vendor


class Intel(Vendor):
    words = r"intel|iris"
    converts_nan_to_zero = True
    winograd_groups: ClassVar[Groups] = {1: [(32, 1, 1)], 6: [(4, 6, 1)], 4: [(8, 4, 1)]}

    def family(self) -> DeviceDescription:
        return replace(
            self.device,
            compute_units=24,
            max_group_size=256,
            max_group_shape=(256, 256, 256),
            local_memory=64 * 1024,
            half_arithmetic=True,
            # Recent generations have dropped the width of 8.
            subgroup_sizes=(16, 32),
            extensions=HALF | IMAGE_WRITES_3D | {"cl_intel_subgroups", "cl_intel_required_subgroup_size"},
            max_image_buffer=1 << 26,
        )

    def convolution(self, problem: Problem) -> Parameters:
        slices = slice_block(problem)
        p = Parameters((1, 1, slices), (16, 1, 1), unroll=unroll_for(problem, slices), weights="local")
        if problem.dst.precision == "f32_f16" or not self.device.subgroup_sizes:
            return p
        if 8 in self.device.subgroup_sizes and (
            self.device.api == "metal" or 16 not in self.device.subgroup_sizes
        ):
            return replace(p, weights="simd8")
        if 16 in self.device.subgroup_sizes:
            return replace(p, weights="simd16")
        return replace(p, weights="simd32", group=(32, 1, 1))
