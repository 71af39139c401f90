"""Ids, memory, synchronisation and atomics. Each exists only inside a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from pykern.errors import CompileError

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")


def kernel_only(declaration: Function) -> Function:
    """Marks a declaration whose body the compiler supplies."""

    @functools.wraps(declaration)
    def outside_kernel(*args: Any, **keywords: Any) -> Any:
        raise CompileError(
            f"{declaration.__name__} has a meaning only inside a kernel",
            "Mark the function with @pk.kernel and launch it as function[grid](...).",
        )

    return cast(Function, outside_kernel)


@kernel_only
def global_id(axis: int | None = None) -> Any:
    """This work item's position in the grid along axis 0, 1 or 2. `i, j = pk.global_id()` gives the first two."""


@kernel_only
def local_id(axis: int | None = None) -> Any:
    """This work item's position in its group."""


@kernel_only
def group_id(axis: int | None = None) -> Any:
    """This group's position among the groups."""


@kernel_only
def group_size(axis: int | None = None) -> Any:
    """Work items in a group along `axis`: a compile-time constant."""


@kernel_only
def grid_size(axis: int | None = None) -> Any:
    """Work items in the grid along `axis`."""


@kernel_only
def group_count(axis: int | None = None) -> Any:
    """Groups in the grid along `axis`."""


@kernel_only
def batch_id() -> Any:
    """The batch element that this run of the kernel serves."""


@kernel_only
def simd_lane() -> Any:
    """The linear local id modulo the kernel's `simd` width."""


@kernel_only
def local_array(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array that the group shares, of scalars or vectors. It starts as zeros."""


@kernel_only
def private_array(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array of this work item's own, in registers if every index is constant. It starts as zeros."""


@kernel_only
def barrier() -> None:
    """Waits for the whole group, and makes its earlier writes visible to all of it."""


@kernel_only
def group_sum(value: Any) -> Any:
    """The sum of `value` over the group, for every work item. Vectors are summed lane by lane."""


@kernel_only
def group_max(value: Any) -> Any:
    """The largest `value` in the group, ignoring NaN."""


@kernel_only
def group_min(value: Any) -> Any:
    """The smallest `value` in the group, ignoring NaN."""


@kernel_only
def simd_sum(value: Any) -> Any:
    """The sum of `value` over this work item's SIMD group."""


@kernel_only
def simd_max(value: Any) -> Any:
    """The largest `value` in the SIMD group, ignoring NaN."""


@kernel_only
def simd_min(value: Any) -> Any:
    """The smallest `value` in the SIMD group, ignoring NaN."""


@kernel_only
def simd_broadcast(value: Any, lane: int) -> Any:
    """The `value` of one lane, the same for the whole SIMD group."""


@kernel_only
def simd_shuffle(value: Any, lane: int) -> Any:
    """The `value` of the lane that each work item names, modulo the SIMD width."""


@kernel_only
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Adds to `array[index]` indivisibly and returns the old value."""


@kernel_only
def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Keeps the smaller of `array[index]` and `value`, ignoring NaN, and returns the old value."""


@kernel_only
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Keeps the larger of `array[index]` and `value`, ignoring NaN, and returns the old value."""


@kernel_only
def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """`array[index] &= value` on integers; returns the old value."""


@kernel_only
def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """`array[index] |= value` on integers; returns the old value."""


@kernel_only
def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """`array[index] ^= value` on integers; returns the old value."""


@kernel_only
def atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """Stores `value` and returns the old value."""


@kernel_only
def atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Stores `value` if `array[index]` has the bits of `expected`; returns the old value."""


def unroll(items: Iterable[Item]) -> Iterable[Item]:
    """`for i in pk.unroll(range(4))` repeats the body with `i` a compile-time constant."""
    return items
