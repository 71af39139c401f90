"""The state of one walk over a kernel: where statements go, which names are bound, what work is left."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeVar

from pykern.errors import CompileError, Span
from pykern.frontend.dependencies import Dependencies
from pykern.frontend.values import Value, map_expressions
from pykern.ir import build, nodes, walk
from pykern.ir.nodes import Block, Expression, Statement, Variable
from pykern.ir.signature import Signature
from pykern.ir.types import Type

# Syntax nodes visited in one compilation, counting each time that unrolling or inlining repeats one.
MAX_STEPS = 400_000

Handler = TypeVar("Handler", bound=Callable[..., Any])

# What each kind of syntax node does, and what each function of the language does when called.
SYNTAX: dict[type[ast.AST], Callable[..., Any]] = {}
FUNCTIONS: dict[Any, Callable[..., Value]] = {}

_EFFECTS = (nodes.Store, nodes.TensorWrite, nodes.Atomic, nodes.Barrier)

_UNSUPPORTED = {
    "Try": ("try", "Kernels raise nothing; test the condition with if."),
    "Raise": ("raise", "Use assert, which the 'interpret' device checks."),
    "With": ("with", "Do this outside the kernel."),
    "Import": ("import", "Import at the top of the module."),
    "ImportFrom": ("import", "Import at the top of the module."),
    "Global": ("global", "Globals are constants here; write results to an array argument."),
    "Nonlocal": ("nonlocal", "Return the new value instead."),
    "Delete": ("del", "Remove this line."),
    "ClassDef": ("class", "Define it outside the kernel."),
    "Match": ("match", "Use if and elif."),
    "Dict": ("a dict display", "Use a tuple, or define the dict outside the kernel."),
    "DictComp": ("a dict comprehension", "Use a tuple, or define the dict outside the kernel."),
    "Set": ("a set display", "Use a tuple."),
    "SetComp": ("a set comprehension", "Use a tuple."),
    "NamedExpr": (":=", "Assign on a line of its own."),
    "Yield": ("yield", "Return a tuple."),
    "YieldFrom": ("yield", "Return a tuple."),
    "GeneratorExp": ("a generator that is not consumed at once", "Use a list comprehension."),
}


def syntax(*kinds: type[ast.AST]) -> Callable[[Handler], Handler]:
    """Registers `handler(tracer, node)`. It gives an expression's value, or True if a statement jumps."""

    def register(handler: Handler) -> Handler:
        SYNTAX.update(dict.fromkeys(kinds, handler))
        return handler

    return register


def implements(*functions: Any) -> Callable[[Handler], Handler]:
    """Registers `handler(tracer, *arguments)` as what calling any of `functions` means in a kernel."""

    def register(handler: Handler) -> Handler:
        FUNCTIONS.update(dict.fromkeys(functions, handler))
        return handler

    return register


@dataclass(eq=False)
class Edge:
    """A path on its way to a merge. What brings its names into line is appended to `block`."""

    block: Block
    names: dict[str, Value]
    value: Value = None
    span: Span | None = None


@dataclass(eq=False)
class Exits:
    """The paths that leave one pass through a loop's body early."""

    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """One call of a function, or one comprehension."""

    # Supplies globals and closure values.
    function: FunctionType
    node: ast.AST
    locals: frozenset[str]
    # The frame that this one is nested in, lexically.
    parent: Frame | None = None
    call_site: Span | None = None
    names: dict[str, Value] = field(default_factory=dict)
    # A name keeps one variable for each type that it takes; a tuple's fields have a path, such as (0, 1).
    variables: dict[tuple[str, tuple[int, ...], Type], Variable] = field(default_factory=dict)
    assigned_at: dict[str, int] = field(default_factory=dict)
    loops: list[Exits] = field(default_factory=list)
    returns: list[Edge] = field(default_factory=list)


