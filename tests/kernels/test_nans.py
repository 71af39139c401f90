"""NaN and the zeros' signs in comparisons that a driver's compiler may fold."""

import math
from dataclasses import replace

import numpy as np
import pytest

import pykern as pk
from pykern.codegen import reference

# Each sets y from x.
ONLY_NAN_FAILS = [
    "y = max(abs(x), 1.0) >= 0",
    "y = min(max(x, 0.0), 1.0) < 2",
    "y = (1.0 if x < 1 else x) > 0",
    "y = (-x if x < 0 else x) >= 0",
    "y = (x - 1) * (x - 1) / 3 + 2 > 1",
    "y = pk.floor(abs(x)) >= -abs(x)",
    "y = pk.fma(x, x, 1.0) > 0",
    "y = x <= math.inf",
    "y = max(-1.0, abs(x)) + 1",
    "y = 0.0\n    for k in range(len(values)):\n        y += x * x\n    y = y >= 0",
    "if x < 1:\n        x = 1.0\n    y = x > 0",
]
ZEROS = [
    "y = min(0.0, x)",
    "y = max(-0.0, x)",
    "y = x if x < 0 else 0.0",
    "y = 0.0\n    if 0 > x:\n        y = x",
    "y = 0.0\n    for k in range(2):\n        y = min(y, x)",
]
EVERYDAY = [
    "y = x > 0",
    "y = max(x, 0.0) + max(0.0, x) + min(x, 6.0)",
    "y = abs(x) < 1e-3",
    "y = x * x + values[0] * values[0] <= 4",
    "y = 0.1 * x if x < 0 else x",
    "y = math.isfinite(x)",
    "y = 0.0\n    while y * y <= 4:\n        y = y * y + x + 3",
    "y = -math.inf\n    for v in values:\n        y = max(y, v)",
    "y = 0.0\n    while y < 4:\n        y += abs(x) + 1",
]
VALUES = np.array([np.nan, -0.0, 0.0, 1.5, -2], np.float32)


def kernel_of(body):
    return pk.from_source(
        f"def run(out, values):\n    i = pk.global_id(0)\n    x = values[i]\n    {body}\n    out[i] = y"
    )


def check(body, device):
    kernel_of(body)[len(VALUES)](out := np.zeros_like(VALUES), VALUES, device=device)
    expected = []
    for x in VALUES:
        names = {"x": x, "values": VALUES, "math": math}
        exec(f"if True:\n    {body}", {"pk": Plain}, names)
        expected.append(float(names["y"]))
    assert list(map(repr, out.tolist())) == list(map(repr, expected))


class Plain:
    floor = np.floor
    fma = staticmethod(lambda left, right, addend: left * right + addend)


@pytest.mark.parametrize("body", ONLY_NAN_FAILS + ZEROS)
def test_pythons_result(device, body):
    check(body, device)


@pytest.mark.parametrize("body", ONLY_NAN_FAILS + ZEROS)
def test_nvidia_is_made_to_look_at_the_bits(body, monkeypatch):
    assert "2147483647u" in kernel_of(body).source("cuda", VALUES.copy(), VALUES)
    plain = reference.target
    monkeypatch.setattr(reference, "target", lambda device: replace(plain(device), forgets_nan=True))
    check(body, "interpret")


@pytest.mark.parametrize("body", EVERYDAY)
def test_everyday_comparisons_pay_nothing(body):
    assert "2147483647u" not in kernel_of(body).source("cuda", VALUES.copy(), VALUES)
