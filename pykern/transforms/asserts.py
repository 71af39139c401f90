"""Refuses a kernel whose constants alone make it fail an assertion, which most devices would ignore."""

from __future__ import annotations

from pykern.errors import CompileError
from pykern.ir import walk
from pykern.ir.nodes import Assert, Constant, Kernel, Return


def check_asserts(kernel: Kernel) -> None:
    for statement in kernel.body if walk.any_is(kernel.body, Assert) else ():
        if walk.any_is(walk.statements([statement]), Return):
            return
        if (
            isinstance(statement, Assert)
            and isinstance(test := statement.operands[0], Constant)
            and not test.value
        ):
            raise CompileError(
                f"this assertion always fails: {statement.message}",
                "Check the constants, and the arguments' types and ranks.",
                statement.span,
            )
