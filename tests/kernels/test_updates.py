"""`a[k] += v` and its kin count every work item, and stay plain where each has its own element."""

import numpy as np
import pytest

import pykern as pk
from tests.kernels.test_atomics import has_wide_atomics


def kernel_of(body, group=None):
    lines = ["i = x = pk.global_id(0)", *body.split("\n")]
    text = f"@pk.kernel(group={group})\ndef update(o, a, w=0):\n" + "".join(f"    {line}\n" for line in lines)
    return pk.from_source(text)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.int64, np.uint16, np.float16, np.float64])
def test_a_sum_and_a_histogram(device, dtype):
    count = kernel_of("o[0] += 1\no[1 + a[i]] += 2\no[-1] -= 1")
    a, o = np.random.default_rng(0).integers(0, 7, 1000).astype(np.int32), np.zeros(9, dtype)
    o[-1] = 1005
    if dtype is np.float64 and not has_wide_atomics(device):
        with pytest.raises(pk.CompileError, match="float64"):
            count[1000](o, a)
        return
    count[1000](o, a)
    assert o.tolist() == [1000, *2 * np.bincount(a), 5]


def test_subtracting_the_least_int64(device):
    subtract, a, o = kernel_of("o[0] -= a[i]"), np.array([0, -(2**63)]), np.array([-1])
    if not has_wide_atomics(device):
        pytest.skip("no 64-bit atomics")
    subtract[2](o, a)
    assert o[0] == 2**63 - 1
    with pytest.raises(pk.CheckError, match="overflows"):
        subtract[2](np.array([0]), a)


def test_a_large_histogram(device):
    a = np.random.default_rng(0).integers(0, 3, 1 << 17).astype(np.int32)
    o = np.zeros(3, np.int32)
    kernel_of("o[a[i]] += 1")[len(a)](o, a)
    assert o.tolist() == np.bincount(a).tolist()


@pytest.mark.parametrize("dtype", [np.uint32, np.uint8, np.bool_])
def test_bits(device, dtype):
    a = np.random.default_rng(1).integers(0, 2 if dtype is np.bool_ else 256, 203).astype(dtype)
    o = np.array([0, ~dtype(0), 0], dtype)
    kernel_of("o[0] |= a[i]\no[1] &= a[i] | a[0]\no[2] ^= a[i]")[len(a)](o, a)
    assert o.tolist() == [np.bitwise_or.reduce(a), np.bitwise_and.reduce(a | a[0]), np.bitwise_xor.reduce(a)]


def test_a_share_of_another_kind_is_converted_after_it_is_added(device):
    o, flags = np.array([500, 500], np.int32), np.array([False, True])
    kernel_of("o[i % 2] -= 0.5\na[0] += i\na[1] &= 2")[100](o, flags)
    assert (o.tolist(), flags.tolist()) == ([450, 450], [True, False])


@pytest.mark.parametrize(("element", "share"), [(np.float16, np.float32), (np.float32, np.float64)])
@pytest.mark.parametrize("update", ["o[a[i]] += w[i]", "o[a[i]] -= -w[i]", "o[a[i] : a[i] + 2] += w[i]"])
def test_a_wider_share_is_added_before_it_is_rounded(device, element, share, update):
    if share is np.float64 and not has_wide_atomics(device):
        pytest.skip("the device has no float64")
    largest, odd = share(np.finfo(element).max), 1 + share(np.finfo(element).eps) / 4
    o, shares = np.repeat([-largest, -1, 3], 2).astype(element), np.array([largest * 1.25, odd, 0.5], share)
    expected = (o[::2] + shares).astype(element)
    kernel_of(update)[3](o, np.array([0, 2, 4], np.int32), shares)
    assert o[::2].tolist() == expected.tolist()


def test_every_wider_share_counts(device):
    o = np.zeros(3, np.float16)
    kernel_of("o[i % 2] += a[i]\no[2] += 0.5")[500](o, np.full(500, 2, np.float32))
    assert o.tolist() == [500, 500, 250]


def test_slices_and_vectors_in_local_memory(device):
    body = """s = pk.local_array(2, pk.float4)
if i < 2:
    s[i] = 0
pk.barrier()
s[i % 2] += a[i : i + 4]
pk.barrier()
o[i % 3 : i % 3 + 4] += s[0] - 2 * s[1]"""
    a, o, expected = np.arange(35, dtype=np.float32), np.zeros(6, np.float32), np.zeros(6)
    kernel_of(body, 32)[32](o, a)
    windows = np.lib.stride_tricks.sliding_window_view(a, 4)
    for i in range(32):
        expected[i % 3 : i % 3 + 4] += windows[::2].sum(0) - 2 * windows[1::2].sum(0)
    assert o.tolist() == expected.tolist()


def test_updates_through_views(device):
    body = """row, head = o[0], o[1, 0:4]
row += 1
head -= 1
o[2, 1::2] += 2
o[:, 5][i % 3] += 1
pk.tile.atomic_add(o[1, 3:], 1, 7)"""
    o = np.zeros((3, 6), np.int32)
    kernel_of(body, 32)[96](o, 0)
    assert o.tolist() == [[96] * 5 + [128], [-96] * 4 + [21, 32], [0, 192, 0, 192, 0, 224]]


