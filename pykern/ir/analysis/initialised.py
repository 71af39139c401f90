"""Which local and private arrays may be read where nothing has written them since their `Clear`.

One group is run in step, on only the integers that decide its indices. What is not known stays a symbol, so a
read at `half + 3` is covered by a write at `half + 3`. An item sees its own writes, and the others' after a barrier.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pykern.ir import operations, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Barrier,
    Block,
    Break,
    Buffer,
    Clear,
    Constant,
    Continue,
    Expression,
    Feed,
    For,
    If,
    Jump,
    Kernel,
    Load,
    Operation,
    Parameter,
    Statement,
    Store,
    Variable,
    While,
    WorkItem,
)

# After this many statements a loop is no longer followed trip by trip.
_EFFORT = 3000


class _Symbol:
    def __init__(self, is_uniform: bool) -> None:
        self.is_uniform = is_uniform


_Terms = frozenset[tuple[_Symbol, int]]
_NONE: _Terms = frozenset()


class _Sum(NamedTuple):
    """Symbols times their factors, plus a number for each item or one for all."""

    terms: _Terms
    numbers: np.ndarray

    @property
    def key(self) -> Hashable:
        return self.terms, self.numbers.tobytes()

    @property
    def is_uniform(self) -> bool:
        return len(self.numbers) == 1 and all(symbol.is_uniform for symbol, _ in self.terms)


class _Family(NamedTuple):
    """The elements of an array whose indices have these terms. `is_shared` if the whole group sees them."""

    buffer: Buffer
    terms: tuple[_Terms, ...]
    is_shared: bool


# The indices' numbers, for each element that is sure to be written. Unless shared, the writer comes first.
_Written = dict[_Family, frozenset[tuple[int, ...]]]


def read_unwritten(kernel: Kernel, buffers: set[Buffer], group: tuple[int, int, int] | None) -> set[Buffer]:
    """Those of `buffers` for which the contrary cannot be shown. With no `group` they are one item's own."""
    # A loop round a barrier is mostly long, and alike in every trip.
    run = _Run(kernel, buffers, group, follows_barriers=False)
    if run.failed and run.has_skipped:
        run = _Run(kernel, run.failed, group, follows_barriers=True)
    return run.failed


def _is_whole(value: Expression) -> bool:
    return not value.type.is_float and value.type.lanes == 1


def _combined(left: _Terms, right: _Terms, factor: int) -> _Terms:
    if not right:
        return left
    total = dict(left)
    for symbol, own in right:
        total[symbol] = total.get(symbol, 0) + own * factor
    return frozenset(pair for pair in total.items() if pair[1])


