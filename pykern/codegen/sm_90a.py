"""Gets Hopper's warpgroup products through NVIDIA's OpenCL driver.

It compiles source for sm_90, which lacks them. But a program's binary is PTX, and it loads PTX for sm_90a.
So they go through the first step as comments. Exported source must build in one step, and never has them.
"""

from __future__ import annotations

import re
from collections.abc import Callable

# Among a device's extensions, this says that the text will be built by `binary`.
EXTENSION = "pykern_sm_90a"
# The first that this was tried on.
OLDEST_DRIVER = 580

# A user's text cannot match, as its quotes are escaped.
_OPENING = 'asm volatile("'
_HIDDEN = "// For sm_90a: "


def is_needed(text: str) -> bool:
    return f"{_OPENING}wgmma." in text


def binary(text: str, compile: Callable[[str], bytes]) -> bytes:
    ptx = compile(text.replace(f"{_OPENING}wgmma.", f"{_OPENING}{_HIDDEN}wgmma.")).decode("latin-1")
    ptx, targets = re.subn(r"^\.target sm_90\b", ".target sm_90a", ptx, flags=re.MULTILINE)
    # Without its products the kernel would still run.
    if not targets or _HIDDEN not in ptx:
        raise ValueError("the driver's binary is not PTX for sm_90 with its comments")
    return ptx.replace(_HIDDEN, "").encode("latin-1")
