"""Turns the user's names into identifiers that no target owns."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

# One list serves every dialect, so that a kernel reads the same in each.
_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch class compl concept const
    const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default defined delete do
    dynamic_cast else enum errno explicit export extern false final for friend goto if import inline linux main
    module mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq override private protected
    public register reinterpret_cast requires restrict return signed sizeof static static_assert static_cast std
    struct switch template this thread_local throw true try typedef typeid typename typeof union unix unsigned using
    virtual void volatile while xor xor_eq i386

    access addrspace_cast args array as_type barrier bfloat blockDim blockIdx complex constant coord device fast
    fragment generic global gridDim imaginary kernel local matrix mem_fence mem_flags metal object_data pipe precise
    printf quad ray_data read_only read_write sampler shared stage_in thread threadIdx threadgroup uniform vec
    vec_step vertex warpSize write_only

    abs acos acosh all any asin asinh atan atan2 atanh cbrt ceil clamp copysign cos cosh dot erf erfc exp exp2 expm1
    fabs floor fma fmax fmin fmod hypot isinf isnan log log10 log1p log2 max min pow rint rsqrt select sin sinh sqrt
    tan tanh trunc
    """.split()  # noqa: SIM905
)
_OWNED = re.compile(
    r"""
    (packed_|make_|atomic_)?(bool|u?char|u?short|u?int|u?long|half|float|double|quad|bfloat)(\d+(x\d+)?)?
    | [A-Z][A-Z0-9_]*[A-Z0-9]  # the targets' macros
    | (as|atom|atomic|pk|cl|clk|cles|convert|get|memory_order|simd|simdgroup|sub_group|threadgroup|work_group)_\w*[^_]
    | (read_image|write_image|vload|vstore|texture\d|depth\d)\w*[^_]
    | \w*_t
    """,
    re.VERBOSE,
)


@lru_cache(4096)
def _ascii(name: str) -> str:
    spelled = "".join(
        letter if letter.isascii() else unicodedata.name(letter, "x").split()[-1].lower() for letter in name
    )
    # Leading and doubled underscores belong to the implementation in C and C++.
    spelled = re.sub(r"[\W_]+", "_", spelled).strip("_")[:80] or "unnamed"
    return f"v{spelled}" if spelled[0].isdigit() else spelled


@lru_cache(4096)
def _numbered(base: str, number: int) -> str:
    name = base if number == 1 else f"{base}_{number}"
    return f"{name}_" if name in _RESERVED or _OWNED.fullmatch(name) else name


class Namer:
    """Hands out identifiers that are unique among those in scope."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._scopes: list[list[tuple[str, str, int]]] = [[]]
        self._next: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        base = _ascii(wanted)
        number = first = self._next.get(base, 1)
        while True:
            name = _numbered(base, number)
            number += 1
            if name not in self._taken:
                break
        self._taken.add(name)
        self._next[base] = number
        self._scopes[-1].append((name, base, first))
        return name

    def open(self) -> None:
        self._scopes.append([])

    def close(self) -> None:
        for name, base, number in reversed(self._scopes.pop()):
            self._taken.remove(name)
            self._next[base] = number
