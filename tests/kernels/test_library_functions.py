"""What kernels call in `math`, NumPy and the builtins beyond the IR's own operations. CPython gives the answers."""

import math

import numpy as np
import pytest

import pykern as pk

ROWS = np.float32(
    [[3, -1, 4, 1, -5], [0, 0, 0, 0, 0], [2, 7, 7, -8, -8], [1, np.nan, 9, 0, 2], [np.nan, 1, 2, 3, 4]]
)


def check(function, *inputs, dtype=np.float32, rtol=1e-6):
    """`function(i, *inputs)` gives a tuple, for each `i` along the first input."""

    @pk.kernel
    def gather(out, first, second):
        i = pk.global_id(0)
        for column, value in enumerate(function(i, first, second)):
            out[i, column] = value

    inputs = (*inputs, 0)[:2]
    with np.errstate(all="ignore"):
        expected = np.array([function(i, *inputs) for i in range(len(inputs[0]))], dtype)
    out = np.zeros_like(expected)
    gather[len(out)](out, *inputs)
    np.testing.assert_allclose(out, expected, rtol=rtol)


def test_builtins_over_views(device):
    def reduced(i, a, _):
        row = a[i]
        return (
            sum(row),
            min(row),
            max(row),
            any(row),
            all(row),
            math.prod(row),
            sum(a[:i, 0], 0.5),
            any(row[:0]),
        )

    check(reduced, ROWS)


def test_comprehensions_of_run_time_length(device):
    def reduced(i, a, n):
        total = 2
        return (
            sum(a[i, k] * k * total for k in range(n)),
            sum([1 for a in a[i] if a > 0]),
            max(abs(x - y) for x, y in zip(a[i], a[0])),
            min(a[j, k] for j in range(i + 1) for k in range(j, n)),
            math.prod(k + 1 for k in range(i)),
            any(a[i, k] > 1 for k in range(n + 100)) if i != 1 else all(a[i, k] for k in range(n + 100)),
            sum(sum(row) for row in a[:3]),
        )

    check(reduced, ROWS, 5)


def test_numpys_functions_over_views(device):
    def reduced(i, a, edges):
        row, block = a[i], a[: i + 1, 1:]
        return (
            *(np.sum(block), block.min(), np.max(row), row.mean(), row.prod(), block.any(), np.all(row)),
            *(np.argmax(row), block.argmin(), np.dot(row, a[0]), np.linalg.norm(row)),
            *(np.searchsorted(edges, row[1]), edges.searchsorted(row[1], side="right")),
            *(row[0:4].sum(), np.max(row[1:3]), np.dot(row[0:2], a[0, 2:4]), np.mean((i, 2.5))),
        )

    check(reduced, ROWS, np.float32([-1, 0, 0, 3, 7, np.nan]))


@pytest.mark.sweep
def test_sums_over_views_lose_nothing(device):
    check(lambda i, a, _: (np.sum(a[i]),), np.full((1, 300), 200, np.uint8), dtype=np.int64, rtol=0)

    @pk.kernel
    def square(out, words):
        out[0] = np.dot(words, words)

    exact = np.zeros(1, np.int64)
    square[1](exact, np.full(3, 10**9, np.uint32))
    assert exact[0] == 3 * 10**18

    @pk.kernel
    def total(out, halves):
        out[0], out[1] = sum(halves), sum(value for value in halves)

    out = np.zeros(2, np.float32)
    total[1](out, np.ones(3000, np.float16))
    assert out.tolist() == [3000, 3000]


def test_ufuncs(device):
    def applied(i, a, b):
        x, y = a[i], b[i]
        return (
            *(
                np.sign(x),
                np.signbit(x),
                np.square(x),
                np.heaviside(x, 0.5),
                np.logaddexp(x, y),
                np.isclose(x, y),
            ),
            *(
                np.logical_and(x, y),
                np.logical_xor(x, y),
                np.logical_not(x),
                np.add(x > 0, y > 0),
                np.add(x, 1),
            ),
            *(np.deg2rad(x), np.clip(x, None, 1), np.less(x, y), np.sign(i - 2), np.mod(i - 3, 4)),
            *(np.finfo(a.dtype).eps, np.iinfo(np.int8).min),
        )

    x = np.float32([-2.5, -0.0, 0, 3, 100, np.inf, -np.inf, np.nan])
    check(applied, x, np.float32([1, 0, 2, 3.00001, -100, np.inf, -np.inf, 1]))


@pytest.mark.sweep
def test_counting_functions(device):
    def counted(i, a, _):
        n = int(a[i])
        small = (
            math.factorial(n % 21),
            math.perm(n, 3),
            (-n).bit_length(),
            n.bit_count(),
            (n / 2).is_integer(),
        )
        return math.comb(n, n // 2), math.comb(5, n), *small

    check(counted, np.int64([0, 1, 2, 7, 20, 66]), dtype=np.int64, rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gamma(device, dtype):
    if dtype is np.float64 and not device.description.float64:
        pytest.skip("the device has no float64")

    @pk.kernel
    def both(x, gamma, logarithm):
        i = pk.global_id(0)
        gamma[i], logarithm[i] = math.gamma(x[i]), pk.lgamma(x[i])

    x = np.concatenate([np.linspace(-30.03, 34.9, 500), [1, 2, 5, 1e-20, -1e-20, -3.0001]]).astype(dtype)
    edges = np.array([0, -0.0, -3, 200, 1e30, np.inf, -np.inf, np.nan], dtype)
    gamma, logarithm = np.zeros((2, len(x) + len(edges)), dtype)
    both[len(gamma)](np.concatenate([x, edges]), gamma, logarithm)
    inf, nan, error = np.inf, np.nan, 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(
        gamma, [*map(math.gamma, x), inf, -inf, nan, inf, inf, inf, nan, nan], rtol=error
    )
    expected = [*map(math.lgamma, x), inf, inf, inf, *map(math.lgamma, edges[3:5]), inf, inf, nan]
    np.testing.assert_allclose(logarithm, expected, rtol=error, atol=error)


@pytest.mark.parametrize(
    "function", [lambda a: max(a[:0]), lambda a: min(x for x in a[:0]), lambda a: a[1:].dot(a)]
)
def test_what_python_raises_is_a_fault(function):
    @pk.kernel
    def faulty(a):
        a[0] = function(a)

    with pytest.raises(pk.CheckError, match=r"empty|equal length") as caught:
        faulty[1](np.ones(3), device="interpret")
    assert caught.value.span.file == caught.value.span.caller.file == __file__


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        ("sum(a)", r"np\.sum"),
        ("max(a[0], 1)", "Index it"),
        ("np.any(((0, 0), (0, 0)))", "loop over"),
        ("np.dot(a, a)", "loop over"),
        ("round(a[0, 0], 2)", r"\* 100"),
        ("pow(2, 3, 5)", r"takes \(base, exp\)"),
        ("a.T[0, 0]", "view from the host"),
        ("np.sum(a, axis=0)", "its own row"),
        ("np.zeros(3)", r"pk\.private_array"),
        ("sorted(a[0])", "Write a loop"),
        ("np.finfo(np.int8)", r"np\.iinfo"),
        ("cuda.threadIdx.x", r"pk\.local_id"),
        ("cuda.syncthreads()", r"pk\.barrier"),
    ],
)
def test_refusals(expression, remedy):
    kernel = pk.from_source(f"from numba import cuda\ndef refused(a):\n    a[0, 0] = {expression}")
    with pytest.raises(pk.CompileError, match=remedy):
        kernel.source("ir", np.zeros((2, 2)))
