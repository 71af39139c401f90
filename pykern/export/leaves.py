"""How a manifest shows compound arguments: as their leaves, each a plain argument under a C name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pykern.ir.forms import Arrangement, Form


def identifiers(paths: Sequence[str]) -> list[str]:
    """ "bodies.mass" becomes `bodies_mass`, and "terms[0]" `terms_0`. A parameter's own name stays."""
    taken, names = set(paths), []
    for path in paths:
        name = path if path.isidentifier() else re.sub(r"\W+", "_", path).rstrip("_")
        while not path.isidentifier() and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def describe_leaves(manifest: dict[str, Any], arrangement: Arrangement) -> None:
    """Adds where each leaf comes from, and what the code assumes about the shapes of fields and complex arrays."""
    arguments = manifest["arguments"]
    for argument, path in zip(arguments, arrangement.names):
        argument |= {} if argument["name"] == path else {"path": path}
    named = {argument["name"]: argument for argument in arguments}
    leaves = (named[argument.get("of", argument["name"])] for argument in arguments)
    for form in arrangement.forms:
        manifest["requires"] += _requirements(form, leaves)


def _requirements(form: Form, leaves: Iterator[dict[str, Any]]) -> Iterator[str]:
    if form.kind == "leaf":
        next(leaves)
    elif form.kind not in ("records", "pairs"):
        for part in form.parts:
            yield from _requirements(part, leaves)
    else:
        fields = [(next(leaves), axes) for axes in _fixed_axes(form)]
        first = fields[0][0]["name"]
        for field, axes in fields:
            shape, rank = f"args.{field['name']}.shape", field["rank"] - len(axes)
            if field["name"] != first:
                yield from (f"{shape}[{axis}] == args.{first}.shape[{axis}]" for axis in range(rank))
            yield from (f"{shape}[{axis}] == {size}" for axis, size in enumerate(axes, rank))


def _fixed_axes(form: Form) -> list[tuple[int, ...]]:
    """For each leaf, its last axes: those of subarrays, and that of a complex number's parts."""
    if form.kind == "records":
        return [(*form.axes, *axes) for part in form.parts for axes in _fixed_axes(part)]
    return {"leaf": [form.axes], "pairs": [(*form.axes, 2)]}.get(form.kind, [])
