"""Structured arrays. NumPy's record arrays, under CPython, give the expected values."""

import numpy as np
import pytest

import pykern as pk

FIELDS = [
    ("flag", "?"),
    ("x", "f4"),
    ("size", "i8"),
    ("v", "f4", (4,)),
    ("inner", [("tag", "u1"), ("m", "i4", (2, 3)), ("z", "c8")]),
    ("legs", [("length", "f4"), ("toes", "i1")], (3,)),
]
LAYOUTS = {"packed": np.dtype(FIELDS), "aligned": np.dtype(FIELDS, align=True)}


def filled(dtype, shape):
    array, generator = np.zeros(shape, dtype), np.random.default_rng(1)

    def fill(part):
        for name in part.dtype.names or ():
            fill(part[name])
        if not part.dtype.names:
            part[...] = generator.integers(0, 9, part.shape) * (1 + 2j if part.dtype.kind == "c" else 1)

    fill(array)
    return array


@pk.kernel
def mixed(p, q):
    i = pk.global_id(0)
    body = p[i]
    body.x += q[-1 - i]["x"] * 0.5
    p["size"][i] = len(p) + body["size"] + sum(other["size"] for other in q)
    body.inner.m[i % 2, -1] = body.inner["tag"] + q.inner.m[i, 1, i % 3]
    p[i]["inner"]["z"] *= 1j
    body.v += 2 * q[i].v
    body.v[i % 4] = -1
    body.flag, body.x = body.x > 4, body.flag
    for leg in body.legs:
        leg.length += leg.toes
    if body.flag:
        body.legs[0] = q[i].legs[2]
        body.legs[1] = (0.5, 3)
        body.inner.m = (1, 2, i)
    elif i % 3:
        body.legs = q[i].legs[1]
        body.v = (1, 2, 3, i)
    else:
        length, toes = body.legs[1]
        body.inner = q[i].inner
        body[0] = length > toes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_of_every_kind(device, in_python, layout):
    whole, q = filled(LAYOUTS[layout], 22), filled(LAYOUTS[layout], 11)[::-1]
    expected = whole.copy()
    in_python(mixed, 11, [expected[::2].view(np.recarray), q.view(np.recarray)])
    mixed[11](whole[::2], q.view(np.recarray))
    np.testing.assert_array_equal(whole, expected)


def test_records_that_live_on_the_device(device, in_python):
    p, q = filled(LAYOUTS["packed"], 11), filled(LAYOUTS["aligned"], 11)[::-1]
    resident = pk.array(p)
    mixed[11](resident, pk.array(q))
    in_python(mixed, 11, [p.view(np.recarray), q.view(np.recarray)])
    assert resident.dtype == p.dtype and resident.shape == (11,)
    np.testing.assert_array_equal(resident.numpy(), p)
    np.testing.assert_array_equal(resident["inner"]["z"].numpy(), p["inner"]["z"])


def test_whole_records_and_slices(device):
    @pk.kernel
    def transposed(out, p, blank):
        i, j = pk.global_id(0), pk.global_id(1)
        out[1:][j, i] = p[i][j] if j else p[i][0]
        if i == j == 0:
            out[0] = 0
            out[0, 1] = blank
            blank.x = 99

    p, out = filled(LAYOUTS["packed"], (3, 2)), filled(LAYOUTS["aligned"], (3, 3))
    other = p.copy()
    transposed[3, 2](out, p, other[2, 1])
    assert other[2, 1]["x"] == 99
    np.testing.assert_array_equal(out[1:], p.T.astype(out.dtype))
    np.testing.assert_array_equal(out[0], np.array([np.zeros((), p.dtype), p[2, 1], np.zeros((), p.dtype)]))


@pytest.mark.parametrize("length", [2, 3, 8])
def test_a_subarray_is_a_vector_and_a_view(device, in_python, length):
    @pk.kernel
    def blend(p, total):
        body = p[pk.global_id(0)]
        view = body.a
        body.a = -body.b * 2 + body.a
        body.b += view
        body.b[0] = np.dot(view, body.b) + sum(abs(view - 9))
        total[0].a += body.a

    p, total = (filled([("a", "f4", (length,)), ("tag", "u1"), ("b", "f4", (length,))], n) for n in (20, 1))
    expected = [array.copy().view(np.recarray) for array in (p, total)]
    blend[20](p, total)
    in_python(blend, 20, expected)
    np.testing.assert_array_equal(np.concatenate([p, total]), np.concatenate(expected))


