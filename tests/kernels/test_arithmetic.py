import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pykern as pk


@pk.kernel
def integer_operators(out, a, b):
    n = pk.global_id(0)
    x, y = a[n], b[n]
    results = (
        x // y,
        x % y,
        x // 4,
        x % 4,
        x // 3,
        x % -3,
        x / y * 0,
        x & y,
        x | y,
        x ^ ~y,
        x >> 2,
        abs(x) - min(x, y),
    )
    for column, result in enumerate(results):
        out[n, column] = result


def test_integer_operators_floor(matches_python):
    a, b = np.array([-7, -7, 7, 7, 0, -8], np.int32), np.array([2, -2, -2, 2, -1, 8], np.int32)
    matches_python(integer_operators, a, b, columns=12)


@given(
    st.lists(st.tuples(st.integers(-(2**30), 2**30), st.integers(-(2**30), 2**30).filter(bool)), min_size=1)
)
def test_division_matches_python(pairs):
    a, b = np.array(pairs, np.int32).T
    out = np.zeros((len(a), 12), np.int32)
    integer_operators[len(a)](out, a, b, device="cpu")
    assert out[:, :2].tolist() == [list(divmod(x, y)) for x, y in pairs]


def test_folding_agrees_with_running(matches_python):
    @pk.kernel
    def remainders(out, a, b):
        n = pk.global_id(0)
        x, y = a[n], b[n]
        results = (
            -5.0 % 3.0,
            pk.float32(-5) % pk.float32(3),
            x % y,
            x // y,
            x**2,
            x / y,
            2.0**y,
            round(x),
            int(x),
        )
        for column, result in enumerate((*results, math.floor(x), math.ceil(x), divmod(x, 2)[1], 7 // 2 / 2)):
            out[n, column] = result

    a, b = np.array([[-5, 3], [5, -3], [-6, 3], [2.5, 0.5], [-3.5, -2], [6, 3]], np.float32).T
    matches_python(remainders, a, b, columns=13, dtype=np.float32, rtol=1e-6)


def test_literals_take_their_context(device):
    @pk.kernel
    def literals(wide, h, small):
        wide[0] = math.pi
        wide[1] = wide[1] * 0.1
        wide[2] = math.e if wide[1] > 0 else 0.3
        wide[3] = (h[0] * 2.0).dtype is pk.float16
        wide[4] = h[0] * 100000.0
        wide[5] = small[0] + 300
        wide[6] = pk.int32(small[0]) * 2**33
        wide[7] = (0.1, 0.7)[small[0] % 2]

    wide, arguments = np.ones(8), (np.full(1, 2, np.float16), np.full(1, 250, np.uint8))
    if not device.description.float64:
        with pytest.raises(pk.CompileError, match="no float64"):
            literals[1](wide, *arguments)
        return
    literals[1](wide, *arguments)
    assert wide.tolist() == [math.pi, 0.1, math.e, 1, 200000, 550, 250 * 2**33, 0.1]


UNARY = {
    name: (getattr(math, name), domain)
    for domain, names in {
        (-9, 9): "exp exp2 expm1 sin cos atan sinh cosh tanh asinh erf cbrt",
        (-3, 3): "erfc",
        (1e-3, 90): "sqrt log log2 log10 log1p",
        (-0.99, 0.99): "asin acos atanh tan",
        (1.01, 50): "acosh",
    }.items()
    for name in names.split()
}
FUNCTIONS = tuple(getattr(pk, name) for name in UNARY)


def test_maths_on_scalars_and_vectors(device):
    @pk.kernel
    def apply_all(scalars, vectors, x):
        n = pk.global_id(0)
        for row, function in enumerate(FUNCTIONS):
            scalars[row, n] = function(x[row, n])
            if n % 4 == 0:
                vectors[row, n : n + 4] = function(x[row, n : n + 4])

    x = np.array([np.linspace(*domain, 64) for _, domain in UNARY.values()], np.float32)
    x[[list(UNARY).index(name) for name in ("expm1", "log1p", "tanh", "erf")], 0] = 1e-6
    scalars, vectors = np.zeros_like(x), np.zeros_like(x)
    apply_all[64](scalars, vectors, x)
    for row, (name, (function, _)) in enumerate(UNARY.items()):
        expected = [function(value) for value in x[row].tolist()]
        for result in (scalars, vectors):
            floor = 2e-7 if name in ("sin", "cos", "log", "log2", "log10") else 0
            np.testing.assert_allclose(result[row], expected, rtol=3e-6, atol=floor, err_msg=name)


def test_two_argument_maths(matches_python):
    @pk.kernel
    def binary(out, a, b):
        n = pk.global_id(0)
        x, y = a[n], b[n]
        results = (
            math.atan2(x, y),
            math.hypot(x, y),
            math.fmod(x, y),
            math.copysign(x, y),
            math.pow(abs(x), y),
        )
        for column, result in enumerate(
            (*results, pk.fma(x, y, 1), pk.clamp(x, -1, y), math.log(abs(x), 3), pk.rsqrt(x * x))
        ):
            out[n, column] = result

    a, b = np.random.default_rng(0).uniform(-4, 4, (2, 16)).astype(np.float32)
    matches_python(binary, a, b, columns=9, dtype=np.float32, rtol=3e-6)


def test_infinities_and_nan_follow_one_rule(device):
    @pk.kernel
    def special(out, a, b):
        n = pk.global_id(0)
        x, y = a[n], b[n]
        results = max(x, y), min(x, y), x < y, x >= y, x != y, math.isnan(x), math.isinf(x), math.isfinite(x)
        results += math.tanh(x), max(pk.float4(x), y).z, x / 0.0, pk.exp(x), pk.fmax(x, y), pk.fmin(x, y)
        for column, result in enumerate(results):
            out[n, column] = result

    values = [math.nan, math.inf, -math.inf, 50.0, -200.0]
    a, b = (grid.ravel() for grid in np.meshgrid(np.float32(values), np.float32(values)))
    out = np.zeros((len(a), 14), np.float32)
    special[len(a)](out, a, b)
    np.testing.assert_array_equal(out[:, 12:].T, [np.fmax(a, b), np.fmin(a, b)])
    for row, x, y in zip(out, a.tolist(), b.tolist()):
        expected = max(x, y), min(x, y), x < y, x >= y, x != y, math.isnan(x), math.isinf(x), math.isfinite(x)
        np.testing.assert_array_equal(row[:11], [*expected, math.tanh(x), max(x, y), x * math.inf])
        np.testing.assert_allclose(row[11], math.exp(x), rtol=1e-5, atol=1e-38)


def test_conversions_saturate(device):
    @pk.kernel
    def conversions(out, x):
        n = pk.global_id(0)
        whole = pk.int32(x[n])
        results = whole, pk.uint8(x[n]), pk.int4(pk.float4(x[n])).w, pk.int8(whole), bool(x[n])
        for column, result in enumerate((*results, pk.bitcast(pk.bitcast(x[n], pk.uint32) >> 31, pk.int32))):
            out[n, column] = result

    out = np.zeros((5, 6), np.int64)
    conversions[5](out, np.array([3e9, -3e9, np.nan, -1.7, 300.9], np.float32))
    top, bottom = 2**31 - 1, -(2**31)
    assert out.tolist() == [
        [top, 255, top, -1, 1, 0],
        [bottom, 0, bottom, 0, 1, 1],
        [0, 0, 0, 0, 1, 0],
        [-1, 0, -1, -1, 1, 1],
        [300, 255, 300, 44, 1, 0],
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_vectors(device, dtype):
    @pk.kernel
    def lanes(out, a, b):
        n = pk.global_id(0)
        u, v = a[n, 0:4], b[n, 0:4]
        changed = u
        changed.y = 9
        changed.zw = v.xy
        changed[n % 4] += 1
        x, y, z, w = v
        rows = (
            u * v - 2 * u + abs(v),
            u.wzyx,
            pk.float4(u.xy, z, 1),
            pk.where((u > v) & ~(v < 0) | (u == 0), u, -1),
            changed,
            pk.float4(pk.dot(u, v), sum(u), max(v), u[n % 4] + v[-1]),
            pk.int4(any(u > 5), all(v != 0), w - x * y, len(u)),
            u // 2 + v % 3,
            (u < v).astype(pk.int32) + pk.clamp(u, -2, 3),
        )
        for row, value in enumerate(rows):
            out[n, row, 0:4] = value

    a, b = np.random.default_rng(1).integers(-8, 9, (2, 16, 4))
    out = np.zeros((16, 9, 4), np.float32)
    lanes[16](out, a.astype(dtype), b.astype(dtype))
    for n, (u, v) in enumerate(zip(a, b)):
        changed = np.array([u[0], 9, v[0], v[1]]) + (np.arange(4) == n % 4)
        expected = [
            u * v - 2 * u + abs(v),
            u[::-1],
            [u[0], u[1], v[2], 1],
            np.where((u > v) & ~(v < 0) | (u == 0), u, -1),
            changed,
            [u @ v, u.sum(), v.max(), u[n % 4] + v[-1]],
            [(u > 5).any(), (v != 0).all(), v[3] - v[0] * v[1], 4],
            u // 2 + v % 3,
            (u < v) + np.clip(u, -2, 3),
        ]
        np.testing.assert_array_equal(out[n], expected)
