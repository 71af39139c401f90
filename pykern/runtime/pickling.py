"""Kernels travel as Python, and are compiled again where they land.

Saved pickles name `_loaded` in this module, so it stays here.
"""

from __future__ import annotations

import functools
import io
import pickle
from typing import Any

from pykern.compiler.from_function import FunctionDefinition
from pykern.interop.pickling import SourcePickler, is_importable

# What version 0.1.0 named inside a kernel's pickle, and where that is now.
_MOVED = {
    ("pykern.runtime.arguments", "Declared"): ("pykern.compiler.definition", "Declared"),
    ("pykern.runtime.pickling", "_code_with_source"): ("pykern.interop.pickling", "code_with_source"),
}


def reduced(kernel: Any, kind: type) -> str | tuple[Any, ...]:
    """By name if it can be imported; else with its function, the values that it uses, and their source.

    `kind` is the class of kernels.
    """
    definition = kernel.definition
    if not isinstance(definition, FunctionDefinition):
        return kind, (definition,)
    if is_importable(kernel, definition.function):
        return definition.function.__qualname__
    stream = io.BytesIO()
    _Pickler(stream, kind).dump(kernel)
    return _loaded, (stream.getvalue(),)


# A worker is sent the same kernel with each task, and should compile it once.
@functools.lru_cache(maxsize=64)
def _loaded(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Pickler(SourcePickler):
    def __init__(self, stream: io.BytesIO, kind: type) -> None:
        super().__init__(stream)
        self._kind = kind

    def reducer_override(self, item: Any) -> Any:
        definition = getattr(item, "definition", None) if isinstance(item, self._kind) else None
        if isinstance(definition, FunctionDefinition) and not is_importable(item, definition.function):
            # Annotations may be text that names globals which the function itself does not use.
            state = {"parameters": definition.parameters}
            return self._kind, (definition.function, definition.group, definition.simd), state
        return super().reducer_override(item)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*_MOVED.get((module, name), (module, name)))
