"""What machine code needs from Windows, where C's functions are not simply the process's symbols."""

from __future__ import annotations

import ctypes
import struct

# The C runtime exports these under other names, and its headers hide that.
_EXPORTED_AS = {"hypotf": "_hypotf"}

# The C runtime has printf only as an inline function, which does this.
PRINTF = """
declare ptr @__acrt_iob_func(i32)
declare i32 @__stdio_common_vfprintf(i64, ptr, ptr, ptr, ptr)
declare void @llvm.va_start.p0(ptr)
declare void @llvm.va_end.p0(ptr)

define i32 @printf(ptr %pattern, ...) nounwind {
  %list = alloca ptr
  call void @llvm.va_start.p0(ptr %list)
  %values = load ptr, ptr %list
  %stdout = call ptr @__acrt_iob_func(i32 1)
  %count = call i32 @__stdio_common_vfprintf(i64 0, ptr %stdout, ptr %pattern, ptr null, ptr %values)
  call void @llvm.va_end.p0(ptr %list)
  ret i32 %count
}
"""


def address(name: str) -> int | None:
    """Of a function of the C runtime, or of the system's: the stack probe, and `SwitchToThread`.

    A search of the whole process could find an older C runtime's first, with its own heap and streams.
    """
    for library in (ctypes.cdll.ucrtbase, ctypes.cdll.ntdll, ctypes.cdll.kernel32):
        try:
            return ctypes.cast(library[_EXPORTED_AS.get(name, name)], ctypes.c_void_p).value
        except AttributeError:
            continue
    return None


def undefined_symbols(code: bytes) -> set[str]:
    """What a 64-bit ELF object calls. LLVM adds calls of its own, so its IR does not tell."""
    table, size, count = struct.unpack_from("<40xQ10xHH", code)
    # Each section's type, offset, length and linked section.
    sections = [struct.unpack_from("<4xI16xQQI", code, table + size * number) for number in range(count)]
    _, offset, length, link = next(section for section in sections if section[0] == 2)  # SHT_SYMTAB
    symbols = struct.iter_unpack("<I2xH16x", code[offset : offset + length])
    starts = [sections[link][1] + name for name, section in symbols if name and not section]
    return {code[start : code.index(0, start)].decode() for start in starts}
