"""Arm's Mali. The choices of storage and of convolution follow the TensorFlow Lite GPU delegate's."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from pykern.targets.convolution import Parameters, Problem
from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import HALF, IMAGE_WRITES_3D, Vendor

# Arm counts its architectures: Utgard, which has no OpenCL, was the first.
MIDGARD, BIFROST, VALHALL = 2, 3, 4
_MODELS = {
    BIFROST: (31, 51, 52, 71, 72, 76),
    VALHALL: (57, 68, 77, 78, 310, 510, 610, 615, 710, 715),
    5: (620, 625, 720, 725, 925),
}

# Loads, in units of 256 texels for each compute unit, past which a block doubles.
_LOADS: dict[int, dict[str, tuple[float, ...]]] = {
    MIDGARD: {"f16": (4, 16), "f32_f16": (4,), "f32": (16,)},
    BIFROST: {"f16": (2, 8, 16), "f32_f16": (2, 8), "f32": (0.5, 4)},
    VALHALL: {"f16": (1, 6, 16), "f32_f16": (1, 8), "f32": (1, 12)},
}


class Mali(Vendor):
    words = r"mali|immortalis"
    needs_generation = True
    converts_nan_to_zero = True
    subgroup_options = ("-cl-std=CL2.0",)

    @staticmethod
    def generation(name: str) -> int:
        if re.search(r"t[678]\d\d(?!\d)", name):
            return MIDGARD
        model = re.search(r"g(\d{2,3})(?!\d)", name)
        return next((key for key, models in _MODELS.items() if model and int(model[1]) in models), 0)

    def family(self) -> DeviceDescription:
        shuffles = self.device.generation >= VALHALL
        limit = {MIDGARD: 256, BIFROST: 384}.get(self.device.generation, 512)
        exchange = {"cl_khr_subgroups", "cl_khr_subgroup_shuffle"} if shuffles else set()
        return replace(
            self.device,
            max_group_size=limit,
            max_group_shape=(limit, limit, limit),
            max_allocation=1 << 28,
            half_arithmetic=True,
            subgroup_sizes=(16,) if shuffles else (),
            extensions=HALF | IMAGE_WRITES_3D | exchange,
            max_image_buffer=1 << 16,
            image_row_alignment=0 if self.device.generation == MIDGARD else 64,
        )

    def as_reported(self, version: str, capability: int) -> DeviceDescription:
        # No kernel can ask for a width, and only under Arm's own driver is it known to be the hardware's.
        has_shuffles = {"cl_khr_subgroups", "cl_khr_subgroup_shuffle"} <= self.device.extensions
        if has_shuffles and self.device.driver.startswith("ARM"):
            return replace(self.device, subgroup_sizes=self.family().subgroup_sizes)
        return self.device

    def fastest_opencl_storage(self) -> str:
        return "texture_2d"

    def convolution(self, problem: Problem) -> Parameters:
        precision, family = (
            # To this GPU bfloat16 is float32, in less memory.
            "f32" if problem.dst.precision == "f32_bf16" else problem.dst.precision,
            self.device.generation if self.device.generation in _LOADS else VALHALL,
        )
        load = problem.texels / self.device.compute_units / 256
        budget = 1 << sum(load > limit for limit in _LOADS[family][precision])
        if family != VALHALL and problem.window.taps > 1:
            budget = min(budget, 4)
        x, y, slices = {1: (1, 1, 1), 2: (2, 1, 1), 4: (2, 1, 2), 8: (2, 2, 2)}[budget]
        if slices == 2 and (
            problem.dst_slices in (1, 3) or (budget, family, precision) == (4, VALHALL, "f32")
        ):
            x, y, slices = 2, 2, 1
        if problem.columns == 1:
            x, y = 1, x * y
        elif problem.dst.height == 1:
            x, y = x * y, 1
        most = 1 if family == MIDGARD or budget > 2 else 4 if (budget, precision) == (1, "f16") else 2
        return Parameters((x, y, slices), (4, 4, 1), unroll=math.gcd(problem.src_slices, most), linear="none")
