"""How a broken rule is reported."""

from __future__ import annotations

from pykern.ir.nodes import Statement


def require(holds: object, statement: Statement | None, problem: str) -> None:
    if not holds:
        place = statement.span.place if statement and statement.span else "an unknown line"
        raise AssertionError(f"{type(statement).__name__ if statement else 'Kernel'} at {place}: {problem}")
