"""Every op on seeded random shapes, storages and precisions, against NumPy in float64."""

import functools
import itertools
import math

import numpy as np
import pytest

import pykern as pk
from tests.ops.drawing import Draw

ops = pk.ops
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def cases(table):
    def register(function):
        for name, reference in table.items():
            CASES[name] = functools.partial(function, name, reference)

    return register


erf = np.vectorize(math.erf)


@cases(
    {
        "abs": np.abs,
        "ceil": np.ceil,
        "copy": np.copy,
        "cos": np.cos,
        "elu": lambda x: np.where(x < 0, np.exp(x) - 1, x),
        "exp": np.exp,
        "floor": np.floor,
        "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
        "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
        "log": np.log,
        "neg": np.negative,
        "rsqrt": lambda x: x**-0.5,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "sign": np.sign,
        "sin": np.sin,
        "sqrt": np.sqrt,
        "square": np.square,
        "tanh": np.tanh,
    }
)
def unary(name, reference, draw):
    x = draw.floats(draw.shape(), 0.01 if name in ("log", "sqrt", "rsqrt") else -4, 4)
    if name in ("abs", "neg", "sign", "square", "copy"):
        x = draw.choice(x, draw.integers(x.shape))
    draw.close(getattr(ops, name)(draw.tensor(x)), reference(x))


@case
def gelu_by_tanh(draw):
    x = draw.floats(draw.shape(), -6, 6)
    expected = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    draw.close(ops.gelu(draw.tensor(x), approximate=True), expected)


def broadcasting(draw, shapes):
    shape = draw.shape()
    return [tuple(draw.choice(length, length, 1) for length in shape) for _ in range(shapes)]


def as_operand(draw, array):
    """A tensor, a NumPy array or a number, and its value."""
    match draw.choice("tensor", "tensor", "array", "number"):
        case "tensor":
            return draw.tensor(array), array
        case "array":
            array = array[(0,) * draw.integer(0, array.ndim - 1)]
            return array, array
    return array.flat[0].item(), array.flat[0]


@cases(
    {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "pow": np.power,
        "maximum": np.maximum,
        "minimum": np.minimum,
        "squared_diff": lambda a, b: (a - b) ** 2,
        "floor_div": np.floor_divide,
        "floor_mod": np.mod,
        "prelu": lambda x, alpha: np.where(x < 0, x * alpha, x),
        "less": np.less,
        "less_equal": np.less_equal,
        "greater": np.greater,
        "greater_equal": np.greater_equal,
        "equal": np.equal,
        "not_equal": np.not_equal,
        "logical_and": np.logical_and,
        "logical_or": np.logical_or,
    }
)
def binary(name, reference, draw):
    # Eighths tie often, and are never zero.
    a, b = (
        draw.integers(shape, 1, 12) * draw.random.choice([-1, 1], shape) / 8
        for shape in broadcasting(draw, 2)
    )
    if name.startswith("logical"):
        a, b = a > 0, b > 0
    elif name == "pow":
        a = abs(a)
    elif name not in ("div", "prelu") and draw.choice(False, False, True):
        a, b = np.int32(8 * a), np.int32(8 * b)
    pairs = (
        [(draw.tensor(a), a), as_operand(draw, b)]
        if draw.choice(True, False)
        else [as_operand(draw, a), (draw.tensor(b), b)]
    )
    operands, values = zip(*pairs)
    draw.close(getattr(ops, name)(*operands), reference(*values))


@case
def logical_not(draw):
    x = draw.floats(draw.shape()) > 0
    draw.same(ops.logical_not(draw.tensor(x)), ~x)


@case
def select(draw):
    first, second, third = broadcasting(draw, 3)
    condition, chosen = draw.floats(first) > 0, draw.floats(second)
    pairs = [as_operand(draw, condition), (draw.tensor(chosen), chosen), as_operand(draw, draw.floats(third))]
    operands, values = zip(pairs[0], *pairs[1:][:: draw.choice(1, -1)])
    draw.same(ops.select(*operands), np.where(*values))


@case
def add_n(draw):
    shape, count = draw.shape(side=4), draw.choice(1, 2, 3, 8, 9, 17)
    terms = [draw.integers((*shape[:-1], draw.choice(shape[-1], draw.channels()))) / 2 for _ in range(count)]
    expected = np.zeros((*shape[:-1], max(term.shape[-1] for term in terms)))
    for term in terms:
        expected[..., : None if term.shape[-1] == 1 else term.shape[-1]] += term
    draw.close(ops.add_n([draw.tensor(term) for term in terms]), expected)


