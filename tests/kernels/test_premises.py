"""One kernel, launched with sizes and scalars on both sides of what its code assumes."""

import numpy as np
import pytest

import pykern as pk


@pk.kernel
def shifted(a, out, offset):
    i = pk.global_id(0)
    out[i] = a[i + offset]


@pk.kernel
def products(out, stride, start):
    i = pk.global_id(0)
    out[i] = (i * stride + start) // 3


@pk.kernel
def row_sums(starts, columns, values, out, step: pk.Const):
    i, total = pk.global_id(0), 0
    for k in range(starts[i], starts[i + 1], step):
        total += values[columns[k]]
        out[i] = total


def test_a_scalar_that_changes_is_checked_again(device):
    values = np.arange(10, dtype=np.float32)
    a, out = pk.array(values, device=device), pk.array(np.zeros(4, np.float32), device=device)
    for offset in (0, 6, 7, 3, -2, -10, -11, np.int64(6), np.int64(7), 2**40, 1):
        before = out.numpy()
        if -10 <= offset <= 6:
            shifted[4](a, out, offset)
            assert out.numpy().tolist() == [values[i + offset] for i in range(4)]
            continue
        with pytest.raises(pk.CheckError, match=r"out of bounds.*length is 10"):
            shifted[4](a, out, offset)
            out.numpy()
        assert device.name == "interpret" or (out.numpy() == before).all()


@pk.kernel
def beside_a_large_shift(a, out, start, step):
    for k in range(start, start + 4, step):
        out[0] = k + (a[0] >> 56)


def test_a_bound_that_a_launch_leaves_open_is_not_divided_into_one(device):
    out = np.zeros(1, np.int64)
    beside_a_large_shift[1](np.array([2**62]), out, 2**31 - 5, 1, device=device)
    assert out[0] == 2**31 - 2 + 64


def test_arithmetic_widens_for_the_launch_that_needs_it(device):
    out = np.zeros(320, np.int64)
    for stride, start in [
        (3, 0),
        (7864320, 0),
        (1, 2**31 - 320),
        (1, 2**31 - 319),
        (-(2**31), -5),
        (2**54, 9),
        (5, 5),
    ]:
        products[320](out, stride, start, device=device)
        assert out.tolist() == [(i * stride + start) // 3 for i in range(320)]
    with pytest.raises(pk.CheckError, match="overflows"):
        products[320](out, 2**55, 0, device=device)


def test_a_grid_that_is_too_large_runs_nothing(device):
    if device.name == "interpret":
        pytest.skip("it finds each fault as it runs")
    memory = np.zeros(8, np.float32)
    with pytest.raises(
        pk.CheckError, match=r"(?s)work item 7 .* 7 on axis 0 of 'out', whose length is 4.*Nothing has run"
    ):
        shifted[8](np.ones(8, np.float32), memory[:4], 0, device=device)
    assert not memory.any()


@pytest.mark.parametrize("step", [1, 3, -2])
def test_checks_that_leave_their_loop_still_decide(device, step):
    columns, values = np.array([0, 3, -1, 2, 1, -4, 3], np.int32), np.array([1, 20, 300, 2**30], np.int32)
    for first, stop in [
        (0, 0),
        (9, 9),
        (0, 2),
        (-7, -5),
        (-8, -5),
        (5, 7),
        (4, 8),
        (5, 9),
        (6, -1),
        (7, 2),
        (3, -9),
        (0, 3),
    ]:
        for bad in (None, 4, -5):
            if bad is not None:
                columns[4] = bad
            starts, out = np.array([first, stop], np.int32), np.zeros(1, np.int32)
            try:
                expected = np.int32(sum(int(values[columns[k]]) for k in range(first, stop, step)))
            except (IndexError, OverflowError) as error:
                with pytest.raises(
                    pk.CheckError,
                    match="out of bounds|does not fit" if isinstance(error, IndexError) else "fit",
                ):
                    row_sums[1](starts, columns, values, out, step, device=device)
            else:
                row_sums[1](starts, columns, values, out, step, device=device)
                assert out[0] == expected
            columns[4] = 1
