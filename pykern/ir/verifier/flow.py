"""Control flow: jumps, assignment on every path, loop counters, and SSA form."""

from __future__ import annotations

from collections import Counter

from pykern.ir import walk
from pykern.ir.analysis.assignment import unassigned_reads
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.nodes import (
    Block,
    Break,
    Continue,
    Feed,
    For,
    If,
    Jump,
    Kernel,
    Leave,
    Parameter,
    Statement,
    Variable,
    Version,
    While,
)
from pykern.ir.verifier.failure import require


def verify_flow(kernel: Kernel) -> None:
    _verify_jumps(kernel.body, False, frozenset())
    for variable, reader in unassigned_reads(kernel).items():
        require(False, reader, f"{variable.name} is not assigned on every path")
    definitions = Definitions(kernel.body)
    for variable, sources in definitions.of.items():
        first = sources[0][0]
        require(not isinstance(variable, Parameter), first, "it assigns a parameter")
        if kernel.is_ssa:
            is_merge = all(isinstance(statement, Feed) for statement, _ in sources)
            require(is_merge or len(sources) == 1, sources[-1][0], f"{variable.name} is defined twice")
        else:
            require(
                not isinstance(variable, Version) and not isinstance(first, Feed), first, "it is in SSA form"
            )
    if kernel.is_ssa:
        met = Counter(_merges(kernel.body, (), ()))
        for statement in walk.only(definitions.statements, Feed):
            for merge in statement.targets:
                require(met[merge] == 1, statement, f"{merge.name} does not belong to one meeting of paths")


def _verify_jumps(block: Block, in_loop: bool, regions: frozenset[Statement]) -> None:
    for statement in block:
        require(not isinstance(statement, Jump) or statement is block[-1], statement, "statements follow it")
        require(in_loop or not isinstance(statement, Break | Continue), statement, "it is outside a loop")
        require(
            not isinstance(statement, Leave) or statement.region in regions, statement, "it has no region"
        )
        if isinstance(statement, For):
            fixed = [statement.target, *walk.read_by(statement)]
            require(
                walk.assigned_in(statement.body).isdisjoint(fixed), statement, "its body changes its range"
            )
        for inner in statement.blocks:
            _verify_jumps(inner, in_loop or isinstance(statement, For | While), regions | {statement})


def _targets(statement: Statement | None) -> tuple[Variable, ...]:
    return statement.targets if isinstance(statement, Feed) else ()


def _merges(block: Block, at_end: tuple[Variable, ...], at_jump: tuple[Variable, ...]) -> list[Variable]:
    """Those of each meeting in `block`, once every path into it is seen to feed them."""
    found: list[Variable] = []
    for previous, statement, following in zip([None, *block], block, [*block[1:], None]):
        if isinstance(statement, Feed):
            is_placed = following is None or isinstance(following, For | While | Break | Continue)
            require(is_placed, statement, "no paths meet after it")
            require(not any(value.operands for value in statement.operands), statement, "it computes")
        elif isinstance(statement, Break | Continue):
            require(_targets(previous) == at_jump, statement, "it does not feed its loop's merges")
        elif isinstance(statement, For | While):
            found += [*_targets(previous), *_merges(statement.body, _targets(previous), _targets(previous))]
        elif isinstance(statement, If):
            open_ends = [arm[-1] if arm else None for arm in statement.blocks if not walk.always_jumps(arm)]
            merges = _targets(open_ends[0]) if open_ends else ()
            found += [
                *merges,
                *(merge for arm in statement.blocks for merge in _merges(arm, merges, at_jump)),
            ]
    last = block[-1] if block else None
    require(walk.always_jumps(block) or _targets(last) == at_end, last, "its path does not feed the merges")
    return found