def test_a_local_histogram_starts_at_zero(device):
    body = "s = pk.local_array(4, o.dtype)\ns[i % 4] += 1\npk.barrier()\no[i] = s[i % 4]"
    for dtype in (np.int32, np.uint8):
        o = np.zeros(64, dtype)
        kernel_of(body, 32)[64](o, 0)
        assert (o == 8).all()


def test_batch_elements_share_an_array(device):
    @pk.kernel
    def total(src, o):
        x = pk.global_id(0)
        o[x] += src.Read(x, 0, 0).x

    values, o = np.arange(40 * 8, dtype=np.float32).reshape(40, 1, 8, 1), np.zeros(8, np.float32)
    total[8](pk.tensor(values), o)
    assert o.tolist() == values.sum(0).ravel().tolist()


@pytest.mark.parametrize(("width", "offset"), [(16, 0), (5, 0), (0, 0), (16, -16)])
def test_a_stride_or_an_offset_that_only_the_launch_knows(device, width, offset):
    o, expected = np.zeros(16 * 8 + offset, np.int32), np.zeros(16 * 8 + offset, np.int32)
    kernel_of("o[pk.global_id(1) * w + x + a] += 1")[16, 8](o, offset, width)
    np.add.at(expected, np.add.outer(np.arange(8) * width, np.arange(16)) + offset, 1)
    assert o.tolist() == expected.tolist()


def test_a_right_side_with_effects(device):
    o, a = np.zeros(2, np.int32), np.zeros(1, np.int32)
    kernel_of("o[0] += pk.atomic_add(o, 1, 1) + pk.atomic_add(a, 0, 1)")[100](o, a)
    assert o.tolist() == [9900, 100]
    with pytest.raises(pk.CompileError, match="the right side may change it"):
        kernel_of("o[a[0]] += pk.atomic_add(o, 1, 1)")[100](o, a)


def test_a_right_side_that_stores_a_slice_over_the_element(device):
    def fill(o):
        o[0:4] = 100
        return 1

    @pk.kernel
    def update(o, a, at: pk.Const):
        if a[pk.global_id(0)]:
            o[at] += fill(o)

    o, a = np.zeros(5, np.int32), np.array([0, 1], np.int32)
    update[2](o, a, 4)
    assert o.tolist() == [100, 100, 100, 100, 1]
    with pytest.raises(pk.CompileError, match="the right side may change it"):
        update[2](o, a, 3)


