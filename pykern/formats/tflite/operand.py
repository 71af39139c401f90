"""A file's tensor as the importer holds it: any rank up to 4, over a BHWC value with leading ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykern import ops
from pykern.errors import ModelError
from pykern.graph.builder import GraphValue
from pykern.graph.importing import ImportedGraph


class Operand:
    def __init__(self, graph: ImportedGraph, content: GraphValue | np.ndarray, rank: int) -> None:
        self.graph, self.content, self.rank = graph, content, rank
        self.shape: tuple[int, ...] = content.shape[len(content.shape) - rank :]
        self.dtype = content.dtype
        self._constant: GraphValue | None = None

    @property
    def value(self) -> GraphValue:
        if isinstance(self.content, GraphValue):
            return self.content
        # Python 3.11's cached_property holds one lock for all instances, which a forked child may inherit.
        if self._constant is None:
            self._constant = self.graph.constant(self.content.reshape(bhwc(self.shape)))
        return self._constant

    def array(self, role: str) -> np.ndarray:
        """Its contents, which must not depend on the model's inputs."""
        data = self.graph.evaluate(self.content) if isinstance(self.content, GraphValue) else self.content
        if data is None:
            raise ModelError(f"its {role} must be constant")
        return data.reshape(self.shape)

    def integers(self, role: str) -> list[int]:
        data = self.array(role)
        if data.dtype.kind not in "iu":
            raise ModelError(f"its {role} must hold integers, not {data.dtype}")
        return data.ravel().tolist()

    def number(self, role: str) -> Any:
        if math.prod(self.shape) != 1:
            raise ModelError(f"its {role} must be one number, not of shape {self.shape}")
        return self.array(role).item()

    def axis(self, axis: int, rank: int | None = None) -> int:
        """`axis` counted from the end, which holds whatever ones stand in front."""
        rank = self.rank if rank is None else rank
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise ModelError(f"axis {axis} does not suit the shape {self.shape}")
        return axis % rank - rank

    def per_axis(self, role: str, entries: Sequence[Any], filler: Any) -> tuple[Any, ...]:
        """One entry for each of its axes, as one for each axis of BHWC."""
        if len(entries) != self.rank:
            raise ModelError(f"its {role} {list(entries)} do not suit the shape {self.shape}")
        return (filler,) * (4 - self.rank) + tuple(entries)

    def result(self, value: GraphValue | np.ndarray, rank: int | None = None) -> Operand:
        return Operand(self.graph, value, self.rank if rank is None else rank)

    def reshaped(self, shape: Sequence[int]) -> Operand:
        size, known = math.prod(self.shape), math.prod(length for length in shape if length != -1)
        sizes = tuple(size // max(known, 1) if length == -1 else length for length in shape)
        if math.prod(sizes) != size or min(sizes, default=0) < 0:
            raise ModelError(f"shape {self.shape} cannot become {tuple(shape)}")
        if isinstance(self.content, np.ndarray):
            return self.result(self.content.reshape(sizes), len(sizes))
        same = bhwc(sizes) == self.content.shape
        return self.result(self.content if same else ops.reshape(self.content, bhwc(sizes)), len(sizes))


def bhwc(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) > 4:
        raise ModelError(f"a tensor has at most 4 axes, and one has the shape {tuple(shape)}")
    return (1,) * (4 - len(shape)) + tuple(shape)


def broadcastable(*operands: Operand) -> list[GraphValue | np.ndarray]:
    """Arguments for an op that takes NumPy arrays too, so long as one is a tensor."""
    contents = [operand.content for operand in operands]
    return (
        contents
        if any(isinstance(item, GraphValue) for item in contents)
        else [operands[0].value, *contents[1:]]
    )
