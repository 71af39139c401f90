"""Pickles functions by value, with the source that a kernel is compiled from."""

from __future__ import annotations

import hashlib
import io
import linecache
import marshal
import operator
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from pykern.frontend.source import remembered_text
from pykern.language import types


def is_importable(item: Any, function: FunctionType) -> bool:
    """Whether another process finds `item` under the name of the `function` that it was made from."""
    found: Any = sys.modules.get(function.__module__)
    # A script, a notebook and a module that was loaded by its path are not there for another process.
    name = getattr(getattr(found, "__spec__", None), "name", None)
    by_value = cloudpickle.list_registry_pickle_by_value()
    if name != function.__module__ or any(f"{name}.".startswith(f"{package}.") for package in by_value):
        return False
    for part in function.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is item and name != "__main__"


class SourcePickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._texts: dict[str, str] = {}
        self._functions: list[FunctionType] = []

    def reducer_override(self, item: Any) -> Any:
        if item is types.Const:  # it is told by its identity
            return getattr, (types, "Const")
        if isinstance(item, CodeType):
            return code_with_source, self._with_source(item)
        reduced = super().reducer_override(item)
        if isinstance(item, FunctionType) and reduced is not NotImplemented:
            self._functions.append(item)
        return reduced

    def functions(self) -> list[tuple[FunctionType, bytes, str]]:
        """Those that were pickled by value, each with the arguments of `code_with_source`."""
        return [(function, *self._with_source(function.__code__)) for function in self._functions]

    def _with_source(self, code: CodeType) -> tuple[bytes, str]:
        text = remembered_text(code) or "".join(linecache.getlines(code.co_filename))
        # Pickle writes one object once, however many functions share the file.
        return marshal.dumps(code), self._texts.setdefault(text, text)


class Either:
    """Pickles as one thing under cloudpickle, and as another under any other pickler. Both are as from `__reduce__`."""

    def __init__(self, plain: tuple[Any, ...], cloud: tuple[Any, ...]) -> None:
        self.plain, self.cloud = plain, cloud

    def __reduce__(self) -> tuple[Any, ...]:
        return self.plain


cloudpickle.Pickler.dispatch_table[Either] = operator.attrgetter("cloud")


def unwrapped(item: Any) -> Any:
    return item


def code_with_source(data: bytes, text: str) -> CodeType:
    code = marshal.loads(data)
    if not text or "".join(linecache.getlines(code.co_filename)) == text:
        return code
    # This process has no such file, or another of that name.
    file = f"<{code.co_filename} {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}>"
    linecache.cache[file] = (len(text), None, io.StringIO(text).readlines(), file)
    return _moved(code, file)


def _moved(code: CodeType, file: str) -> CodeType:
    constants = tuple(_moved(item, file) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)
