"""Asks an OpenCL device what it can do."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pyopencl as cl

from pykern.runtime.drivers.opencl.library import device_count
from pykern.targets import catalogue
from pykern.targets.description import DeviceDescription
from pykern.targets.drivers import driver_of
from pykern.targets.vendors import vendor_of

_IMAGE_PITCH_ALIGNMENT = 0x104A


def describe(device: Any) -> DeviceDescription:
    extensions = frozenset(device.extensions.split())
    # Oclgrind claims every type at once.
    is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
    vendor, generation = catalogue.identify(device.vendor, device.name) if is_gpu else ("other", 0)
    images = bool(device.image_support)
    volumes = images and "cl_khr_3d_image_writes" in extensions
    over_buffers = images and "cl_khr_image2d_from_buffer" in extensions
    reported = DeviceDescription(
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
        extensions=extensions,
        max_image_buffer=device.image_max_buffer_size if images else 0,
        max_image_2d=(device.image2d_max_width, device.image2d_max_height) if images else (0, 0),
        max_image_3d=(device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth)
        if volumes
        else (0, 0, 0),
        max_image_layers=device.image_max_array_size if images else 0,
        image_row_alignment=device_count(device, _IMAGE_PITCH_ALIGNMENT) if over_buffers else 0,
        driver=device.platform.name.strip(),
    )
    reported = replace(reported, subgroup_sizes=_required_sizes(reported))
    has_capability = "cl_nv_device_attribute_query" in extensions
    capability = (
        has_capability and 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    )
    return vendor_of(reported).as_reported(device.version, int(capability))


def _required_sizes(device: DeviceDescription) -> tuple[int, ...]:
    """Widths of sub-group that a kernel can ask for."""
    can_ask = {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= device.extensions
    return (16, 32) if can_ask and device.is_gpu and driver_of(device).has_reliable_subgroups else ()
