"""Finds a function's syntax tree, and makes sure that it is the one Python is running."""

from __future__ import annotations

import ast
import bisect
import dis
import hashlib
import itertools
import linecache
import re
import textwrap
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from pykern.errors import CompileError, Span

Definition = ast.FunctionDef | ast.Lambda

# A call compiles differently when its module imports the callee's owner, which a notebook's cell may not.
_CALL_PLUMBING = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}

_IMPORT = re.compile(r"^(?:import|from) [^\n(]*(?:\([^)]*\))?", re.MULTILINE)
_TOP_LEVEL = re.compile(r"^(?:@.*\n(?:[ )].*\n)*)*(?:def|class) ", re.MULTILINE)

# The lines that each file had when kernels were defined in it, newest first. `linecache` keeps only the
# latest, and printing a traceback refreshes it.
_versions: dict[str, list[list[str]]] = {}
_KEPT_VERSIONS = 8
_FROM_TEXT = "<pykern source "


def remember_source(function: FunctionType) -> None:
    """Reads the function's file now, so that a later edit to it does not matter."""
    file = function.__code__.co_filename
    linecache.checkcache(file)
    lines, earlier = linecache.getlines(file, function.__globals__), _versions.get(file, [])
    if lines and earlier[:1] != [lines]:
        _versions[file] = [lines, *earlier][:_KEPT_VERSIONS]


def remembered_text(code: CodeType) -> str | None:
    """The version of its file that `code` came from, if that was kept."""
    texts = map("".join, _versions.get(code.co_filename, ()))
    return next((text for text in texts if _find(code, text)), None)


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    for lines in _versions.get(code.co_filename, ()):
        if definition := _find(code, "".join(lines)):
            return definition
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if definition := _find(code, text):
            return definition
        # The lines may be those of an earlier version of a module that was since reloaded.
        linecache.checkcache(code.co_filename)
    # cloudpickle drops the name of a function's file. The file may be here, or have come with a kernel.
    module = linecache.getlines(str(function.__globals__.get("__file__")))
    for lines in (module, *itertools.chain(*_versions.values())):
        if definition := _find(code, "".join(lines)):
            return definition
    if code.co_filename == "<dynamic-code>":
        raise CompileError(
            f"{function.__name__!r} was pickled without its source",
            "Define it in the file or the cell of a kernel that is sent too, or in a module that can be imported.",
        )
    if not text:
        raise CompileError(
            f"the source of {function.__name__!r} is not available (it comes from {code.co_filename})",
            "Put it in a file or a notebook cell, or pass its text to pk.from_source.",
        )
    raise CompileError(
        f"{code.co_filename} was edited after {function.__name__!r} was imported from it",
        "Reload the module or restart Python.",
    )


def execute(text: str, namespace: dict[str, Any]) -> ast.Module:
    """Runs `text` as a module whose source stays available."""
    text = textwrap.dedent(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    file = f"{_FROM_TEXT}{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}>"
    linecache.cache[file] = (len(text), None, [line + "\n" for line in text.split("\n")], file)
    try:
        tree, code = _compiled(file)
    except SyntaxError as error:
        span = Span(file, error.lineno or 1, (error.offset or 1) - 1, error.offset)
        raise CompileError(
            f"invalid Python: {error.msg}", "The text must be a module that Python can run.", span=span
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise CompileError(
            f"Python cannot compile this text: {error}", "The text must be a module that Python can run."
        ) from None
    exec(code, namespace)
    return tree


@lru_cache(maxsize=16)
def _compiled(file: str) -> tuple[ast.Module, CodeType]:
    """A text that `execute` was given. Generated kernels are long, so tracing them uses this same tree."""
    tree = ast.parse("".join(linecache.getlines(file))[:-1], file)
    return tree, compile(tree, file, "exec", dont_inherit=True)


@lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[ast.Module, CodeType] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text), compile(
                text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True
            )
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=512)
def _index(
    tree: ast.Module, module: CodeType, with_lambdas: bool
) -> dict[tuple[str, int], tuple[list[Definition], list[CodeType]]]:
    """A file's functions by name and first line, as trees and as code."""
    index: dict[tuple[str, int], tuple[list[Any], list[CodeType]]] = {}
    for code in _nested_code(module):
        index.setdefault((code.co_name, code.co_firstlineno), ([], []))[1].append(code)
    for node in ast.walk(tree) if with_lambdas else _statements(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (node, *node.decorator_list))
            index.setdefault((node.name, first), ([], []))[0].append(node)
        elif isinstance(node, ast.Lambda):
            index.setdefault(("<lambda>", node.lineno), ([], []))[0].append(node)
    return index


