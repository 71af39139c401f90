"""Gives a tensor memory of its storage type, and moves data in and out of it."""

from __future__ import annotations

import numpy as np

from pykern.errors import LaunchError
from pykern.ir.device import DeviceDescription
from pykern.ir.tensor import IMAGE_KINDS, TensorDescriptor
from pykern.runtime.driver import Device, ImageFormat, Memory


def misfit(descriptor: TensorDescriptor, device: DeviceDescription) -> str | None:
    """Why the device cannot hold this tensor, if it cannot."""
    if descriptor.nbytes > device.max_allocation:
        return f"it takes {descriptor.nbytes} bytes, and the largest allocation is {device.max_allocation}"
    limits = {
        "buffer": (device.max_image_buffer,),
        "2d": device.max_image_2d,
        "array": (*device.max_image_2d, device.max_image_layers),
        "3d": device.max_image_3d,
    }.get(IMAGE_KINDS.get(descriptor.storage, ""), ())
    if not all(limits):
        return "the device has no such images"
    if any(size > limit for size, limit in zip(descriptor.extent, limits)):
        return f"its extent is {descriptor.extent} texels, and the limit is {limits}"
    return None


def choose_storage(descriptor: TensorDescriptor, device: DeviceDescription) -> TensorDescriptor:
    """`descriptor` on the storage that "auto" stands for."""
    return descriptor.replace(storage="buffer")


def image_format(descriptor: TensorDescriptor, device: DeviceDescription) -> ImageFormat:
    is_narrow = descriptor.storage == "single_texture_2d"
    channels = (
        min(count for count in device.image_channels if count >= descriptor.channels) if is_narrow else 4
    )
    return ImageFormat(IMAGE_KINDS[descriptor.storage], descriptor.extent, descriptor.element, channels)


def allocate(descriptor: TensorDescriptor, device: Device) -> Memory:
    if reason := misfit(descriptor, device.description):
        raise LaunchError(
            f"a {descriptor.storage} tensor of shape {descriptor.shape} does not fit on {device!r}: {reason}",
            "Use storage='auto', or a smaller tensor.",
        )
    if descriptor.storage in IMAGE_KINDS and descriptor.nbytes:
        return device.allocate_image(image_format(descriptor, device.description))
    return device.allocate(descriptor.nbytes)


def _stored_channels(descriptor: TensorDescriptor, device: Device) -> int:
    return image_format(descriptor, device.description).channels if descriptor.storage in IMAGE_KINDS else 4


def upload(descriptor: TensorDescriptor, device: Device, memory: Memory, array: np.ndarray) -> None:
    if descriptor.nbytes:
        packed, channels = descriptor.pack(array), _stored_channels(descriptor, device)
        device.upload(memory, packed if channels == 4 else np.ascontiguousarray(packed[..., :channels]))


def download(descriptor: TensorDescriptor, device: Device, memory: Memory) -> np.ndarray:
    if not descriptor.nbytes:
        return np.empty(descriptor.shape, descriptor.dtype)
    channels = _stored_channels(descriptor, device)
    shape = descriptor.shape if descriptor.storage == "dense" else (*descriptor.extent[::-1], channels)
    packed = np.empty(shape, descriptor.dtype)
    device.download(memory, packed)
    return descriptor.unpack(packed if channels == 4 else np.pad(packed, [(0, 0), (0, 0), (0, 4 - channels)]))
