"""What a group would repeat, and races that can be shown, are refused. Their correct neighbours are not."""

import numpy as np
import pytest

import pykern as pk
from pykern import tile as tl
from tests.kernels.test_updates import kernel_of

TILE = "t = pk.tile.load(a, pk.group_id(0) * 64 + pk.tile.arange(0, 64))\n"


@pytest.mark.parametrize(
    "body",
    [
        TILE + "pk.atomic_add(o, 0, pk.tile.sum(t))",
        TILE + "mean = pk.tile.sum(t) / 64\no[pk.group_id(0)] += mean",
        "o[0] -= pk.group_sum(a[i])",
        TILE + "while pk.atomic_cas(o, 1, 0, 1) == 1:\n    pass\npk.tile.store(a, pk.tile.arange(0, 64), t)",
        "while pk.atomic_exchange(o, 1, 1):\n    pass\npk.barrier()\npk.atomic_exchange(o, 1, 0)",
    ],
)
def test_what_the_group_would_repeat_is_refused(device, body):
    with pytest.raises(pk.CompileError, match=r"pk\.tile\.atomic_add"):
        kernel_of(body, 64)[64](np.zeros(2, np.float32), np.ones(64, np.float32))


TOTAL = "total, l = pk.group_sum(a[i]), pk.local_id(0)\n"
SCRATCH = "s, l = pk.local_array(64, pk.float32), pk.local_id(0)\n"
TREE = (
    SCRATCH
    + "s[l] = a[i]\npk.barrier()\nfor n in (32, 16, 8, 4, 2, 1):\n if l < n:\n  s[l] {} s[l + n]\n pk.barrier()\n"
)


