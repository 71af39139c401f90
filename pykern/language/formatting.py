"""Python's formatting of numbers, written in the language itself, as C's `printf` has no equal of it.

Each function that writes takes the line's bytes and the position to write at, and returns the next position.
A number's digits are row 0 of `digits`, least significant first.
"""

from __future__ import annotations

from typing import Any

from pykern.ir.types import float32, float64, int32, uint8, uint32, uint64
from pykern.language.intrinsics import private_array, unroll
from pykern.language.maths import bitcast

_ZERO, _POINT, _PLUS, _MINUS, _PERCENT = b"0.+-%"
_FALSE, _TRUE, _INFINITY, _NAN = (tuple(word) for word in (b"False", b"True", b"inf", b"nan"))
_LETTER_A, _LETTER_E, _CASE = ord("a"), ord("e"), ord("a") - ord("A")


def line_of(values: Any, formats: Any, texts: Any, longest: int, room: int) -> Any:
    """The bytes of each value and the text after it, and their count. `room` holds any value's digits."""
    line, digits = private_array(longest + 1, uint8), private_array((3, room), uint8)
    at = 0
    for value, form, text in zip(values, formats, texts):
        if form.kind == "?":
            at = _text(line, at, _TRUE) if value else _text(line, at, _FALSE)
        elif form.base:
            at = _integer(line, at, digits, value, form)
        else:
            at = _float(line, at, digits, value, form)
        at = _text(line, at, text)
    line[at] = 0
    return line, at


def _text(line: Any, at: Any, text: Any, shift: int = 0) -> Any:
    for offset, byte in enumerate(text):
        line[at + offset] = byte - shift
    return at + len(text)


def _repeat(line: Any, at: Any, text: Any, count: Any) -> Any:
    for _ in range(count):
        at = _text(line, at, text)
    return at


def _magnitude(value: Any) -> Any:
    bits = uint64(value) if value.dtype.itemsize == 8 else uint32(value)
    return 0 - bits if value < 0 else bits


def _set(row: Any, whole: Any, base: int) -> Any:
    count = 0
    while whole != 0:
        row[count] = uint8(whole % base)
        whole //= base
        count += 1
    return count


def _digit(digits: Any, row: int, count: Any, position: Any) -> Any:
    return int32(digits[row, position]) if 0 <= position < count else 0


def _start(line: Any, at: Any, is_negative: Any, length: Any, form: Any) -> Any:
    """Writes what comes before `length` characters. Also returns how much padding must follow them."""
    padding = max(form.width - length - len(form.prefix) - (1 if is_negative else len(form.plus)), 0)
    after = padding if form.align == "<" else (padding + 1) // 2 if form.align == "^" else 0
    if form.width and form.align != "=":
        at = _repeat(line, at, form.fill, padding - after)
    at = _text(line, at, (_MINUS,)) if is_negative else _text(line, at, form.plus)
    at = _text(line, at, form.prefix)
    if form.width and form.align == "=":
        at = _repeat(line, at, form.fill, padding)
    return at, after if form.width else 0


