"""In SSA form: makes Python's integer rules free wherever the values show that C's would do.

Besides applying the `rules`, it tells vector accesses their alignment, and has a loop whose counter might
overflow count its trips instead.
"""

from __future__ import annotations

from pykern.ir import build, functions, walk
from pykern.ir.analysis.bounds import Bounds
from pykern.ir.nodes import Assign, Block, Constant, Expression, Feed, For, Kernel, Load, Operation, Store
from pykern.ir.operations import LAZY
from pykern.transforms.simplify.rules import RULES
from pykern.transforms.ssa import into_ssa


def simplify(kernel: Kernel) -> None:
    bounds, awkward, has_folded = Bounds(kernel), set(), False
    for statement in bounds.visit(kernel.body):
        if walk.holds(statement, (Operation, Load)):
            operands = tuple([_simplified(part, bounds) for part in statement.operands])
            if operands != statement.operands:
                statement.operands = operands
                has_folded |= len(operands) == 1 and isinstance(operands[0], Constant)
        if isinstance(statement, Store):
            statement.aligned |= _is_aligned(statement, statement.operands[-1].type.lanes, bounds)
        elif isinstance(statement, For) and not _is_plain_loop(statement, bounds):
            awkward.add(statement)
    for block in walk.blocks(kernel.body) if awkward else ():
        for loop in [statement for statement in block if statement in awkward]:
            assert isinstance(loop, For)
            _count_trips(loop, block)
    if has_folded:
        into_ssa(kernel)


def _simplified(node: Expression, bounds: Bounds) -> Expression:
    operands = node.operands
    if not operands:
        return node
    if type(node) is Operation and node.name in LAZY:
        visited = [test := _simplified(operands[0], bounds)]
        for arm, holds in zip(operands[1:], (node.name != "logical_or", False)):
            mark = bounds.assume(test, holds)
            visited.append(_simplified(arm, bounds))
            bounds.forget(mark)
    else:
        visited = [_simplified(part, bounds) if part.operands else part for part in operands]
    if (changed := tuple(visited)) != operands:
        node = walk.with_operands(node, changed)
        if node.operands != changed:
            return node  # it folded
    if type(node) is Operation:
        if not changed[0].type.is_float:
            for rule in RULES.get(node.name, ()):
                if simpler := rule(bounds, node, *changed):
                    return simpler
    elif type(node) is Load and _is_aligned(node, node.type.lanes, bounds):
        return Load(node.type, changed, node.buffer, aligned=True, span=node.span)
    return node


def _is_aligned(access: Load | Store, lanes: int, bounds: Bounds) -> bool:
    buffer = access.buffer
    if not buffer.aligned or lanes <= buffer.element.lanes:
        return False
    return 1 << bounds.interval(access.operands[len(buffer.shape) - 1]).zeros >= lanes


def _is_plain_loop(loop: For, bounds: Bounds) -> bool:
    type, (stop, step) = loop.target.type, map(bounds.range, loop.operands[1:])
    if step.low > 0:
        return stop.high - 1 + step.high <= type.maximum
    is_descending = isinstance(loop.operands[2], Constant) and step.high < 0
    return is_descending and stop.low + 1 + step.low >= type.minimum


def _count_trips(loop: For, block: Block) -> None:
    type, span = loop.target.type.unsigned, loop.span
    trips, trip = build.variable("trips", type), build.variable("trip", type)
    start, _, step = (build.cast(operand, type) for operand in loop.operands)
    counter = build.cast(build.apply("add", start, build.apply("mul", trip, step)), loop.target.type)
    at = block.index(loop)
    at -= bool(at) and isinstance(block[at - 1], Feed)
    block.insert(at, Assign((functions.call("range_length", *loop.operands),), trips, span=span))
    loop.body.insert(0, Assign((counter,), loop.target, span=span))
    loop.operands, loop.target = (build.constant(0, type), trips, build.constant(1, type)), trip
