import numpy as np
import pytest

import pykern as pk


def test_ids(device):
    @pk.kernel(group=(4, 2, 2), simd=8)
    def ids(out):
        x, y, z = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        for axis in pk.unroll(range(3)):
            out[x, y, z, axis, 0:4] = pk.int4(
                pk.local_id(axis), pk.group_id(axis), pk.grid_size(axis), pk.simd_lane()
            )

    out = np.zeros((8, 6, 2, 3, 4), np.int32)
    ids[8, 6, 2](out)
    position = np.stack(np.indices((8, 6, 2)), -1)
    np.testing.assert_array_equal(out[..., 0], position % (4, 2, 2))
    np.testing.assert_array_equal(out[..., 1], position // (4, 2, 2))
    assert (out[..., 2] == (8, 6, 2)).all()
    np.testing.assert_array_equal(out[..., 0, 3], (position % (4, 2, 2)) @ (1, 4, 8) % 8)


def test_the_body_runs_for_exactly_the_grid(device):
    @pk.kernel
    def mark(out):
        out[pk.global_id(0), pk.global_id(1), pk.global_id(2)] += 1

    for grid, group in (((5, 3, 7), None), ((67, 1, 1), None), ((5, 3, 1), (4, 2, 2))):
        out = np.zeros((70, 9, 9), np.int32)
        mark[grid](out, group=group)
        assert out.sum() == np.prod(grid)
        assert (out[: grid[0], : grid[1], : grid[2]] == 1).all()


def test_tiled_matmul_with_barriers(device, precision):
    @pk.kernel(group=(8, 8))
    def matmul(a, b, c):
        left, right = pk.local_array((8, 8), pk.flt), pk.local_array((8, 8), pk.flt)
        x, y, column, row = pk.local_id(0), pk.local_id(1), pk.global_id(0), pk.global_id(1)
        total = pk.accum(0)
        for start in range(0, a.shape[1], 8):
            left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
            pk.barrier()
            for k in range(0, 8, 4):
                total += pk.dot(left[y, k : k + 4], pk.flt4([right[k + lane, x] for lane in range(4)]))
            pk.barrier()
        c[row, column] = total

    random = np.random.default_rng(0)
    a, b = (random.uniform(0, 1, shape).astype(precision.flt.dtype) for shape in ((16, 24), (24, 8)))
    c = np.zeros((16, 8), np.float32)
    matmul[8, 16](a, b, c, precision=precision)
    pk.testing.assert_close(c, a.astype(np.float64) @ b, precision)


@pytest.mark.parametrize("size", [1, 24, 64, 256])
def test_group_reductions(device, size):
    @pk.kernel
    def reductions(a, out):
        i = pk.global_id(0)
        out[i, 0], out[i, 1], out[i, 2] = pk.group_sum(a[i]), pk.group_max(a[i]), pk.group_min(int(a[i]))
        out[i, 3] = pk.group_sum(a[i] > 0)
        out[i, 4:6] = pk.group_sum(pk.float2(a[i], 1))
        for _ in range(3):
            out[i, 6] += pk.group_max(a[i] + out[i, 6])
        out[i, 7] = pk.group_max(a[i] if pk.local_id(0) == 0 else np.nan)

    a = np.random.default_rng(size).integers(-50, 50, (3, size)).astype(np.float32)
    out = np.zeros((3 * size, 8), np.float32)
    reductions[3 * size](a.ravel(), out, group=size)
    columns = a.sum(1), a.max(1), a.min(1), (a > 0).sum(1), a.sum(1), np.full(3, size), 7 * a.max(1), a[:, 0]
    np.testing.assert_array_equal(out, np.repeat(np.stack(columns, 1), size, 0))


@pytest.mark.parametrize("simd", [8, 16, 32])
def test_simd_operations(device, simd):
    @pk.kernel(group=(16, 4), simd=simd)
    def exchange(a, out):
        i = pk.global_id(1) * 16 + pk.local_id(0)
        out[i, 0], out[i, 1], out[i, 2] = pk.simd_sum(a[i]), pk.simd_max(a[i]), pk.simd_min(a[i])
        out[i, 3] = pk.simd_broadcast(a[i], 3)
        out[i, 4:6] = pk.simd_shuffle(pk.half2(a[i], pk.simd_lane()), pk.simd_lane() + 1)
        out[i, 6] = pk.simd_shuffle(pk.int64(a[i]) << 33, ~pk.simd_lane()) >> 33
        out[i, 7] = pk.simd_shuffle(a[i] > 0, 0)

    a = np.random.default_rng(simd).integers(-50, 50, (128 // simd, simd)).astype(np.int32)
    out = np.zeros((128, 8), np.int32)
    exchange[16, 8](a.ravel(), out)
    shared = [values[:, None] for values in (a.sum(1), a.max(1), a.min(1), a[:, 3])]
    columns = *shared, np.roll(a, -1, 1), (np.arange(simd) + 1) % simd, a[:, ::-1], a[:, :1] > 0
    np.testing.assert_array_equal(out, np.stack(np.broadcast_arrays(*columns), -1).reshape(128, 8))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.float32])
def test_atomics(device, dtype):
    @pk.kernel(group=32)
    def atomics(a, totals, tickets, per_group):
        i, shared = pk.global_id(0), pk.local_array(3, a.dtype)
        if pk.local_id(0) < 3:
            shared[pk.local_id(0)] = 0
        pk.barrier()
        tickets[int(pk.atomic_add(totals, (0, 0), 1))] = 1
        pk.atomic_add(totals, (0, 1), a[i])
        pk.atomic_max(totals, (0, 2), a[i])
        pk.atomic_min(totals, (1, 0), a[i])
        if pk.atomic_cas(totals, (1, 1), 100, 7) == 100:
            pk.atomic_add(totals, (1, 2), 1)
        pk.atomic_add(shared, 0, a[i])
        pk.atomic_max(shared, 1, a[i])
        if pk.atomic_exchange(shared, 2, 1) == 0:
            pk.atomic_add(totals, (1, 2), 10)
        pk.barrier()
        if pk.local_id(0) < 2:
            per_group[pk.group_id(0), pk.local_id(0)] = shared[pk.local_id(0)]

    a = np.random.default_rng(0).integers(5, 90, 96).astype(dtype)
    totals, tickets, per_group = (
        np.array([[0] * 3, [100] * 3], dtype),
        np.zeros(96, np.int32),
        np.zeros((3, 2), dtype),
    )
    atomics[96](a, totals, tickets, per_group)
    assert totals.tolist() == [[96, a.sum(), a.max()], [a.min(), 7, 131]]
    assert tickets.all()
    np.testing.assert_array_equal(per_group.T, [a.reshape(3, 32).sum(1), a.reshape(3, 32).max(1)])


def test_bitwise_atomics(device):
    @pk.kernel
    def bits(out):
        bit = 1 << pk.global_id(0) % 5
        pk.atomic_or(out, 0, bit)
        pk.atomic_and(out, 1, ~bit)
        pk.atomic_xor(out, 2, bit)

    out = np.array([0, 255, 0], np.int32)
    bits[7](out)
    assert out.tolist() == [31, 224, 28]


def test_a_barrier_orders_global_memory_in_a_group(device):
    @pk.kernel(group=32)
    def reverse(scratch, out):
        scratch[pk.global_id(0)] = pk.global_id(0)
        pk.barrier()
        out[pk.global_id(0)] = scratch[pk.global_id(0) ^ 31]

    out = np.zeros(64, np.int32)
    reverse[64](np.zeros(64, np.int32), out)
    np.testing.assert_array_equal(out, np.arange(64) ^ 31)


def test_uniform_branches_may_hold_barriers(device):
    @pk.kernel(group=16)
    def tree(a, out, rounds: int):
        if pk.group_id(0) == 1:
            return
        shared = pk.local_array(16, pk.int32)
        stride = pk.local_id(0)
        shared[stride] = a[pk.global_id(0)]
        stride = rounds
        while stride > 0:
            pk.barrier()
            if pk.local_id(0) < stride:
                shared[pk.local_id(0)] += shared[pk.local_id(0) + stride]
            stride //= 2
        if pk.local_id(0) == 0:
            out[pk.group_id(0)] = shared[0]

    out = np.zeros(3, np.int32)
    tree[48](np.arange(48, dtype=np.int32), out, 8)
    assert out.tolist() == [120, 0, 632]


def test_a_loop_reads_each_element_when_it_gets_there(device):
    @pk.kernel
    def running(out):
        live, copied = pk.private_array(4, int), pk.private_array(4, int)
        for k in range(4):
            live[k] = copied[k] = 1
        for k, value in enumerate(live):
            live[(k + 1) % 4] += value
        for k, value in enumerate(tuple(copied)):
            copied[(k + 1) % 4] += value
        out[0:4], out[4:8] = live[0:4], copied[0:4]

    out = np.zeros(8, np.int32)
    running[1](out)
    assert out.tolist() == [5, 2, 3, 4, 2, 2, 2, 2]


def test_private_arrays(device):
    @pk.kernel
    def histogram(a, out):
        n = pk.global_id(0)
        counts, block = pk.private_array(4, pk.int32), pk.private_array((2, 2), pk.float2)
        for k in range(4):
            counts[k] = 0
            block[k // 2, k % 2] = pk.float2(k, n)
        for value in a[n]:
            counts[value] += 1
        block[1, -1].x += 10
        out[n, 0:4] = counts[0:4]
        out[n, 4:6] = block[1, 1] + block[0][1]

    a, out = np.random.default_rng(0).integers(-4, 4, (5, 20)).astype(np.int32), np.zeros((5, 6), np.int32)
    histogram[5](a, out)
    assert out.tolist() == [[*np.bincount(row % 4, minlength=4), 14, 2 * n] for n, row in enumerate(a)]
    source = histogram.source("opencl", a, out)
    assert "counts[4]" in source
    assert "block[" not in source
