"""Turns the driver's status codes into errors."""

from __future__ import annotations

from typing import Any

from pykern.errors import CheckError, LaunchError

_FAULTS = ("ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE", "LAUNCH_FAILED")
_REMEDIES = {
    "OUT_OF_MEMORY": "Free some tensors, or use smaller ones.",
    "LAUNCH_OUT_OF_RESOURCES": "Use a smaller group, or fewer registers.",
    "SYSTEM_DRIVER_MISMATCH": "The driver was updated while its kernel module was loaded: restart the machine.",
    "STUB_LIBRARY": "The toolkit's stub hides the driver: take its folder out of LD_LIBRARY_PATH.",
    **dict.fromkeys(
        ("UNSUPPORTED_PTX_VERSION", "INVALID_PTX", "INVALID_IMAGE", "NO_BINARY_FOR_GPU"),
        "Update NVIDIA's driver, or use device='opencl'.",
    ),
    "NOT_INITIALIZED": "CUDA does not survive a fork: start workers with multiprocessing.get_context('spawn').",
}


def checked(action: str, answer: tuple[Any, ...], log: str = "") -> Any:
    """The value, if any, in the (status, value) that a call of cuda-bindings gives."""
    if not answer[0]:
        return answer[-1]
    name = answer[0].name.removeprefix("CUDA_ERROR_")
    if name == "ASSERT":
        raise CheckError(
            "a kernel failed a device-side assertion, and CUDA cannot go on in this process",
            "The driver has written its message to standard error.",
        )
    if name in _FAULTS:
        raise CheckError(
            f"a kernel faulted on the GPU ({name}), and CUDA cannot go on in this process",
            "Run it with device='interpret', which names the line and the index.",
        )
    raise LaunchError(f"CUDA could not {action}: {name}\n{log}".rstrip(), _REMEDIES.get(name))
