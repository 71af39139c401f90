"""Read bandwidth of each storage type on the GPU, and what "auto" picks: python -m benchmarks.storage

"stream" reads each texel once, as a 1x1 convolution does. "window" reads a 3x3 neighbourhood with a zero
border, and is credited with each texel once. Both sum over the slices, so that writing costs little.
"""

from __future__ import annotations

import argparse
import itertools

import numpy as np

import pykern as pk
from benchmarks import common
from pykern.ir.tensor import AXES
from pykern.runtime.driver import Device
from pykern.runtime.storage import misfit

# Height, width and channels, each several times the size of any GPU's cache. The second suits a single texture.
SHAPES = ((1024, 2048, 64), (4096, 8192, 4))


@pk.kernel
def read(src, dst, reach: pk.Const, rows: pk.Const):
    x, first = pk.global_id(0), pk.global_id(1) * rows
    total = pk.float4(0)
    for s in range(src.Slices()):
        for row in pk.unroll(range(rows)):
            for dy, dx in itertools.product(range(-reach, reach + 1), range(-reach, reach + 1)):
                total += src.Read(x + dx, first + row + dy, s, border="zero" if reach else None)
    dst.Write(total, x, pk.global_id(1), 0)


def expected(data: np.ndarray, reach: int, rows: int) -> np.ndarray:
    height, width, _ = data.shape
    # The values are small whole numbers, so int16 is exact.
    sums = np.pad(
        data.reshape(height, width, -1, 4).sum(2, np.int16), [(reach, reach), (reach, reach), (0, 0)]
    )
    taps = itertools.product(range(2 * reach + 1), repeat=2)
    windows = sum(sums[dy : dy + height, dx : dx + width] for dy, dx in taps)
    return windows.reshape(-1, rows, width, 4).sum(1, np.int16)


def measure(device: Device, shape: tuple[int, int, int]) -> list[list[object]]:
    data = np.random.default_rng(0).integers(0, 8, shape, np.int8)
    # Each work item sums 16 texels, or 16 windows.
    rows = max(1, 64 // shape[2])
    dst = pk.empty((shape[0] // rows, shape[1], 4), "f32", device=device)
    answers = [expected(data, reach, rows) for reach in (0, 1)]
    table = []
    for precision in ("f32", "f32_f16"):
        plain = pk.TensorDescriptor(shape, precision)
        stored = np.arange(8, dtype=plain.dtype)[data]
        speeds: list[dict[str, float]] = [{}, {}]
        for storage in AXES:
            if storage == "single_texture_2d" and shape[2] > 4:
                continue
            if misfit(plain.replace(storage=storage), device.description):
                continue
            src = pk.tensor(stored, precision, storage=storage, device=device)
            for reach, answer in enumerate(answers):
                launch = read.bind(dst.grid, src, dst, reach, rows, precision="f32")
                speeds[reach][storage] = plain.nbytes / common.seconds(launch, device.synchronize, 0.01) / 1e9
                if not np.array_equal(dst.numpy(), answer):
                    raise SystemExit(f"{storage} gave a wrong sum for shape {shape} under {precision}")
        auto = pk.empty(shape, precision, storage="auto", device=device).storage
        for work, found in zip(("stream", "window"), speeds):
            label = ["x".join(map(str, shape)), plain.dtype.name, work]
            rounded = [round(found[storage]) if storage in found else None for storage in AXES]
            table.append([*label, *rounded, auto, found[auto] / max(found.values())])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl")
    device = common.gpu(parser.parse_args().device)
    for shape in SHAPES:
        headers = ["shape", "type", "work", *AXES, "auto", "auto / best"]
        common.report("GB/s read", headers, measure(device, shape))


if __name__ == "__main__":
    main()
