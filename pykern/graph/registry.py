"""Ops that users supply by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pykern.errors import ModelError

REGISTERED: dict[str, Callable[..., Any]] = {}


def register_op(name: str, function: Callable[..., Any] | None) -> None:
    """Supplies the custom op `name`, or overrides the builtin of that name, for models loaded from now on.

    `function(*inputs, **options)` is given graph values, and NumPy arrays for constants. It calls `pk.ops`
    and launches kernels as it would on tensors, and returns a value or several. None removes the op.
    """
    if not isinstance(name, str) or not (function is None or callable(function)):
        raise ModelError(f"register_op takes a name and a function, not {name!r} and {function!r}")
    if function is None:
        REGISTERED.pop(name, None)
    else:
        REGISTERED[name] = function


REMEDY = "Supply an op with pk.register_op(name, function) before loading."