@case
def relu(draw):
    x, high = draw.floats(draw.shape(), -8, 8), draw.choice(None, 1, 6)
    alpha, low = draw.choice((0, 0), (0, -1), (0.25, 0), (3, 0))
    expected = np.clip(np.where(x < 0, alpha * x, x) if alpha else x, -np.inf if alpha else low, high)
    draw.close(ops.relu(draw.tensor(x), alpha=alpha, min=low, max=high), expected)


@case
def quantize_and_dequantize(draw):
    x, low, scale = (
        draw.integers(draw.shape(), -200, 200) / 64,
        -draw.integer(0, 4) / 2,
        2.0 ** -draw.integer(1, 5),
    )
    expected = np.floor((np.clip(x, low, 2) - low) / scale + 0.5) * scale + low
    draw.same(ops.quantize_and_dequantize(draw.tensor(x), low, 2, scale), expected)


@case
def cast(draw):
    x = draw.anything(draw.shape())
    dtype = draw.choice(np.float32, np.float16, np.int32, np.int8, np.int16, bool)
    y = ops.cast(draw.tensor(x), dtype)
    assert y.descriptor.dtype == dtype
    draw.same(y, x.astype(dtype))


@case
def reshape(draw):
    x = draw.anything(draw.shape())
    left, shape = x.size, []
    for _ in range(draw.choice(2, 3)):
        shape.append(draw.choice(*(length for length in range(1, left + 1) if left % length == 0)))
        left //= shape[-1]
    shape = draw.choice([-1, *shape], [1, 1, -1, x.shape[-1]])
    draw.same(draw.run(ops.reshape, draw.tensor(x), shape), x.reshape(shape))


@case
def transpose(draw):
    x = draw.anything(draw.shape())
    axes = draw.random.permutation(x.ndim)
    draw.same(draw.run(ops.transpose, draw.tensor(x), axes), x.transpose(axes))


@case
def strided_slice(draw):
    x, slices = draw.anything(draw.shape()), []
    for length in x.shape:
        part = slice(0, 0)
        while not range(length)[part]:
            ends = (draw.choice(None, draw.integer(-length - 1, length + 1), 4) for _ in range(2))
            part = slice(*ends, draw.choice(1, 1, 2, 3, -1, -2))
        slices.append(part)
    starts, ends, strides = zip(*((part.start, part.stop, part.step) for part in slices))
    draw.same(draw.run(ops.strided_slice, draw.tensor(x), starts, ends, strides), x[tuple(slices)])


@case
def tile(draw):
    x = draw.anything(draw.shape(side=3))
    multiples = draw.integers(x.ndim, 1, 3)
    draw.same(draw.run(ops.tile, draw.tensor(x), multiples), np.tile(x, multiples))


@case
def space_and_depth(draw):
    block, (*outer, height, width, channels) = draw.integer(1, 3), draw.shape(side=3, channels=8)
    x = draw.anything((*outer, height * block, width * block, channels))
    deep = np.concatenate([x[..., dy::block, dx::block, :] for dy in range(block) for dx in range(block)], -1)
    draw.same(draw.run(ops.space_to_depth, draw.tensor(x), block), deep)
    draw.same(draw.run(ops.depth_to_space, draw.tensor(deep), block), x)


@cases({f"pad_{mode}": mode for mode in ("constant", "edge", "reflect", "symmetric")})
def pad(name, mode, draw):
    x = draw.anything(draw.shape(side=4))
    most = [{"reflect": length - 1, "symmetric": length}.get(mode, 4) for length in x.shape]
    paddings = [[draw.choice(0, limit, draw.integer(0, limit)) for _ in range(2)] for limit in most]
    value = draw.choice(0, 1) if mode == "constant" else 0
    expected = np.pad(x, paddings, mode, **{"constant_values": value} if mode == "constant" else {})
    draw.same(draw.run(ops.pad, draw.tensor(x), paddings, mode, value), expected)


@case
def concat_and_split(draw):
    shape = list(draw.shape(side=3))
    axis = draw.choice(-1, draw.integer(0, len(shape) - 1))
    unit = draw.choice(1, 4)
    sizes = [unit * draw.integer(1, 3) for _ in range(draw.choice(1, 2, 3, 10))]
    shape[axis] = sum(sizes)
    whole = draw.anything(shape)
    parts = np.split(whole, np.cumsum(sizes)[:-1], axis)
    operands = [draw.tensor(parts[0]), *(draw.choice(draw.tensor(part), part) for part in parts[1:])]
    draw.same(draw.run(ops.concat, operands, axis), whole)
    for actual, expected in zip(ops.split(draw.tensor(whole), [*sizes[:-1], -1], axis), parts, strict=True):
        draw.same(actual, expected)


