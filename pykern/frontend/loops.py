"""Loops: those that run on the device, and those that are unrolled here."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from pykern.errors import CompileError
from pykern.frontend import aliases, integers, names, operators, sequences, sums
from pykern.frontend.arrays import ArrayView
from pykern.frontend.bindings import bindings_in
from pykern.frontend.conversions import fit, typed
from pykern.frontend.sequences import Range, Zipped
from pykern.frontend.statements import assign
from pykern.frontend.tracer import Edge, Exits, Tracer, syntax
from pykern.frontend.values import ArrayLike, Unusable, Value, identical, is_literal, map_expressions
from pykern.ir import build, walk
from pykern.ir.nodes import (
    Block,
    Break,
    Continue,
    Expression,
    For,
    If,
    Leave,
    Region,
    Return,
    Variable,
    While,
)
from pykern.ir.precision import Precision
from pykern.ir.types import float16, float32, int64


@syntax(ast.Break, ast.Continue)
def _jump(tracer: Tracer, node: ast.Break | ast.Continue) -> bool:
    exits = tracer.frame.loops[-1]
    (exits.breaks if isinstance(node, ast.Break) else exits.continues).append(tracer.edge())
    return True


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        raise CompileError("a loop's else clause is not supported in a kernel", "Set a flag before break.")


@syntax(ast.For)
def _for(tracer: Tracer, node: ast.For) -> bool:
    _refuse_else(node)
    sequence = sequences.lazily(tracer, node.iter)
    if aliases.is_iterator(tracer, sequence):
        aliases.consume(tracer)
    if isinstance(sequence, range):
        if not sequence:
            return False
        _counted(tracer, node, Range(sequence.start, sequence.stop, sequence.step), always_runs=True)
    elif isinstance(sequence, Range):
        _counted(tracer, node, sequence, always_runs=False)
    elif isinstance(sequence, ArrayView | ArrayLike | Zipped):
        view = map_expressions(sequence, partial(tracer.temporary, "row"))
        length = view.length(tracer)
        _counted(tracer, node, Range(0, length, 1), isinstance(length, int), partial(view.get_item, tracer))
    else:
        return _unrolled(tracer, node, tracer.visit(node.iter, lambda *_: sequences.kept(tracer, sequence)))
    return False


def _counted(
    tracer: Tracer,
    node: ast.For,
    bounds: Range,
    always_runs: bool,
    item: Callable[[Value], Value] | None = None,
) -> None:
    values = bounds.start, bounds.stop, bounds.step
    counter = build.variable(
        node.target.id if isinstance(node.target, ast.Name) and not item else "position", int64
    )

    def begin() -> None:
        if isinstance(node.target, ast.Name) and not item:
            tracer.frame.names[node.target.id] = counter
            tracer.frame.assigned_at[node.target.id] = node.lineno
        else:
            assign(tracer, node.target, item(counter) if item else counter)

    loop = _Loop(tracer, node, begin)
    changed = walk.assigned_in(loop.prologue + loop.body) | loop.variables
    operands = []
    for name, value in zip(("start", "stop", "step"), values):
        bound = fit(tracer, value, int64)
        is_stable = not walk.reads_memory(bound) and not changed & walk.variables_in([bound])
        operands.append(bound if is_stable and walk.is_cheap(bound) else tracer.temporary(name, bound))
    loop.finish(For(tuple(operands), counter, loop.body), loop.edges if always_runs else [], counter)


@syntax(ast.While)
def _while(tracer: Tracer, node: ast.While) -> bool:
    _refuse_else(node)
    with tracer.nested():
        if operators.condition(tracer, node.test) is False:
            return False
    test: Value = None
    is_endless = False

    def begin() -> None:
        nonlocal test, is_endless
        test = operators.condition(tracer, node.test)
        is_endless = test is True
        if tracer.block and not is_endless:
            # The condition needs statements of its own, so it moves into the body.
            tracer.emit(If((typed(tracer, operators.negation(test)),), [Break(())], []))
            test = True

    returns = len(tracer.frame.returns)
    loop = _Loop(tracer, node, begin)
    loop.finish(While((typed(tracer, test),), loop.body), loop.exits.breaks if is_endless else [])
    if is_endless and not loop.exits.breaks:
        leaves = len(tracer.frame.returns) > returns or any(
            isinstance(s, Return) for s in walk.statements(loop.body)
        )
        if not leaves:
            raise CompileError("this loop never ends", "Give it a condition, a break or a return.")
        return True
    return False


class _Loop:
    """The body of a run-time loop, traced until the types of the names that it carries stop widening."""

    def __init__(self, tracer: Tracer, node: ast.For | ast.While, begin: Callable[[], None]) -> None:
        self.tracer, frame = tracer, tracer.frame
        self.entry = entry = frame.names
        self.changed = bindings_in(node).changed
        self.head = {
            name: names.join(tracer, name, [entry[name]], force=True)
            for name in self.changed
            if name in entry
        }
        marks, narrowed = (len(frame.returns), len(tracer.loops)), set[str]()
        starts = {name: entry[name] for name in self.head if isinstance(entry[name], float)}
        while True:
            del frame.returns[marks[0] :], tracer.loops[marks[1] :]
            frame.names = entry | self.head
            self.exits = Exits()
            frame.loops.append(self.exits)
            with tracer.nested() as self.body:
                begin()
                self.edges = [] if tracer.run(node.body) else [tracer.edge()]
            frame.loops.pop()
            self.edges += self.exits.continues + self.exits.breaks
            widened = {name: self._widened(name, starts.pop(name, None)) for name in self.head}
            if all(identical(value, widened[name]) for name, value in self.head.items()):
                widened |= self._half_sums(narrowed)
                if all(identical(value, widened[name]) for name, value in self.head.items()):
                    break
            self.head = widened
        frame.names = entry | self.head
        carried = names.carried_variables(tracer, self.head)
        self.variables = set(carried)
        tracer.loops.append((self.body, carried))
        with tracer.nested() as self.prologue:
            for name, value in self.head.items():
                names.conform(tracer, value, entry[name])

    def _widened(self, name: str, start: float | None) -> Value:
        values = [edge.names[name] for edge in self.edges]
        # In `total = 0.0` the literal gives way to a float32 that holds it. Its abstract variable would not.
        gives_way = start is not None and any(
            isinstance(value, Expression) and value.type.scalar is float32 for value in values
        )
        return names.join(self.tracer, name, [start if gives_way else self.head[name], *values])

    def _half_sums(self, tried: set[str]) -> dict[str, Value]:
        """Under "f16", a sum of halves that starts from a literal is an `accum` too, which is a half."""
        found = {}
        for name, value in self.head.items() if self.tracer.precision is Precision.F16 else ():
            is_candidate = name not in tried and is_literal(self.entry[name]) and isinstance(value, Variable)
            if is_candidate and sums.adds_only_halves(self.body, value):
                tried.add(name)
                found[name] = names.variable_for(self.tracer, name, (), value.type.with_scalar(float16))
        return found

    def finish(self, statement: For | While, ways_out: list[Edge], counter: Expression | None = None) -> None:
        """Emits the loop. A name that it introduces outlives it if each of `ways_out` binds it."""
        tracer, frame = self.tracer, self.tracer.frame
        after = self.entry | self.head
        conformed = [(name, value, self.edges) for name, value in self.head.items()]
        for name in self.changed:
            if name in self.head and not (isinstance(self.entry[name], Unusable) and ways_out):
                continue
            if ways_out and all(name in edge.names for edge in ways_out):
                values = [edge.names[name] for edge in ways_out]
                after[name] = names.join(
                    tracer, name, values, force=any(value is counter for value in values)
                )
                conformed.append((name, after[name], ways_out))
            elif name in frame.assigned_at:
                after[name] = names.partly_assigned(tracer, name)
        for name, value, edges in conformed:
            for edge in edges:
                with tracer.nested(edge.block):
                    names.conform(tracer, value, edge.names[name])
        for edges, jump in ((self.exits.breaks, Break), (self.exits.continues, Continue)):
            for edge in edges:
                edge.block.append(jump((), span=edge.span))
        tracer.block += self.prologue
        tracer.emit(statement)
        frame.names = after
        # A name that is used afresh later gets a new variable, which keeps declarations local.
        ended = {name for name in self.changed if isinstance(after.get(name), Unusable)}
        frame.variables = {key: variable for key, variable in frame.variables.items() if key[0] not in ended}


def _unrolled(tracer: Tracer, node: ast.For, items: Value) -> bool:
    frame, changed = tracer.frame, bindings_in(node).changed
    carried = [name for name in changed if name in frame.names]
    frame.names = frame.names | {name: integers.carried(frame.names[name]) for name in carried}
    breaks: list[Edge] = []
    with tracer.nested() as body:
        for item in items if isinstance(items, tuple) else items.stream(tracer):
            frame.loops.append(Exits(breaks))
            with tracer.nested() as iteration:
                assign(tracer, node.target, item)
                ends = [] if tracer.run(node.body) else [tracer.edge()]
            continues = frame.loops.pop().continues
            if not _close(tracer, iteration, changed, ends, continues):
                ends = []
                break
            frame.names.update({name: integers.carried(frame.names[name]) for name in carried})
        else:
            ends = [tracer.edge()]
    falls_through = _close(tracer, body, changed, ends, breaks)
    tracer.loops.append((body, names.carried_variables(tracer, carried)))
    return not falls_through


def _close(
    tracer: Tracer, body: Block, changed: tuple[str, ...], ends: list[Edge], jumps: list[Edge]
) -> bool:
    """Emits `body` as a region that `jumps` leave early. False if nothing gets past it."""
    region = Region((), body)
    if ends or jumps:
        tracer.frame.names = names.merge(tracer, changed, ends + jumps)
    for edge in jumps:
        edge.block.append(Leave((), region))
    tracer.emit(region)
    return bool(ends or jumps)
