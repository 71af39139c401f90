"""Tensors and arrays whose memory is another library's, and what a launch must do about them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeGuard

import numpy as np

from pykern.interop import dlpack, pytorch
from pykern.interop.arrays import Stream
from pykern.interop.dlpack import Layout
from pykern.ir.tensor import TensorDescriptor
from pykern.runtime import lending
from pykern.runtime.driver import Device, Memory
from pykern.runtime.memory import Array, Tensor

# How hard NumPy may search for a shared element before two views are taken to overlap.
_OVERLAP_EFFORT = 1_000_000
# Not every device has addresses, and any will do to compare two views of one memory.
_SOMEWHERE = 1 << 12


def is_foreign(value: Any) -> bool:
    return not isinstance(value, (Tensor, Array, np.ndarray)) and hasattr(type(value), "__dlpack__")


def _plain_entry(at: int, scope: dict[str, Any]) -> list[str]:
    return [f"address{at} = a{at}.memory.address"]


class Borrowed:
    device: Device
    memory: Memory
    launch_key: str
    # Writes the lines of a replay that find the address of the argument in its place, or else decline.
    entry: Callable[[int, dict[str, Any]], list[str]]

    def _describe(self, layout: Layout, stream: Stream | None) -> None:
        """`stream` is None for a library that does not say where its work is queued."""
        self.layout, self.stream, self.entry = layout, stream, _plain_entry
        # The widest of the accesses that a kernel may assume it can make at the first element, in bytes.
        self.widths = sorted({4 * layout.dtype.itemsize, 16})
        self.alignment = max((width for width in self.widths if self.memory.address % width == 0), default=1)
        self.launch_key = f"{self.launch_key}{layout.strides}{layout.writable}{id(stream)} {self.alignment}"

    @property
    def identity(self) -> Hashable:
        return self.memory.address, self.launch_key

    def over(self, memory: Memory) -> Self:
        """Its like over other memory, which is aligned as this is."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, memory=memory)
        return other

    def numpy(self) -> np.ndarray:
        if 0 in self.layout.shape:
            return np.empty(self.layout.shape, self.layout.dtype)
        low, high = self.layout.reach
        block, memory = np.empty(high - low, np.uint8), self.memory
        self.device.synchronize()
        self.device.download(Memory(memory.handle, high - low, memory.address + low), block)
        return dlpack.array_at(block.ctypes.data - low, self.layout, block).copy()


class BorrowedTensor(Borrowed, Tensor):
    def __init__(self, layout: Layout, device: Device, memory: Memory, stream: Stream | None) -> None:
        super().__init__(TensorDescriptor(layout.shape, dtype=layout.dtype, storage="dense"), device, memory)
        self._describe(layout, stream)


class BorrowedArray(Borrowed, Array):
    """It is on a GPU, since an array on the host is simply seen as NumPy's."""

    is_plain = False

    def __init__(self, layout: Layout, device: Device, memory: Memory, stream: Stream | None) -> None:
        super().__init__(layout.shape, layout.dtype, device, memory)
        self._describe(layout, stream)


def _is_own(value: Any) -> bool:
    return not isinstance(value, np.ndarray | Borrowed)


def _layout(value: Any) -> Layout:
    return (
        Layout.contiguous((value.memory.nbytes,), np.dtype(np.uint8))
        if isinstance(value, Tensor)
        else value.layout
    )


def _footprint(value: Any) -> np.ndarray:
    """One address space covers the host and every GPU, so NumPy can tell whether any two overlap."""
    if isinstance(value, np.ndarray):
        return value
    return dlpack.array_at(lending.address_of(value.memory) + value.offset, _layout(value))


def overlap(first: Any, second: Any) -> bool:
    """Whether two tensors or arrays share any memory."""
    if _is_own(first) and _is_own(second):
        return first.memory is second.memory and _views_overlap(first, second)
    if any(_is_own(value) and not value.memory.is_lent for value in (first, second)):
        return False
    return _share(_footprint(first), _footprint(second))


