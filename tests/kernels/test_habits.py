"""What people who come from Python and NumPy write without thinking."""

import itertools
import math

import numpy as np
import pytest

import pykern as pk

WEIGHTS = np.arange(6).reshape(2, 3)


def test_questions_about_types_and_constant_arrays(device):
    def answers(a):
        return (
            *(a.dtype == "float32", a.dtype != "float32", a.dtype in ("int8", "f4"), a.dtype == float),
            *(a.dtype.itemsize, a.dtype.kind == "f", a.dtype.type(3)),
            *(isinstance(WEIGHTS, np.ndarray), isinstance(WEIGHTS, tuple), WEIGHTS.size, WEIGHTS.ndim),
            math.comb(5, 2),
        )

    @pk.kernel
    def ask(out):
        for at, answer in enumerate(answers(out)):
            out[at] = answer

    out = np.full(12, -1, np.float32)
    ask[1](out)
    assert out.tolist() == list(answers(out))


def test_reversed_ranges(matches_python):
    @pk.kernel
    def backwards(out, starts, stops):
        i = pk.global_id(0)
        for at, step in enumerate((1, 3, -1, -2)):
            for k in reversed(range(starts[i], stops[i], step)):
                out[i, at] = out[i, at] * 3 + k + 1

    bounds = np.array(list(itertools.product((0, 1, 5, 6), repeat=2)), np.uint8)
    matches_python(backwards, bounds[:, 0], bounds[:, 1], columns=4)


def test_integer_functions(matches_python):
    @pk.kernel
    def whole(out, a, b):
        i = pk.global_id(0)
        x, y = a[i], b[i]
        out[i, 0], out[i, 1], out[i, 2] = math.gcd(x, y), math.lcm(x % 1000, y, 2), math.isqrt(abs(x))
        out[i, 3], out[i, 4], out[i, 5] = np.fmax(x, y), np.fmin(x, y), np.fmod(x, y or 1)

    pairs = itertools.product((0, 1, 2, 3, 35, 36, -18, 2**24 + 1, 2**31 - 1), (0, 2, -12, 7))
    matches_python(whole, *np.array(list(pairs), np.int32).T, columns=6)


def test_float_functions(matches_python):
    @pk.kernel
    def real(out, a):
        i = pk.global_id(0)
        x = a[i]
        out[i, 0], out[i, 1] = math.modf(x)
        out[i, 2], out[i, 3] = math.hypot(x, 1, 2), math.dist((x, 1), (2, 5))
        out[i, 4], out[i, 5] = math.isclose(x, 2.3, rel_tol=0.1), math.isclose(x, math.inf)

    matches_python(real, np.float32([0, 2.25, -3.5, math.inf]), columns=6, dtype=np.float32, rtol=1e-6)


def digits(**named):
    number = 0
    for digit in named.values():
        number = 10 * number + digit
    return number


MODES, TENS = {"relu6": 6, "relu1": 1}, {"b": 2, "c": 3}


def test_keywords_keep_their_order(matches_python):
    @pk.kernel
    def ordered(out, a):
        i = pk.global_id(0)
        out[i, 0], out[i, 1] = digits(x=1, y=a[i], z=3), digits(a=a[i], **TENS, d=4)

    matches_python(ordered, np.int32([5, 7]), columns=2)


def test_an_f_string_of_constants_is_a_string(matches_python):
    @pk.kernel
    def named(out, a, top: pk.Const, empty: pk.Const):
        name = f"relu{top}"
        out[0, 0], out[0, 1], out[0, 2], out[0, 3] = MODES[name], name == "relu6", len(name), name in MODES
        out[0, 4], out[0, 5] = bool(f"{empty}"), len(f"{name!r}")

    matches_python(named, np.zeros(1), 6, "", columns=6)


@pytest.mark.parametrize(
    "expression",
    [
        "(n, 1).count(5)",
        "(n, 5).index(5)",
        "f'{n}' == '5'",
        "len(f'{n}')",
        "LIST is LIST",
        "TABLE is not TABLE",
    ],
)
def test_what_python_would_answer_otherwise_is_refused(expression):
    kernel = pk.from_source(f"LIST, TABLE = [1, 2], np.ones(2)\ndef ask(out, n):\n    out[0] = {expression}")
    with pytest.raises(pk.CompileError):
        kernel.source("ir", np.zeros(1), 5)
