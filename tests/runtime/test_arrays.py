"""Arrays on a device, as the host sees them. NumPy does the same to an array of its own."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pykern as pk
from pykern import tile as tl


def counted(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)


def random_view(data, host, ours):
    for step in data.draw(st.lists(st.sampled_from(["index", "transpose", "reshape"]), max_size=4)):
        if step == "index":
            index = data.draw(arrays.basic_indices(host.shape, min_dims=1, allow_newaxis=True))
            host, ours = host[index], ours[index]
        elif step == "transpose":
            axes = data.draw(st.permutations(range(host.ndim)))
            host, ours = host.transpose(axes), ours.transpose(axes)
        elif host.size:
            first = data.draw(st.sampled_from([n for n in range(1, host.size + 1) if host.size % n == 0]))
            shape = data.draw(st.sampled_from([(-1,), (first, -1), (-1, 1, first)]))
            host, ours = host.reshape(shape), ours.reshape(shape)
    return host, ours


@pytest.mark.parametrize("name", ["cpu", "interpret"])
@settings(max_examples=40)
@given(data=st.data())
def test_views_read_and_write_as_numpys_do(name, data):
    host = counted(4, 3, 4, dtype=data.draw(st.sampled_from([np.int8, np.float64])))
    whole = pk.array(host, device=name)
    part, ours = random_view(data, host, whole)
    np.testing.assert_array_equal(np.asarray(ours), part, strict=True)
    part[...] = ours[...] = -counted(*part.shape, dtype=host.dtype)
    np.testing.assert_array_equal(whole.numpy(), host)


@pk.kernel
def double(source, target):
    j, i = pk.global_id()
    target[i, j] = 2 * source[i, j] + source[-1, -1]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1, 1:, 1:],
        lambda a: a[:, ::-2, 3].T,
        lambda a: a.reshape(-1)[7:27].reshape(4, 5),
    ],
)
def test_kernels_take_views(device, view):
    host, results = counted(3, 5, 8), np.zeros((3, 5, 8), np.float32)
    source, target = pk.array(host), pk.zeros(host.shape, pk.float32)
    double[view(host).shape[::-1]](view(source), view(target))
    view(results)[...] = 2 * view(host) + view(host)[-1, -1]
    np.testing.assert_array_equal(target, results)


@pk.kernel
def step(before, after):
    i = 4 * pk.global_id(0)
    after[i : i + 4] = before[i : i + 4] + 1


@pytest.mark.parametrize("width", [pytest.param(8, marks=pytest.mark.sweep), 9])
def test_one_prepared_launch_serves_views_at_any_offset(device, width):
    rows = pk.zeros((6, width), np.float32)
    for before, after in itertools.pairwise(rows):
        step[2](before, after)
    step.bind(2, rows[4], rows[5])()
    np.testing.assert_array_equal(rows[:, :8], np.repeat(counted(6, 1), 8, 1))
    assert not np.any(rows[:, 8:])


@pytest.mark.sweep
def test_tiles_and_narrow_atomics_take_views(device):
    @pk.kernel(group=32)
    def both(a, b, product, counts):
        at = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
        tl.store(product, at, tl.load(a, at) @ tl.load(b, at))
        counts[pk.local_id(0) % 2] += 1

    host = (counted(3, 16, 16) % 5).astype(np.float16)
    ours, product, counts = pk.array(host), pk.zeros((17, 17), np.float32), pk.zeros(6, np.uint8)
    both[32](ours[1], ours[2].T, product[1:, 1:], counts[3:5])
    np.testing.assert_array_equal(product, np.pad(host[1].astype(float) @ host[2].T, ((1, 0), (1, 0))))
    assert list(counts) == [0, 0, 0, 16, 16, 0]


def test_overlap_is_found_as_for_numpys_arrays():
    slices = [np.s_[:4], np.s_[4:8], np.s_[8:], np.s_[2:6], np.s_[:8:2], np.s_[1:9:2], np.s_[3::-1]]
    host, ours = np.zeros(12, np.float32), pk.zeros(12, np.float32, "interpret")
    for first in slices:
        for second in slices:
            if first != second and np.shares_memory(host[first], host[second]):
                with pytest.raises(pk.LaunchError, match="overlap"):
                    step[1](ours[first], ours[second])
            else:
                step[1](ours[first], ours[second])
                host[second] = host[first] + 1
    np.testing.assert_array_equal(ours, host)


def test_the_interpreter_names_an_element_of_the_view():
    @pk.kernel
    def collide(a, rows):
        a[rows[pk.global_id(0)], 2] = pk.global_id(0)

    with pytest.raises(pk.CheckError, match=r"a\[1, 2\]"):
        collide[2](pk.zeros((9, 7), np.int32, "interpret")[1::2, 5::-2].T, np.ones(2, int))


def test_an_index_past_a_view_is_a_fault_though_its_memory_goes_on(device):
    whole = pk.zeros(12, np.float32)
    with pytest.raises(pk.CheckError):
        step[2](whole[:8], whole[8:10])
        device.synchronize()
    assert not np.any(whole[10:])


def test_a_lent_view_is_the_same_memory():
    ours = pk.array(counted(3, 4), device="cpu")
    lent = np.from_dlpack(ours[1:, ::-1])
    lent[0] = 0
    assert ours.numpy().tolist() == [[0, 1, 2, 3], [0, 0, 0, 0], [8, 9, 10, 11]]
    step[1](ours[0], lent[0])
    with pytest.raises(pk.LaunchError, match="overlap"):
        step[1](ours[1], lent[0])


def test_assignments(device):
    host = counted(4, 6, dtype=np.int16)
    ours = pk.array(host)
    for array in (host, ours):
        array[0] = 7
        array[:, 1] = [1.9, -2.9, 3, 4]
        array[1, 2] += 100
        array[1:] = array[:-1]
        array[:, ::-1] = array[2]
        array[3] = np.ones((1, 1, 6), bool)
    np.testing.assert_array_equal(ours, host)
    assert type(ours[2, -1]) is np.int16


@pytest.mark.parametrize("name", ["cpu", "interpret"])
def test_records_and_complex_numbers(name):
    @pk.kernel
    def turn(points):
        point = points[pk.global_id(0)]
        point.z *= 1j * point.at[1]

    host = np.zeros((3, 4), [("at", np.int16, 2), ("z", np.complex64)])
    ours = pk.zeros(host.shape, host.dtype, name)
    for array in (host, ours):
        array[1:] = ((1, 2), 3 + 4j)
        array["at"][..., 1] = counted(3, 4)
        array[0] = array[2, ::-1]
        array.T.reshape(2, 2, 3)[1, :, 1]["z"] = [5j, 6]
    turn[2](ours[1:, 2])
    host["z"][1:, 2] *= 1j * host["at"][1:, 2, 1]
    np.testing.assert_array_equal(ours.copy().numpy(), host, strict=True)
    assert ours[1, 2] == host[1, 2]


@pytest.mark.sweep
def test_a_large_array_is_filled_and_a_column_of_it_is_read(device):
    ours = pk.zeros((300, 300), np.float32)
    ours[:, 1] = counted(300)
    np.testing.assert_array_equal(ours[::-1, 1], counted(300)[::-1])
    assert np.count_nonzero(ours) == 299


def test_new_arrays(device):
    like = pk.array(counted(2, 3, dtype=np.int16)).T
    for made in (pk.zeros_like(like), pk.zeros_like(like.numpy()), pk.zeros((3, 2), "int16")):
        assert made.device is device
        np.testing.assert_array_equal(made, np.zeros((3, 2), np.int16), strict=True)
    assert (pk.empty_like(like).shape, pk.empty_like(like).dtype) == ((3, 2), np.int16)
    assert pk.zeros((), bool).numpy().shape == () and pk.zeros((0, 2), int)[:, 1].numpy().shape == (0,)
    assert not pk.zeros_like(pk.tensor(np.ones((1, 2, 3)))).numpy().any()


def test_numpys_functions_take_them():
    ours = pk.array(counted(2, 3), device="interpret")
    np.testing.assert_array_equal(np.transpose(ours), counted(2, 3).T)
    np.testing.assert_array_equal(np.reshape(ours, (3, 2)), counted(3, 2))
    assert 4 in ours and 6 not in ours


def test_copies_are_apart_from_their_originals():
    ours = pk.array(counted(2, 3), device="interpret")
    copies = ours.copy(), ours.T.reshape(-1), pickle.loads(pickle.dumps(ours[1]))
    ours[...] = 0
    assert [copy.numpy().tolist() for copy in copies] == [
        [[0, 1, 2], [3, 4, 5]],
        [0, 3, 1, 4, 2, 5],
        [3, 4, 5],
    ]


def test_tuning_leaves_views_alone(device):
    ours = pk.zeros((2, 8), np.float32)
    pk.autotune(group=[1, 2])(step)[2](ours[1], ours[1])
    assert ours.numpy().tolist() == [[0] * 8, [1] * 8]


def test_an_exported_view_stands_for_an_array_in_c_order(tmp_path):
    ours = pk.zeros((3, 8), np.float32, "interpret")
    files = [
        [path.read_text() for path in pk.export(double, tmp_path, *arguments, language="opencl")]
        for arguments in ((ours[1:, ::2], ours[1:, 1::2]), np.zeros((2, 2, 4), np.float32))
    ]
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("action", "kind", "words"),
    [
        (lambda a: a[2], IndexError, "index 2 is out of range for axis 0"),
        (lambda a: a[0, 0, 0], IndexError, "2 axes, and 3"),
        (lambda a: a[..., ...], IndexError, "at most one"),
        (lambda a: a[[0, 1]], IndexError, "not list"),
        (lambda a: a[True], IndexError, "not bool"),
        (lambda a: a[0.0], IndexError, "not float"),
        (lambda a: a[::0], IndexError, "zero"),
        (lambda a: a.reshape(4), ValueError, "6 elements"),
        (lambda a: a.reshape(-1, -1), ValueError, "6 elements"),
        (lambda a: a.reshape(-2, -3), ValueError, "6 elements"),
        (lambda a: a.reshape(1.5), ValueError, "integers"),
        (lambda a: a.transpose(0, 0), ValueError, "not an order"),
        (lambda a: a.__setitem__(..., [1, 2]), ValueError, r"shape \(2,\)"),
        (lambda a: a.__setitem__(0, 300), ValueError, "int8"),
        (lambda a: a.__setitem__(0, np.int64(300)), ValueError, "int8"),
        (lambda a: a.__setitem__(0, None), pk.LaunchError, "a number"),
        (lambda a: pk.zeros(-1, int), ValueError, "negative"),
        (lambda a: pk.zeros(1, str), pk.LaunchError, "dtype"),
        (lambda a: pk.zeros(1, pk.float4), pk.LaunchError, "dtype"),
        (lambda a: pk.zeros(2**60, int, "interpret"), pk.LaunchError, "does not fit"),
    ],
)
def test_bad_input(action, kind, words):
    ours = pk.array(counted(2, 3, dtype=np.int8), device="interpret")
    with pytest.raises(kind, match=words) as caught:
        action(ours)
    assert isinstance(caught.value, pk.LaunchError)
    np.testing.assert_array_equal(ours, counted(2, 3))
