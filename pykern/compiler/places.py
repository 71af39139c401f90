"""Keeps the lines that cached code reports right, though the cache's key says nothing of where a function is."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from types import CodeType
from typing import Any

from pykern.errors import Span
from pykern.ir.interface import Interface


def places(functions: Sequence[CodeType]) -> list[list[Any]]:
    """For each function its file, its first and last lines, and where its parts lie from the first line on."""
    return [
        [code.co_filename, code.co_firstlineno, _last_line(code), _layout(code, code.co_firstlineno)]
        for code in functions
    ]


def _last_line(code: CodeType) -> int:
    return max([code.co_firstlineno, *(end for _, end, _, _ in code.co_positions() if end)])


def _layout(code: CodeType, first: int) -> str:
    inner = (_layout(constant, first) for constant in code.co_consts if isinstance(constant, CodeType))
    return " ".join([f"{code.co_firstlineno - first}:{code.co_linetable.hex()}", *inner])


def moved(interface: Interface, old: list[list[Any]], new: list[list[Any]]) -> Interface | None:
    """`interface` for functions that are now at `new`. None unless each has moved in one piece."""
    if old == new:
        return interface
    if [place[3] for place in old] != [place[3] for place in new]:
        return None

    def found(span: Span | None) -> Span | None:
        if span is None:
            return None
        homes = {
            (now[0], span.line + now[1] - first)
            for (file, first, last, _), now in zip(old, new)
            if file == span.file and first <= span.line <= last
        }
        if len(homes) > 1:
            raise LookupError
        file, line = homes.pop() if homes else span[:2]
        return span._replace(file=file, line=line, caller=found(span.caller))

    try:
        sites = tuple(site._replace(span=found(site.span)) for site in interface.sites)
    except LookupError:  # functions that shared a line have parted
        return None
    return dataclasses.replace(interface, sites=sites)
