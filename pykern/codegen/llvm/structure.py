"""Reduces control flow to `If` and `While`, so that a mask can follow it, and finds what is live."""

from __future__ import annotations

from dataclasses import dataclass, field

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Block,
    Break,
    Constant,
    Continue,
    Definition,
    Expression,
    For,
    If,
    Jump,
    Return,
    Statement,
    Variable,
    While,
)
from pykern.ir.types import bool_

# What follows a jump nests inside its test up to this depth, and after that stands beside it.
_DEEPEST = 24

Flags = dict[type[Jump], Variable]


def without_jumps(body: Block) -> Block:
    """A copy of `body` in which each jump sets a flag, and what it would skip tests the flag."""
    flags: Flags = {Return: build.variable("returned", bool_)}
    return [Assign((build.FALSE,), flags[Return]), *_block(body, flags, 0)[0]]


def _unless(flags: Flags, kinds: set[type[Jump]]) -> Expression:
    return build.all_of(build.apply("not", flag) for kind, flag in flags.items() if kind in kinds)


def _block(block: Block, flags: Flags, depth: int) -> tuple[Block, set[type[Jump]]]:
    """The new block, and the kinds of jump that leave it."""
    result: Block = []
    taken: set[type[Jump]] = set()
    place, level = result, depth
    for statement in block:
        kinds: set[type[Jump]] = set()
        untouched = None
        if isinstance(statement, Jump):
            kinds = {type(statement)}
            place.append(Assign((build.TRUE,), flags[type(statement)]))
        elif isinstance(statement, If):
            (then, first), (otherwise, second) = (_block(arm, flags, level + 1) for arm in statement.blocks)
            place.append(If(statement.operands, then, otherwise))
            kinds = first | second
            if not second and walk.always_jumps(statement.then):
                untouched = otherwise
            elif not first and walk.always_jumps(statement.otherwise):
                untouched = then
        elif isinstance(statement, For | While):
            kinds = _loop(statement, place, flags[Return], level)
        else:
            place.append(statement)
        taken |= kinds
        if not kinds or statement is block[-1]:
            continue
        if level < _DEEPEST and untouched is not None:
            place, level = untouched, level + 1
        else:
            guard = If((_unless(flags, kinds if level < _DEEPEST else taken),), [], [])
            (place if level < _DEEPEST else result).append(guard)
            place, level = guard.then, level + 1 if level < _DEEPEST else depth + 1
    return result, taken


def _loop(loop: For | While, place: Block, returned: Variable, depth: int) -> set[type[Jump]]:
    flags: Flags = {
        Return: returned,
        Break: build.variable("broke", bool_),
        Continue: build.variable("continued", bool_),
    }
    body, kinds = _block(loop.body, flags, depth + 1)
    if Break in kinds:
        place.append(Assign((build.FALSE,), flags[Break]))
    if Continue in kinds:
        body.insert(0, Assign((build.FALSE,), flags[Continue]))
    condition = loop.operands[0]
    if isinstance(loop, For):
        start, stop, step = loop.operands
        descends = isinstance(step, Constant) and step.value < 0
        stop, step = _held(stop, place), _held(step, place)
        place.append(Assign((start,), loop.target))
        body.append(Assign((build.add(loop.target, step),), loop.target))
        condition = build.apply("gt" if descends else "lt", loop.target, stop)
    place.append(While((build.apply("logical_and", _unless(flags, kinds - {Continue}), condition),), body))
    return kinds & {Return}


def _held(value: Expression, place: Block) -> Expression:
    if not value.operands:
        return value
    variable = build.variable("bound", value.type)
    place.append(Assign((value,), variable))
    return variable


@dataclass
class Summary:
    """Of a statement or block. Dictionaries keep their order, so the text is the same in every run."""

    # May be read before it is set here.
    reads: dict[Variable, None] = field(default_factory=dict)
    sets: dict[Variable, None] = field(default_factory=dict)
    always_sets: set[Variable] = field(default_factory=set)


class Liveness:
    """For code without jumps. A statement with one block that is no `While` runs it once."""

    def __init__(self, body: Block) -> None:
        self._summaries: dict[Statement, Summary] = {}
        # For each statement: the variables that it sets, and that are read later.
        self.results: dict[Statement, list[Variable]] = {}
        # For each loop: those, and the ones that a later pass through it reads.
        self.carried: dict[Statement, list[Variable]] = {}
        self._visit(body, set())

    def summary(self, statement: Statement) -> Summary:
        if statement in self._summaries:
            return self._summaries[statement]
        parts = walk.parts(statement)
        summary = Summary({part: None for part in parts if isinstance(part, Variable)})
        arms = [self._sequence(block) for block in statement.blocks]
        for arm in arms:
            summary.reads |= arm.reads
            summary.sets |= arm.sets
        if isinstance(statement, Definition):
            summary.sets, summary.always_sets = {statement.target: None}, {statement.target}
        elif arms and not isinstance(statement, While):
            summary.always_sets = arms[0].always_sets & arms[-1].always_sets
        self._summaries[statement] = summary
        return summary

    def _sequence(self, block: Block) -> Summary:
        total = Summary()
        for summary in map(self.summary, block):
            total.reads |= {variable: None for variable in summary.reads if variable not in total.always_sets}
            total.sets |= summary.sets
            total.always_sets |= summary.always_sets
        return total

    def _visit(self, block: Block, live: set[Variable]) -> None:
        for statement in reversed(block):
            summary = self.summary(statement)
            self.results[statement] = [variable for variable in summary.sets if variable in live]
            if isinstance(statement, While):
                live.update(summary.reads)
                self.carried[statement] = [variable for variable in summary.sets if variable in live]
            for inner in statement.blocks:
                self._visit(inner, set(live))
            live -= summary.always_sets
            live.update(summary.reads)
