"""Whether it matters which of a traced kernel's floats are Python's.

In most kernels they would all become float32, so they are traced as that and no pass has to fix them.
`transforms/abstract.py` and `transforms/quotients.py` have the rules for the others.
"""

from __future__ import annotations

from collections import defaultdict

from pykern.errors import CompileError, Span
from pykern.ir import exact, walk
from pykern.ir.nodes import Atomic, Block, Constant, Definition, Expression, Load, Operation, Print
from pykern.ir.types import abstract_float, float32, float64

_CHOICES = ("select", "where", "min", "max", "fmin", "fmax")
_PASSING_ON = ("cast", "neg", "abs", "vector")


class PythonFloats:
    """What a trace in float32 would not show."""

    def __init__(self) -> None:
        # The floats that were compared with a constant integer, and the float32s that were given to `float`.
        self.compared: list[Expression] = []
        self.converted: set[Expression] = set()
        # Where an array has the dtype `float`.
        self.unsized_array: Span | None = None

    def are_needed(self, body: Block) -> bool:
        parts = walk.expressions(body)
        types = {each.scalar for each in {part.type for part in parts}}
        if float64 in types and self.unsized_array:
            raise CompileError(
                "as a dtype, float is float32, which would lose digits in this kernel's float64 work",
                "Write pk.float64, or pk.float32 if that is meant.",
                self.unsized_array,
            )
        if float64 in types or not types & {float32, abstract_float}:
            return float64 in types
        on_floats = [part for part in parts if type(part) is Operation and part.operands[0].type.is_float]
        printed = (value for each in walk.only(walk.statements(body), Print) for value in each.operands)
        if any(part.exact and part.type.is_bool for part in on_floats):
            return True
        if any(value.type.is_float for value in printed):
            return True
        if decisive := [*self.compared, *(part.operands[0] for part in on_floats if part.exact)]:
            narrow = self._narrow_variables(body)
            if not all(self._is_narrow(value, narrow) for value in decisive):
                return True
        rounded = [part for part in on_floats if part.name in exact.ROUNDINGS or part.type.is_integer]
        sources = _fractions(body) if rounded else set()
        return any(_may_be_fraction(part.operands[0], sources) for part in rounded)

    def _narrow_variables(self, body: Block) -> set[Expression]:
        """A constant gives way to what else a variable holds, as in `total = 0.0`."""
        setters: dict[Expression, list[Definition]] = defaultdict(list)
        for statement in walk.only(walk.statements(body), Definition):
            if statement.target.type.scalar is float32 and not isinstance(statement.operands[0], Constant):
                setters[statement.target].append(statement)
        found: set[Expression] = set()

        def sets_narrow(statement: Definition) -> bool:
            floats = [value for value in statement.operands if value.type.is_float]
            return isinstance(statement, Atomic) or any(self._is_narrow(value, found) for value in floats)

        while True:
            count = len(found)
            for variable, statements in setters.items():
                if variable not in found and all(map(sets_narrow, statements)):
                    found.add(variable)
            if count == len(found):
                return found

    def _is_narrow(self, value: Expression, variables: set[Expression]) -> bool:
        """Whether it is certainly no Python float."""
        if value in self.converted or value.type.is_abstract:
            return False
        if value.type.scalar is not float32 or value in variables:
            return True
        if isinstance(value, walk.READS):
            return not (isinstance(value, Load) and value.buffer.space == "table")
        floats = [part for part in value.operands if part.type.is_float and not isinstance(part, Constant)]
        test = all if floats and isinstance(value, Operation) and value.name in _CHOICES else any
        return test(self._is_narrow(part, variables) for part in floats)


def _fractions(body: Block) -> set[Expression]:
    found: set[Expression] = set()
    for statement in walk.only(walk.statements(body), Definition):
        if statement.target.type.is_float and _may_be_fraction(statement.operands[0], found):
            found.add(statement.target)
    return found


def _may_be_fraction(value: Expression, variables: set[Expression]) -> bool:
    """Whether it may be a run-time integer, or a quotient of one."""
    if not isinstance(value, Operation) or not value.type.is_float:
        return value in variables or not (value.type.is_float or isinstance(value, Constant))
    if value.name == "div":
        wholes = [isinstance(part, Constant) and part.value % 1 == 0 for part in value.operands]
        return all(
            is_whole or _may_be_fraction(part, variables) for is_whole, part in zip(wholes, value.operands)
        )
    operands = value.operands[value.name in ("select", "where") :]
    return value.name in (*_PASSING_ON, *_CHOICES) and any(
        _may_be_fraction(part, variables) for part in operands
    )
