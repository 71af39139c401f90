"""Kernels that Intel's CPU runtime gets wrong with its optimiser on."""

import numpy as np

import pykern as pk


def test_a_value_chosen_by_each_items_path(opencl):
    @pk.kernel
    def choose(out, totals, a, start: int, count: int):
        i = pk.global_id(0)
        value, other = start, start + 1
        if i % (value | 1) == 0 or a[i ^ 1] <= 4:
            value -= 1
            result = value // (count | 1)
        else:
            pk.atomic_min(totals, 0, 8 * (other // (other | 1)))
            result = a[i]
        out[i, 0], out[i, 1] = result, value

    a, out = np.random.default_rng(0).integers(0, 10, 64, np.int32), np.zeros((64, 2), np.int32)
    choose[64](out, np.zeros(1, np.int32), a, 2, 1, device=opencl)
    assert out.tolist() == [[1, 1] if i % 3 == 0 or a[i ^ 1] <= 4 else [a[i], 2] for i in range(64)]


def test_a_counter_before_its_last_step(opencl):
    @pk.kernel
    def count(out, limits):
        i = pk.global_id(0)
        while True:
            found = out[i, 0]
            out[i, 0] += 3
            if found > limits[i]:
                break
        out[i, 1] = found

    out = np.zeros((8, 2), np.int32)
    count[8](out, np.arange(8, dtype=np.int32), device=opencl)
    assert out[:, 1].tolist() == [3, 3, 3, 6, 6, 6, 9, 9]
