"""One launch, checked and worked out to the point where only memory and scalars are left to fill in."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pykern.errors import LaunchError
from pykern.ir.interface import Interface, Slot
from pykern.ir.signature import Alias, ArrayType, Signature, TensorType
from pykern.runtime import borrowed, generated
from pykern.runtime.arguments import is_same_memory, is_usable_in_place, scalar_value
from pykern.runtime.borrowed import Borrowed, BorrowedArray, is_borrowed_on_gpu
from pykern.runtime.driver import Device, Memory, Program, Triple
from pykern.runtime.memory import Array, Tensor, host_array, uploaded
from pykern.targets.description import DeviceDescription


@dataclass(frozen=True)
class Compiled:
    signature: Signature
    interface: Interface
    program: Program
    # Whether the globals and helpers that it was compiled from are unchanged.
    is_current: Callable[[], bool]


def check_group(group: Triple, device: DeviceDescription, limit: int) -> None:
    if math.prod(group) > limit or any(size > most for size, most in zip(group, device.max_group_shape)):
        raise LaunchError(
            f"the group {group} is too large: {device.name} runs this kernel with at most {limit} work items "
            f"a group, and {device.max_group_shape} along the axes",
            "Use a smaller group.",
        )


class Launch:
    """Everything here follows from the arguments' shapes, so it serves any others of the same shapes."""

    def __init__(
        self, compiled: Compiled, device: Device, names: Sequence[str], values: Sequence[Any], grid: Triple
    ) -> None:
        self.compiled, self.device, self.names, self.values, self.grid = compiled, device, names, values, grid
        self.usage = compiled.interface.usage
        self.types = compiled.signature.arguments
        self.memories = [at for at, type in enumerate(self.types) if isinstance(type, TensorType | ArrayType)]
        self.batch = self._batch()
        self.is_empty = 0 in (*grid, self.batch)
        self._check_grid()
        self._check_memories()

    def _batch(self) -> int:
        batches = {
            at: self.values[at].descriptor.batch for at in (*self.usage.batch_reads, *self.usage.batch_writes)
        }
        several = {batch: self.names[at] for at, batch in batches.items() if batch != 1}
        if len(several) > 1:
            listed = " and ".join(f"{name!r} has {batch}" for batch, name in several.items())
            raise LaunchError(
                f"the tensors' batches differ: {listed}", "Make them equal or 1, or pass b= to each access."
            )
        batch = next(iter(several), 1)
        if batch > 1 and self.usage.repeated_writes:
            raise LaunchError(
                f"the kernel runs once for each of {batch} batch elements, and every run would store to the same "
                f"places in {self.names[self.usage.repeated_writes[0]]!r}",
                "Give it the same batch, index it with pk.batch_id(), or use an atomic.",
            )
        return batch

    def _check_grid(self) -> None:
        for axis, length in enumerate(self.grid):
            if length > 1 and axis not in self.usage.axes and not self.is_empty:
                raise LaunchError(
                    f"the grid has {length} work items along axis {axis}, which the kernel never asks about",
                    "The grid counts work items, not blocks: write kernel[blocks * threads](..., group=threads).",
                )
        group = self.compiled.interface.group
        if group and not self.is_empty and any(length % size for length, size in zip(self.grid, group)):
            raise LaunchError(
                f"the group {group} does not divide the grid {self.grid}, and this kernel depends on its group",
                "Round the grid up, and guard the loads and stores.",
            )

    def _check_memories(self) -> None:
        for at in self.memories:
            name, value = self.names[at], self.values[at]
            if isinstance(value, Tensor) and not value.descriptor.nbytes and not self.is_empty:
                raise LaunchError(f"{name!r} is empty, with shape {value.shape}, and the grid is not")
            if at in self.usage.flat and value.descriptor.depth > 1:
                raise LaunchError(
                    f"{name!r} has a depth of {value.descriptor.depth}", "Pass z= to each access."
                )
            if at in self.usage.written and isinstance(value, np.ndarray | Borrowed):
                aliases = [other for other, type in enumerate(self.types) if type == Alias(at)]
                if not all(_is_writable(self.values[other]) for other in (at, *aliases)):
                    raise LaunchError(
                        f"the kernel writes {name!r}, which is read-only", "Pass a writable array."
                    )
                if isinstance(value, np.ndarray | BorrowedArray) and _overlaps_itself(value):
                    raise LaunchError(
                        f"the kernel writes {name!r}, whose elements overlap in memory", "Pass a copy."
                    )
        constant = [at for at in self.memories if getattr(self.values[at], "space", None) == "constant"]
        if sum(self.values[at].memory.nbytes for at in constant) > self.device.description.constant_memory:
            raise LaunchError(
                f"{' and '.join(repr(self.names[at]) for at in constant)} together exceed the "
                f"{self.device.description.constant_memory} bytes of constant memory on {self.device!r}"
            )
        for first, second in self._rivals():
            if borrowed.overlap(self.values[first], self.values[second]):
                raise LaunchError(
                    f"{self.names[first]!r} and {self.names[second]!r} overlap in memory, and the kernel writes one",
                    "Pass the very same array for both, or copy one.",
                )

    def _rivals(self) -> list[tuple[int, int]]:
        """The pairs of arguments that must not share memory."""
        return [
            (first, second)
            for first, second in itertools.combinations(self.memories, 2)
            if {first, second} & set(self.usage.written)
        ]

    def _geometry(self) -> tuple[Triple, Triple]:
        compiled, (x, y, z) = self.compiled, self.grid
        grid, group = (x * self.batch, y, z), compiled.signature.group
        if group is None:
            group = self.device.choose_group(grid, compiled.program.max_group_size)
        else:
            check_group(group, self.device.description, compiled.program.max_group_size)
        # The kernel does not guard an axis that it never asks about.
        group = group[0], min(group[1], y), min(group[2], z)
        return (-(-grid[0] // group[0]), -(-y // group[1]), -(-z // group[2])), group

    def _fixed(self, slot: Slot) -> int | None:
        """A slot's value, if the shapes decide it."""
        argument, field, axis = slot.source
        if argument is None:
            return self.batch if field == "batch" else self.grid[axis]
        value = self.values[argument]
        if field in ("data", "value"):
            return None
        if field == "shape":
            return value.shape[axis]
        if field == "stride":
            return value.strides[axis] // value.itemsize if value.shape[axis] > 1 else 0
        return value.size if field == "size" else getattr(value.descriptor, field)

    def bound(self) -> Callable[[], Any]:
        """A function that repeats this launch, on these very arguments."""
        if self.is_empty or any(isinstance(self.values[at], np.ndarray | Borrowed) for at in self.memories):
            return partial(self.replayer(), *self.values, False)
        values = []
        for slot in self.compiled.interface.slots:
            at, fixed = slot.source.argument or 0, self._fixed(slot)
            if fixed is not None:
                values.append(fixed)
            elif slot.kind == "scalar":
                values.append(self._converter(slot)(self.values[at]))
            else:
                values.append(self.values[at].memory)
        return self.compiled.program.launcher(*self._geometry(), values)

    def _converter(self, slot: Slot) -> Callable[[Any], Any]:
        return partial(scalar_value, self.names[slot.source.argument or 0], slot.type)

    def replayer(self, still_applies: Callable[[], bool] | None = None) -> Callable[..., bool]:
        """`replay(*arguments, verify=True)`, which launches and gives True, or declines with False.

        It declines if a global has changed, or if the arguments share memory in another way than these.
        """
        scope: dict[str, Any] = {
            "device": self.device,
            "is_current": self.compiled.is_current,
            "applies": still_applies,
        }
        scope |= {
            "is_same": is_same_memory,
            "stage": _stage,
            "unstage": _unstage,
        }
        stale = ["not is_current()"] + ["not applies()"] * bool(still_applies)
        stale += [
            f"address{at} != address{type.argument}"
            if is_borrowed_on_gpu(self.values[at])
            else f"not is_same(a{at}, a{type.argument})"
            for at, type in enumerate(self.types)
            if isinstance(type, Alias)
        ]
        stale += [borrowed.may_overlap_text(self.values, *pair, scope) for pair in self._rivals()]
        before, passed = [f"if verify and ({' or '.join(stale)}): return False"], []
        after: list[str] = []
        fixed: list[Any] = [self._fixed(slot) for slot in self.compiled.interface.slots]
        for place, slot in enumerate(self.compiled.interface.slots):
            if fixed[place] is not None:
                continue
            at = slot.source.argument
            value = self.values[at or 0]
            if slot.kind == "scalar":
                scope[f"convert{at}"] = self._converter(slot)
                passed.append(_scalar_text(f"a{at}", f"convert{at}", slot, value))
            elif is_borrowed_on_gpu(value):
                passed.append(f"address{at}")
                fixed[place] = int
            elif not isinstance(value, np.ndarray):
                passed.append(f"a{at}.memory")
            elif self.device.shares_host_memory and is_usable_in_place(value):
                passed.append(f"device.wrap(a{at})")
                after[:0] = [] if "device.synchronize()" in after else ["device.synchronize()"]
            else:
                before.append(f"staged{at} = stage(a{at}, device)")
                passed.append(f"staged{at}")
                after += [f"unstage(a{at}, device, staged{at})"] * slot.written
        lines = before[:1]
        if not self.is_empty:
            scope["queue"] = self.compiled.program.launcher(*self._geometry(), fixed)
            memories = [self.values[at] for at in self.memories]
            written = [
                at
                for at, type in enumerate(self.types)
                if (type.argument if isinstance(type, Alias) else at) in self.usage.written
            ]
            before += borrowed.announcement_text(self.values, written, scope)
            lines = [*before, *borrowed.queue_text(memories, passed, scope), *after]
        lines = [*borrowed.entry_text(self.values, scope), *lines]
        parameters = [*(f"a{at}" for at in range(len(self.values))), "verify=True"]
        return generated.function(parameters, [*lines, "return True"], scope)


def _scalar_text(name: str, converter: str, slot: Slot, sample: Any) -> str:
    """Python that gives a scalar slot's value, with no call in the usual case."""
    type = slot.type
    if sample.__class__ is not (float if type.is_float else bool if type.is_bool else int):
        return f"{converter}({name})"
    high = float(np.finfo(type.dtype).max) if type.is_float else type.maximum
    return (
        f"{name} if {-high if type.is_float else type.minimum} <= {name} <= {high} else {converter}({name})"
    )


def _stage(array: np.ndarray, device: Device) -> Memory:
    return uploaded(host_array(array, "an argument"), device)


def _unstage(array: np.ndarray, device: Device, memory: Memory) -> None:
    if not array.size:
        return
    if array.flags.c_contiguous and array.dtype.isnative:
        device.download(memory, array)
    else:
        array[...] = Array(array.shape, array.dtype.newbyteorder("="), device, memory).numpy()


def _is_writable(value: np.ndarray | Borrowed) -> bool:
    return value.layout.writable if isinstance(value, Borrowed) else value.flags.writeable


def _overlaps_itself(array: np.ndarray | BorrowedArray) -> bool:
    """True for broadcast and sliding-window views: each axis must step past all that the faster ones cover."""
    reach = array.itemsize
    for stride, size in sorted(
        (abs(stride), size) for stride, size in zip(array.strides, array.shape) if size > 1
    ):
        if stride < reach and array.size:
            return True
        reach += stride * (size - 1)
    return False