@pytest.mark.parametrize(
    "body",
    [
        SCRATCH + TOTAL + "s[0] = total\npk.barrier()\no[0] += s[0]",
        TOTAL + "p = pk.private_array(2, pk.float32)\np[w] = total\no[0] += p[0]",
        TOTAL + "a[0] = total\npk.barrier()\no[0] += a[0]",
        TREE.format("+=") + "o[0] += s[0]",
        TREE.format("= s[l] +") + "pk.atomic_add(o, pk.group_id(0), s[0] / 2)",
        SCRATCH + "s[0] += a[i]\npk.barrier()\no[0] += s[0]",
        TOTAL + "flag = 0\nif total > 9:\n flag = 1\no[0] += flag",
        TOTAL + "n = 0\nwhile total > 1:\n total, n = total / 2, n + 1\no[0] += n",
        TOTAL + "def add(v):\n if v < 0:\n  return\n o[0] -= v\nadd(total)",
        TOTAL + "if i < len(a):\n o[0] += total",
        TOTAL + "if pk.group_id(0) * 64 + l >= len(a) - w:\n return\no[0] += total",
        TOTAL + "o[0] += pk.simd_broadcast(total, 0)",
        "o[0:2] += pk.group_sum(a[0:2])",
        "o[0] += pk.simd_sum(a[i])",
        "o[i // 32] += pk.simd_max(a[i])",
        SCRATCH + TILE + "at = pk.tile.arange(0, 8)\npk.tile.store(s, at, pk.tile.sum(t) + at)\no[0] += s[0]",
    ],
)
def test_however_the_reduced_value_travels(body):
    with pytest.raises(pk.CompileError, match="reduced together"):
        kernel_of(body, 64)[64](np.zeros(2, np.float32), np.ones(64, np.float32), device="interpret")


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.bool_])
def test_whatever_the_element_holds(dtype):
    with pytest.raises(pk.CompileError, match="reduced together"):
        kernel_of("o[0] += pk.group_sum(a[i])", 64)[64](np.zeros(2, dtype), np.ones(64), device="interpret")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (TREE.format("+=") + "if l == 0:\n o[0] += s[0]", 128),
        (SCRATCH + "s[l] = a[i]\npk.barrier()\no[0] += s[3]", 128),
        (TOTAL + "if i >= len(a) - 1:\n o[0] += total", 64),
        (TOTAL + "if i < 1:\n o[0] += total", 64),
        (TOTAL + "if l < w + 1:\n o[0] += total", 128),
        ("total = pk.simd_sum(a[i])\nif pk.simd_lane() == 0:\n o[0] += total", 128),
        (TILE + "pk.tile.atomic_add(o, 0, pk.tile.sum(t))", 128),
        ("pk.tile.atomic_add(o, 0, pk.group_sum(a[i]), mask=pk.group_id(0) == 1)", 64),
        (TILE + "total = pk.tile.sum(t)\nif pk.local_id(0) == 0:\n    o[0] += total", 128),
        ("o[0] += a[i] / pk.group_sum(a[i])", 2),
        ("pk.atomic_max(o, 0, pk.group_sum(a[i]))", 64),
        ("v = pk.group_sum(a[i])\nif v > 0:\n    v = 1.0\n    o[0] += v", 128),
    ],
)
def test_one_value_for_the_group(device, body, expected):
    o = np.zeros(1, np.float32)
    kernel_of(body, 64)[128](o, np.ones(128, np.float32))
    assert o[0] == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_atomics_of_tiles(device, dtype):
    @pk.kernel(group=32)
    def gather(a, columns, counts, largest, same):
        rows, across = pk.group_id(0) * 8 + tl.arange(0, 8), tl.arange(0, 16)
        block = tl.load(a, (rows[:, None], across[None, :]))
        tl.atomic_add(columns, across, tl.sum(block, 0))
        tl.atomic_add(counts, block.astype(int), 1, mask=across[None, :] < a.shape[1])
        tl.atomic_max(largest, (rows[:, None] % 2, across[None, :]), block)
        tl.atomic_add(same, tl.zeros((4, 2), int), 1)

    a = np.random.default_rng(0).integers(0, 9, (24, 13)).astype(dtype)
    columns, counts, largest, same = (np.zeros(shape, dtype) for shape in (13, 8, (2, 13), 1))
    gather[96](a, columns, counts, largest, same)
    np.testing.assert_array_equal(columns, a.sum(0))
    np.testing.assert_array_equal(counts, np.bincount(a.astype(int).ravel())[:8])
    np.testing.assert_array_equal(largest, a.reshape(12, 2, 13).max(0))
    assert same[0] == 3 * 8


@pytest.mark.parametrize("part", ["1, 2:6", "1, w:w + 3", "1, 7:2:-2", "1:3, 2", "w:, 1:-3", "1:2", "0, w:1"])
def test_tiles_keep_within_a_slice(device, part):
    a, o = np.arange(80, dtype=np.int32).reshape(8, 10), np.zeros((3, 8, 10), np.int32)
    index, expected = eval(f"np.s_[{part}]", {"np": np, "w": 3}), o.copy()
    is_flat = a[index].ndim == 1
    body = f"""line = pk.tile.arange(0, 16) - 2
at = {"line" if is_flat else "line[:, None], line[None, :]"}
pk.tile.store(o[0][{part}], at, 5)
pk.tile.atomic_add(o[1][{part}], at, 7)
pk.tile.store(o[2, 0], pk.tile.arange(0, 1), pk.tile.sum(pk.tile.load(a[{part}], at, other=1000)))"""
    kernel_of(body, 32)[32](o, a, 3)
    expected[0][index], expected[1][index] = 5, 7
    expected[2, 0, 0] = a[index].sum() + 1000 * (16 ** a[index].ndim - a[index].size)
    np.testing.assert_array_equal(o, expected)


def test_one_value_for_the_group_must_be_the_groups(device):
    with pytest.raises(pk.CompileError, match="differs among its work items"):
        kernel_of("pk.tile.atomic_add(o, 0, a[i])", 32)[32](np.zeros(1, np.int32), np.ones(32, np.int32))


