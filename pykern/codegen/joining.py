"""Several kernels' OpenCL C as one program."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pykern.codegen import Emitted


def can_join(source: Emitted) -> bool:
    """A table may have any name, and a program's tables share the constant memory."""
    return not re.search(r"^__constant (?!sampler_t)", source.text, re.MULTILINE)


def joined(sources: Sequence[Emitted]) -> tuple[str, list[str]]:
    """The text, and each kernel's entry point in it.

    Macros keep apart what each defines outside its kernel. No emitted name has a double underscore.
    """
    if len(sources) == 1:
        return sources[0].text, [sources[0].entry_point]
    lines = []
    for number, (entry_point, text) in enumerate(sources):
        names = sorted({entry_point, *re.findall(r"\bpk_\w+", text)})
        lines += [f"#define {name} {name}__{number}" for name in names]
        lines += [text, *(f"#undef {name}" for name in names)]
    return "\n".join([*lines, ""]), [
        f"{source.entry_point}__{number}" for number, source in enumerate(sources)
    ]
