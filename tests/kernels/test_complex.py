"""Complex numbers, against CPython's own and its `cmath`."""

import cmath
import itertools
import math

import numpy as np
import pytest

import pykern as pk

FUNCTIONS = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905
DTYPES = [np.complex64, pytest.param(np.complex128, marks=pytest.mark.sweep)]
TWIDDLES = np.exp(2j * np.pi * np.arange(12) / 12).reshape(3, 4)


def samples(dtype, count=24, seed=0):
    generator = np.random.default_rng(seed)
    return (generator.normal(size=count) + 1j * generator.normal(size=count)).astype(dtype)


def needs(device, dtype):
    if dtype is np.complex128 and not device.description.float64:
        pytest.skip("the device has no float64")


def assert_close(got, expected, dtype, units=8):
    """The error counts against the whole number's size, as a product's does."""
    error = np.abs(got - expected) / np.maximum(np.abs(expected), np.finfo(dtype).tiny)
    assert error.max() <= units * np.finfo(dtype).eps, np.unravel_index(error.argmax(), error.shape)


def spiral(z, turns):
    return 1 if turns == 0 else z * 1j if turns == 1 else -z


@pk.kernel
def operators(out, a, b, scale):
    i = pk.global_id(0)
    z, w = a[i], b[i]
    total = 0
    for k in range(i % 4):
        total += a[k] * scale
    z, w = (z, w) if i % 2 else (w, z)
    results = (
        *(z + w, z - 1, 2.5 - z, -z, z * w, z * w.real, z / w, 3 / z, z / 4, z / (i + 1)),
        *(z**2, z**-3, z**0, z**0.5, z**w, 2**z, z ** (i % 7 - 3), abs(z), z.conjugate(), z.imag),
        *(complex(z.imag, i), complex(z, w), z == w, z != z, a[i] == b[0], (1 + 2j) * (3 - 1j), total),
        *(
            TWIDDLES[i % 3, -1 - i % 4],
            (z, 2, w)[i % 3],
            spiral(z, i % 3),
            sum((z, w, 1j)),
            +z if z - a[1] else bool(z),
        ),
        *(
            cmath.rect(*cmath.polar(z)),
            cmath.phase(z),
            cmath.log(z, w),
            cmath.isclose(z, z + i * 1e-3, rel_tol=0.01),
        ),
        *(np.conj(z), np.exp(z), np.angle(w), np.real(z), np.where(i > 5, z, 0), cmath.exp(1j * scale.real)),
    )
    for column, result in enumerate(results):
        out[i, column] = result


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators(device, in_python, dtype):
    needs(device, dtype)
    a, b = samples(dtype), samples(dtype, 48, seed=1)[::-2]
    out, expected = np.zeros((24, 42), dtype), np.zeros((24, 42), complex)
    operators[24](out, a, b, 0.1 - 0.7j)
    in_python(operators, 24, [expected, a.tolist(), b.tolist(), 0.1 - 0.7j])
    assert_close(out, expected, dtype)


@pk.kernel
def elementary(out, a):
    i = pk.global_id(0)
    for row, function in enumerate(CMATH):
        out[row, i] = function(a[i])


CMATH = tuple(getattr(cmath, name) for name in FUNCTIONS)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cmath_on_branch_cuts_and_at_the_ends_of_the_range(device, dtype):
    needs(device, dtype)
    info = np.finfo(dtype)
    sizes = [0.0, float(info.tiny) * 1e3, 1e-12, 0.3, 0.99, 1.0, 2.0, 50.0, math.log(info.max) + 0.2]
    sizes += [1e15, float(info.max) * 0.9, math.inf]
    parts = [*sizes, *(-size for size in sizes), math.nan]
    a = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    out = np.zeros((len(CMATH), len(a)), dtype)
    elementary[len(a)](out, a)
    wrong = []
    for function, row in zip(CMATH, out.tolist()):
        for z, got in zip(a.tolist(), row):
            try:
                expected = function(z)
            except (ValueError, OverflowError):
                continue
            for part, exact in ((got.real, expected.real), (got.imag, expected.imag)):
                if math.isnan(exact) or abs(exact) > float(info.max):
                    # Annex G leaves the sign open beside a NaN.
                    wanted = math.copysign(math.inf, exact if cmath.isfinite(z) else part)
                    is_right = math.isnan(part) if math.isnan(exact) else part == wanted
                else:
                    is_right = abs(part - exact) <= 16 * float(info.eps) * abs(exact) + float(info.tiny)
                if not cmath.isnan(expected) and not cmath.isnan(z):
                    is_right = is_right and math.copysign(1, part) == math.copysign(1, exact)
                wrong += [(function.__name__, z, got, expected)] * (not is_right)
    assert not wrong, "\n".join(map(str, wrong[:20]))


