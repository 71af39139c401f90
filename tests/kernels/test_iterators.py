"""A `map` or a generator computes each item when it is read, as in CPython."""

import pytest

import pykern as pk
from tests.kernels.test_views import in_numpy_too

HELPERS = """
def bump(k):
    o[0] += k
    return o[0]
def peek(k):
    return o[0] * k
def drain(values):
    o[0] += 5
    for k, value in enumerate(values):
        a[0, k] = value
        o[0] += 1
"""
TWICE = "def twice(v):\n for _ in v:\n  o[0] += 1\n for _ in v:\n  o[1] += 1\n"
BODIES = {
    "always true": "o[0], o[1] = bool(zip(())), [n, 1] == [2, 1]",
    "a store before the reading": "m = map(peek, (1, n))\no[0] = 7\na[0, 0], a[0, 1] = m",
    "never read": "m = map(bump, (1, 2))\nif n > 5:\n    o[1] = sum(m)",
    "read by a helper": "drain(o[0] * k for k in (1, n, 3))\no[1] = sum(a[0, 0:4])\ndrain(map(peek, (n, 4)))",
    "a later argument": "o[1] = sum((peek(k) for k in (1, 2)), bump(3))",
    "names bound late": "k = n\nm = map(lambda x: x + k, (k, 1))\nk = k * 10\no[0], o[1] = m",
    "names of a helper that has returned": """
def scaled(k):
    return enumerate(x * k for x in (1, 2))
k = n + 1
pairs = scaled(k)
k = k * 10
for at, x in pairs:
    o[at] = x + k""",
    "in step": "for p, q in zip(map(peek, (1, 2, 3)), map(bump, (n, 5))):\n    o[1] = o[1] * 10 + p + q",
    "one item too many": "o[1] = len(list(zip(map(bump, (1, 2, 4)), (n,))))",
    "stopped early": """
o[1] = any(map(bump, (0, n, 10)))
o[2] = all(map(lambda k: o[k] < 0, (1, 99 * n)))
o[3] = 3 in map(bump, (1, 20))
for x in map(bump, (1, 2, 40)):
    if x > n + 2:
        break""",
    "nested": "xs = [bump(x + 1) for x in (peek(k) for k in (1, 2))]\no[1] = sum(map(bump, map(peek, xs)))",
    "a loop": "for x in (peek(k) + k for k in (1, 2, n)):\n    o[0] += x",
    "reduced": "o[1] = functools.reduce(lambda p, q: bump(p + q), map(peek, (1, 2, 3)), n)",
    "over an array that changes": """
def spread(x):
    o[3] += x
    return x
o[4] = sum([spread(x) for x in o[0:4]])
o[5] = sum(map(spread, o[0:4]))
o[6] = functools.reduce(lambda p, q: spread(p + q), o[0:4])""",
    "made in a loop": "for k in range(n):\n    m = map(peek, (k, 2))\n    o[0] += 1\n    o[k + 1] = max(m)",
}


@pytest.mark.parametrize("name", BODIES)
def test_as_in_python(device, name):
    in_numpy_too(device, HELPERS + BODIES[name])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("m = map(peek, (1, 2))\no[0] = sum(m) + sum(m)", "'m' is an iterator"),
        (
            "def pairs(v):\n return zip(v, v)\no[0] = len(list(pairs(map(peek, (1, 2)))))",
            "'v' is an iterator",
        ),
        ("o[0] = len(list(zip(map(peek, (1, 2)), (1, 2, 3), strict=True)))", "differ in length"),
        (TWICE + "twice(reversed(range(n)))", "'v' is an iterator"),
        (TWICE + "twice(reversed(range(3)))", "'v' is an iterator"),
        (TWICE + "twice(zip(o, o))", "'v' is an iterator"),
        ("v = (lambda: reversed(range(3)))()\no[0] = sum(v) + sum(v)", "'v' is an iterator"),
        ("o[0] = reversed((1, 2)) == (2, 1)", "never finds equal"),
        ("o[0] = a.shape == [6, 8]", "never finds equal"),
        ("xs = [n, 1]\no[0] = xs != (2, 1)", "never finds equal"),
        ("o[0] = len(map(peek, (1, 2)))", "has no length"),
        ("t = (map(peek, (1, 2)),)\no[0] = sum(t[0]) + sum(t[0])", "is an iterator"),
        ("for z in (zip((1, 2)),):\n o[0] = len(list(z)) + len(list(z))", "'z' is an iterator"),
    ],
)
def test_refused(body, words):
    with pytest.raises(pk.CompileError, match=words):
        in_numpy_too("interpret", HELPERS + body)
