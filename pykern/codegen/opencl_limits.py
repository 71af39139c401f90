"""What OpenCL lets a device refuse, beyond the limits of every language. Drivers do not say which it was."""

from __future__ import annotations

from pykern.errors import CompileError
from pykern.ir import walk
from pykern.ir.nodes import Buffer, Image, Kernel, Parameter
from pykern.targets.description import DeviceDescription


def check(kernel: Kernel, device: DeviceDescription) -> None:
    passed = kernel.parameters
    images = {item for item in passed if isinstance(item, Image)}
    constant = [item for item in passed if isinstance(item, Buffer) and item.space == "constant"]
    nbytes = sum(item.type.size if isinstance(item, Parameter) else device.pointer_bytes for item in passed)
    for count, limit, what in (
        (len(images - kernel.written), device.max_read_images, "textures to read"),
        (len(images & kernel.written), device.max_written_images, "textures to write"),
        (len(constant), device.max_constant_arrays, "arrays in constant memory"),
        (nbytes, device.max_argument_bytes, "bytes of arguments"),
    ):
        if count > limit:
            raise CompileError(
                f"this kernel takes {count} {what}, and {device.name} allows {limit}",
                "Split it into several launches.",
                kernel.span,
            )
    for statement in walk.statements(kernel.body) if not device.int64 else ():
        types = (part.type for part in walk.subexpressions(statement.operands))
        if any(type.is_integer and type.bits == 64 for type in types):
            raise CompileError(f"{device.name} has no 64-bit integers", "Use pk.int32.", statement.span)
