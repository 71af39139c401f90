"""Asks an OpenCL device what it can do."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from pykern.runtime.drivers.opencl.library import device_count
from pykern.targets import catalogue
from pykern.targets.description import DeviceDescription

_IMAGE_PITCH_ALIGNMENT = 0x104A


def describe(device: Any) -> DeviceDescription:
    extensions = frozenset(device.extensions.split())
    # Oclgrind claims every type at once.
    is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
    vendor, generation = catalogue.identify(device.vendor, device.name) if is_gpu else ("other", 0)
    if "cl_nv_device_attribute_query" in extensions:
        generation = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    elif vendor == "nvidia":  # another maker's driver for the card takes no PTX
        vendor = "other"
    images = bool(device.image_support)
    volumes = images and "cl_khr_3d_image_writes" in extensions
    over_buffers = images and "cl_khr_image2d_from_buffer" in extensions
    return DeviceDescription(
        name=device.name.strip(),
        vendor=vendor,
        generation=generation,
        is_gpu=is_gpu,
        compute_units=device.max_compute_units,
        max_group_size=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes[:3]),
        local_memory=device.local_mem_size,
        constant_memory=device.max_constant_buffer_size,
        max_allocation=device.max_mem_alloc_size,
        view_alignment=device.mem_base_addr_align // 8,
        half_arithmetic="cl_khr_fp16" in extensions,
        float64="cl_khr_fp64" in extensions,
        round_to_nearest=bool(device.single_fp_config & cl.device_fp_config.ROUND_TO_NEAREST),
        subgroup_sizes=_subgroup_sizes(device, vendor, extensions),
        extensions=extensions,
        max_image_buffer=device.image_max_buffer_size if images else 0,
        max_image_2d=(device.image2d_max_width, device.image2d_max_height) if images else (0, 0),
        max_image_3d=(device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth)
        if volumes
        else (0, 0, 0),
        max_image_layers=device.image_max_array_size if images else 0,
        image_row_alignment=device_count(device, _IMAGE_PITCH_ALIGNMENT) if over_buffers else 0,
    )


def _subgroup_sizes(device: Any, vendor: str, extensions: frozenset[str]) -> tuple[int, ...]:
    """Only widths that are certain before a kernel is built; with any other, local memory serves."""
    if vendor == "nvidia":
        return (32,)
    if vendor == "intel" and {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= extensions:
        return (16, 32)  # every generation has these; not all have 8
    if vendor == "mali" and "cl_khr_subgroup_shuffle" in extensions:
        return (
            catalogue.describe(device.name).subgroup_sizes if catalogue.identify("", device.name)[1] else ()
        )
    return ()
