"""Tiles of any rank, and what works along an axis, against NumPy. tests/fuzz/tiles.py combines them at random."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import pykern as pk
import pykern.tile as tl
from pykern.runtime.drivers.interpret import InterpretDevice
from pykern.testing import assert_close
from tests.fuzz import tiles
from tests.transforms.tiles.cases import normal, wide
from tests.transforms.tiles.nvidia_model import seen

TABLE = np.array([0.5, 1.5, 2.5, 3.5, 4.5], np.float32)


def places(shape):
    return tuple(
        tl.arange(0, side).reshape(side, *(1,) * (len(shape) - 1 - at)) for at, side in enumerate(shape)
    )


@pk.kernel
def apply(function: pk.Const, shapes: pk.Const, first, second, out):
    result = function(*[tl.load(array, places(shape)) for array, shape in zip((first, second), shapes)])
    tl.store(out, places(result.shape), result)


def applied(function, arrays, like, device="interpret", group=64):
    out = np.zeros(like.shape, like.dtype)
    shapes = tuple(array.shape for array in arrays)
    apply[group](function, shapes, arrays[0], arrays[-1], out, group=group, device=device)
    return out


def check(function, arrays, expected, device="interpret", group=64):
    np.testing.assert_array_equal(applied(function, arrays, expected, device, group), expected)


def test_the_module_has_one_identity():
    assert tl is pk.tile


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.T,
        lambda x: x[1],
        lambda x: x[..., -3],
        lambda x: x[:, None, 1:3, ::-2],
        lambda x: x[-1, :, 3:11][None],
        lambda x: x.reshape(-1, 2)[::4] + x[1, 2, 3],
        lambda x: x.sum(1) + x.max(0)[:2] - x.min(),
        lambda x: x.cumsum(1) * x.ndim + x.size * len(x),
        lambda x: x.ravel()[x.argmax(2)] + x.argmin(),
    ],
)
def test_what_numpy_spells_alike(function):
    x = np.random.default_rng(0).permutation(128).reshape(2, 4, 16).astype(np.float32)
    check(function, [x], function(x))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (tl.trans, lambda x: x.mT),
        (lambda x: tl.trans(x, 1, 2, 0), lambda x: x.transpose(1, 2, 0)),
        (lambda x: tl.expand_dims(x, (0, -1)), lambda x: np.expand_dims(x, (0, -1))),
        (lambda x: tl.join(*tl.split(x)[::-1]) + tl.zeros_like(x), lambda x: x[..., ::-1]),
        (lambda x: tl.cat(x, -x, can_reorder=True), lambda x: np.concatenate((x, -x))),
        (lambda x: tl.sum(x, 1, True) + tl.max(x, None, True), lambda x: x.sum(1, keepdims=True) + x.max()),
        (
            lambda x: tl.join(*tl.min(x, 1, return_indices=True)),
            lambda x: np.stack((x.min(1), x.argmin(1)), -1),
        ),
        (lambda x: tl.reduce_or(x, 1), lambda x: np.bitwise_or.reduce(x, 1)),
        (lambda x: tl.reduce_or(x > 60, 1), lambda x: (x > 60).any(1)),
        (lambda x: tl.cumprod(x % 3 + 1, 1), lambda x: np.cumprod(x % 3 + 1, 1)),
        (lambda x: tl.histogram(x // 3 - 1, 16, x != 9), lambda x: np.bincount(x[x != 9] // 3)[1:17]),
        (lambda x: tl.reduce(x > 9, 1, lambda a, b: a + b), lambda x: (x > 9).sum(1)),
        (
            lambda x: tl.associative_scan(x, 1, max, reverse=True),
            lambda x: np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1],
        ),
    ],
)
def test_what_triton_spells_otherwise(function, reference):
    x = np.random.default_rng(0).permutation(64).reshape(4, 8, 2).astype(np.int32)
    check(function, [x], reference(x))


def test_constant_tables(device):
    def look_up(x):
        return TABLE[x % 9 - 4] + (7, x[0])[x & 1] + tl.load(TABLE, tl.arange(-4, 60), other=9)

    x = np.random.default_rng(0).permutation(64).astype(np.int32)
    padded = np.pad(TABLE, (4, 55), constant_values=9)
    check(look_up, [x], TABLE[x % 9 - 4] + np.where(x & 1, x[0], 7).astype(np.float32) + padded, device, 16)


def test_softmax():
    x = normal(4, 32)
    expected = np.exp(wide(x)) / np.exp(wide(x)).sum(1, keepdims=True)
    assert_close(applied(lambda x: tl.softmax(x, 1), [x], x), expected)


def test_swizzled_blocks_go_down_each_band():
    order = [tl.swizzle2d(i, j, 3, 2, 2) for i, j in np.ndindex(3, 2)]
    assert order == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]


def special_rows(dtype, length):
    x = normal(2, length, dtype=dtype)
    x[0, :8] = np.nan, -np.nan, np.inf, -np.inf, 0, np.finfo(dtype).max, np.finfo(dtype).min, np.inf
    return x


def test_a_sort_puts_nan_last(device):
    x = special_rows(np.float32, 256)
    check(tl.sort, [x], np.sort(x), device)


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float64, np.uint8, np.uint32, np.int64, np.uint64, np.bool_]
)
def test_sorts_of_each_type(dtype):
    bits = np.random.default_rng(0).integers(0, 1 << 64, (2, 64), np.uint64)
    x = (
        special_rows(dtype, 64)
        if np.dtype(dtype).kind == "f"
        else (bits & 1 if dtype is np.bool_ else bits).astype(dtype)
    )
    check(lambda x: tl.sort(x, descending=True), [x], np.sort(x)[:, ::-1])


def test_argmax_ignores_nan_as_max_does(device):
    x = special_rows(np.float32, 256)
    x[1] = np.nan
    check(lambda x: tl.join(tl.argmax(x, 1), tl.argmax(x, 1, False)), [x], np.array([[2, 7], [0, 0]]), device)


def recurrence(gates, inputs):
    return tl.associative_scan((gates, inputs), 1, lambda a, x, b, y: (a * b, x * b + y))[1]


def test_a_linear_recurrence(device):
    gates, inputs = np.tanh(normal(1, 256)), normal(1, 256, seed=1)
    steps = zip(wide(gates).T, wide(inputs).T)
    expected = [*itertools.accumulate(steps, lambda state, step: state * step[0] + step[1], initial=0)][1:]
    assert_close(applied(recurrence, [gates, inputs], inputs, device), np.transpose(expected))


def test_a_function_sees_only_neighbours():
    def span(first, last, next_first, next_last):
        assert last + 1 == next_first
        return first, next_last

    x = np.arange(1024, dtype=np.int32)
    check(lambda x: tl.join(*tl.associative_scan((x, x), 0, span)), [x], np.stack((0 * x, x), -1), group=128)


def test_halves_are_scanned_in_float32_and_zeros_keep_their_sign():
    x = np.ones((2, 256), np.float16)
    x[0, 0], x[1] = 2048, -0.0
    out = applied(lambda x: tl.cumsum(x, 1), [x], x.astype(np.float32))
    assert (out[0] == 2048 + np.arange(256)).all() and np.signbit(out[1]).all()


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: x + x.T, lambda x: x + x.T),
        (lambda x: tl.cumsum(x, 0), lambda x: x.cumsum(0)),
        (lambda x: tl.sort(x.reshape(2, -1)), lambda x: np.sort(x.reshape(2, -1))),
    ],
)
def test_a_tile_larger_than_local_memory_is_exchanged_in_parts(function, reference):
    class Small(InterpretDevice):
        description = replace(InterpretDevice.description, name="small", local_memory=4096)

    x = np.random.default_rng(0).integers(0, 999, (64, 64)).astype(np.float32)
    check(function, [x], reference(x), Small(), 128)


def test_a_store_in_a_loop_waits_for_its_last_turn():
    @pk.kernel(group=32)
    def kernel(out, turns: int):
        for turn in range(turns):
            tl.store(out, (tl.arange(0, 32) + turn) % 32, tl.arange(0, 32))

    kernel[32](out := np.zeros(32, np.int32), 6, device="interpret")
    assert (out == np.roll(np.arange(32), 5)).all()


def test_batched_products(device):
    a, b = normal(2, 1, 8, 4), normal(4, 4, 8, seed=1)
    expected = wide(a) @ wide(b) + 1
    assert_close(
        applied(lambda a, b: tl.dot(a, b, 1.0), [a, b], expected.astype(np.float32), device), expected
    )


@pytest.mark.parametrize(
    ("batches", "dtype", "group"), [(2, np.float16, 128), (8, np.float16, 64), (4, np.int8, 128)]
)
def test_batched_products_reach_the_matrix_unit(hopper, batches, dtype, group):
    a, b = (np.random.default_rng(side).integers(-9, 9, (batches, 32, 32)).astype(dtype) for side in (0, 1))
    check(lambda a, b: a @ b, [a, b], (wide(a) @ wide(b)).astype(np.float32), hopper, group)
    assert seen["multiply"] and not seen["conflicts"]


@pytest.mark.parametrize("seeds", [range(30, 36), pytest.param(range(500, 750), marks=pytest.mark.sweep)])
def test_random_programs_as_lowered_for_nvidia(hopper, seeds):
    for seed in seeds:
        assert tiles.check(seed, hopper)


@pytest.mark.parametrize(
    "function", [lambda x: tl.gather(x, x, 0), lambda x: x[x[9]] + x, lambda x: TABLE[x]]
)
@pytest.mark.parametrize("name", ["interpret", "cpu"])
def test_an_index_out_of_range_is_a_fault(name, function):
    x = np.arange(16, dtype=np.int32)
    x[9] = 16
    with pytest.raises(pk.CheckError, match=r"\d+ on .* length is (5|16)\b") as caught:
        applied(function, [x], x, name)
    assert caught.value.span.line == function.__code__.co_firstlineno


def test_an_assertion_holds_for_every_element(device):
    def positive(x):
        assert x > 0, "it must be positive"
        return x - tl.max(x)

    x = np.ones((16, 16), np.float32)
    check(positive, [x], 0 * x, device)
    x[11, 7] = 0
    with pytest.raises(pk.CheckError, match="it must be positive"):
        applied(positive, [x], x, device)


@pytest.mark.parametrize("name", ["interpret", pytest.param("cpu", marks=pytest.mark.sweep)])
def test_print_gives_a_line_for_each_element(name, capfd):
    def shown(x):
        print("x", f"{x:.1f}", x.sum(1, True) > 2, pk.group_id(0))
        return x

    applied(shown, [x := np.arange(4, dtype=np.float32).reshape(2, 2)], x, name)
    lines = ["[0, 0] x 0.0 False 0", "[0, 1] x 1.0 False 0", "[1, 0] x 2.0 True 0", "[1, 1] x 3.0 True 0"]
    assert capfd.readouterr().out.splitlines() == lines


def emitted(function, shape, result, group):
    x, out = np.zeros(shape, np.float32), np.zeros(result, np.float32)
    return str(apply.source("cuda", function, (shape,), x, x, out, group=group, device="NVIDIA H100"))


def test_views_move_no_data():
    text = emitted(lambda x: x.reshape(4, 4, 64).permute(1, 0, 2).reshape(16, 64), (16, 64), (16, 64), 128)
    assert "__shared__" not in text and "shfl" not in text and "float4" in text


@pytest.mark.parametrize("function", [tl.sort, tl.flip, lambda x: tl.cumsum(x, 1), lambda x: x[:, 16:]])
def test_rows_within_a_warp_need_no_local_memory(function):
    text = emitted(function, (16, 32), (16, 32), 128)
    assert "__shared__" not in text and "shfl" in text


def test_the_analysis_of_bounds_gets_through_a_wide_sorting_network():
    x = normal(512)
    check(tl.sort, [x], np.sort(x), "cpu", group=32)