def _statements(tree: ast.AST) -> list[ast.AST]:
    """`ast.walk` without the expressions, which are most of a file."""
    found = [tree]
    for node in found:
        for name in ("body", "handlers", "cases", "orelse", "finalbody"):
            found += getattr(node, name, ())
    return found


def _find(code: CodeType, text: str) -> Definition | None:
    """Parsing whole files would be a twentieth of a model's compilation, so the function's part is tried first."""
    if (
        code.co_filename.startswith(_FROM_TEXT)
        and text
        and text == "".join(linecache.getlines(code.co_filename))
    ):
        return _find_in(code, _compiled(code.co_filename))
    return _find_in(code, _parsed(_excerpt(text, code.co_firstlineno))) or _find_in(code, _parsed(text))


@lru_cache(maxsize=64)
def _outline(text: str) -> tuple[list[str], list[int], set[str]]:
    """A file's lines, those at which its functions and classes seem to start, and the words of its imports."""
    starts, line, end = [0], 0, 0
    for match in _TOP_LEVEL.finditer(text):
        starts.append(line := line + text.count("\n", end, end := match.start()))
    lines = text.split("\n")
    return lines, [*starts, len(lines)], set(re.findall(r"\w+", " ".join(_IMPORT.findall(text))))


def _excerpt(text: str, line: int) -> str:
    """The function or class around `line`, on the same lines. It is only a guess until its code has matched."""
    lines, starts, imported = _outline(text)
    after = bisect.bisect_left(starts, line, 1, len(starts) - 1)
    part = "\n".join(lines[starts[after - 1] : starts[after]])
    # Python compiles annotations, and calls of an imported name's attributes, according to the imports.
    head = "from __future__ import annotations" * ("__future__" in imported and starts[after - 1] > 0)
    tail = "".join(f"\nimport {name}" for name in sorted(imported) if f"{name}." in part)
    return head + "\n" * starts[after - 1] + part + tail


def _find_in(code: CodeType, parsed: tuple[ast.Module, CodeType] | None) -> Definition | None:
    index = _index(*parsed, with_lambdas=code.co_name == "<lambda>") if parsed else {}
    nodes, compiled = index.get((code.co_name, code.co_firstlineno), ([], []))
    if not any(_same_code(code, candidate) for candidate in compiled):
        return None
    if len(nodes) > 1:
        # Lambdas on one line. They are listed outermost first, so the last that fits is the one.
        nodes = [node for node in nodes if isinstance(node, ast.Lambda) and _encloses(node.body, code)]
    return nodes[-1] if nodes else None


def _encloses(node: ast.expr, code: CodeType) -> bool:
    return all(
        (node.lineno, node.col_offset) <= (line, column)
        and (end_line, end) <= (node.end_lineno, node.end_col_offset)
        for line, end_line, column, end in code.co_positions()
        if line and end and column is not None
    )


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _same_code(running: CodeType, compiled: CodeType) -> bool:
    if running == compiled or _instructions(running) == _instructions(compiled):
        return True
    # pytest rewrites the asserts of a test module, which leaves nothing to compare with.
    return any("@pytest_ar" in code.co_names for code in _nested_code(running))


def _instructions(code: CodeType) -> list[Any]:
    kept = [step for step in dis.get_instructions(code) if step.opname not in _CALL_PLUMBING]
    return [code.co_varnames] + [
        (step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), _argument(step, kept)) for step in kept
    ]


def _argument(step: dis.Instruction, steps: list[dis.Instruction]) -> Any:
    if step.opcode in dis.hasjrel:
        return sum(other.offset < step.argval for other in steps)
    return (
        _instructions(step.argval) if isinstance(step.argval, CodeType) else (type(step.argval), step.argval)
    )
