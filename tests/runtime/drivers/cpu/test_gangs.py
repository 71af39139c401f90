"""The fast paths for memory, at the lengths where a gang is full, partial or retreats."""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest

import pykern as pk

LENGTHS = (1, 3, 4, 7, 16, 33, 70)


@pk.kernel
def running_sums(x, out, first):
    row, total = pk.global_id(0), 0.0
    for j in range(max(first, 0), x.shape[1]):
        out[row, j] = 2 * x[row, j]
        total += out[row, j]
        out[row, j] += total


@pk.kernel
def smear_right(x):
    row = pk.global_id(0)
    for j in range(1, x.shape[1]):
        x[row, j] += x[row, j - 1]


@pk.kernel
def neighbours(x, out):
    i = pk.global_id(0)
    out[i] = x[i - 1] + (x[i + 1] if i + 1 < len(x) else 0) + x[min(i + 2, len(x) - 1)]


@pk.kernel(group=32)
def neighbours_in_groups(x, out):
    i = pk.global_id(0)
    pk.barrier()
    if i < len(x):
        out[i] = x[i - 1] + (x[i + 1] if i + 1 < len(x) else 0) + x[min(i + 2, len(x) - 1)]


@pk.kernel
def count_then_look(counts, x, out):
    i = pk.global_id(0)
    counts[i] += 1
    pk.atomic_add(out, 0, x[max(i - 3, 0)])


@pk.kernel
def shifted_texels(src: pk.Tensor, dst: pk.Tensor):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(src.Read(x - 1, y + 1, s, border="zero") + src.Read(x + 2, y, s, border="clamp").wzyx, x, y, s)


@pk.kernel(group=(1, 64))
def large_private_arrays(out, at):
    own = pk.private_array(4_000, pk.int32)
    for j in range(len(own)):
        own[j] = j * pk.global_id(1)
    pk.barrier()
    out[pk.global_id(1)] = own[at + pk.local_id(1)]


def between_guard_pages(values, at_end):
    """A copy of `values` that touches an unreadable page, so that reading past that end faults."""
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    for page in (0, 2):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + page * size), size, 0) == 0
    start = 2 * size - values.nbytes if at_end else size
    array = pages[start : start + values.nbytes].view(values.dtype)
    array[:] = values
    return array


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rows_keep_their_order_of_reads_and_writes(cpu, dtype):
    for columns in LENGTHS:
        x = np.random.default_rng(columns).integers(-4, 4, (19, columns)).astype(dtype)
        for first in (0, 2, 99):
            out, expected = np.zeros_like(x), np.zeros_like(x)
            running_sums[19](x, out, first, device=cpu)
            expected[:, first:] = 2 * x[:, first:] + 2 * x[:, first:].cumsum(1)
            np.testing.assert_array_equal(out, expected)
        expected = x.cumsum(1)
        smear_right[19](x, device=cpu)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("kernel", [neighbours, neighbours_in_groups])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_nothing_beyond_an_array_is_touched(cpu, kernel, dtype):
    for length in LENGTHS:
        for at_end in (False, True):
            x, out = (between_guard_pages(np.arange(1, length + 1).astype(dtype), at_end) for _ in range(2))
            kernel[32 * math.ceil(length / 32) if kernel.group else length](x, out, device=cpu)
            expected = np.roll(x, 1) + np.append(x[1:], 0) + x[np.minimum(np.arange(length) + 2, length - 1)]
            np.testing.assert_array_equal(out, expected)


def test_an_effect_is_never_repeated(cpu):
    for length in LENGTHS:
        counts, x, out = (
            np.zeros(length, np.int32),
            np.arange(length, dtype=np.float32),
            np.zeros(1, np.float32),
        )
        count_then_look[length](counts, x, out, device=cpu)
        assert (counts == 1).all()
        assert out[0] == sum(max(i - 3, 0) for i in range(length))


