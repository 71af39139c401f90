"""The DLPack protocol: reading another library's capsule, and making one for our own memory."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import LaunchError
from pykern.ir.types import SCALARS

HOST, CUDA = 1, 2
# Pinned and managed memory count as the host's and as the GPU's.
DEVICE_TYPES = {HOST: HOST, 3: HOST, CUDA: CUDA, 13: CUDA}
# The protocol's name for CUDA's default stream, as it reserves 0.
DEFAULT_STREAM = 1
_VERSION = (1, 0)
# The protocol's type codes.
_CODES = {"i": 0, "u": 1, "f": 2, "bfloat16": 4, "b": 6, "float8_e4m3fn": 10, "float8_e5m2": 12}
_TYPES = {(_CODES.get(type.name, _CODES[type.kind]), type.bits): type for type in SCALARS}
# Either flag means that a write would not reach the array.
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class NotShareable(LaunchError, BufferError):
    """The protocol asks for a BufferError."""


class Layout(NamedTuple):
    """How elements lie from a first address. Strides count bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writable: bool = True

    @staticmethod
    @lru_cache(maxsize=1024)
    def contiguous(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Layout:
        strides = [dtype.itemsize]
        for size in shape[:0:-1]:
            strides.insert(0, strides[0] * size)
        return Layout(shape, tuple(strides[: len(shape)]), dtype)

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, Layout.contiguous(self.shape, self.dtype).strides)
        return 0 in self.shape or all(size == 1 or stride == wanted for size, stride, wanted in axes)

    @property
    def reach(self) -> tuple[int, int]:
        """The offsets of the lowest byte, and of the one past the highest."""
        spans = [stride * (size - 1) for size, stride in zip(self.shape, self.strides)]
        return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + self.dtype.itemsize


class _Interface:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def array_at(address: int, layout: Layout, owner: object = None) -> np.ndarray:
    """A NumPy array over that memory. If it is a GPU's, nothing may touch or print the elements."""
    if 0 in layout.shape:
        return np.empty(layout.shape, layout.dtype)
    interface = {"version": 3, "data": (address, not layout.writable), "typestr": _plain(layout.dtype).str}
    array = np.asarray(_Interface(interface | {"shape": layout.shape, "strides": layout.strides}, owner))
    return array if array.dtype == layout.dtype else array.view(layout.dtype)


def owner_of(array: np.ndarray) -> object:
    """What `array_at` was given, if it made this array."""
    base = array.base
    return getattr(base.base if isinstance(base, np.ndarray) else base, "owner", None)


def _plain(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's protocols know nothing of the types of ml_dtypes, so those pass through them as their bits."""
    return np.dtype(f"u{dtype.itemsize}") if dtype.isbuiltin == 2 else dtype


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """The description in a capsule, and whether it allows writing, which an unversioned one cannot say."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), False
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.version[0] != _VERSION[0]:
        raise BufferError(f"it uses version {managed.version[0]} of DLPack")
    return managed.tensor, not managed.flags & (_READ_ONLY | _COPIED)


def read(value: Any, stream: int | None) -> tuple[int, Layout, object]:
    """The address and the layout of `value`, and a capsule that keeps its memory alive."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # a producer from before version 1
        capsule = value.__dlpack__(stream=stream)
    tensor, writable = _open(capsule)
    if (tensor.code, tensor.bits) not in _TYPES or tensor.lanes != 1:
        raise BufferError(f"a kernel cannot take the dtype {getattr(value, 'dtype', tensor.code)}")
    dtype, shape = _TYPES[tensor.code, tensor.bits].dtype, tuple(tensor.shape[: tensor.ndim])
    strides = (
        # CuPy gives a negative stride as one that wraps round when it is scaled to bytes.
        tuple(ctypes.c_int64(stride * dtype.itemsize).value for stride in tensor.strides[: tensor.ndim])
        if tensor.strides
        else Layout.contiguous(shape, dtype).strides
    )
    return tensor.data + tensor.byte_offset, Layout(shape, strides, dtype, writable), capsule


def capsule(address: int, layout: Layout, owner: object, place: tuple[int, int], **options: Any) -> object:
    """`__dlpack__` for memory at `place`. NumPy makes the capsule, so that no Python code has to run to free it."""
    made = array_at(address, layout._replace(dtype=_plain(layout.dtype)), owner).__dlpack__(**options)
    tensor = _open(made)[0]
    tensor.code = _CODES.get(layout.dtype.type.__name__, tensor.code)
    tensor.device_type, tensor.device_id = place
    if place[0] == CUDA:  # an empty array was made on the host
        tensor.data = address
    return made