def _views_overlap(first: Any, second: Any) -> bool:
    (low, high), (other_low, other_high) = _layout(first).reach, _layout(second).reach
    if not low - other_high < second.offset - first.offset < high - other_low:
        return False
    return _share(*(dlpack.array_at(_SOMEWHERE + view.offset, _layout(view)) for view in (first, second)))


def _share(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def is_borrowed_on_gpu(value: Any) -> TypeGuard[Borrowed]:
    """In a replay such an argument is known by its address alone, as `address0` if it is the first."""
    return isinstance(value, Borrowed) and value.device.language == "cuda"


def entry_text(values: Sequence[Any], scope: dict[str, Any]) -> list[str]:
    """The first lines of a replay, which find those addresses."""
    borrowed = [(at, value) for at, value in enumerate(values) if is_borrowed_on_gpu(value)]
    return [line for at, value in borrowed for line in value.entry(at, scope)]


def _lender(value: Any) -> Any:
    """What holds an argument's memory: for one that was borrowed from PyTorch, the tensor."""
    holder = value.memory.handle if isinstance(value, Borrowed) else value
    return dlpack.owner_of(holder) if isinstance(holder, np.ndarray) else holder


def announcement_text(values: Sequence[Any], written: Sequence[int], scope: dict[str, Any]) -> list[str]:
    """Python that tells autograd which tensors change, or it would work out gradients from the new values."""
    changed = [
        f"lender(a{at}), " if getattr(values[at], "entry", _plain_entry) is _plain_entry else f"a{at}, "
        for at in written
        if pytorch.is_tensor(type(_lender(values[at])))
    ]
    if not changed:
        return []
    scope |= {"lender": _lender, "increment_version": pytorch.version_counter()}
    return [f"increment_version(({''.join(changed)}))"]


def may_overlap_text(values: Sequence[Any], first: int, second: int, scope: dict[str, Any]) -> str:
    """Python that is true, and quickly so, if later arguments like these two, which are apart, are not."""
    scope |= {"overlap": overlap, "may_share": np.may_share_memory}
    pair, names = (values[first], values[second]), f"a{first}, a{second}"
    own = [at for at in (first, second) if _is_own(values[at])]
    on_host = [isinstance(value, np.ndarray) for value in pair]
    if len(own) == 2:
        return f"a{first}.memory is a{second}.memory and overlap({names})"
    if not any(map(is_borrowed_on_gpu, pair)):
        # The fields of a structured array lie among each other, and are apart.
        test = f"may_share({names}) and " * all(on_host) + f"overlap({names})"
        return f"a{own[0]}.memory.is_lent and {test}" if own else test
    if any(on_host):
        return "False"
    # Interleaved views, such as the halves of each row, stay apart as long as their distance is the same.
    (low, high), (other_low, other_high) = (_layout(value).reach for value in pair)
    distance = " - ".join(
        f"(a{at}.memory.address + a{at}.offset)" if at in own else f"address{at}" for at in (second, first)
    )
    known = pair[1].memory.address + pair[1].offset - pair[0].memory.address - pair[0].offset
    return f"{low - other_high} < {distance} < {high - other_low} and {distance} != {known}"


def queue_text(memories: Sequence[Any], passed: Sequence[str], scope: dict[str, Any]) -> list[str]:
    """Python that calls `queue` with `passed`, on the current stream of the first borrowed one of `memories`."""
    borrowed = list(filter(is_borrowed_on_gpu, memories))
    streams = dict.fromkeys(value.stream for value in borrowed if value.stream)
    scope |= {f"stream{number}": stream for number, stream in enumerate(streams)}
    asked = [f"stream{number}()" for number in range(len(streams))]
    if asked and sum(bool(value.stream) for value in borrowed) < len(memories):
        asked.append("0")
    line = (
        f"device.queue_among([{', '.join(asked)}], queue, {', '.join(passed)})"
        if asked[1:]
        else f"queue({', '.join([*passed, *asked])})"
    )
    # A library that keeps its stream to itself may reuse the memory as soon as the launch returns.
    return [line] + ["device.synchronize()"] * any(value.stream is None for value in borrowed)
