"""The arguments that the commands on models share."""

from __future__ import annotations

import argparse
from pathlib import Path
from tokenize import TokenError

import numpy as np

import pykern as pk
from pykern.graph.network import Port
from pykern.ir.tensor import AXES


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .tflite file, or one that Model.save wrote")
    parser.add_argument("inputs", type=Path, nargs="*", help="a .npy file for each input (default: noise)")
    parser.add_argument("--device", help="as `pykern devices` lists them (default: a GPU, else cpu)")
    parser.add_argument("--precision", choices=[str(precision) for precision in pk.Precision], default="f32")
    parser.add_argument("--storage", choices=["auto", *AXES], default="auto")
    parser.add_argument("--tune", action="store_true", help="time the choices of each convolution first")


def load(arguments: argparse.Namespace) -> tuple[pk.Model, list[np.ndarray]]:
    """The model and its inputs."""
    given = [_read_array(path) for path in arguments.inputs]
    model = pk.load(
        arguments.model, arguments.device, arguments.precision, arguments.storage, tune=arguments.tune
    )
    return model, given or [_noise(port) for port in model.inputs]


def _read_array(path: Path) -> np.ndarray:
    try:
        # Mapped, so that a header which claims more than the file holds allocates nothing.
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, TypeError, OverflowError, TokenError) as error:
        raise pk.LaunchError(f"{path} is not a .npy file of numbers: {error}") from None


def _noise(port: Port) -> np.ndarray:
    random = np.random.default_rng(0)
    if port.scale is not None:
        bounds = np.iinfo(port.dtype)
        return random.integers(bounds.min, bounds.max, port.shape, port.dtype, endpoint=True)
    # Plain integers may be indices, for which only zero is always safe.
    return np.asarray(random.random(port.shape) * (port.dtype.kind == "f"), port.dtype)
