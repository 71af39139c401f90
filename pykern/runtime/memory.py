"""Tensors and arrays that live on a device."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from pykern.compiler.arguments import (
    COMPLEX_KINDS,
    ArrayArgument,
    MemoryArgument,
    TensorArgument,
    integer_type,
)
from pykern.errors import LaunchError, entry_point
from pykern.interop.dlpack import NotShareable
from pykern.ir.precision import Precision
from pykern.ir.tensor import TensorDescriptor
from pykern.ir.types import BY_DTYPE
from pykern.language.accessors import TensorAccessors
from pykern.runtime import devices, lending, storage
from pykern.runtime.driver import Device, Memory


class _Resident(MemoryArgument):
    """What tensors and arrays that have memory share."""

    device: Device
    memory: Memory
    shape: Any
    # All that a launch depends on but the memory itself. A string remembers its hash.
    launch_key: str

    @property
    def identity(self) -> Hashable:
        return self.memory, self.launch_key

    def numpy(self) -> np.ndarray:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"NumPy can only copy {self!r}; np.from_dlpack shares what can be shared")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        if math.prod(self.shape) != 1:
            raise LaunchError(f"{self!r} is neither true nor false", "Ask np.any or np.all about it.")
        return bool(self.numpy())

    def __eq__(self, other: object) -> Any:
        return self._compared(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compared(operator.ne, other)

    __hash__ = object.__hash__

    def _compared(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        """Element by element, as NumPy does and on the host."""
        if isinstance(other, numbers.Number):
            return compare(self.numpy(), other)
        if isinstance(other, Placeholder | str | bytes) or not (
            isinstance(other, Sequence) or hasattr(other, "__array__") or hasattr(other, "__dlpack__")
        ):
            return NotImplemented
        return compare(self.numpy(), host_array(other, "what it is compared with", is_real=False))


class Tensor(_Resident, TensorArgument, TensorAccessors):
    """A tensor on a device, made by `pk.tensor`, `pk.empty` or `pk.empty_like`."""

    def __init__(self, descriptor: TensorDescriptor, device: Device, memory: Memory) -> None:
        self.descriptor, self.device, self.memory = descriptor, device, memory
        self.launch_key = (
            f"{id(device)}{descriptor.shape}{descriptor.precision or descriptor.dtype}{descriptor.storage}"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.descriptor.shape

    @property
    def dtype(self) -> Any:
        """NumPy's dtype on the host, and the scalar type inside a kernel."""
        return self.descriptor.dtype

    @property
    def precision(self) -> Precision | None:
        return self.descriptor.precision

    @property
    def storage(self) -> str:
        return self.descriptor.storage

    @property
    def grid(self) -> tuple[int, int, int]:
        """(Width, Height, Slices): one work item for each texel."""
        return self.descriptor.grid

    def numpy(self) -> np.ndarray:
        """Waits for queued work, and copies the tensor to a new array."""
        return storage.download(self.descriptor, self.device, self.memory)

    def __dlpack__(self, **options: Any) -> object:
        if self.storage != "dense":
            raise NotShareable(
                f"other libraries cannot read {self.storage} storage", "Use storage='dense', or .numpy()."
            )
        return lending.lend(self.device, self.memory, self.shape, self.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return lending.device_of(self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.numpy(), self.precision, self.dtype, self.storage, self.device)

    def __repr__(self) -> str:
        return f"<Tensor {self.shape} {self.precision or self.dtype} {self.storage} on {self.device.name}>"


class Array(_Resident, ArrayArgument):
    """An array on a device, made by `pk.array`. As an annotation it stands for NumPy arrays too."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        device: Device,
        memory: Memory,
        space: str = "global",
    ) -> None:
        self.shape, self.dtype, self.device, self.memory, self.space = shape, dtype, device, memory, space
        self.launch_key = f"{id(device)}{shape}{dtype.char}{space}"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no axes has no length")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """In a kernel: an element, a row, or with a slice of length 2 or 4 a vector."""
        raise LaunchError("a pk.Array can be indexed only inside a kernel", "Copy it back with .numpy().")

    def __setitem__(self, index: Any, value: Any) -> None:
        self[index]

    def numpy(self) -> np.ndarray:
        """Waits for queued work, and copies the array to a new one."""
        result = np.empty(self.shape, self.dtype)
        if result.size:
            self.device.download(self.memory, result)
        return result

    def as_pairs(self) -> Array:
        pairs = super().as_pairs()
        return Array(pairs.shape, pairs.dtype, self.device, self.memory, self.space)

    def __dlpack__(self, **options: Any) -> object:
        return lending.lend(self.device, self.memory, self.shape, self.dtype, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return lending.device_of(self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.numpy(), self.device, self.space)

    def __repr__(self) -> str:
        return f"<Array {self.shape} {self.dtype} on {self.device.name}>"


class RecordArray(Array):
    """A structured array on a device. Each field is an array of its own, so neighbours' fields are neighbours."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], fields: dict[str, Array]) -> None:
        first = next(iter(fields.values()))
        self.shape, self.dtype, self.device, self.space = shape, dtype, first.device, first.space
        self.fields = fields
        self.launch_key = f"{id(self.device)}{shape}{dtype}{self.space}"

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return super().__getitem__(index)
        if index not in self.fields:
            raise LaunchError(f"this array has no field {index!r}", f"It has {', '.join(self.fields)}.")
        return self.fields[index]

    def numpy(self) -> np.ndarray:
        result = np.zeros(self.shape, self.dtype)
        for name, field in self.fields.items():
            result[name] = field.numpy()
        return result

    def __dlpack__(self, **options: Any) -> object:
        raise NotShareable("DLPack has no structured arrays", "Share one field, as in a['x'].")


class Placeholder(ABC):
    """A tensor that does not exist yet, such as a graph's value. A launch that is given one is only recorded."""

    @abstractmethod
    def empty_like(self) -> Any: ...

    @abstractmethod
    def record_launch(
        self, kernel: Any, grid: Any, values: Sequence[Any], group: Any, precision: Any
    ) -> None: ...

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise LaunchError(
            f"{self!r} has no elements until its model runs",
            "Use pk.ops.equal and pk.ops.select on it, or make it an output.",
        )

    __array__ = __bool__ = _refuse

    def __eq__(self, other: object) -> bool:
        is_data = isinstance(other, Placeholder | MemoryArgument | numbers.Number | np.ndarray | list | tuple)
        return self._refuse() if is_data else NotImplemented

    __hash__ = object.__hash__


def argument_key(value: Any) -> object:
    """Equal for run-time arguments that one prepared launch can serve."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return type(value), value.shape, value.strides, value.dtype, flags.writeable, flags.aligned
    if isinstance(value, int | np.integer):
        return type(value), integer_type(int(value))
    return value.launch_key if isinstance(value, _Resident) else type(value)


def host_array(data: Any, what: str, is_real: bool = True) -> np.ndarray:
    """`data` as a NumPy array in the machine's byte order. Unless `is_real`, it may be complex or structured."""
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        raise LaunchError(f"{what} is a masked array, and its mask would be lost", "Pass .filled(...).")
    try:
        array = data.numpy() if isinstance(data, Tensor | Array) else np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LaunchError(f"{what} is not an array: {error}") from None
    is_compound = array.dtype.type in COMPLEX_KINDS or array.dtype.names
    if array.dtype.newbyteorder("=") not in BY_DTYPE and (is_real or not is_compound):
        raise LaunchError(
            f"{what} has the dtype {array.dtype}", "Use bools, integers, or floats of up to 64 bits."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def empty(
    shape: Sequence[int],
    precision: Precision | str | None = None,
    dtype: Any = None,
    storage: str = "buffer",
    device: Device | str | None = None,
) -> Tensor:
    """An uninitialised tensor of shape HWC, BHWC or BHWDC."""
    return _allocated(shape, precision, dtype, storage, devices.device(device))


def _allocated(shape: Sequence[int], precision: Any, dtype: Any, kind: str, device: Device) -> Tensor:
    descriptor = TensorDescriptor(shape, precision, dtype, "buffer" if kind == "auto" else kind)
    if kind == "auto":
        descriptor = storage.choose_storage(descriptor, device.description)
    return Tensor(descriptor, device, storage.allocate(descriptor, device))


def empty_like(tensor: Tensor) -> Tensor:
    """An uninitialised tensor with the same descriptor, on the same device."""
    if not isinstance(tensor, Tensor):
        if isinstance(tensor, Placeholder):
            return tensor.empty_like()
        raise LaunchError(
            f"empty_like takes a pk.Tensor, not {type(tensor).__name__}", "Use pk.empty(shape)."
        )
    return Tensor(tensor.descriptor, tensor.device, storage.allocate(tensor.descriptor, tensor.device))


@entry_point
def tensor(
    array: Any,
    precision: Precision | str | None = None,
    dtype: Any = None,
    storage: str = "buffer",
    device: Device | str | None = None,
) -> Tensor:
    """Copies an array of shape HWC, BHWC or BHWDC to a device.

    With neither `precision` nor `dtype`, the array's dtype is kept, narrowed to 32 bits.
    """
    data = host_array(array, "the data for pk.tensor")
    if dtype is None and precision is None:
        dtype = np.dtype(f"{data.dtype.kind}{min(data.dtype.itemsize, 4)}")
    result = empty(data.shape, precision, dtype, storage, device)
    element = result.descriptor.element
    if element.is_integer and data.size and not np.can_cast(data.dtype, element.dtype):
        low, high = data.min().item(), data.max().item()
        if not element.minimum <= low <= high <= element.maximum:
            raise LaunchError(
                f"values from {low} to {high} do not fit in a tensor of {element}", "Give a wider dtype=."
            )
    _fill(result, data)
    return result


def _fill(tensor: Tensor, data: np.ndarray) -> None:
    storage.upload(tensor.descriptor, tensor.device, tensor.memory, data)


@entry_point
def array(array: Any, device: Device | str | None = None, memory: str = "global") -> Array:
    """Copies an array to a device. With `memory="constant"`, kernels read it from constant memory."""
    data, place = host_array(array, "the data for pk.array", is_real=False), devices.device(device)
    if memory not in ("global", "constant"):
        raise LaunchError(f"{memory!r} is not a kind of memory", "Use 'global' or 'constant'.")
    return _copied(data, place, memory)


def _copied(data: np.ndarray, device: Device, space: str) -> Array:
    dtype = data.dtype
    if not dtype.names:
        return Array(data.shape, dtype, device, uploaded(data, device, space), space)
    spans = sorted((dtype.fields[name][1], dtype[name].itemsize) for name in dtype.names)  # type: ignore[index]
    if any(start + size > following for (start, size), (following, _) in itertools.pairwise(spans)):
        raise LaunchError(
            f"the fields of {dtype} overlap", "Pass only those that do not, as in a[['x', 'y']]."
        )
    fields = {name: host_array(data[name], f"the field {name!r}", is_real=False) for name in dtype.names}
    return RecordArray(
        data.shape, dtype, {name: _copied(part, device, space) for name, part in fields.items()}
    )


def uploaded(data: np.ndarray, device: Device, space: str = "global") -> Memory:
    limit = device.description.constant_memory if space == "constant" else device.description.max_allocation
    if data.nbytes > limit:
        raise LaunchError(
            f"an array of {data.nbytes} bytes does not fit in {space} memory on {device!r}: the limit is {limit}"
        )
    memory = device.allocate(data.nbytes)
    if data.size:
        device.upload(memory, np.ascontiguousarray(data))
    return memory
