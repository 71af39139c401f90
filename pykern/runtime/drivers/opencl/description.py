"""Asks an OpenCL device what it can do."""

from __future__ import annotations

import contextlib
import ctypes
import re
from dataclasses import replace
from typing import Any

import pyopencl as cl

from pykern.errors import LaunchError
from pykern.runtime.drivers.opencl.library import device_numbers
from pykern.targets import catalogue
from pykern.targets.description import DeviceDescription
from pykern.targets.drivers import driver_of
from pykern.targets.vendors import vendor_of

_IMAGE_PITCH_ALIGNMENT = 0x104A
# From cl_intel_required_subgroup_size.
_SUB_GROUP_SIZES = 0x4108


def version_in(text: str) -> tuple[int, int]:
    """Of "OpenCL 1.2 ..." or "OpenCL C 1.2 ..."; (0, 0) if the text has neither form."""
    found = re.match(r"OpenCL (?:C )?(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def objection(device: Any) -> str | None:
    """Why no kernel can run on the device, if none can."""
    if version_in(device.version) < (1, 2):
        return f"it has {device.version.strip()}, and pykern needs OpenCL 1.2"
    if not device.available:
        return "its driver says that it is not available"
    if not device.compiler_available:
        return "its driver has no compiler"
    if version_in(device.opencl_c_version) < (1, 2):
        return f"it compiles {device.opencl_c_version.strip()}, and pykern needs OpenCL C 1.2"
    if not device.endian_little:
        return "it is big-endian"
    if not device.single_fp_config & cl.device_fp_config.INF_NAN:
        return "its floats have no infinity or NaN"
    return None


def describe(device: Any) -> DeviceDescription:
    extensions = frozenset(device.extensions.split())
    # Oclgrind claims every type at once.
    is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
    vendor, generation = catalogue.identify(device.vendor, device.name) if is_gpu else ("other", 0)
    is_embedded, has_halves = device.profile == "EMBEDDED_PROFILE", "cl_khr_fp16" in extensions
    rounding = device.single_fp_config & (_half_config(device) if has_halves else -1)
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
        half_arithmetic=has_halves,
        float64="cl_khr_fp64" in extensions,
        round_to_nearest=bool(rounding & cl.device_fp_config.ROUND_TO_NEAREST),
        extensions=extensions,
        driver=device.platform.name.strip(),
        int64=not is_embedded or "cles_khr_int64" in extensions,
        max_constant_arrays=device.max_constant_args,
        max_argument_bytes=device.max_parameter_size,
        pointer_bytes=device.address_bits // 8,
        **_images(device, extensions, is_embedded),
    )
    can_ask = {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= extensions
    if can_ask and driver_of(reported).has_reliable_subgroups:
        offered = device_numbers(device, _SUB_GROUP_SIZES, ctypes.c_size_t)
        reported = replace(reported, subgroup_sizes=tuple(size for size in (16, 32) if size in offered))
    capability = 0
    if "cl_nv_device_attribute_query" in extensions:
        capability = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    return vendor_of(reported).as_reported(device.version, capability)


def _half_config(device: Any) -> int:
    """AMD's driver answers 0 and PowerVR's refuses to answer. Their halves round as their floats do."""
    try:
        return device.half_fp_config or device.single_fp_config
    except cl.Error:
        return device.single_fp_config


def _images(device: Any, extensions: frozenset[str], is_embedded: bool) -> dict[str, Any]:
    """A kind of image that kernels cannot write counts as absent."""
    limits = {"max_image_buffer": 0, "max_image_2d": (0, 0), "max_image_3d": (0, 0, 0), "max_image_layers": 0}
    if not device.image_support:
        return limits
    limits |= {
        "max_image_buffer": device.image_max_buffer_size,
        "max_image_2d": (device.image2d_max_width, device.image2d_max_height),
        "max_read_images": device.max_read_image_args,
        "max_written_images": device.max_write_image_args,
    }
    if "cl_khr_3d_image_writes" in extensions:
        limits["max_image_3d"] = device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth
    if not is_embedded or "cles_khr_2d_image_array_writes" in extensions:
        limits["max_image_layers"] = device.image_max_array_size
    if "cl_khr_image2d_from_buffer" in extensions:
        # Where the driver does not tell, every image gets memory of its own.
        with contextlib.suppress(LaunchError):
            answer = device_numbers(device, _IMAGE_PITCH_ALIGNMENT, ctypes.c_uint)
            limits["image_row_alignment"] = max(answer, default=0)
    return limits