def test_a_share_of_zero_still_asks_for_its_id(device):
    @pk.kernel
    def update(o, share: pk.Const):
        o[pk.global_id(0) // 2] += share

    for share in (0, 3):
        update[4](o := np.ones(2, np.int32), share)
        assert o.tolist() == [1 + 2 * share] * 2


LOCAL = "s, l = pk.local_array(64, pk.int32), pk.local_id(0)\ns[l] = i\npk.barrier()\n{}\npk.barrier()\no[i, 0] = s[0]"
OWN = [
    "o[i, 0] += 1",
    "for j in range(w):\n    o[i, j] += a[j]",
    "for k in range(4):\n    o[0, 4 * i + k] += 1",
    "for k in pk.unroll(range(40)):\n    o[0, 40 * i + k] += 1",
    "o[0, 2 * i] += 1\no[0, (i << 1) + 1] -= 1",
    "o[0, 4 * i : 4 * i + 4] += 1",
    "if x < w:\n    o[0, pk.global_id(1) * w + x] += 1",
    "o[0, pk.global_id(1) * pk.grid_size(0) + x] += 1",
    "pitch = w + 2\nif x >= pitch:\n    return\no[0, pk.global_id(1) * pitch + x] += 1",
    "y, z, h = pk.global_id(1), pk.global_id(2), len(a)\nif x < w and y < h:\n    o[0, (z * h + y) * w + x] += 1",
    "for j in range(w):\n    o[0, i * w + j] += 1",
    "for k in range(i * w, (i + 1) * w):\n    o[0, k] += 1",
    "for k in range(i * 8, min(i * 8 + 8, w)):\n    o[0, k] += 1",
    "for k in range(i, w, pk.grid_size(0)):\n    o[0, k] += 1",
    "while i < w:\n    o[0, i] += 1\n    i += pk.grid_size(0)",
    "for n in range(3):\n    o[0, i + n * pk.grid_size(0)] += 1",
    "o[i // 7, i % 7] += 1",
    "row = o[i]\nrow += 1",
    "inner = o[0, 1:-1]\ninner[i] += 1",
    "column = o[:, 2]\ncolumn[i] += 1",
    "for j in range(w // 2):\n    o[0, i * (w // 2) + j] += 1",
    "o[i // len(a), i % len(a)] += 1",
    "if i == 0:\n    o[0, 0] += 1",
    "if i == w - 1:\n    o[0, a[0]] += 1",
    "if i % 4 == 0:\n    o[0, i // 4] += 1",
    "if i > 0:\n    o[0, i - 1] += 1",
    "if i < len(a):\n    o[0, len(a) - 1 - i] += 1",
    "o[0, -1 - i] += 1",
]
OWN_IN_GROUPS = [
    "if pk.local_id(0) == 0:\n    o[0, pk.group_id(0)] += pk.group_size(0)",
    "for k in range(pk.local_id(0), w, 32):\n    o[pk.group_id(0), k] += 1",
    "for k in range(pk.local_id(0), w, 32):\n    o[0, pk.group_id(0) * w + k] += 1",
    "o[pk.group_id(0), pk.local_id(0)] += 1\npk.barrier()\no[pk.group_id(0), pk.local_id(0) + 1] += 1",
    LOCAL.format("n = 16\nwhile n:\n    if l < n:\n        s[l] += s[l + n]\n    pk.barrier()\n    n //= 2"),
    LOCAL.format(
        "n = 1\nwhile n < 32:\n    k = 2 * n * l\n    if k < 32:\n        s[k] += s[k + n]\n    pk.barrier()\n    n *= 2"
    ),
    LOCAL.format("if pk.simd_lane() == 0:\n    s[l // 32] += 1"),
]
SHARED = [
    "o[0, i // 2] += 1",
    "o[0, i] += 1\no[0, i + 1] += 1",
    "o[0, i] += 1\npk.atomic_add(o, (0, 0), 1)",
    "o[0, i : i + 2] += 1",
    "for k in range(5):\n    o[0, 4 * i + k] += 1",
    "o[0, x + 0 * pk.global_id(1)] += 1",
    "o[0, i - 1] += 1",
    "if i == 0:\n    o[0, pk.global_id(1) // 2] += 1",
    "o[0, (i * 1640531527) >> 22 & 1023] += 1",
    "o[0, pk.int8(i)] += 1",
]


def is_atomic(body, group=None):
    text = kernel_of(body, group).source("opencl", np.zeros((4, 4), np.int32), np.zeros(4, np.int32))
    return updates_atomically(text)


def updates_atomically(text):
    return any("atomic" in line and "faults" not in line for line in text.splitlines())


@pytest.mark.parametrize("body", OWN)
def test_an_items_own_element_needs_no_atomic(body):
    assert not is_atomic(body)
    assert not is_atomic("pk.barrier()\n" + body, (8, 4))


@pytest.mark.parametrize("body", OWN_IN_GROUPS)
def test_nor_does_it_in_a_group(body):
    assert not is_atomic(body, 32)


@pytest.mark.parametrize("body", SHARED)
def test_an_element_that_may_be_shared_gets_one(body):
    text = kernel_of(body).source("opencl", np.zeros((4, 4), np.int32), np.zeros(4, np.int32))
    assert text.count("atomic_add(") >= body.count("+=") + body.count("atomic_add")


@pytest.mark.parametrize("index", ["pk.global_id(1) * w + x", "pk.global_id(1) * 640 + x", "i + w", "i * w"])
def test_a_test_of_the_launch_spares_the_atomic(index):
    text = kernel_of(f"o[{index}] += 1").source("opencl", np.zeros(4, np.int32), 0)
    plain, shared = text.split("} else {")
    assert not updates_atomically(plain) and "atomic_add" in shared


def test_a_private_array_hides_no_difference_among_items(device):
    body = LOCAL.format("p = pk.private_array(2, int)\np[w] = l\nk = p[w]\ns[l - k] += 1")
    o = np.zeros((32, 1), np.int32)
    kernel_of(body, 32)[32](o, 0)
    assert (o == 32).all()


def test_strided_and_rankless_arrays(device):
    base, total = np.zeros((4, 12), np.int16), np.zeros((), np.float32)
    kernel_of("o[i % 2, 0:4] += 1\na[()] += 0.5")[50](base[::-2, ::3], total)
    assert (base[1::2, ::3] == 25).all() and base.sum() == 200 and total == 25


def test_an_update_beside_tiles(device):
    body = """at = pk.tile.arange(0, 32)
t = pk.tile.load(a, at)
pk.tile.atomic_add(o, at, t)
o[i % 32] += 1
if pk.local_id(0) == 0:
    o[32 + pk.group_id(0)] += pk.tile.cdiv(w, 2)"""
    a, o = np.arange(32, dtype=np.int32), np.zeros(36, np.int32)
    kernel_of(body, 32)[128](o, a, 5)
    assert o.tolist() == [*(4 * a + 4), 3, 3, 3, 3]


def test_updating_a_constant_lane_leaves_the_store_before_it_alone(device):
    @pk.kernel
    def lanes(out, a):
        i, v = pk.global_id(0), pk.int2(0)
        out[a[i]] = 7
        v.x += 0
        if i > 1:
            v.y &= 3
        out[4 + i] = v.x + v.y

    lanes[4](out := np.ones(8, np.int32), np.array([2, 0, 3, 1], np.int32))
    assert out.tolist() == [7, 7, 7, 7, 0, 0, 0, 0]
