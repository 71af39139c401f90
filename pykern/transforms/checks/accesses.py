"""Indices and coordinates: proved to be in range, assumed to be so for a launch, or checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from pykern.ir import build
from pykern.ir.analysis.affine import ZERO
from pykern.ir.build import apply
from pykern.ir.nodes import Atomic, Bounded, Constant, Expression, Load, Store, TensorRead, TensorWrite
from pykern.ir.types import int64
from pykern.transforms.checks.premises import Side, at_least
from pykern.transforms.checks.writer import Writer, converted, is_truncation

Operands = tuple[Expression, ...]


class Accesses:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._paths = writer, writer.premises.limits.paths
        # How many accesses are "proved", decided "at_launch" and checked "in_kernel".
        self.counts = Counter[str]()
        # The lengths that an index has passed a check against, on every way to here.
        self.passed: dict[Hashable, Expression] = {}
        # What must be tested before the present access is made.
        self._guards: list[Expression] = []
        self._is_assumed = False

    def of_array(
        self, access: Load | Store | Atomic, operands: Operands, lanes: int
    ) -> tuple[Operands, Expression]:
        """The access's `operands` with indices that count from the start, and whether it may be made."""
        writer, buffer, result = self._writer, access.buffer, list(operands)
        checks = self._begin()
        for axis, length in enumerate(buffer.shape):
            index = access.operands[axis]
            if not (buffer.trusted or _is_trusted(index)):
                width = max(lanes // buffer.element.lanes, 1) if axis == len(buffer.shape) - 1 else 1
                what = "a constant tuple" if buffer.space == "table" else f"axis {axis} of {buffer.name!r}"
                result[axis] = self._index(index, operands[axis], length, what, True, width)
            result[axis] = converted(result[axis], writer.index)
        return tuple(result), self._end(checks, counts=not buffer.trusted)

    def of_tensor(self, access: TensorRead | TensorWrite, operands: Operands) -> tuple[Operands, Expression]:
        writer, tensor, result = self._writer, access.tensor, list(operands)
        bordered = "xyz" if getattr(access, "border", None) else ""
        checks = self._begin()
        for at, axis in enumerate("xysbz"):
            traced, value = access.operands[at], operands[at]
            if axis in access.omitted or _is_trusted(traced):
                pass  # the launch sees to the batch and the depth
            elif axis not in bordered:
                what = f"coordinate {axis} of {tensor.name!r}"
                value = self._index(traced, value, tensor.sizes[axis], what, False, 1)
            elif writer.index is not int64:
                # Narrowing must not bring a coordinate that is far outside back in.
                value = writer.narrow(traced, value) or apply(
                    "min", apply("max", value, -1), writer.index.maximum
                )
            result[at] = converted(value, writer.index)
            if result[at].operands and not traced.operands:
                result[at] = writer.name(f"at_{axis}", result[at])
        return tuple(result), self._end(checks)

    def of_bounded(self, node: Bounded, operands: Operands) -> Expression:
        writer, (traced, length) = self._writer, node.operands
        if node.trusted:
            return converted(operands[0], writer.index) if node.type is int64 else operands[0]
        index = self._index(traced, operands[0], length, node.what, node.wraps, node.width, operands[1])
        return build.cast(index, node.type) if node.type is not int64 else index

    def forget(self, count: int) -> None:
        """Keeps only the first of `passed`, as a block ends."""
        while len(self.passed) > count:
            self.passed.popitem()

    def _begin(self) -> int:
        self._guards, self._is_assumed = [], False
        return self._writer.checks

    def _end(self, checks: int, counts: bool = True) -> Expression:
        if counts and self._writer.checks_indices:
            is_checked = self._writer.checks > checks
            self.counts["in_kernel" if is_checked else "at_launch" if self._is_assumed else "proved"] += 1
        return build.all_of(self._guards)

    def _holds(self, value: Expression, side: Side) -> bool:
        uses, result = self._writer.premises.uses, self._writer.holds(value, side)
        self._is_assumed |= self._writer.premises.uses > uses
        return result

    def _index(
        self,
        traced: Expression,
        index: Expression,
        traced_length: Expression,
        what: str,
        wraps: bool,
        width: int,
        length: Expression | None = None,
    ) -> Expression:
        """The index, counted from the start."""
        writer = self._writer
        length = length or writer.leaf(traced_length)
        if (
            isinstance(index, Constant)
            and isinstance(length, Constant)
            and 0 <= index.value <= length.value - width
        ):
            return index
        if writer.checks_indices:
            is_natural = self._holds(traced, at_least(0, is_gain=wraps))
        else:
            is_natural = not wraps or writer.plainly(traced, at_least(0, is_gain=True))
        if not writer.checks_indices or self._is_inside(traced, traced_length, is_natural, wraps, width):
            index = converted(index, writer.index)
            return index if is_natural else apply("from_end", index, converted(length, writer.index))
        whole = None
        if writer.index is not int64 and is_truncation(index):
            # Cut off at 32 bits, it is as far out of range as it needs to be.
            whole, index = index, converted(index, writer.index)
        type = int64 if int64 in (index.type, length.type) else index.type
        index, length = (
            writer.name("index", build.cast(index, type)),
            writer.name("length", build.cast(length, type)),
        )
        place = index if is_natural or not wraps else writer.name("index", apply("from_end", index, length))
        room = apply("max", build.subtract(length, width - 1), 0) if width > 1 else length
        inside = apply("lt", *(build.cast(side, type.unsigned) for side in (place, room)))
        if width > 1 and wraps and not is_natural:  # a slice that stops at 0 is empty
            inside = apply("logical_and", inside, apply("ne", index, -width))
        subject = f"{width} elements at {{0}}" if width > 1 else "index {0}"
        message = f"is out of bounds: {subject} on {what}, whose length is {{1}}"
        self._guards.append(
            writer.check(inside, message, whole or index, length, is_of_range=width == 1 or place is index)
        )
        if writer.stops:
            self.passed.setdefault((self._paths.of(traced).key, wraps, width), traced_length)
        return place

    def _is_inside(
        self, index: Expression, length: Expression, is_natural: bool, wraps: bool, width: int
    ) -> bool:
        paths = self._paths
        size = paths.of(length)
        earlier = self.passed.get((paths.of(index).key, wraps, width)) if self.passed else None
        if earlier and self._holds(length, Side(paths.of(earlier), 1)):
            return True
        if not self._holds(index, Side(size - width, -1)):
            return False
        # Lanes that start from the end must not run over it.
        return is_natural or (wraps and width == 1 and self._holds(index, Side(ZERO - size, 1)))


def _is_trusted(index: Expression) -> bool:
    return isinstance(index, Bounded) and index.trusted
