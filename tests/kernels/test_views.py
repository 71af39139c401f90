"""Rows, columns and slices are views, as in NumPy."""

import itertools
import textwrap

import numpy as np
import pytest

import pykern as pk


def in_numpy_too(device, body, *arguments):
    """Runs `body` on a 6x8 array `a` and a vector `o`, as a kernel of one item and as plain Python."""
    text = "import functools\ndef subject(a, o, n):\n" + textwrap.indent(textwrap.dedent(body), " ")
    ours, theirs = (
        [np.arange(48, dtype=np.int32).reshape(6, 8), np.arange(8, dtype=np.int32) * 3] for _ in "ab"
    )
    pk.from_source(text)[1](*ours, 2, device=device)
    exec(text, scope := {})
    scope["subject"](*theirs, 2)
    for found, expected in zip(ours, theirs):
        np.testing.assert_array_equal(found, expected)


BODIES = {
    "changed in place": "v = o[0:4]\nv += 1\nw = a[n, n : n + 2]\nw *= w\nu = o[4:8]\nu[n] = 7\nu[-1] -= 5",
    "changed by a helper": """
        def bump(v):
            v += 1
        def poke(v):
            v[1] = -1
        bump(o[n : n + 4])
        poke(a[1, :4])
        bump(a[:, n])
        bump(a[4])""",
    "read after a store": "v = o[0:4]\no[1] = 50\na[0, 0:4] = v * 2\na[1, 0] = v[1] + sum(v) + len(v)",
    "a swap that is none": "o[0:4], o[4:8] = o[4:8], o[0:4]",
    "stored to in a loop": "v = o[0:2]\nfor k in range(n + 1):\n a[k, 0:2] = v\n o[0] += 1",
    "carried round a loop": "v = o[0:2]\nfor k in range(n + 1):\n o[k] += 9\n a[k, 0:2] = v\n v = o[k + 1 : k + 3]",
    "summed into": "total = o[4:8]\nfor k in range(len(a)):\n total += a[k, 0:4]",
    "one of two": "v = o[0:4] if n > 1 else o[4:8]\nv -= 1",
    "iterated": "for x in o[0:4]:\n o[2] += x\nfor k, x in enumerate(o[4:8]):\n o[7] += x * k",
    "a part of a short one": "v = o[4:8]\nw = v[1:3]\nw += 100\nv[:1] = 5\nv[::-3][0] = v.shape[0]",
    "overlapping": "o[1:5] = o[0:4]\na[0, 1:5] += a[0, 0:4]",
    "empty": "o[0] = len(o[-2:0]) + len(o[5:n]) + len(a[9:]) + 1\no[-4:0] = 9",
    "columns": """
        column = a[:, n]
        for k, x in enumerate(column):
            o[k] = x
        column[-1] = column.size
        a[1:, -1][::2][n] = 77""",
    "blocks": """
        block = a[1:-1, n::3]
        o[0], o[1] = block.shape
        o[2] = block[-1, 1] + block[n][0] + block.ndim + block.size
        block[1:][::-1, 0][0] = -5
        row = a[3, n:]
        row[1:5] = row[n : n + 4] + 1""",
    "filled": "a[1] = n\na[2:4, ::-3] = a[2, 7] + 1\na[:, 0] += o[1]\no[n:] *= 2\nrow = a[5]\nrow[:] = 0",
    "shrinking": "rest = o[:]\nwhile len(rest) > 1:\n rest[1] += rest[0]\n rest = rest[1:]",
    "a view or a vector": """
        v = o[0:4]
        v += 1
        a[0, 0:4] = v if n > 1 else 0
        a[1, 0:4] = v * 2 if n > 1 else v
        a[2, 0:4] = v if n > 2 else a[5, 0:4]
        if n > 2:
            v = v * 2
        a[3, 0:4] = v""",
    "halves of a short one": "v = o[0:4]\no[3] = 50\na[0, 0:2] = v[:2] + v[2:]\na[1, 0:2] = v[-2:] * v[:-2]",
    "measured at the end": """
        for k in range(-10, 10):
            v = o[k : k + 4]
            a[0, 0] = a[0, 0] * 2 + len(v) + v.shape[0] + o[n:][k : k + 2].size + len(v[-2:]) + len(v[:2])
            for x in v:
                a[1, 1] += x
            if len(v):
                a[2, 2] += v[0] + v[-1] * k
                v[-1] += 1""",
    "only measured": "o[0] = len(o[n + 4 : n + 8]) + 10 * len(a[0, -n : 4 - n])",
    "a length that is a constant": """
        v = o[n : n + 4]
        a[0, 0], a[0, 1] = [v[k] for k in range(len(v))][-1], sum(p * q for p, q in zip(v, v))""",
    "of two lengths": """
        v = o[0:4] if n > 2 else o[5:7]
        w = o[n : n + 4]
        while len(w) > 1:
            w[1] += w[0] + len(v)
            w = w[1:]""",
    "a list that was looped over": """
        xs = [n]
        for j in (0, 1):
            xs += [j]
            for x in xs:
                o[j] += x
            for k, x in enumerate(xs):
                a[j, k] = x""",
    "an iterator read once on each path": """
        def either(v):
            if n > 2:
                return sum(v)
            return max(v)
        def spread(v):
            v = tuple(v)
            return max(v) - min(v)
        o[0], o[1] = either(k for k in (1, n)), spread(k for k in (7, n))
        z = zip((1, 2), (3, n))
        o[2] = sum(p * q for p, q in z) if n else sum(p + q for p, q in z)
        z = enumerate((n, 5))
        z = list(z)
        o[3] = z[0][1] + z[1][1]""",
    "lists of one name": """
        ys = [n]
        for k in (1, 2):
            ys += [k * n]
        ys *= 2
        zs = ys
        pairs = zip(zs, zs[1:])
        o[0] = sum(x * y for x, y in pairs) + len(ys)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_as_in_numpy(device, name):
    in_numpy_too(device, BODIES[name])


def test_every_slice(device):
    @pk.kernel
    def read(a, bounds, out):
        i = pk.global_id(0)
        low, high, step = bounds[i, 0], bounds[i, 1], bounds[i, 2]
        for at, view in enumerate(
            (a[low:high:step], a[low:high], a[low::step], a[:high:-2], a[::-1][low:high:3])
        ):
            out[i, at, 0] = len(view)
            for k, value in enumerate(view):
                out[i, at, k + 1] = value

    ends = (-(2**31), -7, -5, -2, -1, 0, 1, 4, 5, 9, 2**31 - 1)
    a, bounds = np.arange(1, 6, dtype=np.int32), [*itertools.product(ends, ends, (-7, -2, -1, 1, 3))]
    out = np.zeros((len(bounds), 5, 6), np.int32)
    read[len(bounds)](a, np.int32(bounds), out)
    for found, (low, high, step) in zip(out.tolist(), bounds):
        views = a[low:high:step], a[low:high], a[low::step], a[:high:-2], a[::-1][low:high:3]
        assert found == [[len(view), *view, *[0] * (5 - len(view))] for view in views]


def test_views_of_scratch_with_atomics_and_tiles(device):
    @pk.kernel(group=8)
    def subject(a, out):
        i, shared, own = pk.local_id(0), pk.local_array((8, 3), pk.int32), pk.private_array(5, pk.int32)
        own[1::2] = i
        shared[:, 1][i] = sum(own[-3:])
        pk.barrier()
        pk.atomic_add(out[0, 2:6], i % 4, shared[::-1, 1][i])
        at = pk.tile.arange(0, 8)
        pk.tile.store(out[1, ::-1], at, pk.tile.load(a[1:, -1], at))

    a, out = np.arange(27, dtype=np.int32).reshape(9, 3), np.zeros((2, 8), np.int32)
    subject[8](a, out)
    assert out.tolist() == [[0, 0, 10, 8, 6, 4, 0, 0], a[:0:-1, -1].tolist()]


def test_a_vector_made_from_a_slice_is_a_copy(device):
    @pk.kernel
    def subject(a):
        first, second = pk.float4(a[0:4]), a[4:8]
        second.x = 0
        first += 1
        a[0:4], a[4:8] = second * 1, first
        a[8:12] = first

    subject[1](a := np.arange(12, dtype=np.float32))
    assert a.tolist() == [0, 5, 6, 7, 1, 2, 3, 4, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("xs = [1]\nys = xs\nxs += [n]\no[0] = len(ys)", "may be a list that has another name"),
        ("xs = [1]\nys = xs\nys *= 2\no[0] = len(xs)", "may be a list that has another name"),
        ("def grow(v):\n v += (1,)\nxs = [n]\ngrow(xs)\no[0] = len(xs)", "may be a list"),
        (
            "xs = [1]\nfor k in (1, 2):\n xs += [k]\n if k == 1:\n  ys = (xs,)\no[0] = len(ys[0])",
            "may be a list",
        ),
        ("z = zip((1, 2), (3, 4))\no[0] = len(tuple(z)) + len(tuple(z))", "'z' is an iterator"),
        ("z = reversed(range(3))\nfor k in range(n):\n for j in z:\n  o[j] += 1", "'z' is an iterator"),
        ("def mean(v):\n return sum(v) / len(list(v))\no[0] = mean(k for k in (1, n))", "'v' is an iterator"),
        ("xs = [1]\nfor k, x in enumerate(xs):\n if k == 0:\n  xs += [n]", "may be a list"),
        (
            "if n:\n z = zip(o[:2])\nelse:\n z = zip(o[2:4])\no[0] = len(list(z)) + len(list(z))",
            "an iterator",
        ),
        ("z = zip((1, 2))\nf = lambda: len(list(z))\no[0] = f() + f()", "'z' is an iterator"),
        ("z = zip((1, 2))\no[0] = sum(len(list(z)) for k in (1, 2))", "'z' is an iterator"),
        ("v = o[0:4]\nv += 1\nw = v if n else v * 2\no[0] = 5\na[0, 0:4] = w", "on one path"),
        ("o[:n] = a[0, :n]", "only a number can be assigned"),
        ("v = o[n:]\nv += 0.5", "cannot hold"),
        ("o[::0] = 1", "cannot be zero"),
        ("v = o[0:4] if n else o[4:8] * 2\nv += 1", "on one path"),
    ],
)
def test_refused(body, words):
    with pytest.raises(pk.CompileError, match=words):
        in_numpy_too("interpret", body)


@pytest.mark.parametrize(
    "body",
    [
        "o[0] = o[1:3 + n][4]",
        "k = -n\na[0, 0:2] = o[k : k + 2]",
        "o[:: n - 2] = 1",
        "k = a[0, 0] - 4\na[1, 0] = sum(o[k : k + 4])",
        "o[0] = len(o[n + 4 : n + 8] * 2)",
        "v = o[n + 4 : n + 8]\no[0] = len([1 for _ in range(len(v))])",
        "v = o[-n : 4 - n]\nv[0] = 1",
        "v = o[:5][n : n + 4]\nv += 1",
        "for _ in o[n + 4 : n + 8]:\n a[0, 0] += 1",
    ],
)
def test_a_views_own_bounds_are_checked(device, body):
    with pytest.raises(pk.CheckError):
        in_numpy_too(device, body)