@case
def gather(draw):
    x = draw.anything(draw.shape())
    axis = draw.integer(-1, x.ndim - 1)
    indices = draw.integers(draw.integer(1, 9), -x.shape[axis], x.shape[axis] - 1)
    row = draw.tensor(indices.reshape(draw.random.permutation([1, 1, 1, -1])))
    draw.same(draw.run(ops.gather, draw.tensor(x), draw.choice(indices, row), axis), x.take(indices, axis))


@case
def one_hot(draw):
    depth = draw.channels()
    indices = draw.integers((*draw.shape()[:-1], 1), -1, depth)
    y = ops.one_hot(draw.tensor(indices), depth, 2.5, -1, precision=draw.precision)
    draw.close(y, np.where(indices == np.arange(depth), 2.5, -1))


@case
def cumsum(draw):
    shape = draw.shape()
    x = draw.choice(draw.floats(shape), draw.integers(shape))
    axis, exclusive, reverse = (
        draw.choice(-1, draw.integer(0, x.ndim - 1)),
        draw.choice(0, 1),
        draw.choice(0, 1),
    )
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    draw.close(ops.cumsum(draw.tensor(x), axis, exclusive=exclusive, reverse=reverse), sums - exclusive * x)


@cases(
    {
        "reduce_mean": np.mean,
        "reduce_sum": np.sum,
        "reduce_product": np.prod,
        "reduce_max": np.max,
        "reduce_min": np.min,
    }
)
def reduction(name, reference, draw):
    shape = (
        draw.shape(side=3) if name == "reduce_product" else draw.shape(side=draw.choice(5, 20), channels=40)
    )
    x = draw.floats(shape, *draw.choice((1, 2), (-2, -1)))
    if name == "reduce_product":
        x = draw.random.choice([-1, 1, 1, 1, 1, 1, 1, 1, 1, 0.5, 2], shape)
    elif name != "reduce_mean" and draw.choice(False, False, True):
        x = np.int32(9 * x)
    axes = tuple(draw.random.permutation(x.ndim)[: draw.integer(1, x.ndim)])
    draw.close(draw.run(getattr(ops, name), draw.tensor(x), axes), reference(x, axes, keepdims=True))


@case
def mean_stddev_normalization(draw):
    x = draw.floats(draw.shape(side=4, channels=draw.choice(9, 150)), 1, 5)
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.01)
    draw.close(draw.run(ops.mean_stddev_normalization, draw.tensor(x), epsilon=0.01), expected, magnitude=2)


def windows(draw, x):
    """Random attributes, and each window of `x` along a last axis, with NaN for padding."""
    size, stride = [draw.integer(1, min(length, 4)) for length in x.shape[-3:-1]], draw.integers(2, 1, 3)
    padding = [[draw.choice(0, draw.integer(0, reach - 1)) for _ in range(2)] for reach in size]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 3) + [*padding, (0, 0)], constant_values=np.nan)
    views = np.lib.stride_tricks.sliding_window_view(padded, size, (-3, -2))[
        ..., :: stride[0], :: stride[1], :, :, :
    ]
    return {"size": size, "stride": stride, "padding": padding}, views.reshape(*views.shape[:-2], -1)


@case
def avg_pool2d(draw):
    x = draw.floats(draw.shape())
    window, taps = windows(draw, x)
    draw.close(ops.avg_pool2d(draw.tensor(x), **window), np.nanmean(taps, -1))


@case
def max_pool2d(draw):
    x = draw.floats(draw.shape(), -3, -1)
    window, taps = windows(draw, x)
    draw.same(ops.max_pool2d(draw.tensor(x), **window), np.nanmax(taps, -1))


@case
def global_pools(draw):
    x = draw.floats(draw.shape(side=12))
    draw.close(draw.run(ops.avg_pool2d, draw.tensor(x), x.shape[-3:-1]), x.mean((-3, -2), keepdims=True))
    draw.same(draw.run(ops.max_pool2d, draw.tensor(x), x.shape[-3:-1]), x.max((-3, -2), keepdims=True))