class _Run:
    def __init__(
        self, kernel: Kernel, buffers: set[Buffer], group: tuple[int, int, int] | None, follows_barriers: bool
    ) -> None:
        self._buffers, self._group, self._follows_barriers = buffers, group, follows_barriers
        self.failed: set[Buffer] = set()
        self.has_skipped = False
        self._items = np.arange(math.prod(group or ()))
        self._values: dict[Expression, _Sum] = {}
        self._written: _Written = {}
        self._symbols: dict[Hashable, _Symbol] = {}
        self._constants: dict[Expression, _Sum] = {}
        # The ranges of the loops whose counters are symbols now.
        self._ranges: list[Hashable] = []
        self._steps = 0
        self._reads: dict[Statement, list[Any]] = {}
        # The arrays that each statement, or one inside it, uses.
        self._uses: dict[Statement, set[Buffer]] = {}
        self._sources: dict[Expression, list[Expression]] = {}
        needed: list[Expression] = []
        self._survey(kernel.body, needed)
        self._wanted: set[Expression] = set()
        for part in needed:
            if isinstance(part, Operation) and _is_whole(part):
                needed += part.operands
            elif part in self._sources and part not in self._wanted:
                self._wanted.add(part)
                needed += self._sources[part]
        with np.errstate(all="ignore"):
            self._block(self._pruned(kernel.body), self._items >= 0)

    def _survey(self, block: Block, needed: list[Expression]) -> set[Buffer]:
        """Adds to `needed` the indices, and the conditions and ranges round them."""
        used: set[Buffer] = set()
        for statement in block:
            accesses: list[Any] = []
            if walk.holds(statement, (Load,)):
                parts = walk.parts(statement)
                accesses = [part for part in parts if type(part) is Load and part.buffer in self._buffers]
            if isinstance(statement, (Store, Atomic, Clear)) and statement.buffer in self._buffers:
                accesses.append(statement)
            for target, value in zip(walk.targets(statement), statement.operands):
                if _is_whole(target):
                    sources = statement.operands if statement.blocks else (value,)
                    self._sources.setdefault(target, []).extend(sources)
            if not accesses and not statement.blocks:
                continue
            self._reads[statement] = [item for item in accesses if isinstance(item, (Load, Atomic))]
            own = {access.buffer for access in accesses}
            for access in accesses:
                needed += access.operands[: len(access.buffer.shape)]
            for inner in statement.blocks:
                own |= self._survey(inner, needed)
            if own:
                needed += statement.operands if statement.blocks else ()
                self._uses[statement] = own
                used |= own
        return used

    def _pruned(self, block: Block) -> Block:
        return [
            statement
            for statement in block
            if statement in self._uses
            or statement.blocks
            or isinstance(statement, (Barrier, Jump))
            or not self._wanted.isdisjoint(walk.targets(statement))
        ]

    # Values.

    def _symbol(self, like: Expression, key: Hashable = None, is_uniform: bool = False) -> _Sum:
        """The same for the same `key`, and with none a new one."""
        symbol = _Symbol(is_uniform) if key is None else self._symbols.setdefault(key, _Symbol(is_uniform))
        return _Sum(frozenset({(symbol, 1)}), np.zeros(1, like.type.dtype))

    def _value(self, value: Expression) -> _Sum:
        if known := self._values.get(value) or self._constants.get(value):
            return known
        if not _is_whole(value):
            return self._symbol(value)
        if isinstance(value, Operation):
            return self._operation(value) if all(map(_is_whole, value.operands)) else self._symbol(value)
        if isinstance(value, Constant):
            known = _Sum(_NONE, np.array([value.value], value.type.dtype))
        elif isinstance(value, Parameter):
            known = self._symbol(value, value, True)
        elif isinstance(value, WorkItem):
            known = self._id(value)
        else:
            return self._symbol(value)
        self._constants[value] = known
        return known

    def _id(self, item: WorkItem) -> _Sum:
        group, axis = self._group, item.axis
        if not group or item.name not in ("local_id", "global_id"):
            return self._symbol(item, (item.name, axis), True)
        ids = self._items // math.prod(group[:axis]) % group[axis] if group[axis] > 1 else self._items[:1]
        first = self._symbol(item, ("group_id", axis), True).terms if item.name == "global_id" else _NONE
        return _Sum(_combined(_NONE, first, group[axis]), ids.astype(item.type.dtype))

    def _operation(self, node: Operation) -> _Sum:
        name, operands = node.name, [self._value(operand) for operand in node.operands]
        left, right, terms = operands[0], operands[-1], _NONE
        if name in ("add", "sub"):
            terms = _combined(left.terms, right.terms, 1 if name == "add" else -1)
        elif any(operand.terms for operand in operands):
            scaled, factor = (left, right) if left.terms else (right, left)
            if name != "mul" or factor.terms or len(factor.numbers) > 1:
                key = name, node.type, *(operand.key for operand in operands)
                return self._symbol(node, key, all(operand.is_uniform for operand in operands))
            terms = _combined(_NONE, scaled.terms, int(factor.numbers[0]))
        return _Sum(terms, operations.evaluate(name, node.type, *[operand.numbers for operand in operands]))

    def _set(self, variable: Variable, value: _Sum, active: np.ndarray) -> None:
        old = self._values.get(variable)
        if old and not active.all():
            merged = _Sum(value.terms, np.where(active, value.numbers, old.numbers))
            value = merged if old.terms == value.terms else self._symbol(variable)
        self._values[variable] = value

    def _forget(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            for variable in self._wanted.intersection(walk.targets(statement)):
                self._values[variable] = self._symbol(variable)

    # Memory.

    def _places(self, access: Any, lanes: int, active: np.ndarray) -> tuple[_Family, list[list[int]]]:
        """The active items, and their indices along each axis."""
        buffer = access.buffer
        indices = [self._value(index) for index in access.operands[: len(buffer.shape)]]
        items = self._items[active].tolist()
        columns = [items] + [
            numbers.tolist() * len(items) if len(numbers) == 1 else numbers[active].tolist()
            for _, numbers in indices
        ]
        if (width := lanes // buffer.element.lanes) > 1:
            starts = columns.pop()
            last = [number + lane for lane in range(width) for number in starts]
            columns = [*(column * width for column in columns), last]
        return _Family(buffer, tuple([index.terms for index in indices]), True), columns

    def _is_settled(self, buffer: Buffer) -> bool:
        return buffer in self.failed or _Family(buffer, (), True) in self._written

    def _read(self, access: Load | Atomic, active: np.ndarray) -> None:
        if self._is_settled(access.buffer):
            return
        family, columns = self._places(access, access.type.lanes if type(access) is Load else 1, active)
        shared = self._written.get(family, frozenset())
        if not shared.issuperset(zip(*columns[1:])):
            own = self._written.get(family._replace(is_shared=False), frozenset())
            if not all(place in own or place[1:] in shared for place in zip(*columns)):
                self.failed.add(access.buffer)

    def _write(self, store: Store, active: np.ndarray) -> None:
        if not self._is_settled(store.buffer):
            family, columns = self._places(store, store.operands[-1].type.lanes, active)
            if len(self._items) == 1:
                self._add(family, zip(*columns[1:]))
            else:
                self._add(family._replace(is_shared=False), zip(*columns))

    def _add(self, family: _Family, places: Iterable[tuple[int, ...]]) -> None:
        """The family with no terms at all stands for the whole array."""
        buffer = family.buffer
        found = self._written[family] = self._written.get(family, frozenset()).union(places)
        if family.is_shared and not any(family.terms) and len(found) >= buffer.length:
            sizes = walk.only(buffer.shape, Constant)
            if found.issuperset(itertools.product(*(range(size.value) for size in sizes))):
                self._written[_Family(buffer, (), True)] = frozenset({()})

    def _share(self) -> None:
        for family, places in list(self._written.items()):
            is_uniform = all(symbol.is_uniform for terms in family.terms for symbol, _ in terms)
            if is_uniform and not family.is_shared and not self._is_settled(family.buffer):
                self._add(family._replace(is_shared=True), [place[1:] for place in places])

    def _clear(self, buffer: Buffer) -> None:
        self._written = {
            family: item for family, item in self._written.items() if family.buffer is not buffer
        }

    # Statements. `active` marks the items that may be here, and what is written holds for those that are.

    def _block(self, block: Block, active: np.ndarray) -> np.ndarray:
        """Gives the items that may reach the end."""
        for statement in block:
            self._steps += 1
            if isinstance(statement, (For, While)):
                self._loop(statement, active)
                continue
            for access in self._reads.get(statement, ()):
                self._read(access, active)
            if isinstance(statement, (Assign, Feed)):
                pairs = zip(walk.targets(statement), statement.operands)
                for target, value in [(to, self._value(of)) for to, of in pairs if to in self._wanted]:
                    self._set(target, value, active)
            elif isinstance(statement, If):
                active = self._branch(statement, active)
            elif isinstance(statement, Jump):
                return active & False
            elif isinstance(statement, Barrier):
                self._share()
            elif isinstance(statement, Clear):
                self._clear(statement.buffer)
            elif isinstance(statement, Store) and statement.buffer in self._buffers:
                self._write(statement, active)
            else:
                self._forget([statement])
        return active

    def _branch(self, branch: If, active: np.ndarray) -> np.ndarray:
        test, arms = self._value(branch.operands[0]), [self._pruned(arm) for arm in branch.blocks]
        if not test.terms:
            takers = active & test.numbers, active & ~test.numbers
            ends = [self._block(arm, own) if own.any() else own for arm, own in zip(arms, takers)]
            return ends[0] | ends[1]
        if not any(arms):
            return active
        values, written, outcomes = self._values, self._written, []
        for arm in arms:
            self._values, self._written = values.copy(), written.copy()
            if (end := self._block(arm, active)).any():
                outcomes.append((end, self._values, self._written))
        if not outcomes:
            self._values, self._written = values, written
            return active & False
        (end, values, written), (other_end, others, other_written) = outcomes[0], outcomes[-1]
        self._values = {
            variable: value
            if values.get(variable, value) is others.get(variable, value)
            else self._symbol(variable)
            for variable, value in (values | others).items()
        }
        self._written = {
            family: places if places is other_written[family] else places & other_written[family]
            for family, places in written.items()
            if family in other_written
        }
        return end | other_end

    def _loop(self, loop: For | While, active: np.ndarray) -> None:
        inside, body = walk.statements([loop]), self._pruned(loop.body)
        cleared = [clear.buffer for clear in walk.only(inside, Clear) if clear.buffer in self._buffers]
        is_regular = not walk.only(inside, Break, Continue)

        def is_idle() -> bool:
            return self.failed.issuperset(cleared) and all(map(self._is_settled, self._uses.get(loop, ())))

        bounds = [self._value(operand) for operand in loop.operands]
        is_known = is_regular and not any(bound.terms for bound in bounds)
        if is_known and not self._follows_barriers and walk.only(inside, Barrier):
            is_known, self.has_skipped = False, True
        running, trips = active, 0
        while is_known and self._steps < _EFFORT and not is_idle():
            for access in self._reads[loop]:
                self._read(access, running)
            if isinstance(loop, For):
                start, stop, step = (bound.numbers.astype(np.int64) for bound in bounds)
                counter = start + trips * step
                running = running & (np.sign(stop - counter) * np.sign(step) > 0)
                self._values[loop.target] = _Sum(_NONE, counter.astype(loop.target.type.dtype))
            elif (test := self._value(loop.operands[0])).terms:
                break
            else:
                running = running & test.numbers
            if not running.any():
                return
            running, trips, self._steps = self._block(body, running), trips + 1, self._steps + 1
        if not is_idle():
            for buffer in cleared:
                self._clear(buffer)
            self._forget(inside)
            self._any_trip(loop, bounds, body, active, is_regular and not cleared)
        self._forget(inside)

    def _any_trip(
        self, loop: For | While, bounds: list[_Sum], body: Block, active: np.ndarray, is_complete: bool
    ) -> None:
        """What every trip writes at its counter serves a later loop over that range, whose counter is the same symbol."""
        for access in self._reads[loop]:
            self._read(access, active)
        key, counter = tuple(bound.key for bound in bounds), None
        if isinstance(loop, For):
            is_uniform = all(bound.is_uniform for bound in bounds)
            self._values[loop.target] = self._symbol(loop.target, (key, self._ranges.count(key)), is_uniform)
            ((counter, _),) = self._values[loop.target].terms
        before = self._written.copy()
        self._ranges.append(key)
        self._block(body, active)
        self._ranges.pop()
        self._written = before | {
            family: places
            for family, places in self._written.items()
            if is_complete and any(symbol is counter for terms in family.terms for symbol, _ in terms)
        }
