"""Run a model once and describe its outputs."""

from __future__ import annotations

import argparse
import io
from pathlib import Path

import numpy as np

from pykern.cli import model_options
from pykern.compiler.cache import write_atomically
from pykern.errors import LaunchError


def configure(parser: argparse.ArgumentParser) -> None:
    model_options.configure(parser)
    parser.add_argument("-o", "--output", type=Path, help="a .npz file for the outputs: arr_0, arr_1...")


def main(arguments: argparse.Namespace) -> None:
    from tabulate import tabulate

    if arguments.output:
        _check_apart(arguments.output, [arguments.model, *arguments.inputs])
    model, inputs = model_options.load(arguments)
    outputs = model.run(*inputs)
    if arguments.output:
        file = io.BytesIO()
        np.savez(file, *outputs)
        try:
            write_atomically(arguments.output, file.getvalue())
        except OSError as error:
            raise LaunchError(f"cannot write {arguments.output}: {error.strerror}") from error
    rows = [
        (
            port.name,
            port.dtype,
            port.shape,
            *((array.min(), array.max(), array.argmax()) if array.size else ()),
        )
        for port, array in zip(model.outputs, outputs)
    ]
    print(tabulate(rows, ("output", "dtype", "shape", "min", "max", "argmax"), disable_numparse=[0]))


def _check_apart(output: Path, inputs: list[Path]) -> None:
    for path in inputs:
        if output.is_file() and output.samefile(path):
            raise LaunchError(
                f"the outputs would overwrite {path}, which is an input", "Give -o another file."
            )
