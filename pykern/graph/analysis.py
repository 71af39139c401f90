"""What a step's kernel does with its arguments, read from its IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from pykern.compiler.arguments import triple
from pykern.compiler.compilation import remembered
from pykern.compiler.definition import Definition
from pykern.compiler.specialisation import specialise
from pykern.frontend.dependencies import Dependencies
from pykern.ir.signature import Signature
from pykern.ops.plan import Step, Value, Weights
from pykern.transforms import fuse


def accesses(step: Step) -> fuse.Accesses:
    return examine(step)[1]


def examine(step: Step) -> tuple[Callable[[], bool], fuse.Accesses]:
    """A test of whether the kernel's globals and closure values are still as they are now, and its accesses."""
    definition, values = step.kernel.definition, [_stand_in(item) for item in step.arguments]
    grid = triple(step.grid, "grid", 0)
    variant = specialise(definition, values, grid=grid, group=step.group, precision=step.precision)
    slot = _slot(definition, variant.signature)

    def produce() -> tuple[fuse.Accesses, Dependencies]:
        traced, dependencies = variant.trace()
        return fuse.accesses(traced), dependencies

    if not slot or not slot[0][0]():
        found, dependencies = remembered(variant, "accesses", produce)
        slot[:] = [(dependencies.guard(), fuse.Accesses(*found))]
    return slot[0]


def tensors_at(step: Step, positions: Iterable[int]) -> tuple[Value, ...]:
    arguments = (step.arguments[position] for position in positions)
    return tuple(dict.fromkeys(item for item in arguments if isinstance(item, Value)))


@lru_cache(1024)
def _slot(definition: Definition, signature: Signature) -> list[tuple[Callable[[], bool], fuse.Accesses]]:
    """Room for an answer, and for the test of whether the globals that it rests on are unchanged."""
    return []


def _stand_in(item: Any) -> Any:
    if isinstance(item, Weights):
        return item.descriptor or item.data
    return item.descriptor if isinstance(item, Value) else item
