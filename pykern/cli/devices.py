"""List the devices that this machine can run, and what it has or lacks that cannot be used."""

from __future__ import annotations

import argparse

from pykern.runtime.devices import device, devices, unused


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def main(arguments: argparse.Namespace) -> None:
    from tabulate import tabulate

    default, faults = device(), {found: found.diagnose() for found in devices()}
    rows = [
        (
            found.name + " (default)" * (found is default),
            found.description.name,
            "GPU" if found.description.is_gpu else "CPU",
            found.description.compute_units,
            found.description.local_memory // 1024,
            "yes" if found.description.half_arithmetic else "no",
        )
        for found, fault in faults.items()
        if not fault
    ]
    print(tabulate(rows, ("device", "name", "kind", "units", "local KiB", "half arithmetic")))
    reasons: list[tuple[str, str, str | None]] = [
        (f"{found.name}: {found.description.name}", fault, None) for found, fault in faults.items() if fault
    ]
    for driver, entry in unused():
        reasons.append(
            (driver if entry.name == driver else f"{driver}: {entry.name}", entry.reason, entry.remedy)
        )
    if reasons:
        print("\nNot used:")
    for name, reason, remedy in reasons:
        print(f"  {name}: {reason}" + (f"\n    {remedy}" if remedy else ""))
