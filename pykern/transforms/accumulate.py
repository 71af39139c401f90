"""Does the narrow arithmetic that is added into a float32 in float32, where the precision says so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Definition,
    Expression,
    Kernel,
    Literal,
    Operation,
    Statement,
    Swizzle,
    Variable,
)
from pykern.ir.operations import ADDITIONS
from pykern.ir.precision import Precision
from pykern.ir.types import float32


def widen_sums(kernel: Kernel) -> None:
    widener = _Widener(kernel.body, kernel.precision)
    widener.run(kernel.body)
    widener.add_twins(kernel.body)


class _Widener(walk.Rewriter):
    """A narrow variable on the way into a sum gets a float32 twin; other readers still see the narrow one."""

    kinds = (Operation,)

    def __init__(self, body: Block, precision: Precision) -> None:
        super().__init__()
        self.is_narrow = precision.widens_terms
        self.definitions: dict[Expression, list[Definition]] = defaultdict(list)
        for statement in walk.statements(body):
            if isinstance(statement, Definition) and self.is_narrow(statement.target.type):
                self.definitions[statement.target].append(statement)
        self.twins: dict[Expression, Variable] = {}
        self.pending: list[Expression] = []

    def expression(self, expression: Expression) -> Expression:
        if (
            isinstance(expression, Operation)
            and expression.name in ADDITIONS
            and expression.type.scalar is float32
        ):
            return walk.with_operands(expression, tuple(map(self._term, expression.operands)))
        return expression

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Atomic) and statement.name == "add":
            statement.operands = (*statement.operands[:-1], self._term(statement.operands[-1]))
        return (statement,)

    def _term(self, value: Expression) -> Expression:
        if not isinstance(value, Operation) or value.type.scalar is not float32:
            return value
        if value.name == "cast":
            return self._wide(value.operands[0]) if self.is_narrow(value.operands[0].type) else value
        return (
            value
            if value.name in ADDITIONS
            else walk.with_operands(value, tuple(map(self._term, value.operands)))
        )

    def _wide(self, value: Expression) -> Expression:
        if not self.is_narrow(value.type):
            return value
        type = value.type.with_scalar(float32)
        if isinstance(value, Literal):
            return build.constant(value.written, type)
        if isinstance(value, Operation) and value.name != "cast":
            return build.operation(value.name, type, tuple(map(self._wide, value.operands)))
        if isinstance(value, Swizzle):
            return build.swizzle(self._wide(value.operands[0]), *value.lanes)
        if isinstance(value, Variable) and any(map(_computes, self.definitions.get(value, ()))):
            if value not in self.twins:
                self.twins[value] = build.variable(value.name, type)
                self.pending.append(value)
            return self.twins[value]
        return build.cast(value, type)

    def add_twins(self, body: Block) -> None:
        # An assignment's twin goes first, as both read the old values; any other copies the result.
        before: dict[Statement, Statement] = {}
        after: dict[Statement, Statement] = {}
        for variable in self.pending:
            twin = self.twins[variable]
            for statement in self.definitions[variable]:
                if isinstance(statement, Assign):
                    before[statement] = Assign(
                        (self._wide(statement.operands[0]),), twin, span=statement.span
                    )
                else:
                    after[statement] = Assign((build.cast(variable, twin.type),), twin, span=statement.span)

        def insert(block: Block) -> None:
            for statement in block:
                for inner in statement.blocks:
                    insert(inner)
            block[:] = [
                item
                for statement in block
                for item in (before.get(statement), statement, after.get(statement))
                if item
            ]

        if self.twins:
            insert(body)


def _computes(statement: Definition) -> bool:
    value = statement.operands[0]
    return isinstance(statement, Assign) and not isinstance(value, walk.READS)
