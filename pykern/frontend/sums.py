"""Finds the sums of narrow floats that loops carry, however they are spelled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from pykern.errors import CompileError
from pykern.frontend.tracer import Tracer
from pykern.ir import walk
from pykern.ir.aggregate_nodes import Field, members
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Collective,
    Constant,
    Definition,
    Expression,
    For,
    Load,
    Operation,
    Statement,
    Store,
    TensorRead,
    TensorWrite,
    Variable,
    While,
)
from pykern.ir.operations import ADDITIONS
from pykern.ir.precision import Precision
from pykern.ir.types import Type

# A variable, an array, or the `walk.structure` of a field.
Holder = Any
Definitions = dict[Any, list[Definition]]


def _is_too_narrow(precision: Precision, type: Type) -> bool:
    return type.is_narrow_float and precision.summed(type) is not type


def narrow_sums(tracer: Tracer) -> set[Any]:
    """The origins of the variables and arrays that a loop adds into, and that are too narrow for a sum."""
    found, is_narrow = set(), partial(_is_too_narrow, tracer.precision)
    types = (holder.element if isinstance(holder, Buffer) else holder.type for holder in tracer.origins)
    for body, carried in tracer.loops if tracer.loops and any(map(is_narrow, set(types))) else ():
        arrays = {
            statement.buffer
            for statement in walk.statements(body)
            if isinstance(statement, Store) and is_narrow(statement.buffer.element)
        }
        narrow: list[Holder] = [*(variable for variable in carried if is_narrow(variable.type)), *arrays]
        if candidates := [holder for holder in narrow if holder in tracer.origins]:
            flows = _flows(body)
            found |= {tracer.origins[holder] for holder in candidates if _is_sum(flows, holder)}
    return found


def refuse_sums_in_memory(block: Block, precision: Precision) -> None:
    """A narrow float in the user's own memory cannot be widened, so a sum there would narrow at every step."""
    loops: list[For | While] = walk.only(walk.statements(block), For, While)
    for loop in loops:
        stores: list[Store | TensorWrite] = walk.only(walk.statements(loop.body), Store, TensorWrite)
        stores = [store for store in stores if _is_too_narrow(precision, store.operands[-1].type)]
        if not stores:
            continue
        definitions = defaultdict(list)
        for statement in walk.statements([loop]):
            if isinstance(statement, Definition):
                definitions[statement.target].append(statement)
        advancing, values = _advancing(loop, definitions), _assigned_values(loop.body)
        for store in stores:
            *place, value = store.operands
            memory = store.buffer if isinstance(store, Store) else store.tensor
            rereads = any(
                added
                and isinstance(read, Load | TensorRead)
                and (read.buffer if isinstance(read, Load) else read.tensor) is memory
                and all(
                    walk.structure(one) == walk.structure(other) for one, other in zip(read.operands, place)
                )
                for read, added in _reads(value, values)
            )
            if rereads and not walk.variables_in(place) & advancing:
                narrow = "half" if value.type.is_half else value.type.scalar
                raise CompileError(
                    f"this loop sums into an element of {memory.name!r}, which would round to {narrow} at every step",
                    "Sum in a variable and store it after the loop.",
                    store.span,
                )


def _advancing(loop: Statement, definitions: Definitions) -> set[Variable]:
    """The variables that may take other values in each pass of `loop`. An inner loop's counter does not."""
    advancing = set(definitions)
    for variable, (first, *others) in definitions.items():
        repeats = isinstance(first, Assign | For) and first is not loop and not others
        if repeats and not walk.variables_in(first.operands) & advancing:
            advancing.remove(variable)
    return advancing


def _assigned_values(body: Block) -> dict[Holder, list[Expression]]:
    values = defaultdict(list)
    for statement in walk.only(walk.statements(body), Assign):
        for place, value in zip(members(statement.target), members(statement.operands[0])):
            values[walk.structure(place)].append(value)
    return values


def _reads(value: Expression, values: dict[Holder, list[Expression]]) -> set[tuple[Holder, bool]]:
    """`_inputs`, followed back through assignments."""
    pending, found = list(_inputs(value, False)), set()
    for source, added in pending:
        if (source, added) not in found:
            found.add((source, added))
            for assigned in values.get(source, ()):
                pending += _inputs(assigned, added)
    return found


def adds_only_halves(body: Block, total: Variable) -> bool:
    """Whether `total` is a sum to which `body` contributes nothing but halves and literals."""
    if not total.type.is_float or not _is_sum(_flows(body), total):
        return False
    values = _assigned_values(body)
    seen: set[Holder] = {total}
    pending, has_half = list(values[total]), False
    for value in pending:
        if value.type.is_half:
            has_half = True
        elif isinstance(value, Variable | Field):
            holder = walk.structure(value)
            if holder not in values:
                return False
            pending += [] if holder in seen else values[holder]
            seen.add(holder)
        elif isinstance(value, walk.READS) or not (value.type.is_float or value.type.is_bool):
            return False
        elif not isinstance(value, Constant) and not value.type.is_bool:
            pending += value.operands
    return has_half


def _inputs(value: Expression, added: bool) -> Iterator[tuple[Holder, bool]]:
    """The float variables, fields and reads that `value` is computed from, and whether through an addition."""
    if not value.type.is_float:
        return
    if isinstance(value, (Variable, Field, *walk.READS)):
        yield walk.structure(value) if isinstance(value, Field) else value, added
        return
    for operand in value.operands:
        yield from _inputs(operand, added or (isinstance(value, Operation) and value.name in ADDITIONS))


def _flows(body: Block) -> dict[Any, list[tuple[Holder, bool]]]:
    flows: dict[Any, list[tuple[Holder, bool]]] = defaultdict(list)
    values = _assigned_values(body)
    for statement in walk.statements(body):
        if isinstance(statement, Store):
            values[statement.buffer].append(statement.operands[-1])
        elif isinstance(statement, Collective):
            values[statement.target].append(statement.operands[0])
    for target, assigned in values.items():
        for source, added in (pair for value in assigned for pair in _inputs(value, False)):
            flows[source.buffer if isinstance(source, Load) else source].append((target, added))
    return flows


def _is_sum(flows: dict[Any, list[tuple[Holder, bool]]], holder: Holder) -> bool:
    """Whether `holder` flows back into itself through an addition."""
    reached = [(holder, False)]
    seen = set(reached)
    for source, through_addition in reached:
        for target, added in flows.get(source, ()):
            if (step := (target, added or through_addition)) not in seen:
                seen.add(step)
                reached.append(step)
    return (holder, True) in seen