class Tracer:
    frame: Frame
    node: Any

    def __init__(self, signature: Signature, dependencies: Dependencies, widened: set[Any]) -> None:
        self.signature = signature
        self.precision, self.index = signature.precision, signature.index
        self.dependencies = dependencies
        self.block: Block = []
        self.stack: list[Frame] = []
        self.observes_group = False
        # Where each variable and array comes from in the source, and the origins that hold sums of halves.
        self.origins: dict[Variable | nodes.Buffer, Any] = {}
        self.widened = widened
        # The body of each loop, with what it carries from one iteration to the next.
        self.loops: list[tuple[Block, list[Variable]]] = []
        self.tables: dict[Any, nodes.Buffer] = {}
        # Array elements that an iterator has yet to reach, so a loop reads each when it gets there.
        self.unread: set[Expression] = set()
        self.definitions: dict[FunctionType, Any] = {}
        self._steps = 0
        self._effects = 0

    @property
    def span(self) -> Span:
        node = self.node
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        file = self.frame.function.__code__.co_filename
        return Span(file, node.lineno, node.col_offset, end, self.frame.call_site)

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise CompileError(
                f"unrolling and inlining make this kernel longer than the limit of {MAX_STEPS} syntax nodes",
                "Unroll less, or loop over a range at run time.",
            )

    def visit(self, node: ast.AST, handler: Callable[..., Any] | None = None) -> Any:
        """The one way into a syntax node. It gives errors their place and refuses unknown syntax."""
        outer, self.node = self.node, node
        frame = self.frame
        try:
            self.spend(1)
            handler = handler or SYNTAX.get(type(node))
            if handler is None:
                kind = type(node).__name__
                what, remedy = _UNSUPPORTED.get(kind, (kind, "Do this outside the kernel."))
                raise CompileError(f"{what} is not supported in a kernel", remedy)
            result = handler(self, node)
        except CompileError as error:
            self.node, self.frame = node, frame
            error.span = error.span or self.span
            raise
        self.node = outer
        return result

    def run(self, body: list[ast.stmt]) -> bool:
        """Traces statements. True if control never reaches their end."""
        return any(self.visit(statement) for statement in body)

    def invoke(
        self, handler: Callable[..., Value], arguments: list[Value], keywords: dict[str, Value]
    ) -> Value:
        try:
            return handler(self, *arguments, **keywords)
        except TypeError:
            try:
                inspect.signature(handler).bind(self, *arguments, **keywords)
            except TypeError as mismatch:
                raise CompileError(f"wrong arguments in this call: {mismatch}") from None
            raise

    def emit(self, statement: Statement) -> None:
        statement.span = self.span
        self._effects += isinstance(statement, _EFFECTS)
        self.block.append(statement)

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        """Sends statements to `block`, or to a new one."""
        outer, self.block = self.block, [] if block is None else block
        try:
            yield self.block
        finally:
            self.block = outer

    def edge(self, value: Value = None) -> Edge:
        return Edge(self.block, self.frame.names.copy(), value, self.span)

    def temporary(self, name: str, value: Expression) -> Expression:
        """`value` as it is now, whatever is assigned or stored later."""
        if isinstance(value, nodes.Constant | nodes.Parameter | nodes.WorkItem):
            return value
        target = build.variable(name, value.type)
        self.emit(nodes.Assign((value,), target))
        return target

    def cheap(self, name: str, value: Expression) -> Expression:
        """`value` in a form that is fit to use several times in the current statement."""
        return value if walk.is_cheap(value) else self.temporary(name, value)

    def in_order(self, values: Iterable[Value]) -> list[Value]:
        """Collects values as they are traced, keeping a load ahead of any later operand's store."""
        traced = [(value, len(self.block), self._effects) for value in values]
        results = []
        for value, position, effects in reversed(traced):
            if effects != self._effects:
                with self.nested() as loads:
                    value = map_expressions(value, self.loaded)
                self.block[position:position] = loads
            results.append(value)
        return results[::-1]

    def loaded(self, value: Expression) -> Expression:
        """`value` as it is now, whatever is stored later."""
        return self.temporary("loaded", value) if walk.reads_memory(value) else value

    def require_group(self, what: str) -> tuple[int, int, int]:
        if self.signature.group is None:
            raise CompileError(
                f"{what} depends on the work group, and none is stated",
                "Give one with @pk.kernel(group=...) or with group= at the launch.",
            )
        self.observes_group = True
        return self.signature.group
