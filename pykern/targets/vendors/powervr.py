"""Imagination's PowerVR. The choices of storage and of convolution follow the TensorFlow Lite GPU delegate's."""

from __future__ import annotations

from dataclasses import replace

from pykern.targets.convolution import Parameters, Problem, slice_block, unroll_for
from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import HALF, IMAGE_WRITES_3D, Vendor


class PowerVR(Vendor):
    words = r"powervr|imagination"
    converts_nan_to_zero = True

    def family(self) -> DeviceDescription:
        return replace(
            self.device,
            compute_units=1,
            max_group_size=512,
            max_group_shape=(512, 512, 512),
            local_memory=4 * 1024,
            max_allocation=1 << 28,
            half_arithmetic=True,
            round_to_nearest=False,
            extensions=HALF | IMAGE_WRITES_3D,
            max_image_buffer=1 << 14,
            max_image_2d=(8192, 8192),
        )

    def fastest_opencl_storage(self) -> str:
        return "texture_2d"

    def convolution(self, problem: Problem) -> Parameters:
        slices = 8 if problem.dst_slices % 8 == 0 or problem.dst_slices >= 32 else slice_block(problem)
        p = Parameters((1, 1, slices), order=(2, 0, 1), weights="local")
        if problem.dst.precision != "f16":
            return p
        slices = min(4, slices)
        unroll = (
            problem.src_slices if slices == 1 and problem.src_slices <= 8 else unroll_for(problem, slices)
        )
        return replace(p, block=(2, 1, slices), unroll=unroll)
