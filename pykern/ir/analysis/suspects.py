"""Accesses that may race, and whose places follow from the ids and the launch's sizes alone.

`compiler/races.py` tries them with numbers at a launch. Each is certain to be made where its conditions hold, so
whatever depends on data or on a scalar argument is left out, and a loop is followed for its first trip only.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from pykern.errors import Span
from pykern.ir import walk
from pykern.ir.analysis.effects import Memory, effects_of
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Barrier,
    Block,
    Bounded,
    Buffer,
    Constant,
    Expression,
    For,
    If,
    Jump,
    Kernel,
    Load,
    OfTiles,
    Operation,
    Parameter,
    Return,
    Statement,
    Store,
    TensorRead,
    TensorWrite,
    Variable,
    While,
    WorkItem,
)
from pykern.ir.operations import LAZY

# A number, ("id", name, axis), ("size", *source), ("in_view", index, length), or an operation's name and its operands.
Formula = Any

OPERATIONS = frozenset(
    {"add", "sub", "mul", "neg", "floordiv", "mod", "and", "or", "xor", "rshift", "min", "max", "abs", "not"}
    | {"lt", "le", "gt", "ge", "eq", "ne", *LAZY}
)
_MOST_NODES = 64
_MOST_ACCESSES = 16
_JOINT = (Barrier, OfTiles)


class Suspect(NamedTuple):
    # "reads", "writes" or "atomically updates"
    kind: str
    indices: tuple[Formula, ...]
    lanes: int
    conditions: tuple[Formula, ...]
    # Barriers lie between accesses of a group whose phases differ.
    phase: int
    # What a store writes, if that is a formula. Or the indices in this same memory from which it copies.
    value: Formula | None
    copied: tuple[Formula, ...] | None
    span: Span | None


class Suspects(NamedTuple):
    name: str
    # "global", "local" or "tensor"
    space: str
    shape: tuple[Formula, ...]
    accesses: list[Suspect]


def find_suspects(kernel: Kernel) -> list[Suspects]:
    """The kernel has no regions and is not in SSA form."""
    effects = effects_of(kernel.body)
    watched = {
        memory
        for memory, writes in effects.writes.items()
        if not (isinstance(memory, Buffer) and memory.space == "private")
        and (memory in effects.reads or any(_may_be_formula(write.operands[-1]) for write in writes))
    }
    if not watched:
        return []
    finder = _Finder(watched)
    finder.block(kernel.body, ())
    axes = {item.axis for item in walk.found_in(kernel.body, WorkItem)}
    result = []
    for memory, accesses in finder.found.items():
        if isinstance(memory, Buffer):
            space, sizes = memory.space, memory.shape
        else:
            space, sizes = "tensor", tuple([memory.sizes[axis] for axis in "xysbz"])  # type: ignore[union-attr]
        kept = [one for one in accesses if any(_can_race(one, other, space, axes) for other in accesses)]
        if kept and (shape := finder.formulas(sizes)) is not None:
            result.append(Suspects(memory.name, space, shape, kept))
    return result


def as_json(suspects: list[Suspects]) -> str:
    """Without the spans, as cached code serves its kernel wherever that has moved to."""
    plain = [(*each[:-1], [access[:-1] for access in each.accesses]) for each in suspects]
    return json.dumps(plain) if plain else ""


def _may_be_formula(value: Expression) -> bool:
    value = value.operands[0] if isinstance(value, Operation) and value.name == "cast" else value
    return value.type.is_signed and value.type.lanes == 1 and not isinstance(value, (Constant, *walk.READS))


def _can_race(one: Suspect, other: Suspect, space: str, axes: set[int]) -> bool:
    if (one.kind == other.kind and None in (one.value, other.value)) or (
        space == "local" and one.phase != other.phase
    ):
        return False
    # The commonest case: one place, which has an index for each axis that the kernel asks about.
    name = "local_id" if space == "local" else "global_id"
    is_alike = one.indices == other.indices and one.lanes == other.lanes == 1
    return not (is_alike and all(("id", name, axis) in one.indices for axis in axes))


class _Finder:
    def __init__(self, watched: set[Memory]) -> None:
        self.watched = watched
        self.found: dict[Memory, list[Suspect]] = {}
        # Each variable's formula, with the number of nodes in it.
        self._values: dict[Expression, tuple[Formula, int]] = {}
        self._phase = self._nodes = 0

    def formulas(self, values: tuple[Expression, ...]) -> tuple[Formula, ...] | None:
        found = tuple([self._formula(value) for value in values])
        return None if None in found else found

    def _formula(self, value: Expression) -> Formula | None:
        self._nodes = 0
        found = self._spelled(value)
        return found if self._nodes <= _MOST_NODES else None

    def _spelled(self, value: Expression) -> Formula | None:
        type = value.type
        self._nodes += 1
        if not (type.is_bool or (type.is_signed and type.bits >= 32)) or type.lanes > 1:
            return None
        if isinstance(value, Constant):
            return int(value.value)
        if isinstance(value, WorkItem):
            return "id", value.name, value.axis
        if isinstance(value, Parameter):
            return None if value.source.field == "value" else ("size", *value.source)
        if isinstance(value, Variable):
            found, nodes = self._values.get(value, (None, 0))
            self._nodes += nodes
            return found
        if isinstance(value, Bounded) and value.wraps and value.width == 1:
            parts = [self._spelled(operand) for operand in value.operands]
            return None if None in parts else ("in_view", *parts)
        if not isinstance(value, Operation):
            return None
        if value.name == "cast":
            return None if type.is_bool else self._spelled(value.operands[0])
        if value.name not in OPERATIONS or (value.name == "not" and not type.is_bool):
            return None
        operands = [self._spelled(operand) for operand in value.operands]
        return None if None in operands else (value.name, *operands)

    def _set(self, variable: Variable, value: Expression) -> None:
        found = self._formula(value)
        self._values[variable] = found, self._nodes

    def _forget(self, statement: Statement) -> None:
        for variable in walk.assigned_in([statement]):
            self._values.pop(variable, None)

    def block(self, block: Block, conditions: tuple[Formula, ...]) -> None:
        for statement in block:
            if isinstance(statement, _JOINT):
                self._phase += 1
                self._forget(statement)
                continue
            if walk.holds(statement, walk.READS):
                for operand in statement.operands:
                    self._reads(operand, conditions)
            if type(statement) is Assign:
                self._set(statement.target, statement.operands[0])
            elif isinstance(statement, If | For | While):
                if (onward := self._compound(statement, conditions)) is None:
                    return
                conditions = onward
            else:
                if isinstance(statement, Store | Atomic | TensorWrite):
                    self._note(statement, conditions)
                self._forget(statement)

    def _compound(
        self, statement: If | For | While, conditions: tuple[Formula, ...]
    ) -> tuple[Formula, ...] | None:
        """The conditions under which an item is sure to go on after it."""
        inner, test = walk.statements([statement]), self._entry_test(statement)
        before, onward = self._values, [conditions]
        for arm, holds in zip(statement.blocks, (test, ("not", test))):
            if test is not None:
                self._values = before.copy()
                if isinstance(statement, For):
                    self._set(statement.target, statement.operands[0])
                self.block(arm, (*conditions, holds))
        self._values = before
        self._forget(statement)
        self._phase += walk.any_is(inner, _JOINT)
        if not isinstance(statement, If):
            # A loop round an atomic may be waiting for another item, which orders what follows.
            waits = walk.any_is(inner, While) and walk.any_is(inner, Atomic)
            return None if waits or walk.any_is(inner, Return) else conditions
        for arm, fails in zip(statement.blocks, (("not", test), test)):
            if walk.any_is(walk.statements(arm), (Jump, While)):
                onward.append((fails,))
        return None if test is None and onward[1:] else sum(onward, ())

    def _entry_test(self, statement: If | For | While) -> Formula | None:
        if not isinstance(statement, For):
            return self._formula(statement.operands[0])
        if not (bounds := self.formulas(statement.operands)):
            return None
        start, stop, step = bounds
        return (
            "select",
            ("gt", step, 0),
            ("lt", start, stop),
            ("logical_and", ("lt", step, 0), ("gt", start, stop)),
        )

    def _reads(self, value: Expression, conditions: tuple[Formula, ...]) -> None:
        if isinstance(value, Operation) and value.name in LAZY:
            self._reads(value.operands[0], conditions)
            if (test := self._formula(value.operands[0])) is not None:
                for arm, holds in zip(value.operands[1:], (value.name != "logical_or", False)):
                    self._reads(arm, (*conditions, test if holds else ("not", test)))
            return
        for operand in value.operands:
            self._reads(operand, conditions)
        if isinstance(value, Load | TensorRead):
            self._note(value, conditions)

    def _note(
        self, access: Load | TensorRead | Store | Atomic | TensorWrite, conditions: tuple[Formula, ...]
    ) -> None:
        memory, count = _memory_and_rank(access)
        if memory not in self.watched or (indices := self.formulas(access.operands[:count])) is None:
            return
        value = copied = None
        if isinstance(access, Load | TensorRead):
            kind, moved = "reads", access.type
        else:
            stored = access.operands[-1]
            kind, moved = "atomically updates" if isinstance(access, Atomic) else "writes", stored.type
            if isinstance(stored, Load | TensorRead) and _memory_and_rank(stored)[0] is memory:
                copied = self.formulas(stored.operands[:count])
            elif kind == "writes":
                # Small integers stay distinct as floats.
                is_float = isinstance(stored, Operation) and stored.name == "cast" and moved.is_float
                value = self._formula(stored.operands[0] if is_float and moved.bits >= 32 else stored)
        lanes = max(moved.lanes // memory.element.lanes, 1) if isinstance(memory, Buffer) else 1
        found = self.found.setdefault(memory, [])
        if len(found) < _MOST_ACCESSES:
            found.append(Suspect(kind, indices, lanes, conditions, self._phase, value, copied, access.span))


def _memory_and_rank(access: Load | TensorRead | Store | Atomic | TensorWrite) -> tuple[Memory, int]:
    if isinstance(access, TensorRead | TensorWrite):
        return access.tensor, 5
    return access.buffer, len(access.buffer.shape)
