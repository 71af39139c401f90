"""TensorFlow Lite's sparse tensors: a tree with one level for each axis and each axis of a block."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pykern.errors import ModelError


class Level(NamedTuple):
    """Dense, with `size` children for each parent; or compressed like the rows of a CSR matrix."""

    size: int
    segments: np.ndarray | None = None
    indices: np.ndarray | None = None


class Sparsity(NamedTuple):
    # The axis that each level walks. Those past the tensor's rank lie within a block.
    order: np.ndarray
    # The tensor's axis that each axis of a block divides.
    block_axes: np.ndarray
    levels: tuple[Level, ...]

    def densify(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The flat dense tensor that `values`, the leaves of the tree, describe."""
        sizes, strides = self._axes(shape)
        positions = np.zeros(1, np.int64)
        for axis, (size, segments, indices) in zip(self.order.tolist(), self.levels):
            if segments is None or indices is None:
                _require(size == sizes[axis], "a dense axis has the wrong size")
                positions = (positions[:, None] + np.arange(size) * strides[axis]).ravel()
                continue
            counts: np.ndarray = np.diff(segments.astype(np.int64))
            _require(segments.size == positions.size + 1, "it has the wrong number of segments")
            _require(((counts >= 0) & (counts <= sizes[axis])).all(), "its segments are out of order")
            _require(counts.sum() == indices.size, "its segments do not cover its indices")
            _require(((indices >= 0) & (indices < sizes[axis])).all(), "an index is out of range")
            positions = np.repeat(positions, counts) + indices.astype(np.int64) * strides[axis]
        _require(positions.size == values.size, "it has the wrong number of values")
        dense = np.zeros(shape, values.dtype).ravel()
        dense[positions] = values
        return dense

    def _axes(self, shape: tuple[int, ...]) -> tuple[list[int], list[int]]:
        """The size, and the stride in the dense tensor, of each axis that a level can walk."""
        count = len(shape) + self.block_axes.size
        _require(len(self.levels) == count == self.order.size, "it has the wrong number of levels")
        order = self.order.tolist()
        _require(sorted(order) == list(range(count)), "its order of axes is not a permutation")
        sizes = list(shape)
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        for inner, axis in enumerate(self.block_axes.tolist(), len(shape)):
            block = self.levels[order.index(inner)].size
            _require(
                0 <= axis < len(shape) and block > 0 and sizes[axis] % block == 0, "a block does not fit"
            )
            sizes.append(block)
            strides.append(strides[axis])
            sizes[axis] //= block
            strides[axis] *= block
        return sizes, strides


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise ModelError(f"a sparse tensor is corrupt: {cause}")
