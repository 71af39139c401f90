"""Kernels as plain source, each with a JSON manifest that tells a host program how to launch it."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from pykern.compiler.arguments import Group
from pykern.compiler.cache import write_atomically
from pykern.compiler.flattening import FlatDefinition
from pykern.compiler.specialisation import specialise
from pykern.errors import LaunchError, entry_point
from pykern.export.leaves import describe_leaves, identifiers
from pykern.export.manifest import Manifest
from pykern.ir.precision import Precision
from pykern.runtime import devices, foreign
from pykern.runtime.driver import Device
from pykern.runtime.kernel import Kernel, unbound
from pykern.runtime.memory import Array

SUFFIXES = {"opencl": ".cl", "msl": ".metal"}


@entry_point
def export(
    kernel: Kernel,
    folder: str | os.PathLike[str],
    /,
    *values: Any,
    device: Device | str | None = None,
    language: str | None = None,
    group: Group = None,
    precision: Precision | str | None = None,
    **keywords: Any,
) -> list[Path]:
    """Writes `kernel` into `folder` as OpenCL C and as MSL, each with a manifest, and returns the paths.

    The arguments are as for `Kernel.source`. `device` names a GPU, such as "Adreno 640" or "Apple A14", and
    `language` keeps only "opencl" or "msl". The same call always gives the same bytes.
    """
    kernel, given = unbound(kernel, values)
    if not isinstance(folder, str | os.PathLike) or "\0" in str(folder):
        raise LaunchError(f"{folder!r} is not a folder's path", "Write pk.export(kernel, folder, ...).")
    if not isinstance(kernel, Kernel):
        raise LaunchError(
            f"pk.export takes a kernel, not {type(kernel).__name__}",
            "Mark the function with @pk.kernel. For a tuned one, pass its .kernel and the chosen values.",
        )
    if language not in (None, *SUFFIXES):
        raise LaunchError(f"{language!r} is not a language that can be exported", "Use 'opencl' or 'msl'.")
    kernel, given = kernel.flattened(kernel.definition.match(given, keywords))
    # A host's arrays are in C order, whatever the strides of these examples.
    matched = [
        value.numpy() if isinstance(value, Array) and not value.is_plain else value
        for value in foreign.adopt(kernel.parameters, given, None)[0]
    ]
    signature = specialise(kernel.definition, matched, group=group, precision=precision).signature
    names = identifiers([parameter.name for parameter in kernel.parameters])
    # Everything is compiled before anything is written.
    files: dict[str, str] = {}
    for chosen in [language] if language else SUFFIXES:
        description = devices.describe_for(chosen, device)
        if description.api == "cpu":
            raise LaunchError(
                "the device 'cpu' runs neither OpenCL C nor MSL", "Name a GPU, or leave device= out."
            )
        code = kernel.code(chosen, matched, group, precision, description)
        file = (kernel.__name__ if kernel.__name__.isidentifier() else code.interface.name) + SUFFIXES[chosen]
        manifest = Manifest(chosen, description, names, signature, code.interface).document(file)
        if isinstance(kernel.definition, FlatDefinition):
            describe_leaves(manifest, kernel.definition.arrangement)
        files |= {file: code.text, f"{file}.json": _spelled(manifest)}
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            write_atomically(Path(folder, file), text.encode())
    except OSError as error:
        raise LaunchError(f"cannot write to the folder {os.fspath(folder)!r}: {error.strerror}") from error
    return [Path(folder, file) for file in files]


def _spelled(manifest: dict[str, Any]) -> str:
    return json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
