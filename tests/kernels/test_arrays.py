import numpy as np
import pytest

import pykern as pk


@pk.kernel
def add(a: pk.Array, b: pk.Array, out: pk.Array):
    i, j = pk.global_id(0), pk.global_id(1)
    out[i, j] = a[i, j] + b[i, j]


def test_any_strides(device):
    base = np.arange(96, dtype=np.float32).reshape(8, 12)
    a = base[:4, :6].copy()
    unaligned = np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1).reshape(4, 6)
    for b in (
        np.asfortranarray(a),
        base[::2, ::-2],
        base[1:5, 3:9],
        np.broadcast_to(a[0], (4, 6)),
        a.astype(">f4"),
        unaligned,
    ):
        parent = np.full((8, 12), -1, np.float32)
        add[4, 6](a, b, parent[::-2, 1::2])
        np.testing.assert_array_equal(parent[::-2, 1::2], a + b)
        assert (parent == -1).sum() == 72


def test_one_array_passed_twice_is_one_buffer(device):
    @pk.kernel
    def twice(first, second):
        i = pk.global_id(0)
        first[i] += 1
        second[i] *= first[i]

    for wrap, unwrap in ((np.array, np.array), (pk.array, pk.Array.numpy)):
        same, other = wrap(np.float32([1, 2, 3])), wrap(np.float32([1, 1, 1]))
        twice[3](same, other)
        twice[3](same, same)
        twice[3](other, same)
        assert unwrap(same).tolist() == [27, 64, 125]


def test_overlap_with_a_written_array_is_refused(device):
    data = np.ones((4, 8), np.float32)
    add[4, 4](data[:, ::2], data[:, ::2], data[:, 1::2])
    add[3, 8](data[:3], data[1:], np.zeros((3, 8), np.float32))
    before = data.copy()
    with pytest.raises(pk.LaunchError, match="'a' and 'out' overlap"):
        add[3, 8](data[:3], before[:3], data[1:])
    with pytest.raises(pk.LaunchError, match="elements overlap"):
        add[3, 8](before[:3], before[:3], np.lib.stride_tricks.as_strided(data, (3, 8), (4, 4)))
    np.testing.assert_array_equal(data, before)
    assert data[0].tolist() == [1, 2] * 4


def test_empty_input(device):
    @pk.kernel
    def count(a, out):
        out[0] = a.size + len(a) + 1

    add[0, 2](*(np.zeros((0, 2), np.float32) for _ in range(3)))
    for empty in (np.zeros(0, np.float32), pk.array(np.zeros((0, 2), np.float32))):
        out = np.zeros(1, np.int32)
        count[0](empty, out)
        assert out[0] == 0
        count[1](empty, out)
        assert out[0] == 1
    assert pk.ops.softmax(pk.tensor(np.zeros((0, 2, 2, 3)))).numpy().shape == (0, 2, 2, 3)


def test_shapes_ranks_and_scalars(device):
    @pk.kernel
    def describe(a, single, flags, out, on: bool, small: pk.uint8, big, ratio):
        rows, columns, _ = a.shape
        values = (
            rows,
            columns,
            a.size,
            len(a[0]),
            a.ndim,
            a[1][2, -1],
            single[()],
            on,
            small + 1,
            big,
            ratio * 4,
        )
        for index, value in enumerate(values):
            out[index] = value
        flags[0] = not flags[1]

    out, flags = np.zeros(11, np.int64), np.zeros(2, bool)
    describe[1](
        np.arange(24, dtype=np.int16).reshape(2, 3, 4), np.array(9), flags, out, True, 255, 2**40, 0.5
    )
    assert out.tolist() == [2, 3, 24, 3, 3, 23, 9, 1, 256, 2**40, 2]
    assert flags.tolist() == [True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_whole_vector_access(device, dtype):
    @pk.kernel
    def shift(src, dst, table):
        row, at = pk.global_id(1), 4 * pk.global_id(0)
        dst[row, at : at + 4] = src[row, at + 1 : at + 5] + table[at : at + 4]
        dst[row, -2 + at // 4 * -2 - 1 : -1 + at // 4 * -2] = src[row, at : 2 + at]

    src, table = np.arange(48).reshape(3, 16).astype(dtype), np.arange(8).astype(dtype)
    expected = np.zeros((3, 16), dtype)
    expected[:, :8], expected[:, 13:15], expected[:, 11:13] = src[:, 1:9] + table, src[:, :2], src[:, 4:6]
    for dst in (np.zeros((3, 16), dtype), np.zeros((3, 16), dtype, order="F")):
        shift[2, 3](src, dst, pk.array(table, memory="constant"))
        np.testing.assert_array_equal(dst, expected)


@pytest.mark.sweep
def test_offsets_beyond_32_bits(device):
    @pk.kernel
    def last(a):
        a[len(a) - 1] += a[-2] + 1

    a = np.zeros(2**31 + 8, np.uint8)
    a[-2:] = 3, 4
    if a.nbytes > device.description.max_allocation:
        with pytest.raises(pk.LaunchError, match="does not fit"):
            last[1](a)
    else:
        last[1](a)
        assert a[-1] == 8
