"""Functions that are written at run time, because a launch cannot afford loops over its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from pykern.errors import GENERATED

_compile = lru_cache(maxsize=1024)(compile)


def function(parameters: Iterable[str], lines: Iterable[str], scope: dict[str, Any]) -> Callable[..., Any]:
    body = "".join(f"\n    {line}" for line in lines)
    exec(_compile(f"def launch({', '.join(parameters)}):{body}", GENERATED, "exec"), scope)
    # Taken out of its own scope, it is freed with its last reference rather than by the collector.
    return scope.pop("launch")
