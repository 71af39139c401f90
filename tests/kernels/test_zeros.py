"""Local and private arrays start as zeros, wherever they are made."""

import numpy as np
import pytest

import pykern as pk


def test_a_private_histogram(device):
    @pk.kernel
    def count(a, out):
        i = pk.global_id(0)
        counts, untouched = pk.private_array((8, 8), pk.float32), pk.private_array(3, pk.half4)
        for k in range(a.shape[1]):
            counts[a[i, k] // 8, a[i, k] % 8] += 1
        for k in range(out.shape[1]):
            out[i, k] = counts[k // 8, k % 8] + untouched[k % 3].y

    a, out = np.random.default_rng(0).integers(0, 64, (40, 9), np.int32), np.ones((40, 64), np.float32)
    count[40](a, out)
    np.testing.assert_array_equal(out, [np.bincount(row, minlength=64) for row in a])


def _bumped(at):
    own = pk.private_array(4, pk.int32)
    own[at] += 1
    return own[0] + 2 * own[1] + 4 * own[2] + 8 * own[3]


def test_private_arrays_in_loops_and_helpers_are_new_each_time(device):
    @pk.kernel
    def repeat(out, trips):
        i = pk.global_id(0)
        for k in range(trips):
            out[i, 0] += _bumped(1)
            out[i, 1] += _bumped((i + k) % 4)
        for k in range(4):
            out[i, 2] += _bumped(k)

    out = np.zeros((20, 3), np.int32)
    repeat[20](out, 4)
    assert out.tolist() == [[8, 15, 15]] * 20


def test_a_local_histogram(device):
    @pk.kernel(group=(4, 2))
    def count(a, out):
        counts, own = pk.local_array((3, 7), pk.int32), pk.local_id(1) * 4 + pk.local_id(0)
        value = a[pk.group_id(0), own]
        pk.atomic_add(counts, (value // 7, value % 7), 1)
        pk.barrier()
        for k in range(own, 21, 8):
            out[pk.group_id(0), k] = counts[k // 7, k % 7]

    a, out = np.random.default_rng(0).integers(0, 21, (30, 8), np.int32), np.ones((30, 21), np.int32)
    count[120, 2](a, out)
    np.testing.assert_array_equal(out, [np.bincount(row, minlength=21) for row in a])


def _from_the_next(value, is_offered):
    shared, own = pk.local_array(8, pk.int32), pk.local_id(0)
    if is_offered:
        shared[own] = value
    pk.barrier()
    return shared[(own + 1) % 8]


def test_local_arrays_in_loops_and_helpers_are_new_each_time(device):
    @pk.kernel(group=8)
    def repeat(out, trips):
        i = pk.global_id(0)
        for k in range(trips):
            out[i, k, 0] = _from_the_next(i + 1, i % 3 == k)
        for k in range(trips):
            out[i, k, 1] = _from_the_next(i + k, True)

    out = np.ones((32, 3, 2), np.int32)
    repeat[32](out, 3)
    following = [i // 8 * 8 + (i + 1) % 8 for i in range(32)]
    assert out.tolist() == [[[(j + 1) * (j % 3 == k), j + k] for k in range(3)] for j in following]


def test_a_local_array_that_only_some_items_make(device):
    @pk.kernel(group=8)
    def some(out, count):
        i = pk.global_id(0)
        if i >= count:
            return
        shared = pk.local_array(8, pk.int32)
        shared[pk.local_id(0)] += i
        out[i] = shared[pk.local_id(0)]

    @pk.kernel(group=8)
    def unevenly(out):
        for _ in range(pk.local_id(0)):
            shared = pk.local_array(8, pk.int32)
            out[pk.global_id(0)] = shared[pk.local_id(0)]

    some[32](out := np.full(32, -1, np.int32), 27)
    assert out.tolist() == [*range(27), *[-1] * 5]
    with pytest.raises(pk.CompileError, match="the whole group must zero 'shared'"):
        unevenly[32](out)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_graphs_kernel_that_adds_into_an_empty_tensor(device, precision):
    @pk.kernel
    def add_into(src, dst):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        dst.Write(dst.Read(x, y, s) + src.Read(x, y, s), x, y, s)

    graph = pk.Graph()
    x = graph.input((2, 3, 2, 5))
    total = pk.empty_like(x)
    add_into[x.grid](x, total)
    add_into[x.grid](x, total)
    model = graph.compile([total], precision=precision, device=device)
    data = np.arange(60, dtype=np.float32).reshape(2, 3, 2, 5)
    for _ in range(3):
        np.testing.assert_array_equal(model.run(data)[0], 2 * data)
