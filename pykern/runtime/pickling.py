"""Kernels travel as Python, and are compiled again where they land.

Saved pickles name `_loaded` and `_joined` in this module, so they stay here.
"""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from pykern.compiler.definition import Declared
from pykern.compiler.from_function import FunctionDefinition
from pykern.interop.pickling import Either, SourcePickler, code_with_source, is_importable, unwrapped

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
    (pickler := _Pickler(stream, kind)).dump(kernel)
    data = stream.getvalue()
    # What cloudpickle sends together shares its globals, so that a task's change reaches the task's kernel.
    together = (
        _joined,
        (
            kind,
            (definition.function, definition.group, definition.simd, definition.checked),
            definition.parameters,
            pickler.functions(),
            hashlib.sha256(data).digest(),
        ),
    )
    return unwrapped, (Either(plain=(_loaded, (data,)), cloud=together),)


# A worker is sent the same kernel with each task, and should compile it once.
@functools.lru_cache(maxsize=64)
def _loaded(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def _joined(
    kind: type,
    arguments: tuple[Any, ...],
    parameters: list[Declared],
    sources: list[tuple[FunctionType, bytes, str]],
    digest: bytes,
) -> Any:
    """A kernel whose function has travelled among the rest of its task. Copies with one `digest` share their code."""
    for function, code, text in sources:
        function.__code__ = code_with_source(code, text)  # cloudpickle drops the name of its file
    kernel = kind(*arguments)
    kernel.__setstate__({"parameters": parameters})
    kernel.definition.relatives = _relatives(digest)
    return kernel


@functools.lru_cache(maxsize=64)
def _relatives(digest: bytes) -> dict[Hashable, Any]:
    return {}


class _Pickler(SourcePickler):
    def __init__(self, stream: io.BytesIO, kind: type) -> None:
        super().__init__(stream)
        self._kind = kind

    def reducer_override(self, item: Any) -> Any:
        definition = getattr(item, "definition", None) if isinstance(item, self._kind) else None
        if isinstance(definition, FunctionDefinition) and not is_importable(item, definition.function):
            # Annotations may be text that names globals which the function itself does not use.
            state = {"parameters": definition.parameters}
            return (
                self._kind,
                (definition.function, definition.group, definition.simd, definition.checked),
                state,
            )
        return super().reducer_override(item)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*_MOVED.get((module, name), (module, name)))
