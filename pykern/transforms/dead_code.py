"""Dead code: removes the assignments that nothing reads, and the statements that the target ignores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assert,
    Assign,
    Block,
    Break,
    Collective,
    Continue,
    Definition,
    For,
    If,
    Kernel,
    Print,
    Return,
    Statement,
    Variable,
    While,
)
from pykern.targets.description import Target

# The variables in each statement's own operands.
Reads = dict[Statement, set[Variable]]


def remove_diagnostics(kernel: Kernel, target: Target) -> None:
    ignored = (Assert,) * (not target.checked) + (Print,) * (not target.can_print)
    for block in [
        kernel.body,
        *(inner for statement in walk.statements(kernel.body) for inner in statement.blocks),
    ]:
        block[:] = [statement for statement in block if not isinstance(statement, ignored)]


def remove_dead_code(kernel: Kernel) -> None:
    reads = {statement: walk.variables_in(statement.operands) for statement in walk.statements(kernel.body)}
    _sweep(
        kernel.body,
        set(),
        set(),
        needed_variables(reads, lambda item: isinstance(item, (Assign, Collective))),
        reads,
    )


def needed_variables(reads: Reads, is_pure: Callable[[Statement], bool]) -> set[Variable]:
    """The variables that some effect or condition depends on. A counter that only feeds itself is not one."""
    needed: list[Variable] = []
    inputs: dict[Variable, list[Variable]] = defaultdict(list)
    for statement, variables in reads.items():
        (inputs[statement.target] if is_pure(statement) else needed).extend(variables)  # type: ignore[attr-defined]
    for variable in needed:
        needed += inputs.pop(variable, ())
    return set(needed)


def _live_on_entry(block: Block, assigned: set[Variable], found: set[Variable], reads: Reads) -> None:
    """Adds to `found` what `block` may read before assigning it."""
    for statement in block:
        found |= reads[statement] - assigned
        for inner in statement.blocks:
            _live_on_entry(inner, assigned.copy(), found, reads)
        if isinstance(statement, Definition) and not isinstance(statement, For):
            assigned.add(statement.target)


def _sweep(
    block: Block, live: set[Variable], at_jump: set[Variable], needed: set[Variable], reads: Reads
) -> None:
    """Walks backward. `live` is what is read after `block`, and becomes what is read from its start."""
    kept: Block = []
    for statement in reversed(block):
        if isinstance(statement, (Break, Continue, Return)):
            live.clear()
            live |= set() if isinstance(statement, Return) else at_jump
        elif isinstance(statement, If):
            other = live.copy()
            _sweep(statement.then, live, at_jump, needed, reads)
            _sweep(statement.otherwise, other, at_jump, needed, reads)
            live |= other
            if not statement.then:
                if not statement.otherwise:
                    continue
                statement.then, statement.otherwise = statement.otherwise, []
                statement.operands = (build.apply("not", statement.operands[0]),)
        elif isinstance(statement, (For, While)):
            carried = reads[statement].copy()
            _live_on_entry(statement.body, set(), carried, reads)
            around = live | (carried & needed)
            _sweep(statement.body, around.copy(), around, needed, reads)
            if isinstance(statement, For) and not statement.body:
                continue
            live |= around
        elif isinstance(statement, Definition):
            is_read = statement.target in live and statement.operands[0] is not statement.target
            if not is_read and isinstance(statement, Assign):
                continue
            if statement.target not in live and isinstance(statement, Collective):
                continue
            live.discard(statement.target)
        live |= reads[statement]
        kept.append(statement)
    block[:] = kept[::-1]
