"""Evaluates expressions for the items of a frame."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from pykern.ir import nodes, operations
from pykern.ir.nodes import Expression
from pykern.ir.precision import Precision
from pykern.ir.walk import variables_in
from pykern.runtime.drivers.interpret.items import Fault, Frame, first, row
from pykern.runtime.drivers.interpret.memory import Clock

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "lshift": "<<", "rshift": ">>"}
_WIDER_PRECISION = {
    Precision.F16: "Use precision='f32_f16', which stores halves and sums in float32.",
    Precision.F32_F16: "Even 'f32_f16' stores halves: compute in pk.accum, scale down, or use 'f32'.",
    Precision.F32_BF16: "Compute in pk.flt or pk.accum, which have the range of a float32.",
    Precision.F32: "Compute in float32, as precision='f32_f16' does for sums, or scale down.",
}


class Evaluator:
    def __init__(self, kernel: nodes.Kernel, clock: Clock, warned: dict[Any, Any]) -> None:
        self.kernel, self.clock, self.grid = kernel, clock, clock.grid
        self.memories: dict[nodes.Buffer | nodes.Image, Any] = {}
        # Holds the parameters, for the frames of every chunk.
        self.launch = Frame(np.zeros(1, np.int64))
        self._constants: dict[Expression, np.ndarray] = {}
        self._overflowed = False
        self._warned = warned
        self._warned_lines: set[str] = set()

    def value(self, expression: Expression, frame: Frame) -> np.ndarray:
        return _RULES[type(expression)](self, expression, frame)

    def operands(self, node: Expression | nodes.Statement, frame: Frame) -> list[np.ndarray]:
        return [_RULES[type(operand)](self, operand, frame) for operand in node.operands]

    def measure(self, size: Expression) -> int:
        """The value of an expression over parameters. KeyError if the launch did not pass one of them."""
        for variable in variables_in((size,)):
            if self.launch.get(variable) is None:
                raise KeyError(variable.name)
        return int(self.value(size, self.launch)[0, 0])

    def note_overflow(self, *_: object) -> None:
        """NumPy calls this when a float overflows."""
        self._overflowed = True

    def check_halves(self, frame: Frame, result: np.ndarray, *operands: np.ndarray) -> None:
        """Warns if the operation that just gave `result` overflowed."""
        if not self._overflowed:
            return
        self._overflowed = False
        if result.dtype != np.float16:
            return
        lost = ~np.isfinite(result)
        for operand in operands:
            lost = lost & np.isfinite(operand)
        if lost.any():
            self._warn_of_half(frame.items[first(lost)])

    def _warn_of_half(self, item: int) -> None:
        span = self.clock.node.span or self.kernel.span
        file, line = span[:2] if span else (self.kernel.name, 0)
        if f"{file}:{line}" not in self._warned_lines:
            self._warned_lines.add(f"{file}:{line}")
            message = f"{self.grid.describe(int(item))} overflows a half, whose largest value is 65504."
            remedy = _WIDER_PRECISION[self.kernel.precision]
            warnings.warn_explicit(f"{message} {remedy}", RuntimeWarning, file, line, registry=self._warned)

    def _constant(self, constant: nodes.Constant, frame: Frame) -> np.ndarray:
        value = self._constants.get(constant)
        if value is None:
            value = np.full((1, constant.type.lanes), constant.value, constant.type.dtype)
            self._constants[constant] = value
        return value

    def _variable(self, variable: nodes.Variable, frame: Frame) -> np.ndarray:
        value = frame.get(variable)
        assert value is not None, f"{variable.name} is read before it is assigned"
        return value

    def _parameter(self, parameter: nodes.Parameter, frame: Frame) -> np.ndarray:
        return self._variable(parameter, self.launch)

    def _work_item(self, node: nodes.WorkItem, frame: Frame) -> np.ndarray:
        return self.grid.ids(node.name, node.axis, frame.items).astype(node.type.dtype)[:, None]

    def _swizzle(self, swizzle: nodes.Swizzle, frame: Frame) -> np.ndarray:
        (vector,) = swizzle.operands
        if isinstance(vector, nodes.Load) and vector.buffer.space == "private":
            return self._load(vector, frame, list(swizzle.lanes))  # the other lanes need not be written yet
        value = self.value(vector, frame)
        return value[:, swizzle.lanes[0], None] if len(swizzle.lanes) == 1 else value[:, swizzle.lanes]

    def _operation(self, operation: nodes.Operation, frame: Frame) -> np.ndarray:
        name = operation.name
        if name in operations.LAZY:
            return self._lazy(operation, frame)
        operands = self.operands(operation, frame)
        result = operations.evaluate(name, operation.type, *operands)
        if self._overflowed:
            self.check_halves(frame, result, *operands)
        if operations.can_fault(name, operation.type, operation.exact):
            faulty = operations.faults(name, result, *operands)
            if faulty is not None and faulty.any():
                raise _arithmetic_fault(operation, frame, faulty, operands)
        return result

    def _lazy(self, operation: nodes.Operation, frame: Frame) -> np.ndarray:
        condition = self.value(operation.operands[0], frame)
        # An operand, or None for the condition itself.
        if_true, if_false = {
            "select": operation.operands[1:],
            "logical_and": (operation.operands[1], None),
            "logical_or": (None, operation.operands[1]),
        }[operation.name]
        count = np.count_nonzero(condition)
        if count in (0, len(condition)):
            chosen = if_true if count else if_false
            return condition if chosen is None else self.value(chosen, frame)
        result = np.empty((frame.count, operation.type.lanes), operation.type.dtype)
        for chosen, truth in ((if_true, True), (if_false, False)):
            positions = np.flatnonzero(condition == truth)
            result[positions] = truth if chosen is None else self.value(chosen, frame.part(positions))
        return result

    def _call(self, call: nodes.Call, frame: Frame) -> np.ndarray:
        inner = Frame(frame.items)
        for parameter, value in zip(call.function.parameters, self.operands(call, frame)):
            inner.set(parameter, value)
        for variable, expression in call.function.bindings:
            inner.set(variable, self.value(expression, inner))
        return self.value(call.function.result, inner)

    def _enter(self, node: nodes.Placed) -> nodes.Statement:
        """Makes `node` the place that a fault is reported at, and returns the statement that was."""
        statement = self.clock.node
        if node.span:
            self.clock.node = node
        return statement

    def _bounded(self, bounded: nodes.Bounded, frame: Frame) -> np.ndarray:
        written, length = self.operands(bounded, frame)
        index = written
        if bounded.wraps and written.min() < 0:
            index = np.where(written < 0, written + length, written).astype(written.dtype)
        outside = (index < 0) | (index > length.astype(np.int64) - bounded.width)
        if bounded.width > 1:  # a slice that stops at 0 is empty
            outside = outside | (written == -bounded.width)
        if outside.any():
            position = first(outside)
            self._enter(bounded)
            start = int(row(written, position)[0])
            indices = f"index {start}" if bounded.width == 1 else f"indices {start}:{start + bounded.width}"
            raise Fault(
                frame.items[position],
                f"is out of bounds: {indices} on {bounded.what}, whose length is {row(length, position)[0]}",
            )
        return index

    def _load(self, load: nodes.Load, frame: Frame, lanes: list[int] | None = None) -> np.ndarray:
        checked, index = self.memories[load.buffer], self.value(load.operands[0], frame)
        statement = self._enter(load)
        places = checked.places(frame, index, load.type.lanes, load.aligned)
        values = checked.load(frame, places[:, lanes] if lanes else places)
        self.clock.node = statement
        return values.astype(load.type.dtype, copy=False)

    def _image_read(self, read: nodes.ImageRead, frame: Frame) -> np.ndarray:
        coordinates = self.operands(read, frame)
        statement = self._enter(read)
        texels = self._texels(read, frame, coordinates)
        self.clock.node = statement
        return texels

    def _texels(self, read: nodes.ImageRead, frame: Frame, coordinates: list[np.ndarray]) -> np.ndarray:
        checked = self.memories[read.image]
        if not read.zero_outside or (inside := checked.inside(coordinates)).all():
            return checked.load(frame, checked.places(frame, coordinates)).astype(read.type.dtype, copy=False)
        texels = np.zeros((frame.count, read.type.lanes), read.type.dtype)
        part = frame.part(np.flatnonzero(frame.spread(inside)))
        if part.count:
            coordinates = [frame.spread(coordinate)[part.positions] for coordinate in coordinates]
            texels[part.positions] = checked.load(part, checked.places(part, coordinates))
        return texels


_RULES: dict[type, Callable[..., np.ndarray]] = {
    nodes.Constant: Evaluator._constant,
    nodes.Variable: Evaluator._variable,
    nodes.Parameter: Evaluator._parameter,
    nodes.WorkItem: Evaluator._work_item,
    nodes.Swizzle: Evaluator._swizzle,
    nodes.Operation: Evaluator._operation,
    nodes.Call: Evaluator._call,
    nodes.Bounded: Evaluator._bounded,
    nodes.Load: Evaluator._load,
    nodes.ImageRead: Evaluator._image_read,
}


def _arithmetic_fault(
    operation: nodes.Operation, frame: Frame, faulty: np.ndarray, operands: list[np.ndarray]
) -> Fault:
    position, lane = np.argwhere(faulty)[0]
    name, item, scalar = operation.name, frame.items[position], operation.type.scalar
    values = [row(operand, position)[lane] for operand in operands]
    if name == "cast":
        remedy = f"Use a wider type, or convert with pk.{scalar}() to wrap an integer or saturate a float."
        return Fault(item, f"has a value that does not fit in {scalar}: {values[0]}", remedy)
    if name in _SYMBOLS:
        text = f"{values[0]} {_SYMBOLS[name]} {values[1]}"
    else:
        text = f"{'-' if name == 'neg' else name}({values[0]})"
    if name in ("floordiv", "mod") and values[1] == 0:
        return Fault(item, f"divides by zero: {text}")
    if name in ("lshift", "rshift") and values[1] < 0:
        return Fault(item, f"shifts by a negative count: {text}")
    return Fault(
        item, f"overflows {scalar}: {text}", "Compute in floats, or in pk.uint64 if wrapping is meant."
    )
