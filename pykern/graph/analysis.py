"""What a step's kernel does with its arguments, read from its IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pykern.compiler.compilation import remembered
from pykern.frontend.dependencies import Dependencies
from pykern.ir.signature import Signature
from pykern.ops.plan import Step, Value, Weights
from pykern.runtime.arguments import triple
from pykern.transforms import fuse

if TYPE_CHECKING:
    from pykern.runtime.kernel import Kernel


def accesses(step: Step) -> fuse.Accesses:
    return examine(step)[1]


def examine(step: Step) -> tuple[Callable[[], bool], fuse.Accesses]:
    """A test of whether the kernel's globals and closure values are still as they are now, and its accesses."""
    kernel, values = step.kernel, [_stand_in(item) for item in step.arguments]
    signature = kernel._signature(
        values, triple(step.grid, "grid", 0), step.group, step.precision, False, False
    )
    constants, slot = kernel._constants(values), _slot(kernel, signature)

    def produce() -> tuple[fuse.Accesses, Dependencies]:
        dependencies = Dependencies([*kernel.roots, *constants])
        return fuse.accesses(kernel.trace(signature, constants, dependencies)), dependencies

    if not slot or not slot[0][0]():
        found, dependencies = remembered(kernel, signature, constants, "accesses", produce)
        slot[:] = [(dependencies.guard(), fuse.Accesses(*found))]
    return slot[0]


def tensors_at(step: Step, positions: Iterable[int]) -> tuple[Value, ...]:
    arguments = (step.arguments[position] for position in positions)
    return tuple(dict.fromkeys(item for item in arguments if isinstance(item, Value)))


@lru_cache(1024)
def _slot(kernel: Kernel, signature: Signature) -> list[tuple[Callable[[], bool], fuse.Accesses]]:
    """Room for an answer, and for the test of whether the globals that it rests on are unchanged."""
    return []


def _stand_in(item: Any) -> Any:
    if isinstance(item, Weights):
        return item.descriptor or item.data
    return item.descriptor if isinstance(item, Value) else item
