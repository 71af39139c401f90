"""CUDA source to what a GPU's driver loads, through NVRTC and the disk cache."""

from __future__ import annotations

from pykern.compiler import cache
from pykern.errors import LaunchError
from pykern.runtime.drivers.cuda import nvrtc
from pykern.targets.vendors import nvidia


def too_old(generation: int) -> LaunchError:
    return LaunchError(
        f"'cuda' needs a GPU from Turing (sm_{nvidia.OLDEST_UNDER_CUDA}) on, not sm_{generation}",
        "Use device='opencl'.",
    )


def _architecture(generation: int, known: tuple[int, ...]) -> str:
    """Machine code wherever NVRTC can make it: a driver runs that from any NVRTC of its major version.

    It reads PTX only from an NVRTC no newer than itself, which holds if it knows a GPU that NVRTC does not.
    """
    if not nvidia.runs_cuda(generation):
        raise too_old(generation)
    if generation not in known:
        return f"compute_{max(number for number in known if number < generation)}"
    return nvidia.architecture(generation)


def compiled(text: str, name: str, generation: int, driver_major: int = nvrtc.NEWEST) -> bytes:
    """What the driver loads for the kernel `name` in `text`, from the disk cache if it is there."""
    compiler = nvrtc.for_driver(driver_major)
    architecture = _architecture(generation, compiler.generations)
    key = cache.key("nvrtc", compiler.version, architecture, text)
    return cache.remember(key, lambda: compiler.compile(text, name, architecture))
