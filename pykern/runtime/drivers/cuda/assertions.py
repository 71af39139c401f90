"""A fault record that makes the kernel fail a device-side assertion, which is how PyTorch's own index errors end.

The 15th word of the record says where the message is to be written. Each site has four words after the record:
where its message and its file's name start, its line, and where the kernel's name starts.
"""

from __future__ import annotations

import re
import struct

from pykern.errors import Span
from pykern.ir.faults import RECORD_BYTES
from pykern.ir.interface import Interface
from pykern.runtime.faults import Checks

_UNSIGNED = 8
# With its sign, no 64-bit number takes more.
_DIGITS = 20


def assertion_record(interface: Interface) -> bytes:
    checks, rows, texts, longest = Checks.of(interface), [], bytearray(), 0
    start = RECORD_BYTES + 16 * len(interface.sites)

    def placed(text: bytes) -> int:
        texts.extend(text + b"\0")
        return start + len(texts) - len(text) - 1

    name = placed(interface.name.encode())
    for site in interface.sites:
        # A byte below 16 stands for the value at that position in the record.
        details = [chr(at + _UNSIGNED * (type == "uint64")) for at, type in enumerate(site.details, 1)]
        plain = site._replace(message=re.sub("[\0-\17]", " ", site.message))
        message = checks.message(plain, details, "\3\4\5\6").encode(errors="replace")
        span = site.span or Span("", 0, 0)
        rows += [placed(message), placed(span.file.encode(errors="replace")), span.line, name]
        longest = max(longest, len(message) + _DIGITS * sum(byte < 16 for byte in message))
    head = struct.pack(f"=56x2I{len(rows)}I", start + len(texts), 0, *rows)
    return head + texts + bytes(longest + 1)
