"""Kernels as plain source, each with a JSON manifest that tells a host program how to launch it.

docs/export.md defines the manifest. Its formulas are C expressions over `args` and `launch`.
"""

from __future__ import annotations

import collections
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pykern.compiler.arguments import Group
from pykern.compiler.cache import write_atomically
from pykern.compiler.specialisation import specialise
from pykern.errors import LaunchError
from pykern.ir.interface import Interface, Slot
from pykern.ir.precision import Precision
from pykern.ir.signature import NARROW_SIZE_LIMIT, Alias, ArgumentType, ArrayType, Signature, TensorType
from pykern.ir.tensor import AXES, IMAGE_KINDS
from pykern.ir.types import Type, int32
from pykern.runtime import devices, foreign
from pykern.runtime.borrowed import BorrowedArray
from pykern.runtime.driver import Device
from pykern.runtime.kernel import Kernel, KernelMethod
from pykern.targets.description import DeviceDescription

SUFFIXES = {"opencl": ".cl", "msl": ".metal"}
_AXIS_SIZES = {"b": "batch", "y": "height", "x": "width", "z": "depth", "s": "slices"}


def export(
    kernel: Kernel | KernelMethod,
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
    if isinstance(kernel, KernelMethod):
        values, kernel = (kernel.instance, *values), kernel.kernel
    if not isinstance(folder, str | os.PathLike) or "\0" in str(folder):
        raise LaunchError(f"{folder!r} is not a folder's path", "Write pk.export(kernel, folder, ...).")
    if not isinstance(kernel, Kernel):
        raise LaunchError(
            f"pk.export takes a kernel, not {type(kernel).__name__}",
            "Mark the function with @pk.kernel. For a tuned one, pass its .kernel and the chosen values.",
        )
    if language not in (None, *SUFFIXES):
        raise LaunchError(f"{language!r} is not a language that can be exported", "Use 'opencl' or 'msl'.")
    # A host's arrays are in C order, whatever the strides of these examples.
    matched = [
        value.numpy() if isinstance(value, BorrowedArray) else value
        for value in foreign.adopt(kernel.parameters, kernel.definition.match(values, keywords), None)[0]
    ]
    signature = specialise(kernel.definition, matched, group=group, precision=precision).signature
    names = [parameter.name for parameter in kernel.parameters]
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
        manifest = _Manifest(chosen, description, names, signature, code.interface).document(file)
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


class _Manifest:
    def __init__(
        self,
        language: str,
        device: DeviceDescription,
        names: Sequence[str],
        signature: Signature,
        interface: Interface,
    ) -> None:
        self.language, self.device, self.names = language, device, names
        self.signature, self.interface, self.usage = signature, interface, interface.usage
        self.types: Any = signature.arguments
        per_batch = sorted({*self.usage.batch_reads, *self.usage.batch_writes})
        # The tensors whose batch the launch repeats the grid for.
        types: Any = signature.arguments
        self.batched = [position for position in per_batch if types[position].batched]

    def document(self, file: str) -> dict[str, Any]:
        batch = f"args.{self.names[self.batched[0]]}.batch" if self.batched else "1"
        across = "launch.grid[0] * launch.batch" if self.batched else "launch.grid[0]"
        return {
            "format": "pykern-kernel",
            "version": 1,
            "language": self.language,
            "device": self.device.name,
            "source": file,
            "entry_point": self.interface.name,
            "build_options": self._build_options(),
            "precision": self.signature.precision.value,
            "arguments": [self._argument(position, type) for position, type in enumerate(self.types)],
            "bindings": list(self._bindings()),
            "launch": {
                "batch": batch,
                "work_items": [across, "launch.grid[1]", "launch.grid[2]"],
                "group": self._group(),
                "group_is_fixed": self.interface.group is not None,
                "subgroup_size": self.interface.subgroup_size or None,
                "local_bytes": self.interface.local_bytes,
                "size_limit": NARROW_SIZE_LIMIT if self.signature.index is int32 else None,
            },
            "requires": list(self._requirements()),
        }

    def _build_options(self) -> list[str]:
        if self.language == "msl":
            return ["-fno-fast-math"]
        return ["-cl-std=CL2.0"] if self.device.vendor == "mali" and self.interface.subgroup_size else []

    def _group(self) -> list[int]:
        if self.interface.group:
            return list(self.interface.group)
        # The kernel does not guard an axis that it never asks about, so a group cannot extend along one.
        usual = self.signature.group or ((8, 8, 1) if 1 in self.usage.axes else (64, 1, 1))
        return [size if axis in (0, *self.usage.axes) else 1 for axis, size in enumerate(usual)]

    def _argument(self, position: int, type: ArgumentType) -> dict[str, Any]:
        name = self.names[position]
        if isinstance(type, Alias):
            return {"name": name, "kind": "alias", "of": self.names[type.argument]}
        if isinstance(type, Type):
            return {"name": name, "kind": "scalar", "dtype": type.name}
        if not isinstance(type, TensorType | ArrayType):
            return {"name": name, "kind": "constant"}
        memory = {"dtype": type.element.name, "written": position in self.usage.written}
        if isinstance(type, ArrayType):
            return {"name": name, "kind": "array", **memory, "rank": type.rank, "space": type.space}
        layout = [[_AXIS_SIZES[axis] for axis in axes] for axes in AXES[type.storage]]
        if type.storage == "dense":
            layout[0][-1] = "channels"
        stored = {"storage": type.storage, "lanes": 1 if type.storage == "dense" else 4, "layout": layout}
        return {"name": name, "kind": "tensor", **memory, **stored}

    def _bindings(self) -> Iterator[dict[str, Any]]:
        """OpenCL numbers all its parameters together. Metal numbers each kind, and packs scalars in a struct."""
        counts: collections.Counter[str] = collections.Counter()
        offset = 0
        for index, slot in enumerate(self.interface.slots):
            binding: dict[str, Any] = {"index": index, "kind": slot.kind, "value": self._value(slot)}
            if slot.kind == "scalar":
                binding["dtype"] = slot.type.name
            else:
                binding["access"] = "_".join(["read"] * slot.read + ["write"] * slot.written)
            if slot.kind == "image":
                binding["image"] = IMAGE_KINDS[self.types[slot.source.argument or 0].storage]
            if self.language == "msl" and slot.kind == "scalar":
                offset = math.ceil(offset / slot.type.size) * slot.type.size
                binding |= {"index": counts["buffer"], "offset": offset}
                offset += slot.type.size
            elif self.language == "msl":
                binding["index"] = counts[slot.kind]
                counts[slot.kind] += 1
            yield binding

    def _value(self, slot: Slot) -> str:
        argument, field, axis = slot.source
        owner = "launch" if argument is None else f"args.{self.names[argument]}"
        if field in ("data", "value"):
            return owner
        return f"{owner}.{field}[{axis}]" if field in ("grid", "shape", "stride") else f"{owner}.{field}"

    def _requirements(self) -> Iterator[str]:
        """What the compiler took for granted because the arguments that it saw allowed it."""
        for position, type in enumerate(self.types):
            owner = f"args.{self.names[position]}"
            if isinstance(type, TensorType):
                if not type.batched or position in self.batched[1:]:
                    yield f"{owner}.batch == {'launch.batch' if type.batched else 1}"
                if not type.deep or position in self.usage.flat:
                    yield f"{owner}.depth == 1"
                if type.whole_slices:
                    yield f"{owner}.channels % 4 == 0"
                if type.storage == "single_texture_2d":
                    yield f"{owner}.channels <= 4"
            elif isinstance(type, ArrayType) and type.aligned and type.rank > 1:
                yield f"{owner}.shape[{type.rank - 1}] % {8 if type.wide else 4} == 0"
        if self.usage.repeated_writes:
            yield "launch.batch == 1"
        for axis, size in enumerate(self.interface.group or (1, 1, 1)):
            if axis not in self.usage.axes:
                yield f"launch.grid[{axis}] == 1"
            if size > 1:
                yield f"launch.grid[{axis}] % {size} == 0"
