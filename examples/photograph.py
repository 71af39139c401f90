"""Finds the edges in a photograph with a kernel, checks them against NumPy, and saves the kernel's source."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import astronaut

import pykern as pk

SOBEL = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))


@pk.kernel
def edges(src: pk.Tensor, dst: pk.Tensor, gain: float):
    x, y = pk.global_id(0), pk.global_id(1)
    across, down = pk.accum4(0), pk.accum4(0)
    for row in range(3):
        for column in range(3):
            pixel = src.Read(x + column - 1, y + row - 1, 0, border="clamp")
            across += SOBEL[row][column] * pixel
            down += SOBEL[column][row] * pixel
    dst.Write(min(gain * pk.sqrt(across * across + down * down), 1), x, y, 0)


def edges_in_numpy(image, gain):
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
    across, down = ((windows * taps).sum((-2, -1)) for taps in (np.array(SOBEL), np.transpose(SOBEL)))
    return np.minimum(gain * np.hypot(across, down), 1)


def main():
    photograph = astronaut() / 255
    src = pk.tensor(photograph)
    dst = pk.empty_like(src)
    edges[src.grid](src, dst, 0.8)
    result = dst.numpy()
    np.testing.assert_allclose(result, edges_in_numpy(photograph, 0.8), atol=1e-5)
    print(f"Ran on {src.device!r}, and matches NumPy.")

    folder = Path("out")
    folder.mkdir(exist_ok=True)
    Image.fromarray(np.uint8(np.round(255 * result))).save(folder / "edges.png")
    (folder / "edges.cl").write_text(edges.source("opencl", src, dst, 0.8))
    (folder / "edges.metal").write_text(edges.source("msl", src, dst, 0.8))
    print(f"Wrote edges.png, edges.cl and edges.metal in {folder.resolve()}")


if __name__ == "__main__":
    main()
