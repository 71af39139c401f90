"""Finds the most likely face in a photograph with MediaPipe's BlazeFace, and draws its box into a PNG.

python examples/face_detection.py [photo.jpg] [-o face.png] [--device cpu]
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw

import pykern as pk

SIDE = 128


def anchor_centres() -> np.ndarray:
    """(x, y) from 0 to 1: two anchors in each cell of a 16x16 grid, then six in each of an 8x8 one."""
    grids = [(np.indices((cells, cells))[::-1].reshape(2, -1).T + 0.5) / cells for cells in (16, 8)]
    return np.concatenate([grids[0].repeat(2, axis=0), grids[1].repeat(6, axis=0)])


def best_face(model: pk.Model, photo: Image.Image) -> tuple[float, tuple[float, ...]]:
    """The score, and the box as (left, top, right, bottom) in the photo's pixels."""
    small = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32)
    boxes, logits = model.run(small[None] / 127.5 - 1)
    best = logits.argmax()
    centre, size = anchor_centres()[best] + boxes[0, best, :2] / SIDE, boxes[0, best, 2:4] / SIDE
    corners = np.array([centre - size / 2, centre + size / 2]) * photo.size
    return float(1 / (1 + np.exp(-logits.max()))), tuple(corners.ravel().tolist())


def main() -> None:
    from model_files import find
    from skimage import data

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="default: NASA's portrait of Eileen Collins")
    parser.add_argument("-o", "--output", default="face.png")
    parser.add_argument("--device")
    arguments = parser.parse_args()

    photo = (
        Image.open(arguments.photo).convert("RGB") if arguments.photo else Image.fromarray(data.astronaut())
    )
    model = pk.load(find("face_detection_short_range"), arguments.device)
    score, box = best_face(model, photo)
    if score < 0.5:
        raise SystemExit(f"no face found: the best score is {score:.2f}")
    ImageDraw.Draw(photo).rectangle(box, outline="lime", width=max(2, photo.width // 200))
    photo.save(arguments.output)
    print(f"score {score:.4f} at {np.round(box, 1)} on {model.device.description.name}: {arguments.output}")


if __name__ == "__main__":
    main()