LOCAL = "s, l = pk.local_array(32, pk.int32), pk.local_id(0)\ns[l] = a[i]\n"


@pytest.mark.parametrize(
    ("body", "grid", "group"),
    [
        ("o[i] = a[len(a) - 1 - i]", 64, None),
        ("if i < len(o):\n    o[i] = a[-1 - i]", 100, None),
        ("if 0 < i < len(o) - 1:\n    o[i] = (a[i - 1] + a[i + 1]) // 2", 64, None),
        ("o[0] = o[0] + i", 64, None),
        ("o[i // 2] = i", 64, None),
        ("y = pk.global_id(1)\no[y * 8 + x] = a[x * 8 + y] + 1", (8, 8), None),
        ("if i == 0:\n    o[0] = 0\no[0] += 1", 64, None),
        ("for k in range(i, len(o) - 1, pk.grid_size(0)):\n    o[k] = a[k + 1]", 8, None),
        (LOCAL + "o[i] = s[31 - l]", 64, 32),
        ("v = a[63 - i]\npk.barrier()\no[i] = v", 64, 32),
    ],
)
def test_a_race_that_can_be_shown_is_refused(device, body, grid, group):
    a = np.arange(64, dtype=np.int32)
    with pytest.raises(pk.CheckError, match="in a race") as caught:
        kernel_of(body, group)[grid](a, a)
    assert caught.value.span
    assert device.name == "interpret" or a.tolist() == list(range(64))


def test_a_tensor_that_is_shifted_in_place_is_refused(device):
    shift = kernel_of("o.Write(a.Read(x + 1, 0, 0, border='zero'), x, 0, 0)")
    tensor = pk.tensor(np.arange(32, dtype=np.float32).reshape(1, 8, 4), storage="buffer")
    with pytest.raises(pk.CheckError, match="in a race"):
        shift[8](tensor, tensor)


@pytest.mark.parametrize(
    ("body", "grid", "group", "expected"),
    [
        ("o[i] = a[len(a) - 1 - i]", 32, None, lambda k: max(k, 63 - k)),
        ("if i < len(o) // 2:\n    o[i], o[-1 - i] = a[-1 - i], a[i]", 64, None, lambda k: 63 - k),
        ("if i >= w + 32:\n    return\no[i] = a[63 - i]", 64, None, lambda k: max(k, 63 - k)),
        ("v = a[63 - i]\npk.barrier()\no[i] = v", 64, 64, lambda k: 63 - k),
        ("o[2 * i] = a[2 * i + 1]", 32, None, lambda k: k | 1),
        ("o[i // 2] = i // 2 + 1", 128, None, lambda k: k + 1),
        ("o[i] = a[i] if i else a[0] + 0", 64, None, lambda k: k),
        (LOCAL + "pk.barrier()\no[i] = s[31 - l]", 64, 32, lambda k: k ^ 31),
    ],
)
def test_the_same_without_a_race_runs(device, body, grid, group, expected):
    a = np.arange(64, dtype=np.int32)
    kernel_of(body, group)[grid](a, a)
    assert a.tolist() == [*map(expected, range(64))]


@pytest.mark.parametrize(
    ("body", "count", "races"),
    [
        ("o[i] = o[::-1][i] + 1", 64, True),
        ("o[i] = o[::-1][i] + 1", 32, False),
        ("inner = o[1:]\ninner[i] = o[i] + 1", 63, True),
        ("o[::2][i] = o[1::2][i] + 1", 32, False),
    ],
)
def test_a_race_is_followed_through_views(body, count, races):
    launch, o = kernel_of(body)[count], np.zeros(64, np.float32)
    if races:
        with pytest.raises(pk.CheckError, match="in a race"):
            launch(o, o, device="cpu")
    else:
        launch(o, o, device="cpu")
    assert o.sum() == (0 if races else count)