def test_every_item_adds_to_a_shared_record(device):
    @pk.kernel
    def tally(bins, keys):
        key = keys[pk.global_id(0)]
        bins[key].count += 1
        bins[key]["sums"][1] += key
        pk.atomic_max(bins["top"], key, pk.global_id(0))

    keys = np.arange(300, dtype=np.int32) % 3
    bins = np.zeros(3, [("pad", "u1"), ("count", "i4"), ("sums", "f4", (3,)), ("top", ">i4")])
    tally[300](bins, keys)
    assert bins["count"].tolist() == [100] * 3
    assert bins["sums"].tolist() == [[0, 100 * key, 0] for key in range(3)]
    assert bins["top"].tolist() == [297, 298, 299]


def test_races_are_judged_field_by_field(device):
    @pk.kernel
    def reverse(p, source: pk.Const):
        i = pk.global_id(0)
        p[i].a = p[len(p) - 1 - i][source]

    p = np.array([(1, 2), (3, 4), (5, 6)], [("a", "i4"), ("b", "i4")])
    reverse[3](p, "b")
    assert p.tolist() == [(6, 2), (4, 4), (2, 6)]
    with pytest.raises(pk.CheckError, match=r"p\.a\[\d\] in a race"):
        reverse[3](p, "a")
        device.synchronize()


def test_a_field_passed_beside_its_array_is_the_same_memory(device):
    @pk.kernel
    def both(p, column):
        i = pk.global_id(0)
        column[i] = 7
        p[i].b = p[i].a + 1

    p = np.zeros(3, [("name", "S3"), ("a", "i4"), ("b", "i4")])
    p["name"] = b"abc"
    both[3](p, p["a"])
    assert p.tolist() == [(b"abc", 7, 8)] * 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("p[0].c = 1", "no field 'c'"),
        ("p[0].a = p[0].name", "cannot use the field 'name'"),
        ("p[0] = p[1]", "cannot use the field 'name'"),
        ("p[0].a = p[0][pk.global_id(0)]", "known at compile time"),
        ("p[0] = (1, 2)", "2 values cannot be assigned to the 4"),
        ("p[0].v = ((1, 2),) * 5", "too many axes"),
        ("p[0].v = (1, 2)", "2 values cannot be assigned to the 5"),
        ("p[0].a = p[0] + 1", "arithmetic on the whole of a record"),
        ("v = p[0].u if p[0].a else pk.float3(0); v += 1", "A slice is a view"),
        ("p[0] += 1", "no arithmetic"),
        ("p[0].a = p[0]", "not a record of 'p'"),
        ("p[0, 0].a = 1", "has 1 axes, and 2 are indexed"),
        ("p[0].a += pk.atomic_add(p.a, 0, 1)", "in the middle of the update"),
    ],
)
def test_refusals(line, message):
    p = np.zeros(2, [("a", "i4"), ("v", "f4", (5,)), ("name", "U2"), ("u", "f4", (3,))])
    with pytest.raises(pk.CompileError, match=message) as caught:
        pk.from_source(f"def kernel(p):\n    {line}")[1](p, device="interpret")
    assert line in str(caught.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("p[i + 1].b = 1", "4 on axis 0 of 'p'"),
        ("p[i].v[at[i]] = 1", "4 on a slice of 'p.v'"),
        ("p[i].a = p[i].b + 200", "int8"),
        ("p[at[i]].z += 1j", "4 on axis 0 of 'p'"),
        ("p[i].b = (p[at[i]].b + 1j).imag", "4 on axis 0 of 'p'"),
        ("record = p[at[i]]", "4 on axis 0 of 'p'"),
        ("p[i].b = (p.b[at[i]] + 1j).imag", r"4 on axis 0 of 'p\.b'"),
        ("p[i].b = (p.b, at)[at[i]][0]", "4 on a tuple"),
        ("p[i].b = (at, at[:1])[i // 3][i]", "3 on a slice of 'at'"),
    ],
)
def test_faults(device, line, message):
    whole = np.zeros(5, [("a", "i1"), ("b", "i4"), ("v", "f4", (4,)), ("z", "c8")])
    kernel = pk.from_source(f"def kernel(p, at):\n    i = pk.global_id(0)\n    {line}")
    with pytest.raises(pk.CheckError, match=message):
        kernel[4](whole[:4], np.array([0, 1, 1, 4], np.int32))
        device.synchronize()
    assert not whole[4:].view(np.uint8).any()
