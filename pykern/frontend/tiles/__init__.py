"""Checks the shapes and types of tiles. `pykern.transforms.tiles` decides where the elements live.

The modules are loaded when a kernel first calls one of their functions.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from pykern.frontend.tracer import FUNCTIONS, Tracer, takes_views
from pykern.frontend.values import Value
from pykern.language import tile


def _first_call(function: Any, tracer: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    from pykern.frontend.tiles import products, rows, shapes, transfers  # noqa: F401 (they replace these handlers)

    return tracer.invoke(FUNCTIONS[function], [*arguments], keywords)


for _function in (getattr(tile, name) for name in tile.__all__):
    if hasattr(_function, "__wrapped__"):  # the others are plain helpers
        FUNCTIONS[_function] = takes_views(partial(_first_call, _function))
