"""`pk.load`: tells a file's format by its content, and compiles the network in it."""

from __future__ import annotations

import os
from pathlib import Path

from pykern.errors import ModelError, entry_point
from pykern.formats import saved
from pykern.graph import limits
from pykern.graph.compiling import Options
from pykern.graph.model import Model
from pykern.graph.network import Network
from pykern.graph.saving import file_path
from pykern.ir.precision import Precision
from pykern.runtime.driver import Device


@entry_point
def load(
    path: str | os.PathLike[str],
    device: Device | str | None = None,
    precision: Precision | str = "f32",
    storage: str | None = None,
    *,
    tune: bool = False,
    planner: str = "offsets",
    optimize: bool = True,
) -> Model:
    """Compiles the model in a `.tflite` file, or in one that `Model.save` wrote.

    `storage` is what tensors use where they fit it, by default the device's fastest. `tune` times
    the choices of each convolution, and `planner` names the way in which tensors share memory. Without
    `optimize` nothing is rewritten or fused.
    """
    options = Options(Precision(precision), storage, tune, planner, optimize)
    return Model(read_network(path), device, options)


def read_network(path: str | os.PathLike[str]) -> Network:
    path = file_path(path)
    try:
        network = _read(path)
        limits.check_count("elements alive at once", network.pruned().live_elements(), limits.LIVE_ELEMENTS)
    except ModelError as error:
        error.message = f"{path}: {error.message}"
        raise
    return network


def _read(path: Path) -> Network:
    try:
        with path.open("rb") as file:
            # A foreign file is known by its first bytes, however long it is.
            head = file.read(8)
            if head[4:] == b"TFL3":
                from pykern.formats.tflite.importer import decode
            elif head.startswith(saved.MAGIC):
                decode = saved.decode
            else:
                raise ModelError("this is neither a .tflite file nor a saved pykern model")
            data = head + file.read()
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from error
    return decode(data)
