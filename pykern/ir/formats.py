"""Python's format specifications, as `Print` applies them to numbers."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import CompileError
from pykern.ir.types import Type

_SPECIFICATION = re.compile(
    r"(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([bodxXeEfFgG%])?", re.S
)
_LONGEST = 1000
_BASES = {"b": 2, "o": 8, "d": 10, "x": 16, "X": 16}


class Format(NamedTuple):
    # Python's presentation type in lower case, "r" for a float's shortest digits, or "?" for a bool's name.
    kind: str
    is_upper: bool
    # Zero for the kinds that are not integers'.
    base: int
    precision: int
    # The "#" and the "z".
    is_alternate: bool
    drops_sign_of_zero: bool
    # Whether a whole number in fixed notation ends in ".0".
    keeps_point: bool
    width: int
    align: str
    # These are bytes of UTF-8.
    fill: tuple[int, ...]
    plus: tuple[int, ...]
    prefix: tuple[int, ...]
    separator: tuple[int, ...]
    # The digits between separators.
    group: int

    def longest(self, type: Type) -> int:
        """A bound on the bytes that a value of `type` takes."""
        if self.kind == "?":
            return len("False")
        digits = int(math.log(type.largest if type.is_float else 2**type.bits, self.base or 10)) + 1
        whole = digits + 2 if self.kind in "f%" else digits if self.base else max(self.precision, 16)
        rest = len(self.prefix) if self.base else 7 if self.kind == "r" else self.precision + 7
        return max(1 + whole + whole // 3 * len(self.separator) + rest, self.width + 1) + self.width * (
            len(self.fill) - 1
        )


def parse(specification: str, type: Type) -> Format:
    """What `specification` asks of a scalar of `type`, or a `CompileError` where Python would raise."""
    found = _SPECIFICATION.fullmatch(specification)
    if not found or "\0" in specification:
        raise CompileError(
            f"a kernel cannot print a number with the format {specification!r}",
            "Use Python's [[fill]align][sign][z][#][0][width][,][.precision][type], with a type other than c or n.",
        )
    fill, align, sign, drops, alternate, zero, width, separator, precision, letter = found.groups("")
    if max(int(width or 0), int(precision or 0)) > _LONGEST:
        raise CompileError(f"a width or a precision is at most {_LONGEST} in a kernel")
    try:
        format(0.0 if type.is_float else 0, specification)
    except ValueError as error:
        raise CompileError(f"cannot print {type} with the format {specification!r}: {error}") from None
    plain = (
        ("g" if precision else "r") if type.is_float else "?" if type.is_bool and not specification else "d"
    )
    kind = letter.lower() or plain
    return Format(
        kind,
        letter.isupper(),
        _BASES.get(kind, 0),
        max(int(precision or 6), kind == "g"),
        bool(alternate),
        bool(drops),
        type.is_float and not letter,
        int(width or 0),
        align or ("=" if zero else ">"),
        tuple((fill or zero or " ").encode(errors="replace")),
        tuple(sign.strip("-").encode()),
        tuple(f"0{letter}".encode()) if alternate and kind in "box" else (),
        tuple(separator.encode()),
        4 if kind in "box" else 3,
    )


def formatted(number: Any, specification: str) -> str:
    """The text of a NumPy scalar. With no precision, a float has the fewest digits that tell it from its type's others."""
    found = _SPECIFICATION.fullmatch(specification)
    is_shortest = number.dtype.kind == "f" and found and not (found[9] or found[10])
    return format(float(np.format_float_scientific(number)) if is_shortest else number.item(), specification)
