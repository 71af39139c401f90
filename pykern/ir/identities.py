"""The operations that one constant operand reduces to one of their operands. `build` applies these."""

from __future__ import annotations

from typing import NamedTuple


class Identity(NamedTuple):
    """If operand `at` is the constant `value`, the result is operand `keeps`."""

    at: int
    value: int
    keeps: int
    # The kinds of result for which it holds. For floats, x + 0 and x * 0 depend on signed zeros and NaN.
    kinds: str = "iu"
    # It drops an operand that might fault, so it is only for the compiler's own arithmetic.
    needs_exact: bool = False


_RIGHT_ZERO, _LEFT_ZERO = Identity(1, 0, keeps=0), Identity(0, 0, keeps=1)
_RIGHT_ONE = Identity(1, 1, keeps=0)
_CHOICES = (Identity(0, True, keeps=1, kinds="biuf"), Identity(0, False, keeps=2, kinds="biuf"))


def _short_circuit(neutral: bool) -> tuple[Identity, ...]:
    return (
        Identity(0, neutral, keeps=1, kinds="b"),
        Identity(0, not neutral, keeps=0, kinds="b"),
        Identity(1, neutral, keeps=0, kinds="b"),
    )


# The first that applies is taken.
IDENTITIES: dict[str, tuple[Identity, ...]] = {
    **dict.fromkeys(("add", "or", "xor"), (_RIGHT_ZERO, _LEFT_ZERO)),
    **dict.fromkeys(("sub", "lshift", "rshift", "shl", "shr"), (_RIGHT_ZERO,)),
    "mul": (
        Identity(1, 1, keeps=0, kinds="iuf"),
        Identity(0, 1, keeps=1, kinds="iuf"),
        Identity(0, 0, keeps=0, needs_exact=True),
        Identity(1, 0, keeps=1, needs_exact=True),
    ),
    "div": (Identity(1, 1, keeps=0, kinds="f"),),
    "floordiv": (_RIGHT_ONE,),
    "quotient": (_RIGHT_ONE,),
    "logical_and": _short_circuit(True),
    "logical_or": _short_circuit(False),
    "select": _CHOICES,
    "where": _CHOICES,
}