@case
def max_pool_and_unpool(draw):
    x = draw.integers(draw.shape(), -3, 3) / 2
    window, taps = windows(draw, x)
    best, winners = np.nanmax(taps, -1), np.nanargmax(taps, -1)
    values, indices = ops.max_pool2d(draw.tensor(x), return_indices=True, **window)
    draw.same(values, best)
    draw.same(indices, winners)

    size, stride, padding = window.values()
    expected = np.zeros(x.shape)
    for *outer, row, column, channel in np.ndindex(best.shape):
        at = (*outer, row, column, channel)
        source = np.multiply((row, column), stride) + divmod(winners[at], size[1]) - np.array(padding)[:, 0]
        expected[(*outer, *source, channel)] = best[at]
    draw.same(ops.max_unpool2d(values, indices, output_size=x.shape[-3:-1], **window), expected)


@cases({"resize_bilinear": "bilinear", "resize_nearest": "nearest"})
def resize(name, mode, draw):
    x = expected = draw.floats(draw.shape())
    size, (corners, centres) = draw.integers(2, 1, draw.choice(6, 40)), draw.choice((0, 0), (0, 1), (1, 0))
    for axis, new in zip((-3, -2), size):
        old = x.shape[axis]
        # Positions are float32 by definition: that decides which way a nearest tie goes.
        scale = np.float32((old - 1) / (new - 1) if corners and new > 1 else old / new)
        places = np.float64(np.float32(np.arange(new) + centres / 2) * scale)
        if mode == "nearest":
            expected = expected.take(np.minimum(np.int64(places + corners / 2), old - 1), axis)
        else:
            interpolate = functools.partial(np.interp, places - centres / 2, np.arange(old))
            expected = np.apply_along_axis(interpolate, axis, expected)
    y = draw.run(ops.resize, draw.tensor(x), size, mode, align_corners=corners, half_pixel_centers=centres)
    draw.close(y, expected, magnitude=2)


def product_magnitude(draw, a, b):
    return (abs(a) @ abs(b)).max() * (2 if draw.precision == "f16" else 1)


@cases({"fully_connected": None, "fully_connected_int8": np.int8, "fully_connected_uint8": np.uint8})
def fully_connected(name, dtype, draw):
    outer = draw.choice((1, 1, 1), (1, 1), (3, 1, 1), (1, 1, 2), (2, 4, 5))
    x, outputs = draw.floats((*outer, draw.channels(draw.choice(12, 300)))), draw.channels(20)
    weights = real = draw.floats((outputs, x.shape[-1]))
    bias, options = draw.choice(None, draw.floats(outputs)), {}
    if dtype:
        weights = draw.integers(weights.shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
        shape = draw.choice((), (outputs,))
        options = {"scale": 2.0 ** -draw.integers(shape, 6, 8), "zero_point": draw.integers(shape, 0, 100)}
        real = ((weights.T - np.float64(options["zero_point"])) * options["scale"]).T
    y = draw.run(ops.fully_connected, draw.tensor(x), weights, bias, **options)
    draw.close(y, x @ real.T + (0 if bias is None else bias), product_magnitude(draw, x, real.T))


@case
def matmul(draw):
    first, second = (shape[:-2] for shape in broadcasting(draw, 2))
    rows, inner, columns = draw.integer(1, 20), draw.channels(), draw.channels(30)
    a, b = draw.floats((*first, rows, inner)), draw.floats((*draw.choice(second, second, ()), inner, columns))
    flips = {"transpose_a": draw.choice(False, True), "transpose_b": draw.choice(False, True)}
    left, right = (
        matrix.swapaxes(-1, -2) if flip else matrix for matrix, flip in zip((a, b), flips.values())
    )
    right = right if b.ndim == 2 else draw.tensor(right)
    left = draw.tensor(left) if b.ndim == 2 or draw.choice(True, True, False) else left
    draw.close(draw.run(ops.matmul, left, right, **flips), a @ b, product_magnitude(draw, a, b))


# Ops whose kernels differ only in a formula need fewer draws than those with many paths.
FORMULAS = set(itertools.takewhile(lambda name: name != "select", CASES))


def run(name, device, numbers):
    for number in numbers:
        CASES[name](Draw(name, number, device))


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name, device):
    many = 1 if name in FORMULAS else {"interpret": 4, "cpu": 2}.get(device.description.api, 1)
    run(name, device, range(many))


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_every_storage_and_precision(name):
    run(name, pk.device("interpret"), range(4, 11 if name in FORMULAS else 25))
