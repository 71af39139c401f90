"""Where another library's array is, how it lies there, and on which stream its work is queued."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from pykern.errors import LaunchError
from pykern.interop import dlpack, pytorch
from pykern.interop.dlpack import Layout

# Gives the CUDA stream that a library's caller is now using.
Stream = Callable[[], int]


def library_of(value: Any) -> str:
    return "torch" if pytorch.is_tensor(type(value)) else type(value).__module__.partition(".")[0]


@cache
def stream_of(library: str, number: int) -> Stream | None:
    """None for a library that does not say where its work is queued."""
    if library == "torch":
        return pytorch.current_stream(number)
    if library == "cupy":
        # CuPy has two names for the default stream.
        ask = sys.modules["cupy"].cuda.get_current_stream
        return lambda: 0 if (stream := ask(number).ptr) == dlpack.DEFAULT_STREAM else stream
    return None


def home(value: Any, name: str) -> tuple[int, int]:
    """DLPack's type and number for the device that holds `value`."""
    kind, number = pytorch.home(value) if pytorch.is_tensor(type(value)) else value.__dlpack_device__()
    if kind not in dlpack.DEVICE_TYPES:
        raise LaunchError(
            f"{name} is on {getattr(value, 'device', kind)}, whose memory pykern cannot use",
            "Move it to the CPU or to a CUDA device.",
        )
    return dlpack.DEVICE_TYPES[kind], number


def read(value: Any, name: str, library: str, stream: int | None) -> tuple[int, Layout, object]:
    """The address and the layout of `value`, which is to be used on `stream`, and what keeps its memory alive."""
    address, layout, owner = pytorch.read(value, name) if library == "torch" else dlpack.read(value, stream)
    if library in ("jax", "jaxlib"):  # whatever its capsule says, JAX relies on its arrays never changing
        layout = layout._replace(writable=False)
    return address, layout, owner


def as_dense(layout: Layout, address: int, name: str, library: str) -> Layout:
    """The layout as that of a dense tensor, with its channels last."""
    remedy = "Pass a C-contiguous array of shape HWC, BHWC or BHWDC."
    if library == "torch":
        # Going by strides instead would take NCHW for BHWC, with no error.
        remedy = (
            "A PyTorch tensor is taken as NCHW: pass .contiguous(memory_format=torch.channels_last), "
            "or if its axes are BHWC, .permute(0, 3, 1, 2)."
        )
        if len(layout.shape) != 4:
            raise LaunchError(f"{name} stands for a pk.Tensor, and has {len(layout.shape)} axes", remedy)
        shape, strides = ((n, h, w, c) for n, c, h, w in (layout.shape, layout.strides))
        layout = layout._replace(shape=shape, strides=strides)
    if not layout.is_contiguous:
        raise LaunchError(f"{name} stands for a pk.Tensor, and is not dense with its channels last", remedy)
    if layout.shape and layout.shape[-1] % 4 == 0 and address % (4 * layout.dtype.itemsize):
        raise LaunchError(
            f"{name} stands for a pk.Tensor, and starts part-way through a slice", "Pass a copy."
        )
    return layout
