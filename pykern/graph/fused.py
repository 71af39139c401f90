"""A producer and its elementwise stages as one kernel, which takes the arguments of each in turn."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pykern.frontend.dependencies import Dependencies
from pykern.ir import nodes
from pykern.ir.passes import fuse
from pykern.ir.precision import Precision
from pykern.ir.signature import Alias, ConstType, Signature
from pykern.language.types import PrecisionType
from pykern.ops.plan import Step, Value
from pykern.runtime.arguments import Declared
from pykern.runtime.kernel import Kernel


class _Texel(NamedTuple):
    """A tensor that passes from one part to later ones: its first argument position, and whether it is stored."""

    argument: int
    stored: bool


class FusedKernel(Kernel):
    def __init__(self, parts: tuple[tuple[Kernel, Precision], ...], texels: tuple[_Texel, ...]) -> None:
        producer = parts[0][0]
        super().__init__(producer.function, producer.group, producer.simd)
        self.__name__ = "_".join(kernel.__name__ for kernel, _ in parts)
        self._parts, self._texels = parts, texels

    @property
    def roots(self) -> list[Any]:
        recipe = tuple(precision for _, precision in self._parts), self._texels
        return [FusedKernel.trace, recipe, *(root for kernel, _ in self._parts for root in kernel.roots)]

    @cached_property
    def parameters(self) -> list[Declared]:
        def renamed(parameter: Declared, number: int, precision: Precision) -> Declared:
            name, kind = parameter.name, parameter.kind
            kind = kind.resolve(precision) if isinstance(kind, PrecisionType) else kind
            return Declared(f"{name} of stage {number}" if number else name, kind, parameter.default, False)

        return [
            renamed(parameter, number, precision)
            for number, (kernel, precision) in enumerate(self._parts)
            for parameter in kernel.parameters
        ]

    def trace(
        self, signature: Signature, constants: Sequence[Any], dependencies: Dependencies
    ) -> nodes.Kernel:
        types, remaining = signature.arguments, iter(constants)
        firsts = [type.argument if isinstance(type, Alias) else at for at, type in enumerate(types)]
        tensors: dict[int, nodes.Tensor] = {}
        traced, start = [], 0
        for kernel, precision in self._parts:
            positions = firsts[start : start + len(kernel.parameters)]
            own = tuple(
                types[position] if (first := positions.index(position)) == at else Alias(first)
                for at, position in enumerate(positions)
            )
            values = [next(remaining) for type in own if isinstance(type, ConstType)]
            group = None if start else signature.group
            traced.append(
                kernel.trace(
                    Signature(own, precision, signature.index, group, kernel.simd), values, dependencies
                )
            )
            fuse.renumber(traced[-1], positions, tensors)
            start += len(positions)
        producer, (root, *results) = traced[0], self._texels
        stages = [fuse.Stage(stage, *texel) for stage, texel in zip(traced[1:], results)]
        fuse.fuse(producer, root.argument, root.stored, stages)
        return producer


_shared_kernel = lru_cache(512)(FusedKernel)


def fused_step(steps: Sequence[Step], texels: Sequence[Value], unstored: Collection[Value]) -> Step:
    """`texels` are the tensor of the first step that the others start from, then the result of each of those."""
    arguments = tuple(item for step in steps for item in step.arguments)
    positions = {item: at for at, item in reversed(list(enumerate(arguments))) if isinstance(item, Value)}
    kernel = _shared_kernel(
        tuple((step.kernel, step.precision) for step in steps),
        tuple(_Texel(positions[value], value not in unstored) for value in texels),
    )
    producer = steps[0]
    flops = sum(step.flops for step in steps)
    return Step(kernel, producer.grid, arguments, producer.group, flops=flops, precision=producer.precision)