@pytest.mark.parametrize("storage", ["buffer", "texture_2d", "dense"])
def test_borders_of_texels(cpu, storage):
    for width in LENGTHS:
        x = np.random.default_rng(width).random((3, width, 8), np.float32)
        src = pk.tensor(x, storage=storage, device=cpu)
        dst = pk.empty_like(src)
        shifted_texels[src.grid](src, dst)
        clamped = x[:, np.minimum(np.arange(width) + 2, width - 1)][..., [3, 2, 1, 0, 7, 6, 5, 4]]
        np.testing.assert_array_equal(dst.numpy(), np.pad(x, ((0, 1), (1, 0), (0, 0)))[1:, :-1] + clamped)


def test_private_arrays_beyond_the_stack(cpu):
    out = np.zeros(256, np.int32)
    large_private_arrays[1, 256](out, 3_000, device=cpu)
    np.testing.assert_array_equal(out, [(3_000 + i % 64) * i for i in range(256)])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_deferred_additions_all_arrive(cpu, dtype):
    @pk.kernel
    def totals(x, out):
        column, row = pk.global_id(0), pk.global_id(1)
        if x[row, column] > 2:
            pk.atomic_add(out, row % 3, x[row, column])
        pk.atomic_add(out, 3, 1)
        pk.atomic_add(out, 4 + column % 2, 1)

    x, out = np.random.default_rng(0).integers(0, 9, (300, 203)).astype(dtype), np.ones(6, dtype)
    totals[203, 300](x, out, device=cpu)
    sums = [(x * (x > 2))[first::3].sum() for first in range(3)]
    assert (out - 1).tolist() == [*sums, 300 * 203, 300 * 102, 300 * 101]


def test_a_long_run_of_early_exits():
    @pk.kernel
    def first_divisor(x, out):
        i = pk.global_id(0)
        for divisor in pk.unroll(range(2, 62)):
            if x[i] % divisor == 0:
                out[i] = divisor
                return
        out[i] = -1

    x = np.arange(3400, 3500, dtype=np.int32)
    out = np.zeros_like(x)
    first_divisor[len(x)](x, out, device="cpu")
    assert out.tolist() == [next((d for d in range(2, 62) if value % d == 0), -1) for value in x]


def test_the_text_is_the_same_each_time():
    x = np.zeros((4, 4), np.float32)
    texts = {str(pk.kernel(running_sums.function).source("llvm", x, x.copy(), 0)) for _ in range(3)}
    assert len(texts) == 1


@pytest.mark.parametrize(
    "check", ["assert k < stop", "assert x[row, k] >= 0", "inside = k < stop\n        assert inside"]
)
def test_checks_in_a_loop_along_rows(check):
    kernel = pk.from_source(
        "def sums(x, out, count, stop):\n    row, total = pk.global_id(0), 0.0\n    for k in range(count):\n"
        f"        {check}\n        total += x[row, k]\n    out[row] = total"
    )
    x, out = np.arange(33 * 10, dtype=np.float32).reshape(33, 10), np.zeros(33, np.float32)
    kernel[33](x, out, 10, 10)
    assert out.tolist() == x.sum(1).tolist()
    x[20, 6] = -1
    with pytest.raises(pk.CheckError, match=f"work item {20 if 'x[' in check else 0} fails"):
        kernel[33](x, out, 10, 7)


def test_a_gathered_row_is_checked_before_its_strips_are_read():
    kernel = pk.from_source(
        "def sums(x, rows, out):\n    i, total = pk.global_id(0), 0.0\n    row = rows[i]\n"
        "    for k in range(x.shape[1]):\n        total += x[row, k]\n    out[i] = total"
    )
    x, rows = np.arange(70, dtype=np.float32).reshape(7, 10), np.arange(33) % 14 - 7
    kernel[33](x, rows, out := np.zeros(33, np.float32))
    assert out.tolist() == x.sum(1)[rows].tolist()
    assert "load <4 x float>" in kernel.source("llvm", x, rows, out)
    rows[20] = 1 << 27
    with pytest.raises(pk.CheckError, match=f"work item 20 .* {1 << 27} on axis 0"):
        kernel[33](x, rows, out)
