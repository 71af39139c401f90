"""Warm and bound launches on compound arguments, which hand their leaves to a launch of plain ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pykern.compiler.arguments import ArrayArgument, is_dataclass
from pykern.compiler.definition import Definition
from pykern.compiler.flattening import Flattening
from pykern.errors import entry_point
from pykern.language.types import Const
from pykern.runtime import foreign, generated


def forwarder(
    flattening: Flattening, count: int, launch: Callable[..., None], options: tuple[Any, ...]
) -> Callable[..., bool]:
    """A replay, as `Launch.replayer` gives, for `count` arguments. It declines those of another form.

    `launch` is the binder of the leaves, and `options` are the grid, the group, the precision and the device.
    """
    scope = dict(zip(("grid", "group", "precision", "device"), options)) | {"binder": launch}
    lines = []
    for at, (value, kind, owner, read) in enumerate(flattening.pieces):
        if owner is not None:
            scope[f"read{at}"] = read
            lines.append(f"a{at} = read{at}(a{owner})")
        if kind is Const:
            continue
        scope[f"type{at}"] = type(value)
        differences = [f"type(a{at}) is not type{at}"]
        if isinstance(value, tuple):
            differences.append(f"len(a{at}) != {len(value)}")
        elif is_dataclass(value) and hasattr(value, "__dict__"):
            scope[f"names{at}"] = set(vars(value))
            differences.append(f"a{at}.__dict__.keys() != names{at}")
        elif isinstance(value, ArrayArgument | np.void) or hasattr(type(value), "__dlpack__"):
            scope[f"dtype{at}"] = getattr(value, "dtype", None)
            differences += [f"a{at}.dtype != dtype{at}"] * hasattr(value, "dtype")
        lines.append(f"if {' or '.join(differences)}: return False")
    leaves = "".join(f"a{at}, " for at in flattening.leaves)
    lines = [
        "try:",
        *(f"    {line}" for line in lines),
        # The first launch that follows says what is wrong.
        "except (AttributeError, RuntimeError): return False",
        f"binder(grid, {leaves}group=group, precision=precision, device=device)",
        "return True",
    ]
    return generated.function([*(f"a{at}" for at in range(count)), "verify=True"], lines, scope)


def bound(
    definition: Definition, values: Sequence[Any], bind: Callable[..., Callable[[], None]]
) -> Callable[[], None]:
    """What `bind(definition, values=)` gives for the leaves. It binds again once a dataclass's field is assigned."""

    def watched() -> tuple[list[Any], Callable[[], None]]:
        flattening = definition.flattening(values)
        pieces = flattening.pieces
        fields = [
            (piece.read, owner, piece.value)
            for piece in pieces
            if piece.owner is not None and _can_change(owner := pieces[piece.owner].value)
        ]
        launch = bind(flattening.definition, values=flattening.values)
        # The view of a complex tensor's parts stays where it is when the tensor moves.
        owners = [pieces[at].owner for at in flattening.leaves]
        wholes = [None if owner is None else pieces[owner].value for owner in owners]
        return fields, foreign.guarded(flattening.definition.parameters, wholes, launch)

    ready = watched()

    def launch() -> None:
        nonlocal ready
        if any(read(owner) is not value for read, owner, value in ready[0]):
            ready = entry_point(watched)()
        ready[1]()

    return launch if ready[0] else ready[1]


def _can_change(value: Any) -> bool:
    return is_dataclass(value) and not value.__dataclass_params__.frozen
