"""Devices described by name."""

import pytest

from pykern.errors import LaunchError
from pykern.ir.precision import Precision
from pykern.targets.catalogue import describe, identify


@pytest.mark.parametrize(
    ("vendor_string", "name", "expected"),
    [
        ("QUALCOMM", "QUALCOMM Adreno(TM) 640", ("adreno", 6)),
        ("QUALCOMM", "QUALCOMM Adreno(TM)", ("adreno", 0)),
        ("ARM", "Mali-T880", ("mali", 2)),
        ("ARM", "Mali-G76 MC4 r0p0", ("mali", 3)),
        ("ARM", "Mali-G78 r1p1", ("mali", 4)),
        ("ARM", "Mali-G720-Immortalis MC12", ("mali", 5)),
        ("Imagination Technologies", "PowerVR GE8320", ("powervr", 0)),
        ("NVIDIA Corporation", "NVIDIA H100 80GB HBM3", ("nvidia", 90)),
        ("NVIDIA Corporation", "Tesla T4", ("nvidia", 75)),
        ("NVIDIA Corporation", "NVIDIA GeForce RTX 4090", ("nvidia", 89)),
        ("Advanced Micro Devices, Inc.", "gfx90a:sramecc+:xnack-", ("amd", 9)),
        ("Advanced Micro Devices, Inc.", "Ellesmere", ("amd", 0)),
        ("Apple", "AMD Radeon Pro 5500M Compute Engine", ("amd", 0)),
        ("Apple", "Apple M2 Max", ("apple", 8)),
        ("", "Apple A12Z GPU", ("apple", 5)),
        ("Intel(R) Corporation", "Intel(R) Iris(R) Xe Graphics", ("intel", 0)),
        ("Oclgrind", "Oclgrind Simulator", ("other", 0)),
    ],
)
def test_names_that_drivers_report(vendor_string, name, expected):
    assert identify(vendor_string, name) == expected


@pytest.mark.parametrize(
    ("name", "lossy"),
    [
        ("Adreno 330", "f32_f16"),
        ("Adreno 640", "f16"),
        ("Mali-G78", "f16"),
        ("PowerVR GE8320", "f32_f16"),
        ("Apple A10", "f32_f16"),
        ("Apple A11", "f16"),
        ("apple a14", "f16"),
    ],
)
def test_precision_follows_rounding(name, lossy):
    assert Precision.select(name, allow_loss=True) == lossy
    assert Precision.select(describe(name), allow_loss=False) == "f32"


def test_apple_chips_have_metals_limits():
    chip = describe("Apple A14")
    assert (chip.api, chip.max_buffers, chip.local_memory, chip.float64) == ("metal", 30, 32768, False)
    assert describe("Apple A9").subgroup_sizes == ()


@pytest.mark.parametrize("name", ["", "Voodoo 3", "Adreno", "Mali-400", "Apple A99", "normalise", None])
def test_an_unknown_name_is_refused_with_examples(name):
    with pytest.raises(LaunchError, match="Mali-G78"):
        describe(name)
