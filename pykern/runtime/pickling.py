"""Kernels travel as Python, and are compiled again where they land."""

from __future__ import annotations

import functools
import hashlib
import io
import linecache
import marshal
import pickle
import sys
from types import CodeType
from typing import Any

import cloudpickle

from pykern.frontend.source import remembered_text
from pykern.language import types
from pykern.runtime.kernel import Kernel


def reduced(kernel: Kernel) -> str | tuple[Any, ...]:
    """By name if it can be imported; else with its function, the values that it uses, and their source."""
    if _is_importable(kernel):
        return kernel.function.__qualname__
    stream = io.BytesIO()
    _Pickler(stream).dump(kernel)
    return _loaded, (stream.getvalue(),)


def _is_importable(kernel: Kernel) -> bool:
    if not hasattr(kernel, "function"):
        return False
    found: Any = sys.modules.get(kernel.__module__)
    # A script, a notebook and a module that was loaded by its path are not there for another process.
    name = getattr(getattr(found, "__spec__", None), "name", None)
    by_value = cloudpickle.list_registry_pickle_by_value()
    if name != kernel.__module__ or any(f"{name}.".startswith(f"{package}.") for package in by_value):
        return False
    for part in kernel.function.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is kernel and name != "__main__"


# A worker is sent the same kernel with each task, and should compile it once.
@functools.lru_cache(maxsize=64)
def _loaded(data: bytes) -> Kernel:
    return pickle.loads(data)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._texts: dict[str, str] = {}

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Kernel) and not hasattr(item, "function"):
            return Kernel, (item.definition,)
        if isinstance(item, Kernel) and not _is_importable(item):
            # Annotations may be text that names globals which the function itself does not use.
            return Kernel, (item.function, item.group, item.definition.simd), {"parameters": item.parameters}
        if item is types.Const:  # it is told by its identity
            return getattr, (types, "Const")
        if isinstance(item, CodeType):
            text = remembered_text(item) or "".join(linecache.getlines(item.co_filename))
            # Pickle writes one object once, however many functions share the file.
            return _code_with_source, (marshal.dumps(item), self._texts.setdefault(text, text))
        return super().reducer_override(item)


def _code_with_source(data: bytes, text: str) -> CodeType:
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
