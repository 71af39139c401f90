"""The table of scalar types. All that the compiler knows of one follows from its row."""

from __future__ import annotations

from typing import NamedTuple


class Scalar(NamedTuple):
    # "b" for bool, "i" and "u" for signed and unsigned integers, "f" for floats.
    kind: str
    bits: int
    # A float is a sign, a biased exponent and a mantissa, as in IEEE 754.
    exponent_bits: int = 0
    mantissa_bits: int = 0
    # Without them the highest exponent holds numbers too, all ones is NaN, and so is whatever overflows.
    infinities: bool = True
    # The module that has a dtype of the row's name. It is imported when a host value is first needed.
    host: str = "numpy"


TABLE = {
    "bool": Scalar("b", 8),
    "int8": Scalar("i", 8),
    "int16": Scalar("i", 16),
    "int32": Scalar("i", 32),
    "int64": Scalar("i", 64),
    "uint8": Scalar("u", 8),
    "uint16": Scalar("u", 16),
    "uint32": Scalar("u", 32),
    "uint64": Scalar("u", 64),
    "float16": Scalar("f", 16, exponent_bits=5, mantissa_bits=10),
    "float32": Scalar("f", 32, exponent_bits=8, mantissa_bits=23),
    "float64": Scalar("f", 64, exponent_bits=11, mantissa_bits=52),
    "bfloat16": Scalar("f", 16, exponent_bits=8, mantissa_bits=7, host="ml_dtypes"),
    "float8_e4m3fn": Scalar("f", 8, exponent_bits=4, mantissa_bits=3, infinities=False, host="ml_dtypes"),
    "float8_e5m2": Scalar("f", 8, exponent_bits=5, mantissa_bits=2, host="ml_dtypes"),
}

# Python's own numbers, which no memory holds, and the rows that stand for them until they are fixed.
ABSTRACT = {"int": "int64", "float": "float64"}