def test_classification_looks_at_both_parts(device):
    @pk.kernel
    def classify(out, a):
        i = pk.global_id(0)
        out[i, 0], out[i, 1], out[i, 2] = cmath.isnan(a[i]), np.isinf(a[i]), pk.isfinite(a[i])

    parts = [1.0, 3e38, math.inf, math.nan]
    a = np.array([complex(*pair) for pair in itertools.product(parts, parts)], np.complex64)
    out = np.zeros((16, 3), bool)
    classify[16](out, a)
    np.testing.assert_array_equal(out.T, [np.isnan(a), np.isinf(a), np.isfinite(a)])


def test_pythons_complex_numbers_keep_their_digits(device):
    needs(device, np.complex128)

    @pk.kernel
    def digits(out, singles, z):
        i = pk.global_id(0)
        out[i, 0] = (z * i).astype(complex)
        out[i, 1] = (0.1 + 0j if i else singles[i]) * (1 + 0.1j)
        out[i, 2] = pk.complex64(z) + z.real.astype(singles.dtype) * 0

    out = np.zeros((2, 3), complex)
    digits[2](out, np.ones(2, np.complex64), 0.1 + 0.3j)
    assert out[1].tolist() == [0.1 + 0.3j, (0.1 + 0j) * (1 + 0.1j), complex(np.complex64(0.1 + 0.3j))]


def test_every_item_adds_its_share(device):
    @pk.kernel(group=32)
    def tally(bins, own, values):
        i = pk.global_id(0)
        shared = pk.local_array(2, pk.complex64)
        shared[i % 2] += values[i]
        bins[i % 3] += values[i]
        bins[3] -= 1j
        bins.real[4] += 1
        own[i] += own[i] * 1j
        pk.barrier()
        total = pk.group_sum(values[i])
        if pk.local_id(0) == 0:
            bins[5] += shared[0] - shared[1]
            bins[6] += total

    values = (np.arange(192) % 5 + 1j * (np.arange(192) % 7)).astype(np.complex64)
    bins, own = np.zeros(7, np.complex64), pk.array(values)
    tally[192](bins, own, values)
    alternating = values[::2].sum() - values[1::2].sum()
    assert bins.tolist() == [*values.reshape(-1, 3).sum(0), -192j, 192, alternating, values.sum()]
    np.testing.assert_array_equal(own, values * (1 + 1j))


def test_complex128_reaches_the_device_and_comes_back(device):
    if not device.description.float64:
        pytest.skip("the device has no float64")
    values = np.arange(4) * 0.1j + 1 / 3
    held = pk.array(values)
    held[:1] = values[0] = 0.7j
    assert held.numpy().tolist() == values.tolist()


@pk.kernel
def viewed(a, scalar):
    row = a[pk.global_id(0)]
    row[1::2] *= 1j
    row[:2] = scalar[()]
    row.imag[-1] = row.size + row.ndim
    total = sum(row) - 2 * row.sum() + np.dot(row, row[::-1]) + sum(z.imag for z in row)
    for k, z in enumerate(row):
        total += k * z
    scratch = pk.private_array(3, a.dtype)
    scratch[0] = total
    for k, z in enumerate(scratch):
        scratch[(k + 1) % 3] = z * 1j + 1
    row[2] = scratch[0]


def test_views_and_scratch_arrays(device, in_python, monkeypatch):
    a = (np.arange(24) * (1 - 2j)).astype(">c8").reshape(6, 4).T
    expected, scalar = a.copy(), np.array(2 + 1j, np.complex64)
    viewed[4](a, scalar)
    monkeypatch.setattr(pk, "private_array", np.zeros)
    in_python(viewed, 4, [expected, scalar])
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x[0] = z[0]", "not a complex number"),
        ("x[0] += 1j", "complex number"),
        ("x[0] = float(z[0])", "does not apply to a complex number"),
        ("x[0] = z[0] < 1", "does not apply to a complex number"),
        ("x[0] = max(z[0], 1)", "does not apply to a complex number"),
        ("z[0] = z[0] or 1", "no truth value"),
        ("z[0] = z[0] * pk.float2(1, 2)", "Vectors and tiles hold real numbers"),
        ("z[0] = pk.private_array(1, complex)[0] * pk.complex128(z[0])", "would lose digits"),
        ("z[0].real = 1", "cannot be changed"),
        ("z[0] = z[0, 1]", "has 1 axes, and 2 are indexed"),
        ("z[0] = z * 2", "arithmetic on the whole of a complex array"),
        ("pk.atomic_add(z, 0, 1j)", "not a complex array"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(pk.CompileError, match=message) as caught:
        kernel = pk.from_source(f"def kernel(x, z):\n    {line}")
        kernel[1](np.zeros(2, np.float32), np.zeros(2, np.complex64), device="interpret")
    assert line in str(caught.value)
