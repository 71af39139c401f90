"""Devices by name, so that source can be emitted and a precision chosen for a GPU that is not present.

A description built here holds what a whole family can be relied on for. A present device is asked
instead, and often allows more.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from pykern.errors import LaunchError
from pykern.targets.description import DeviceDescription

_VENDOR_WORDS = {
    "adreno": r"adreno|qualcomm",
    "mali": r"mali|immortalis",
    "powervr": r"powervr|imagination",
    "nvidia": r"nvidia|geforce|quadro|tesla|rtx|gtx",
    "amd": r"amd|radeon|advanced micro devices|gfx",
    "intel": r"intel|iris",
    "apple": r"apple",
}

# Metal's GPU family for each chip.
_APPLE_FAMILIES = {
    "a": {7: 1, 8: 2, 9: 3, 10: 3, 11: 4, 12: 5, 13: 6, 14: 7, 15: 8, 16: 8, 17: 9, 18: 9, 19: 10},
    "m": {1: 7, 2: 8, 3: 9, 4: 9, 5: 10},
}

# Arm counts its architectures: Utgard, which has no OpenCL, was the first.
MIDGARD, BIFROST, VALHALL = 2, 3, 4
_MALI_MODELS = {
    BIFROST: (31, 51, 52, 71, 72, 76),
    VALHALL: (57, 68, 77, 78, 310, 510, 610, 615, 710, 715),
    5: (620, 625, 720, 725, 925),
}

# Compute capability, times ten. The first match counts.
_NVIDIA_MODELS = {
    r"\bg?b[23]00\b": 100,
    r"\bg?h[128]00\b": 90,
    r"\ba(100|30)\b": 80,
    r"\bl(4|40s?)\b|\bada\b|rtx ?40\d0": 89,
    r"\ba(10g?|40|[2-6]000)\b|rtx ?30\d0": 86,
    r"\bt4\b|quadro rtx|rtx ?20\d0|gtx ?16\d0": 75,
    r"rtx ?50\d0": 120,
    r"\bv100\b": 70,
    r"gtx ?10\d0": 61,
    r"\bp100\b": 60,
}

_HALF = frozenset({"cl_khr_fp16"})
_IMAGE_WRITES_3D = frozenset({"cl_khr_3d_image_writes"})


def identify(vendor_string: str, device_name: str) -> tuple[str, int]:
    """`DeviceDescription.vendor` and `.generation` for what a driver reports; "other" and 0 if unknown."""
    name = device_name.lower()
    # The name goes first: Apple's OpenCL also drives other makers' GPUs.
    for text in (name, vendor_string.lower()):
        for vendor, words in _VENDOR_WORDS.items():
            if re.search(rf"\b({words})(?![a-z])", text):
                return vendor, _generation(vendor, name)
    return "other", 0


def describe(name: str) -> DeviceDescription:
    """The GPU called `name`, such as "Adreno 640", "Mali-G78" or "Apple A14"."""
    vendor, generation = identify("", name) if isinstance(name, str) else ("other", 0)
    # These three differ too much between generations for a guess.
    if vendor == "other" or (vendor in ("adreno", "mali", "apple") and not generation):
        raise LaunchError(
            f"{name!r} is not a GPU that pykern knows by name",
            "Name a maker and a model, as in 'Adreno 640', 'Mali-G78', 'Apple A14', 'PowerVR GE8320', "
            "'Intel Iris Xe', 'AMD gfx1030' or 'NVIDIA H100'. For a device here, pass pk.device(name).",
        )
    plain = DeviceDescription(name, vendor, generation=generation, float64=False, max_allocation=1 << 30)
    return _FAMILIES[vendor](plain)


def _generation(vendor: str, name: str) -> int:
    if vendor == "adreno":
        model = re.search(r"(?<!\d)([1-9])\d\d(?!\d)", name)
        return int(model[1]) if model else 7 if re.search(r"\bx1\b", name) else 0
    if vendor == "mali":
        if re.search(r"t[678]\d\d(?!\d)", name):
            return MIDGARD
        model = re.search(r"g(\d{2,3})(?!\d)", name)
        return next((key for key, models in _MALI_MODELS.items() if model and int(model[1]) in models), 0)
    if vendor == "apple":
        chip = re.search(r"\b([am])(\d\d?)[xz]?\b", name)
        return _APPLE_FAMILIES[chip[1]].get(int(chip[2]), 0) if chip else 0
    if vendor == "nvidia":
        if capability := re.search(r"\bsm_(\d{2,3})", name):
            return int(capability[1])
        return next((key for pattern, key in _NVIDIA_MODELS.items() if re.search(pattern, name)), 0)
    if vendor == "amd":
        model = re.search(r"gfx(\d\d?)[0-9a-f]{2}\b", name)
        return int(model[1]) if model else 0
    return 0


def _adreno(plain: DeviceDescription) -> DeviceDescription:
    early = plain.generation <= 3
    return replace(
        plain,
        compute_units=2,
        max_group_size=128 if early else 512 if plain.generation == 4 else 1024,
        local_memory=(8 if early else 32) * 1024,
        max_allocation=1 << (27 if early else 28),
        half_arithmetic=True,
        round_to_nearest=not early,
        extensions=_HALF if early else _HALF | _IMAGE_WRITES_3D,
        max_image_buffer=0 if early else 1 << 27,
        max_image_2d=(4096, 4096) if early else (16384, 16384),
        max_image_3d=(0, 0, 0) if early else (2048, 2048, 2048),
        max_image_layers=0 if early else 2048,
        image_row_alignment=64 if plain.generation >= 5 else 0,
    )


def _mali(plain: DeviceDescription) -> DeviceDescription:
    shuffles = plain.generation >= VALHALL
    limit = {MIDGARD: 256, BIFROST: 384}.get(plain.generation, 512)
    exchange = {"cl_khr_subgroups", "cl_khr_subgroup_shuffle"} if shuffles else set()
    return replace(
        plain,
        max_group_size=limit,
        max_group_shape=(limit, limit, limit),
        max_allocation=1 << 28,
        half_arithmetic=True,
        subgroup_sizes=(16,) if shuffles else (),
        extensions=_HALF | _IMAGE_WRITES_3D | exchange,
        max_image_buffer=1 << 16,
        image_row_alignment=0 if plain.generation == MIDGARD else 64,
    )


def _powervr(plain: DeviceDescription) -> DeviceDescription:
    return replace(
        plain,
        compute_units=1,
        max_group_size=512,
        max_group_shape=(512, 512, 512),
        local_memory=4 * 1024,
        max_allocation=1 << 28,
        half_arithmetic=True,
        round_to_nearest=False,
        extensions=_HALF | _IMAGE_WRITES_3D,
        max_image_buffer=1 << 14,
        max_image_2d=(8192, 8192),
    )


def _intel(plain: DeviceDescription) -> DeviceDescription:
    return replace(
        plain,
        compute_units=24,
        max_group_size=256,
        max_group_shape=(256, 256, 256),
        local_memory=64 * 1024,
        half_arithmetic=True,
        # Recent generations have dropped the width of 8.
        subgroup_sizes=(16, 32),
        extensions=_HALF | _IMAGE_WRITES_3D | {"cl_intel_subgroups", "cl_intel_required_subgroup_size"},
        max_image_buffer=1 << 26,
    )


def _amd(plain: DeviceDescription) -> DeviceDescription:
    return replace(
        plain,
        compute_units=32,
        max_group_size=256,
        max_group_shape=(256, 256, 256),
        half_arithmetic=True,
        float64=True,
        extensions=_HALF | _IMAGE_WRITES_3D | {"cl_khr_fp64"},
    )


def _nvidia(plain: DeviceDescription) -> DeviceDescription:
    # Its OpenCL driver does not offer half arithmetic, though the hardware has it.
    return replace(
        plain,
        compute_units=64,
        local_memory=48 * 1024,
        view_alignment=512,
        float64=True,
        subgroup_sizes=(32,),
        extensions=_IMAGE_WRITES_3D | {"cl_khr_fp64"},
    )


def apple_family(plain: DeviceDescription) -> DeviceDescription:
    """What Metal promises of the Apple GPU family `plain.generation`."""
    family = plain.generation
    threads = 1024 if family >= 4 else 512
    side = 16384 if family >= 3 else 8192
    return replace(
        plain,
        api="metal",
        max_group_size=threads,
        max_group_shape=(threads, threads, threads),
        local_memory=(32 if family >= 4 else 16) * 1024,
        max_allocation=1 << (30 if family >= 7 else 28),
        # Metal has 31 slots, and the scalars take one.
        max_buffers=30,
        half_arithmetic=True,
        float64=False,
        round_to_nearest=family >= 4,
        subgroup_sizes=(32,) if family >= 6 else (),
        extensions=frozenset({"atomic_float", "simdgroup_matrix"} if family >= 7 else ()),
        max_image_buffer=1 << 26,
        max_image_2d=(side, side),
        read_write_images=family >= 4,
        image_row_alignment=32,
    )


_FAMILIES: dict[str, Callable[[DeviceDescription], DeviceDescription]] = {
    "adreno": _adreno,
    "mali": _mali,
    "powervr": _powervr,
    "intel": _intel,
    "amd": _amd,
    "nvidia": _nvidia,
    "apple": apple_family,
}
