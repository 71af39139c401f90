"""Lowers `print` to what C's `printf` does as Python would: plain integers, and text that the kernel has formatted.

Each stays one call, so that work items do not mix their lines.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pykern.errors import CompileError
from pykern.frontend.trace import trace_call
from pykern.ir import build, formats, walk
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Expression,
    For,
    If,
    Kernel,
    Load,
    Operation,
    Print,
    Statement,
    Store,
)
from pykern.ir.types import uint8
from pykern.language.formatting import line_of
from pykern.targets.description import Target
from pykern.transforms.aggregates import split_aggregates
from pykern.transforms.inline import inline

# CUDA's limit.
_MOST_ARGUMENTS = 32
# The most digits in the exact value of a number of so many bits, with some to spare.
_DIGITS = {8: 8, 16: 48, 32: 120, 64: 780}
# Where each length of line needs a call of its own, a longer line is written byte by byte. More calls than this
# can take a driver minutes to compile.
_MOST_BYTES = 32


def lower_printing(kernel: Kernel, target: Target) -> None:
    _Lowering(kernel, target).run(kernel.body)
    split_aggregates(kernel)
    inline(kernel)


class _Trusting(walk.Rewriter):
    """Formatting cannot fault, and checks would make it four times as long: more than Intel's OpenCL runs in a group."""

    kinds = (Operation,)

    def expression(self, expression: Expression) -> Expression:
        assert isinstance(expression, Operation)
        if not expression.type.is_integer:
            return expression
        is_marked = expression.type.is_signed and expression.name in ("add", "sub", "mul", "neg")
        return replace(expression, exact=is_marked)

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Store):
            statement.buffer.trusted = True
        return (statement,)


class _Lowering(walk.Rewriter):
    kinds = ()

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__()
        self.kernel, self.target = kernel, target

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, Print):
            return (statement,)
        if not self.target.can_print:
            raise CompileError(
                f"{self.target.device.name} cannot print",
                "Remove this line, or run the kernel with device='interpret' or 'cpu'.",
                statement.span,
            )
        values, specifications = statement.operands, statement.formats
        is_plain = all(value.type.is_integer for value in values) and set(specifications) <= {"", "d"}
        if is_plain and len(values) <= _MOST_ARGUMENTS:
            return (Print(values, statement.texts, ("d",) * len(values)),)
        block = self._formatted(statement)
        for inner in walk.statements(block):
            inner.span = statement.span
        return block

    def _formatted(self, statement: Print) -> Block:
        values, (first, *between, last) = statement.operands, statement.texts
        forms = [formats.parse(text, value.type) for text, value in zip(statement.formats, values)]
        texts = [tuple(text.replace("\0", "").encode(errors="replace")) for text in (*between, "")]
        fixed = sum(map(len, texts))
        longest = fixed + sum(form.longest(value.type) for form, value in zip(forms, values))
        copies = [Assign((value,), build.variable("printed", value.type)) for value in values]
        room = _DIGITS[max(value.type.bits for value in values)]
        arguments = [tuple(copy.target for copy in copies), tuple(forms), tuple(texts), longest, room]
        try:
            body, (line, count) = trace_call(line_of, arguments, self.kernel)
        except CompileError as error:
            raise CompileError(
                "this line is too long to print", "Print it in parts.", statement.span
            ) from error
        _Trusting().run(body)
        length = build.variable("length", self.kernel.index)
        block = [*copies, *body, Assign((build.cast(count, length.type),), length)]
        if self.target.prints_strings:
            return [*block, Print((self._byte(line.buffer, 0),), (first, last), ("s",))]
        shortest = fixed + sum(max(form.width, 1) for form in forms)
        lengths = range(min(shortest, _MOST_BYTES), min(longest, _MOST_BYTES) + 1)
        return [
            *block,
            *self._by_length(line.buffer, length, lengths, first, last, longest not in lengths),
        ]

    def _byte(self, line: Buffer, position: Expression | int) -> Expression:
        index = position if isinstance(position, Expression) else build.constant(position, self.kernel.index)
        return Load(uint8, (index,), line)

    def _by_length(
        self,
        line: Buffer,
        length: Expression,
        lengths: Sequence[int],
        first: str,
        last: str,
        may_exceed: bool,
    ) -> Block:
        """OpenCL takes only literals for "%s", and no character prints as nothing."""
        loads = [Assign((self._byte(line, at),), build.variable("byte", uint8)) for at in range(lengths[-1])]
        block: Block = [*loads]
        for count in lengths:
            bytes = tuple(load.target for load in loads[:count])
            call = Print(bytes, (first, *[""] * (count - 1), last), ("c",) * count)
            block.append(If((build.apply("eq", length, count),), [call], []))
        if may_exceed:
            position = build.variable("position", length.type)
            bounds = build.constant(0, length.type), length, build.constant(1, length.type)
            each = For(bounds, position, [Print((self._byte(line, position),), ("", ""), ("c",))])
            calls: Block = [Print((), (first,), ()), each, Print((), (last,), ())]
            block.append(If((build.apply("gt", length, lengths[-1]),), calls, []))
        return block