def _whole_part(
    line: Any, at: Any, digits: Any, count: Any, units: Any, is_negative: Any, rest: Any, form: Any
) -> Any:
    """`_start`, and the digits from `units` up, where `rest` characters are to follow."""
    length, separators = max(count - units, 1) if count > 0 else 1, len(form.separator)
    if separators and form.align == "=" and form.fill == (_ZERO,):
        room = form.width - rest - len(form.prefix) - (1 if is_negative else len(form.plus))
        length = max(length, room - (room - 1) // (form.group + 1))
    at, after = _start(line, at, is_negative, length + (length - 1) // form.group * separators + rest, form)
    for place in range(length - 1, -1, -1):
        digit = _digit(digits, 0, count, units + place)
        line[at] = uint8(digit + (_ZERO if digit < 10 else _LETTER_A - 10 - _CASE * form.is_upper))
        at += 1
        if separators and place > 0 and place % form.group == 0:
            at = _text(line, at, form.separator)
    return at, after


def _integer(line: Any, at: Any, digits: Any, value: Any, form: Any) -> Any:
    count = _set(digits[0], _magnitude(value), form.base)
    at, after = _whole_part(line, at, digits, count, 0, value < 0, 0, form)
    return _repeat(line, at, form.fill, after)


def _taken_apart(value: Any) -> Any:
    """Its sign, whether it is finite, and its magnitude as a mantissa and a power of two.

    Last comes whether the next float down is half as far as the next one up.
    """
    if value.dtype.kind != "f":
        return value < 0, True, _magnitude(value), 0, False
    is_wide = value.dtype == float64
    bits = bitcast(value, uint64) if is_wide else bitcast(float32(value), uint32)
    places, top, least = (52, 2047, -1074) if value.dtype == float64 else (23, 255, -149)
    exponent, mantissa = int32(bits >> places) & top, bits & (1 << places) - 1
    is_negative, is_finite = bits >> (63 if is_wide else 31) != 0, exponent != top
    if is_finite and exponent > 0:
        mantissa |= 1 << places
    power = max(exponent, 1) - 1 + least
    if value.dtype.itemsize == 2 and is_finite:
        shift = max(13, -24 - power)
        mantissa, power = (mantissa >> shift - 1) + 1 >> 1, power + shift
    if value.dtype.itemsize == 2:
        places, least = 10, -24
    return is_negative, is_finite, mantissa, power, mantissa == 1 << places and power > least


def _expand(row: Any, mantissa: Any, power: Any) -> Any:
    """Sets the exact digits of `mantissa * 2**power`, of which `-power` follow the point. Returns their count."""
    count, remaining = _set(row, mantissa, 10), abs(power)
    while remaining > 0:
        factor, steps = 1, min(remaining, 10)
        for _ in range(steps):
            factor *= 2 if power > 0 else 5
        remaining -= steps
        carry, position = 0, 0
        while position < count or carry > 0:
            carry += int32(row[position]) * factor if position < count else 0
            row[position] = uint8(carry % 10)
            carry //= 10
            position += 1
        count = position
    return count


def _lowest(digits: Any, row: int, count: Any) -> Any:
    """The position of the last digit that is not 0."""
    position = 0
    while position < count and digits[row, position] == 0:
        position += 1
    return position


def _is_nearer_above(digits: Any, count: Any, last: Any) -> Any:
    """Whether the number rounds up, if the digit at `last` is the last that is kept. A tie goes to the even."""
    following = _digit(digits, 0, count, last - 1)
    breaks_tie = _lowest(digits, 0, count) < last - 1 or _digit(digits, 0, count, last) % 2 == 1
    return following > 5 or (following == 5 and breaks_tie)


def _cut(digits: Any, count: Any, last: Any, rises: Any) -> Any:
    """Clears the digits below `last`, and adds 1 there if it `rises`. Returns the new count."""
    for position in range(min(last, count)):
        digits[0, position] = 0
    if not rises:
        return count if last < count else 0
    while last < count and digits[0, last] == 9:
        digits[0, last] = 0
        last += 1
    digits[0, last] = uint8(_digit(digits, 0, count, last) + 1)
    return max(count, last + 1)


def _shortest(digits: Any, mantissa: Any, power: Any, is_lopsided: Any) -> Any:
    """Sets the fewest digits that read back as this float, in units of `2**(power - 2)`. Returns their count."""
    if mantissa == 0:
        return 0
    # Rows 1 and 2 are halfway to its neighbours, and belong to it if it is even.
    counts, is_even = private_array(3, int32), mantissa % 2 == 0
    for row in range(3):
        quarters = 4 * mantissa
        quarters = (
            quarters
            if row == 0
            else quarters + 2
            if row == 2
            else quarters - 1
            if is_lopsided
            else quarters - 2
        )
        counts[row] = _expand(digits[row], quarters, power - 2)
    count, low_end, high_end = counts[0], _lowest(digits, 1, counts[1]), _lowest(digits, 2, counts[2])
    last, above_low, below_high = counts[2], 0, 0
    may_fall = may_rise = False
    while not (may_fall or may_rise):
        last -= 1
        own = _digit(digits, 0, count, last)
        above_low = 10 * above_low + own - _digit(digits, 1, counts[1], last)
        below_high = 10 * below_high + _digit(digits, 2, counts[2], last) - own
        may_fall = above_low > 0 or (is_even and low_end >= last)
        may_rise = below_high > 1 or (below_high == 1 and (is_even or high_end < last))
    return _cut(digits, count, last, may_rise and (not may_fall or _is_nearer_above(digits, count, last)))


def _float(line: Any, at: Any, digits: Any, value: Any, form: Any) -> Any:
    is_percent = form.kind == "%"
    if value.dtype.itemsize == 8:  # as Python does, which rounds
        value = float64(value) * (100 if is_percent else 1)
    is_negative, is_finite, mantissa, power, is_lopsided = _taken_apart(value)
    if is_finite:
        if form.kind == "r":
            count, units = _shortest(digits, mantissa, power, is_lopsided), max(2 - power, 0)
        else:
            count = _expand(digits[0], mantissa, power)
            units = max(-power, 0) - 2 * (is_percent and value.dtype.itemsize < 8)
            last = (units if form.kind in "f%" else count - (form.kind == "e")) - form.precision
            count = _cut(digits, count, last, _is_nearer_above(digits, count, last))
        is_negative = is_negative and (count > 0 or not form.drops_sign_of_zero)
        at, after = _decimal(line, at, digits, count, units, is_negative, form)
    else:
        at, after = _start(line, at, is_negative and mantissa == 0, 3 + is_percent, form)
        at = _text(line, at, _INFINITY if mantissa == 0 else _NAN, _CASE * form.is_upper)
    return _repeat(line, _text(line, at, (_PERCENT,) * is_percent), form.fill, after)


def _decimal(line: Any, at: Any, digits: Any, count: Any, units: Any, is_negative: Any, form: Any) -> Any:
    exponent = count - 1 - units if count > 0 else 0
    is_scientific, decimals = form.kind == "e", form.precision
    if form.kind in "rg":
        is_scientific = not -4 <= exponent < (16 if form.kind == "r" else form.precision - form.keeps_point)
    if is_scientific:
        units += exponent
    if form.kind in "rg":
        decimals = max(units - _lowest(digits, 0, count), 0) if count > 0 else 0
        if form.kind == "g" and form.is_alternate:
            decimals = form.precision - 1 - (0 if is_scientific else exponent)
        if form.keeps_point and not is_scientific:
            decimals = max(decimals, 1)
    has_point, size = decimals > 0 or form.is_alternate, abs(exponent)
    rest = decimals + has_point + (form.kind == "%") + (4 + (size > 99) if is_scientific else 0)
    at, after = _whole_part(line, at, digits, count, units, is_negative, rest, form)
    if has_point:
        at = _text(line, at, (_POINT,))
    for place in range(decimals):
        at = _text(line, at, (uint8(_ZERO + _digit(digits, 0, count, units - 1 - place)),))
    if is_scientific:
        at = _text(line, at, (_LETTER_E - _CASE * form.is_upper, _MINUS if exponent < 0 else _PLUS))
        for unit in unroll((100, 10, 1)):
            if unit < 100 or size > 99:
                at = _text(line, at, (_ZERO + size // unit % 10,))
    return at, after
