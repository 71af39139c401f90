"""Refuses what a group means to do once, and each of its work items would do."""

from __future__ import annotations

import math
from dataclasses import replace

from pykern.errors import CompileError
from pykern.ir import walk
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.analysis.uniformity import within_group
from pykern.ir.nodes import Atomic, Barrier, Collective, Constant, Kernel, Statement, Store, While
from pykern.ir.tile_nodes import TileReduce, TileStore, TileWrite
from pykern.transforms.ssa import copy_in_ssa


def check_repeats(kernel: Kernel) -> None:
    statements = walk.statements(kernel.body) if kernel.group and math.prod(kernel.group) > 1 else []
    atomics = walk.only(statements, Atomic)
    # To repeat a minimum, a maximum, an `and` or an `or` changes nothing.
    if any(atomic.name in ("add", "xor") for atomic in atomics) and any(map(_is_reduction, statements)):
        _check_sums(copy_in_ssa(replace(kernel, body=walk.clone(kernel.body))))
    if any(map(_takes_lock, atomics)):
        _check_locks(statements, within_group(kernel))


def _is_reduction(statement: Statement) -> bool:
    return isinstance(statement, TileReduce) or (
        isinstance(statement, Collective) and statement.name != "shuffle"
    )


def _check_sums(kernel: Kernel) -> None:
    assert kernel.group
    definitions, dependence = Definitions(kernel.body), within_group(kernel)
    reduced = {
        target for item in definitions.statements if _is_reduction(item) for target in walk.targets(item)
    }
    for atomic in walk.only(definitions.statements, Atomic):
        is_repeated = atomic not in dependence.divergence and atomic not in dependence.differing
        if atomic.name in ("add", "xor") and is_repeated:  # noqa: SIM102
            if not reduced.isdisjoint(definitions.behind(walk.variables_in(atomic.operands[-1:]))):
                raise CompileError(
                    f"each of the group's {math.prod(kernel.group)} work items would update this element of "
                    f"{atomic.buffer.name!r} with the one value that they reduced together",
                    f"Use pk.tile.atomic_{atomic.name}(array, index, value), which acts once for the group.",
                    atomic.span,
                )


def _takes_lock(atomic: Atomic) -> bool:
    values = atomic.operands[len(atomic.buffer.shape) :]
    constants = {value.value for value in values if isinstance(value, Constant)}
    return atomic.name in ("cas", "exchange") and len(constants) == len(values)


def _check_locks(statements: list[Statement], dependence: Dependence) -> None:
    """One item gets the lock and waits for the others, which wait for the lock."""
    for loop in walk.only(statements, While):
        inner = walk.statements(loop.body)
        writes: list[Store | Atomic] = walk.only(inner, Store, Atomic)
        if loop in dependence.divergence or len(writes) != 1 or not _spins(loop, writes[0], dependence):
            continue
        for later in statements[statements.index(loop) + len(inner) + 1 :]:
            if isinstance(later, Barrier | Collective | TileStore | TileWrite | TileReduce):
                raise CompileError(
                    "every work item of the group spins on this lock, and the one that takes it would wait for "
                    f"the others{f' at line {later.span.line}' if later.span else ''}",
                    "Use pk.tile.atomic_add, which needs no lock. Or take the lock under `if pk.local_id(0) == 0:`, "
                    "and call pk.barrier() after that.",
                    writes[0].span,
                )
            if isinstance(later, Store | Atomic) and later.buffer is writes[0].buffer:
                break


def _spins(loop: While, write: Store | Atomic, dependence: Dependence) -> bool:
    """Whether the loop does nothing but try for one lock until it has it."""
    if not isinstance(write, Atomic) or write not in loop.body or not _takes_lock(write):
        return False
    definitions = Definitions([loop])
    exits = [
        item for item in definitions.statements if item.blocks and not isinstance(item.operands[0], Constant)
    ]
    if len(exits) != 1:
        return False
    # A place that differs among the items is each one's own lock.
    place = walk.subexpressions(write.operands)
    is_one_lock = dependence.variables.isdisjoint(place) and not any(map(dependence.is_source, place))
    inputs = definitions.behind(walk.read_by(exits[0]))
    return is_one_lock and write.target in inputs and not walk.holds(exits[0], walk.READS)
