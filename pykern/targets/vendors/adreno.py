"""Qualcomm's Adreno. The choices of storage and of convolution follow the TensorFlow Lite GPU delegate's."""

from __future__ import annotations

import re
from dataclasses import replace

from pykern.targets.convolution import Parameters, Problem
from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import HALF, IMAGE_WRITES_3D, Vendor


class Adreno(Vendor):
    words = r"adreno|qualcomm"
    needs_generation = True
    converts_nan_to_zero = True

    @staticmethod
    def generation(name: str) -> int:
        model = re.search(r"(?<!\d)([1-9])\d\d(?!\d)", name)
        return int(model[1]) if model else 7 if re.search(r"\bx1\b", name) else 0

    def family(self) -> DeviceDescription:
        early = self.device.generation <= 3
        return replace(
            self.device,
            compute_units=2,
            max_group_size=128 if early else 512 if self.device.generation == 4 else 1024,
            local_memory=(8 if early else 32) * 1024,
            max_allocation=1 << (27 if early else 28),
            half_arithmetic=True,
            round_to_nearest=not early,
            extensions=HALF if early else HALF | IMAGE_WRITES_3D,
            max_image_buffer=0 if early else 1 << 27,
            max_image_2d=(4096, 4096) if early else (16384, 16384),
            max_image_3d=(0, 0, 0) if early else (2048, 2048, 2048),
            max_image_layers=0 if early else 2048,
            image_row_alignment=64 if self.device.generation >= 5 else 0,
        )

    def as_reported(self, version: str, capability: int) -> DeviceDescription:
        # The name is "QUALCOMM Adreno(TM)", and the version "OpenCL 2.0 Adreno(TM) 640".
        model = version.lower().partition("adreno")[2]
        return replace(self.device, generation=self.device.generation or self.generation(model))

    def fastest_opencl_storage(self) -> str:
        is_layered = self.device.generation >= 6 and not self.device.image_row_alignment
        return "texture_array" if is_layered else "texture_2d"

    def image_objection(self, kind: str, extent: tuple[int, ...]) -> str | None:
        if kind == "array" and extent[2] == 1 and self.device.generation < 6:
            return "Adreno's drivers before the 600 series mishandle an array of one layer"
        return None

    def convolution(self, problem: Problem) -> Parameters:
        precision = problem.dst.precision
        if self.device.generation == 3:
            block = {"f16": (2, 2, 2), "f32_f16": (2, 1, 2)}.get(precision, (2, 2, 1))
        else:
            waves = problem.texels / self.device.compute_units / (128 if self.device.generation >= 6 else 64)
            block = [(1, 1, 1), (2, 1, 1), (2, 1, 2), (2, 2, 2)][sum(waves > limit for limit in (6, 12, 24))]
        p = Parameters((*block[:2], min(block[2], problem.dst_slices)), (8, 2, 1), linear="none")
        # Small filters fit in the constant registers.
        small = p.weight_bytes(problem) <= (3584 if self.device.generation >= 6 else 2560)
        return replace(p, weights="constant") if small else p

    def least_for_winograd(self) -> tuple[int, int, int]:
        return 32, 32, 128 if self.device.generation == 6 else 64
