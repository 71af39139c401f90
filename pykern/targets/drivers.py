"""The habits of OpenCL drivers that serve no one maker's GPUs. A GPU maker's own are in its module."""

from __future__ import annotations

from dataclasses import dataclass

from pykern.targets.description import DeviceDescription


@dataclass(frozen=True)
class Driver:
    is_simulator: bool = False
    # Whether it is worth asking for a program's binary, to keep.
    gives_binaries: bool = True
    # On a CPU: whether barriers in branches and loops work as they stand.
    keeps_barriers_apart: bool = False
    has_reliable_subgroups: bool = True
    allocates_at_launch: bool = False
    frees_images_early: bool = False
    compiles_each_group_shape: bool = False


# By the start of the platform's name.
_DRIVERS = {
    "Portable Computing Language": Driver(
        # It has a cache of its own, and asking it for a binary compiles every kernel a second time.
        gives_binaries=False,
        # Its shuffles are barriers in disguise, which `merge_barriers` cannot see.
        has_reliable_subgroups=False,
        # And it crashes if it cannot.
        allocates_at_launch=True,
        # Version 3 frees an image over a buffer even while a queued launch needs it.
        frees_images_early=True,
        compiles_each_group_shape=True,
    ),
    "Oclgrind": Driver(is_simulator=True, gives_binaries=False),
    "Intel(R) OpenCL": Driver(keeps_barriers_apart=True),
}


def driver_of(device: DeviceDescription) -> Driver:
    return next((habits for name, habits in _DRIVERS.items() if device.driver.startswith(name)), Driver())
