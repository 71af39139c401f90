"""Gives each of Python's numbers a concrete type.

A float that reaches a float64 is float64 all the way from its source. Where the device has float64, so is one that is
printed, compared with an integer, or made one that must hold it. In a kernel that has a float64 of any of these
kinds but the printed, so is each that is compared, rounded or divided with a remainder, so that all such steps
agree. Any other is float32.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pykern.ir import build, exact, walk
from pykern.ir.nodes import (
    Block,
    Buffer,
    Constant,
    Definition,
    Expression,
    Kernel,
    Load,
    Operation,
    Print,
    Statement,
    Variable,
)
from pykern.ir.types import Type, fixed, float64
from pykern.targets.description import Target
from pykern.transforms.quotients import round_quotients
from pykern.transforms.webs import split_webs

# A variable, or a table of literals.
Holder = Variable | Buffer
_STEPS = exact.ROUNDINGS | {"floordiv", "mod", "fmod"}


def fix_abstract(kernel: Kernel, target: Target) -> None:
    # What a name held earlier or holds later has no say.
    split_webs(kernel.body, lambda variable: variable.type.is_abstract)
    round_quotients(kernel)
    _Fixer(kernel, target).run(kernel.body)


def _sources(values: Iterable[Expression]) -> Iterator[Holder]:
    """What reaches `values` without being fixed on the way."""
    for value in values:
        if not value.type.is_abstract:
            continue
        if isinstance(value, Variable | Load):
            yield value.buffer if isinstance(value, Load) else value
        else:
            yield from _sources(value.operands)


def _is_exact(value: Expression) -> bool:
    """Whether it compares a Python float with an integer, or makes it one."""
    return isinstance(value, Operation) and value.exact and value.operands[-1].type.is_abstract


class _Fixer(walk.Rewriter):
    """Leaves abstract expressions alone on the way up, and fixes each whole where something concrete takes it."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__()
        self.index, self.can_widen = kernel.index, target.device.float64
        self.has_float64 = any(
            part.type.scalar is float64 or (self.can_widen and _is_exact(part))
            for part in walk.expressions(kernel.body)
        )
        self.wide = self._wide_holders(kernel.body)
        self.variables: dict[Variable, Variable] = {}

    def _takes_float64(self, taker: Expression | Statement) -> bool:
        if isinstance(taker, Statement):
            return self.can_widen and isinstance(taker, Print)
        if taker.type.is_abstract:
            return self.has_float64 and isinstance(taker, Operation) and taker.name in _STEPS
        return taker.type.scalar is float64 if taker.type.is_float else self.has_float64

    def _wide_holders(self, body: Block) -> set[Holder]:
        inputs: dict[Holder, list[Holder]] = defaultdict(list)
        for statement in walk.statements(body):
            if isinstance(statement, Definition) and statement.target.type.is_abstract:
                inputs[statement.target] += _sources(statement.operands)
        takers = filter(self._takes_float64, walk.everything(body))
        found = [holder for taker in takers for holder in _sources(taker.operands)]
        for holder in found:
            found += inputs.pop(holder, ())
        return set(found)

    def expression(self, expression: Expression) -> Expression:
        if expression.type.is_abstract or not any(part.type.is_abstract for part in expression.operands):
            return expression
        result = self._over_fixed(expression, expression.type, self._takes_float64(expression))
        if not (isinstance(result, Operation) and result.exact and result.name in exact.MIRRORED):
            return result
        # The front end puts the integer first.
        whole, real = expression.operands[0], result.operands[1]
        return exact.compare(self.name, result.name, whole.operands[0], real)

    def statement(self, statement: Statement) -> Iterable[Statement]:
        is_wide = self._takes_float64(statement)
        if isinstance(statement, Definition) and statement.target.type.is_abstract:
            is_wide = statement.target in self.wide
            statement.target = self._variable(statement.target)
        statement.operands = tuple([self._fix(operand, is_wide) for operand in statement.operands])
        return (statement,)

    def _type(self, type: Type, is_wide: bool) -> Type:
        return type.with_scalar(float64) if is_wide and type.is_float else fixed(type, self.index)

    def _variable(self, variable: Variable) -> Variable:
        if variable not in self.variables:
            concrete = self.variables[variable] = walk.copied(variable)
            concrete.type = self._type(variable.type, variable in self.wide)
        return self.variables[variable]

    def _fix(self, value: Expression, is_wide: bool) -> Expression:
        if not value.type.is_abstract:
            return value
        type = self._type(value.type, is_wide)
        if isinstance(value, Constant):
            return build.constant(value.value, type)
        if isinstance(value, Variable):
            return build.cast(self._variable(value), type)
        if isinstance(value, Load):
            table = value.buffer
            if table.element.is_abstract:
                table.element = self._type(table.element, table in self.wide)
                table.values = tuple(build.constant(item, table.element).value for item in table.values)
            return build.cast(self._over_fixed(value, value.type.with_scalar(table.element), False), type)
        is_wide = is_wide or self._takes_float64(value)
        return build.cast(self._over_fixed(value, self._type(value.type, is_wide), is_wide), type)

    def _over_fixed(self, value: Expression, type: Type, is_wide: bool) -> Expression:
        operands = tuple([self._fix(operand, is_wide) for operand in value.operands])
        if not isinstance(value, Operation):
            value = walk.copied(value)
            value.type, value.operands = type, operands
            return value
        if value.name == "cast":
            return (build.exact_cast if value.exact else build.cast)(operands[0], type)
        return build.operation(value.name, type, operands, value.exact)
