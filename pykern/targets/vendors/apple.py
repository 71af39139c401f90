"""Apple's GPUs. The choices of storage and of convolution follow the TensorFlow Lite GPU delegate's."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from pykern.targets.convolution import Parameters, Problem, ceil_div
from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import Vendor

# Metal's GPU family for each chip.
_FAMILIES = {
    "a": {7: 1, 8: 2, 9: 3, 10: 3, 11: 4, 12: 5, 13: 6, 14: 7, 15: 8, 16: 8, 17: 9, 18: 9, 19: 10},
    "m": {1: 7, 2: 8, 3: 9, 4: 9, 5: 10},
}


class Apple(Vendor):
    words = r"apple"
    needs_generation = True
    converts_nan_to_zero = True
    # `has_matrix_units` stays false: its matrix instructions run at the rate of its multiply-adds.
    winograd_transform = "tile"

    @staticmethod
    def generation(name: str) -> int:
        chip = re.search(r"\b([am])(\d\d?)[xz]?\b", name)
        return _FAMILIES[chip[1]].get(int(chip[2]), 0) if chip else 0

    def family(self) -> DeviceDescription:
        """What Metal promises of the Apple GPU family that `generation` counts."""
        family = self.device.generation
        threads = 1024 if family >= 4 else 512
        side = 16384 if family >= 3 else 8192
        return replace(
            self.device,
            api="metal",
            max_group_size=threads,
            max_group_shape=(threads, threads, threads),
            local_memory=(32 if family >= 4 else 16) * 1024,
            max_allocation=1 << (30 if family >= 7 else 28),
            # Metal has 31 slots, and the scalars take one.
            max_buffers=30,
            half_arithmetic=True,
            float64=False,
            round_to_nearest=family >= 4,
            subgroup_sizes=(32,) if family >= 6 else (),
            extensions=frozenset({"atomic_float", "simdgroup_matrix"} if family >= 7 else ()),
            max_image_buffer=1 << 26,
            max_image_2d=(side, side),
            read_write_images=family >= 4,
            image_row_alignment=32,
        )

    def fastest_storage(self) -> str:
        return "texture_2d" if self.device.api == "metal" and self.device.generation in (1, 2) else "buffer"

    def convolution(self, problem: Problem) -> Parameters:
        early = self.device.generation in (1, 2)
        waves = problem.texels / 32 / self.device.compute_units
        budget = 1 << sum(waves >= limit for limit in (16, 32, 64))
        pair = (2, 1) if problem.dst.height % 2 and problem.columns % 2 == 0 else (1, 2)
        x, y = pair if self.device.generation >= 4 and budget >= 2 else (1, 1)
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
        unroll = math.gcd(problem.src_slices, {1: 4, 2: 2}.get(x * y * slices, 1))
        boxed = Parameters(
            (x, y, slices), (8, 4, 1), 1, unroll, "none", (2, 0, 1), "local" if early else "global"
        )
        boxed = replace(boxed, layout="O4I4")
        flat = replace(boxed, group=(32, 1, 1), linear="spatial", order=(0, 1, 2))
        loose = replace(flat, linear="all", weights="global")
        # The grid that launches the fewest groups, with a handicap for giving up shared weights.
        handicap = 3.1 if early else 1.0 if self.device.generation >= 4 else 1.04
        costs = {p: float(math.prod(p.tiles(problem))) for p in (boxed, flat)}
        costs[loose] = ceil_div(math.prod(loose.tiles(problem)), 32) * handicap
        p = min(costs, key=costs.__getitem__)
        return replace(p, weights="constant") if problem.steps == unroll and count <= slices else p
