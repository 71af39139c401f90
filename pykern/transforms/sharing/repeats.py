"""Refuses what a group means to do once, and each of its work items would do."""

from __future__ import annotations

import math

from pykern.errors import CompileError
from pykern.ir import walk
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.analysis.uniformity import within_group
from pykern.ir.nodes import Atomic, Barrier, Collective, Constant, Kernel, Statement, Store, Update, While
from pykern.ir.tile_nodes import AlongRows, TileStore, TileWrite
from pykern.transforms.sharing.reduced import check_reduced_shares

# To repeat a minimum, a maximum, an `and` or an `or` changes nothing.
_SUMS = ("add", "sub", "xor")


def check_repeats(kernel: Kernel) -> None:
    statements = walk.statements(kernel.body) if kernel.group and math.prod(kernel.group) > 1 else []
    changes: list[Atomic | Update] = walk.only(statements, Atomic, Update)
    if any(change.name in _SUMS for change in changes):
        check_reduced_shares(kernel, [change for change in changes if change.name in _SUMS])
    if any(map(_takes_lock, walk.only(statements, Atomic))):
        _check_locks(statements, within_group(kernel))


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
            if isinstance(later, Barrier | Collective | TileStore | TileWrite | AlongRows):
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
