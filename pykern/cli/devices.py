"""List the devices that this machine can run."""

from __future__ import annotations

import argparse

from pykern.runtime.devices import device, devices


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def main(arguments: argparse.Namespace) -> None:
    from tabulate import tabulate

    default = device()
    rows = [
        (
            found.name + " (default)" * (found is default),
            found.description.name,
            "GPU" if found.description.is_gpu else "CPU",
            found.description.compute_units,
            found.description.local_memory // 1024,
            "yes" if found.description.half_arithmetic else "no",
        )
        for found in devices()
    ]
    print(tabulate(rows, ("device", "name", "kind", "units", "local KiB", "half arithmetic")))
