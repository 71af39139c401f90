"""Integer arithmetic is Python's, whatever the widths of the values and however the kernel is written."""

import itertools
import math
import operator

import numpy as np
import pytest

import pykern as pk

tl = pk.tile
EXACT = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64]
PICK = "def pick(c):\n if c:\n  return 5\n return 6\n"
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


def edges(dtype):
    info = np.iinfo(dtype)
    return [info.min, info.max, 0, 1, 3, info.max // 3, -1 if info.min else 2]


def pairs(firsts, seconds, dtypes):
    return [
        np.array(column, dtype) for column, dtype in zip(zip(*itertools.product(firsts, seconds)), dtypes)
    ]


@pytest.fixture
def is_pythons(matches_python):
    return lambda kernel, *inputs, **options: matches_python(kernel, *inputs, dtype=np.int64, **options)


def test_ids_and_arguments_have_64_bits(device):
    @pk.kernel
    def products(out, x, unused):
        i = pk.global_id(0)
        out[i] = i * 7864320 + (x**2 if i == 0 else 0)

    for unused in (1, 2**31):
        out = np.zeros(320, np.int64)
        products[320](out, 123456789, unused)
        assert out[[0, 319]].tolist() == [15241578750190521, 2508718080]


def test_an_index_may_pass_32_bits_on_its_way(device):
    @pk.kernel
    def resample(out, a):
        i = pk.global_id(0)
        out[i] = a[i * len(a) // len(out)]

    out = np.zeros(50_000, np.int32)
    resample[len(out)](out, np.arange(100_000, dtype=np.int32))
    np.testing.assert_array_equal(out, np.arange(0, 100_000, 2))


@pk.kernel
def operators(out, a, b):
    n = pk.global_id(0)
    x, y = a[n], b[n]
    divisor = y if y else 7
    results = x + y, x - y, x * y, -x, abs(x), ~x, x // divisor, x % divisor, x << (y & 31), x >> abs(y)
    results += x & ~y, x ^ y, x + 1 > x, x * 77 % 10, max(x, y) + 1, (x + y) // 2, x**2, sum((x, y, x))
    for column, result in enumerate(results):
        out[n, column] = result


@pytest.mark.parametrize("dtype", EXACT)
def test_elements_of_any_width_compute_as_ints(is_pythons, dtype):
    values = edges(np.int32 if dtype is np.int64 else dtype)
    is_pythons(operators, *pairs(values, values, (dtype, dtype)), columns=18)


def test_narrow_sums_do_not_depend_on_names_helpers_or_unrolling(device):
    def mean(x, y):
        return (x + y) // 2

    @pk.kernel
    def means(out, a):
        unrolled = looped = 0
        for k in pk.unroll(range(9)):
            unrolled += a[k]
        for k in range(len(a)):
            looped += a[k]
        out[0], out[1], out[2] = unrolled // 9, looped // 9, mean(a[0], a[1])
        out[4:8] = (a[0:4] + a[4:8]) // 2
        out[3] = sum(a[0:4]) // 4

    out = np.zeros(8, np.uint8)
    means[1](out, np.full(9, 200, np.uint8))
    assert out.tolist() == [200] * 8


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_wide_unsigned_integers_wrap_among_themselves_and_with_literals(device, dtype):
    def results(x, y):
        return x + y, x - y, x * y, -x, ~x, x * 2654435761 + 1, 5 - x, x << 7, x & ~15, x**3, x << (y & 127)

    @pk.kernel
    def wrapping(out, a, b):
        n = pk.global_id(0)
        for column, result in enumerate(results(a[n], b[n])):
            out[n, column] = result

    a, b = pairs(edges(dtype), edges(dtype), (dtype, dtype))
    out = np.zeros((len(a), 11), np.uint64)
    wrapping[len(a)](out, a, b)
    modulus = np.iinfo(dtype).max + 1
    assert out.tolist() == [
        [value % modulus for value in results(*pair)] for pair in zip(a.tolist(), b.tolist())
    ]


@pk.kernel
def mixed(out, a, b):
    n = pk.global_id(0)
    x, y = a[n], b[n]
    for column, result in enumerate((x + y, y - x, x * y - 1, x ^ y, x | y, x & y, x // (y or 1), x + -1)):
        out[n, column] = result


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_with_an_int_they_are_ints(is_pythons, dtype):
    seconds = edges(np.int32) if dtype is np.uint32 else [0, 1, 5, 2**31 - 1]
    is_pythons(mixed, *pairs(edges(np.uint32), seconds, (dtype, np.int32)), columns=8)


def test_all_64_bits_of_a_hash_are_compared_and_reduced(is_pythons):
    @pk.kernel
    def reduce(out, a, b):
        n = pk.global_id(0)
        x, y = a[n], b[n]
        size = y % 1000 + 2
        results = [compare(x, y) for compare in COMPARISONS] + [y < x, x > -1, y < 2**63]
        for column, result in enumerate((*results, x % size - 1, x // size, x & size, (x >> size) >> 1)):
            out[n, column] = result

    is_pythons(reduce, *pairs(edges(np.uint64), edges(np.int64), (np.uint64, np.int64)), columns=13)


def test_a_hash_is_divided_by_a_negative_int(is_pythons):
    @pk.kernel
    def divide(out, a, b):
        n = pk.global_id(0)
        out[n, 0], out[n, 1], out[n, 2] = a[n] % b[n], a[n] // b[n], a[n] % -3

    is_pythons(divide, *pairs(edges(np.uint64), [-(2**63), -7, -2, 2, 7], (np.uint64, np.int64)), columns=3)


def test_the_usual_hashes(device):
    @pk.kernel
    def hashes(out, text, turn):
        narrow, wide, bernstein = pk.uint32(0x811C9DC5), pk.uint64(0xCBF29CE484222325), pk.uint32(5381)
        for byte in text:
            narrow = (narrow ^ byte) * 0x01000193
            wide = (wide ^ byte) * 0x100000001B3
            bernstein = bernstein * 33 + pk.uint32(byte)
        out[0], out[1], out[2], out[3] = narrow, wide, bernstein, narrow << turn | narrow >> 32 - turn

    out, bernstein = np.zeros(4, np.uint64), 5381
    hashes[1](out, np.frombuffer(b"foobar", np.uint8), 8)
    for byte in b"foobar":
        bernstein = (bernstein * 33 + byte) % 2**32
    # The first two are FNV-1a's published values.
    assert out.tolist() == [0xBF9CF968, 0x85944171F73967E8, bernstein, 0x9CF968BF]


def test_counters_and_sizes_are_ints_even_where_they_are_known(device):
    weights = (3, 5, 7)

    @pk.kernel
    def scaled(out, a, loop: pk.Const):
        total, count = 0, 2
        for k in loop(range(3)):
            total += a[k]
            out[k] = a[k] * (k + 2) + a[k] * count + a[k] * weights[k] + a[k] * len(a)
            out[k] += (min(a[k], k) - 3) + (a[k] + (k >= 0))
            count += 1
        out[3], out[4], out[5] = total, sum(a[k] for k in range(3)), sum(a)

    top = 2**32 - 1
    for loop, static_shapes in ((lambda items: items, False), (pk.unroll, True)):
        out = np.zeros(6, np.int64)
        scaled.bind(1, out, np.full(3, top, np.uint32), loop, static_shapes=static_shapes)()
        assert out.tolist() == [top * 11 - 2, top * 15 - 1, top * 19] + [top * 3] * 3


def test_a_conversion_that_is_asked_for_wraps(device):
    @pk.kernel
    def convert(out, x):
        results = (
            pk.uint8(x),
            pk.uint8(300),
            pk.int8(x - 100),
            x.astype(pk.uint8),
            pk.uint32(-1),
            pk.uint8(1e9),
        )
        for column, result in enumerate(results):
            out[column] = result

    out = np.zeros(6, np.int64)
    convert[1](out, 300)
    assert out.tolist() == [44, 44, -56, 44, 2**32 - 1, 255]


def test_powers(is_pythons):
    @pk.kernel
    def power(out, a, b):
        n = pk.global_id(0)
        out[n, 0] = a[n] ** b[n]

    cases = [(2, 62), (-2, 63), (3, 39), (0, 0), (0, 5), (-1, 2**62 + 1), (2**40, 1), (3037000499, 2), (7, 0)]
    is_pythons(power, *np.array(cases).T.copy(), columns=1)


def test_floats_become_64_bit_ints(device):
    @pk.kernel
    def whole(out, rounded, x, y):
        out[0], out[1], out[2], out[3] = int(1.7e12), int(x[0]), math.floor(-x[0]), x[0]
        rounded[0] = round(y[0] * 100) / 100

    if not device.description.float64:
        pytest.skip("no float64")
    out, rounded = np.zeros(4, np.int64), np.zeros(1)
    whole[1](out, rounded, np.array([1.7e12 + 0.5]), np.array([30000000.126]))
    assert out.tolist() == [1700000000000, 1700000000000, -1700000000001, 1700000000000]
    assert rounded[0] == 30000000.13


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.uint32, np.int64])
def test_sums_over_a_group_are_exact(device, dtype):
    @pk.kernel(group=32)
    def sums(out, a):
        value = a[pk.local_id(0)]
        by_group, by_simd, by_tile = (
            pk.group_sum(value),
            pk.simd_sum(value),
            tl.sum(tl.load(a, tl.arange(0, 32))),
        )
        if pk.local_id(0) == 0:
            out[0], out[1], out[2] = by_group, by_simd, by_tile

    wide = [2**63 - 1, 2**63 - 5, -(2**63), 12345 - 2**63, -7, 2**57, 2**32 - 1, -(2**33)] * 4
    a = np.array(wide if dtype is np.int64 else [1 if dtype is np.bool_ else np.iinfo(dtype).max] * 32, dtype)
    out = np.zeros(3, np.int64)
    sums[32](out, a)
    assert out.tolist() == [sum(a.tolist())] * 3


@pytest.mark.parametrize(("dtype", "value"), [(np.int8, -128), (np.int32, 2**20)])
def test_tiles_of_integers_are_exact(device, dtype, value):
    @pk.kernel(group=32)
    def product(out, a):
        at = tl.arange(0, 8)[:, None], tl.arange(0, 8)[None, :]
        tile = tl.load(a, at)
        total = tl.full((8, 8), 2**31 - 1, pk.int32)
        for _ in range(2):
            total += tile @ tile
        tl.store(out, at, total + tile * tile + int(tile / tile))

    out = np.zeros((8, 8), np.int64)
    product[32](out, np.full((8, 8), value, dtype))
    assert (out == 2**31 + 17 * value**2).all()


def test_a_shared_update_takes_any_share_that_leaves_the_element_in_range(device):
    @pk.kernel
    def update(small, unsigned, share):
        k = pk.global_id(0) // 8
        if pk.global_id(0) == 1:
            small[k] += share
            small[k + 1] -= share
            unsigned[k] -= share
            unsigned[k + 1] += -share

    small, unsigned = np.array([-100, 100], np.int8), np.array([2**32 - 1, 200], np.uint32)
    update[4](small, unsigned, 200)
    assert (small.tolist(), unsigned.tolist()) == ([100, -100], [2**32 - 201, 0])


@pytest.mark.parametrize(
    "k", ["5 if j else 6", "(6, 5)[j > 0]", "6 - (j > 0)", "int(j == 0) + 5", "int(pick(j))"]
)
def test_what_a_branch_chooses_is_an_int_whether_or_not_it_is_unrolled(device, k):
    for loop in ("range(2)", "pk.unroll(range(2))"):
        kernel = pk.from_source(f"{PICK}def k(out, a):\n for j in {loop}:\n  out[j] = a[0] * ({k})", "k")
        kernel[1](out := np.zeros(2, np.int64), np.uint32([2**31]))
        assert out.tolist() == [6 * 2**31, 5 * 2**31]


@pytest.mark.parametrize(
    "lines", ["k = pick(c)", "k = c and 5 or 6", "k = 6\n if c:\n  k = 5", "k = 5 if c else a[1]"]
)
def test_a_chosen_constant_is_refused_where_it_might_wrap(lines):
    kernel = pk.from_source(f"{PICK}def k(out, a, c: pk.Const):\n {lines}\n out[0] = a[0] * (k + 1)", "k")
    with pytest.raises(pk.CompileError, match="a branch has chosen"):
        kernel[1](np.zeros(1, np.int64), np.uint32([2**31, 6]), True, device="interpret")


def test_a_literal_that_an_unrolled_loop_carries_is_an_int(device):
    @pk.kernel
    def scaled(out, a, loop: pk.Const):
        k = 3
        for j in loop(range(2)):
            out[j] = a[0] * k
            k = 5

    for loop in (lambda items: items, pk.unroll):
        scaled[1](out := np.zeros(2, np.int64), np.uint32([2**31]), loop)
        assert out.tolist() == [3 * 2**31, 5 * 2**31]


def test_an_int_argument_past_63_bits_keeps_its_value(device):
    def results(seed, i):
        copy = seed if i == 0 else 5
        low, high = copy & 0xFFFFFFFF, max(seed, 7) >> 32
        return low - high, seed % 1000 - 2000, seed // 4 * -1, (seed ^ i ^ 9) % 77, (seed > i) - 2

    @pk.kernel
    def use(out, hashed, seed, wrapping: pk.uint64):
        for at, value in enumerate(results(seed, pk.global_id(0))):
            out[at] = value
        hashed[0], hashed[1], hashed[2] = pk.uint64(seed) * 3, wrapping * 3, seed

    seed = 2**64 - 2**31 - 12345
    use[1](out := np.zeros(5, np.int64), hashed := np.zeros(3, np.uint64), seed, seed)
    assert out.tolist() == [*results(seed, 0)]
    assert hashed.tolist() == [seed * 3 % 2**64] * 2 + [seed]


@pytest.mark.parametrize(
    "expression", ["seed * 2", "seed + seed", "-seed", "(seed | 1) << 1", "min(seed, seed) ** 2"]
)
def test_an_int_argument_past_63_bits_does_not_wrap(device, expression):
    kernel, out = pk.from_source(f"def k(out, seed):\n out[0] = {expression}"), np.zeros(1, np.uint64)
    kernel[1](out, np.uint64(2**63))
    with pytest.raises(pk.CheckError, match=r"does not fit|overflows"):
        kernel[1](out, 2**63)


def test_a_choice_of_large_literals_is_an_int(device):
    table = 5, 0xB5C0FBCFEC4D3B2F

    def exact(i):
        return table[i] % 1000 - 2000 + (table[i] >> 40) * -1 + ((table[1] if i else 5) % 7 - 8)

    @pk.kernel
    def look_up(out, hashes):
        i = pk.global_id(0)
        out[i], hashes[i] = exact(i), (hashes[i] + table[i]) * 3

    look_up[2](out := np.zeros(2, np.int64), hashes := np.uint64([2**64 - 1] * 2))
    assert out.tolist() == [exact(0), exact(1)]
    assert hashes.tolist() == [(item - 1) * 3 % 2**64 for item in table]
    doubled = pk.from_source(f"def k(out, i):\n out[0] = {table}[i] * 2 % 1000")
    with pytest.raises(pk.CheckError):
        doubled[1](np.zeros(1, np.int64), 1)


@pytest.mark.parametrize("line", ["row = a[i]", "out[0] = len(a[i])", "a[i, 0:0] = 1", "column = a[:, i]"])
def test_a_view_out_of_range_is_a_fault_though_it_is_unused(device, line):
    kernel = pk.from_source(f"def k(out, a):\n i = out[0]\n {line}")
    with pytest.raises(pk.CheckError, match="99"):
        kernel[1](np.int32([99]), np.zeros((3, 5), np.float32))


def test_a_literal_that_a_dtype_chooses_wraps(device):
    def prime(value):
        if value.dtype.itemsize == 4:
            return 0x01000193
        return 0x100000001B3

    @pk.kernel
    def mix(a):
        a[0] = a[0] * prime(a[0])

    mix[1](a := np.uint32([0x811C9DC5]))
    assert a[0] == 0x811C9DC5 * 0x01000193 % 2**32


def test_a_dot_of_uint32_is_exact_as_its_sum_is(device):
    @pk.kernel
    def square(out, a):
        out[0] = pk.dot(a[0:4], a[0:4])

    square[1](out := np.zeros(1, np.int64), np.uint32([2**20] * 4))
    assert out[0] == 2**42


def test_a_quotient_of_a_large_constant_is_rounded_exactly(device):
    large, out = 2**63 - 2, np.zeros((3, 2), np.int64)
    text = f"def k(out):\n i = pk.global_id(0)\n out[i, 0] = {large} / (i + 1)\n out[i, 1] = math.ceil(i / {large})"
    pk.from_source(text)[3](out)
    assert out.tolist() == [[large // (i + 1), -(-i // large)] for i in range(3)]
