"""The errors that pykern raises, and the source positions that they point at."""

from __future__ import annotations

import linecache
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of one line of the user's Python. Columns count UTF-8 bytes, as `ast` does."""

    file: str
    line: int
    column: int
    end_column: int | None = None
    caller: Span | None = None  # where the helper that holds this line was called

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        """The line with carets under the span."""
        line = linecache.getline(self.file, self.line).rstrip().encode()
        if not line:
            return ""
        before, through = (
            line[:end].decode(errors="ignore").expandtabs(4).lstrip()
            for end in (self.column, self.end_column)
        )
        carets = " " * len(before) + "^" * max(1, len(through) - len(before))
        return f"\n    {line.decode().expandtabs(4).lstrip()}\n    {carets}"


class Error(Exception):
    """The base of every pykern error: a cause and, where known, the user's line and a remedy."""

    def __init__(self, message: str, remedy: str | None = None, span: Span | None = None) -> None:
        super().__init__(message)
        self.message, self.remedy, self.span = message, remedy, span

    def __str__(self) -> str:
        text, span = self.message, self.span
        if span:
            text = f"{span.place}: {text}{span.excerpt()}"
            while span := span.caller:
                text += f"\ncalled from {span.place}{span.excerpt()}"
        return f"{text}\n{self.remedy}" if self.remedy else text


class CompileError(Error):
    """The kernel is not in the language, or cannot be built for the device."""


class LaunchError(Error):
    """The arguments, grid, group or device do not suit the kernel. Nothing was written."""


class CheckError(Error):
    """A fault that was found while the kernel ran."""


class ModelError(Error):
    """A model file or a graph is damaged, or uses something unsupported."""
