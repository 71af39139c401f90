"""TensorFlow Lite's ops in terms of `pk.ops`.

Each function takes the op's inputs, and by keyword those of its options that it needs. `declared` is the
op's first output as the file describes it. Fused activations and quantisation are the importer's concern.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pykern import ops
from pykern.errors import ModelError
from pykern.formats.tflite import shaping
from pykern.formats.tflite.operand import Operand, broadcastable
from pykern.formats.tflite.reader import FileTensor


def _unary(op: Callable[..., Any], x: Operand, /) -> Operand:
    return x.result(op(x.value))


def _binary(op: Callable[..., Any], a: Operand, b: Operand, /) -> Operand:
    return a.result(op(*broadcastable(a, b)), max(a.rank, b.rank))


def _div(a: Operand, b: Operand) -> Operand:
    """A quotient of integers is rounded toward zero."""
    if a.dtype.kind == "f":
        return _binary(ops.div, a, b)
    floor, rest = _binary(ops.floor_div, a, b), _binary(ops.floor_mod, a, b)
    went_down = ops.logical_and(ops.less(floor.value, 0), ops.not_equal(rest.value, 0))
    return floor.result(ops.add(floor.value, ops.cast(went_down, floor.dtype)))


def _unchanged(x: Operand) -> Operand:
    """Constants are dense and real once read, and the importer rounds whatever the file quantises."""
    return x


def _leaky_relu(x: Operand, *, alpha: float = 0.0) -> Operand:
    return x.result(ops.relu(x.value, alpha=alpha))


def _gelu(x: Operand, *, approximate: bool = False) -> Operand:
    return x.result(ops.gelu(x.value, approximate=approximate))


def _softmax(x: Operand, *, beta: float = 0.0) -> Operand:
    return x.result(ops.softmax(x.value if beta == 1 else ops.mul(x.value, beta)))


def _cast(x: Operand, *, declared: FileTensor) -> Operand:
    if isinstance(x.content, np.ndarray) and x.dtype.kind != "f" and declared.dtype.kind != "f":
        return x.result(x.content.astype(declared.dtype))
    value = ops.cast(x.value, declared.dtype)
    return x.result(ops.cast(value, np.float32) if declared.dtype == np.float16 else value)


def _add_n(first: Operand, *others: Operand) -> Operand:
    if shapes := {other.shape for other in others} - {first.shape}:
        raise ModelError(f"shapes {first.shape} and {shapes.pop()} differ")
    return first.result(ops.add_n([operand.value for operand in (first, *others)]))


def _select_v2(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    choices = broadcastable(if_true, if_false)
    return condition.result(
        ops.select(condition.value, *choices), max(condition.rank, if_true.rank, if_false.rank)
    )


def _select(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    """The older form, where a vector of conditions runs along the first axis."""
    if condition.rank == 1 and if_true.rank > 1:
        condition = condition.reshaped(condition.shape + (1,) * (if_true.rank - 1))
    return _select_v2(condition, if_true, if_false)


def _reduce(op: Callable[..., Any], x: Operand, axes: Operand, /, *, keep_dims: bool = False) -> Operand:
    chosen = sorted({x.axis(axis) for axis in axes.integers("axes")})
    reduced = x.result(op(x.value, tuple(chosen))) if chosen else x
    kept = [size for axis, size in enumerate(x.shape, -x.rank) if axis not in chosen]
    return reduced if keep_dims else reduced.reshaped(kept)


def _cumsum(x: Operand, axis: Operand, *, exclusive: bool = False, reverse: bool = False) -> Operand:
    return x.result(ops.cumsum(x.value, x.axis(axis.number("axis")), exclusive=exclusive, reverse=reverse))


def _image(x: Operand) -> Any:
    if x.rank != 4:
        raise ModelError(f"its input must have 4 axes, not the shape {x.shape}")
    return x.value


def _filter(weights: Operand) -> np.ndarray:
    if weights.rank != 4 or 0 in weights.shape:
        raise ModelError(f"its weights must have 4 axes and some elements, not the shape {weights.shape}")
    return weights.array("weights")


def _bias(bias: Operand | None) -> np.ndarray | None:
    return None if bias is None else bias.array("bias").ravel()


def _window(padding: str, stride_h: int, stride_w: int) -> dict[str, Any]:
    return {"stride": (stride_h, stride_w), "padding": padding.lower()}


def _conv_2d(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Operand:
    image, ohwi = _image(x), _filter(weights)
    window = _window(padding, stride_h, stride_w) | {"dilation": (dilation_h_factor, dilation_w_factor)}
    return x.result(
        ops.conv2d(image, ohwi, _bias(bias), groups=max(x.shape[3] // ohwi.shape[3], 1), **window)
    )


def _depthwise_conv_2d(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Operand:
    image, taps = _image(x), _filter(weights)
    if len(taps) != 1 or not x.shape[3] or taps.shape[3] % x.shape[3]:
        raise ModelError(f"weights of shape {taps.shape} do not suit an input of shape {x.shape}")
    by_multiplier = taps.reshape(*taps.shape[1:3], x.shape[3], -1).transpose(3, 0, 1, 2)
    window = _window(padding, stride_h, stride_w) | {"dilation": (dilation_h_factor, dilation_w_factor)}
    return x.result(ops.depthwise_conv2d(image, by_multiplier, _bias(bias), **window))


def _transposed(
    x: Operand, weights: Operand, bias: Operand | None, shape: list[int], is_same: bool, *strides: int
) -> Operand:
    """The padding is that of the convolution that would lead from `shape` back to `x`."""
    image, ohwi = _image(x), _filter(weights)
    if len(shape) != 4 or (shape[0], shape[3]) != (x.shape[0], len(ohwi)) or min(strides) < 1:
        raise ModelError(
            f"shape {x.shape} and weights {ohwi.shape} cannot give {tuple(shape)} by strides {strides}"
        )
    padding, extra = [], []
    for length, wanted, size, stride in zip(x.shape[1:3], shape[1:3], ohwi.shape[1:3], strides):
        before = max(size - 1 - (wanted - 1) % stride, 0) // 2 if is_same else 0
        after = (length - 1) * stride + size - before - wanted
        padding.append((before, max(after, 0)))
        extra.append(max(-after, 0))
    return x.result(
        ops.transposed_conv2d(image, ohwi, _bias(bias), stride=strides, padding=padding, output_padding=extra)
    )


def _transpose_conv(
    shape: Operand,
    weights: Operand,
    x: Operand,
    bias: Operand | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
) -> Operand:
    return _transposed(
        x, weights, bias, shape.integers("output shape"), padding == "SAME", stride_h, stride_w
    )


def _transpose_conv_with_bias(
    x: Operand, weights: Operand, bias: Operand, *, options: bytes, declared: FileTensor
) -> Operand:
    """MediaPipe's custom op, whose options are the C struct TfLiteTransposeConvParams."""
    if len(options) < 12:
        raise ModelError(f"its options are {len(options)} bytes, not 12")
    padding, stride_w, stride_h = struct.unpack_from("<3i", options)
    return _transposed(x, weights, bias, list(declared.shape), padding == 1, stride_h, stride_w)


def _pool(
    op: Callable[..., Any],
    x: Operand,
    /,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
) -> Operand:
    return x.result(op(_image(x), (filter_height, filter_width), **_window(padding, stride_h, stride_w)))


def _fully_connected(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    keep_num_dims: bool = False,
    weights_format: int = 0,
) -> Operand:
    if weights_format or weights.rank != 2:
        raise ModelError(f"its weights must be a plain matrix, not shuffled or of shape {weights.shape}")
    rows = x if x.shape[-1:] == weights.shape[1:] else x.reshaped((-1, weights.shape[1]))
    if isinstance(weights.content, np.ndarray) and (bias is None or isinstance(bias.content, np.ndarray)):
        result = rows.result(ops.fully_connected(rows.value, weights.content, _bias(bias)))
    else:
        result = _batch_matmul(rows.reshaped((1,) * (2 - rows.rank) + rows.shape), weights, adj_y=True)
        result = (result if bias is None else _binary(ops.add, result, bias)).reshaped((*rows.shape[:-1], -1))
    return result if keep_num_dims else result.reshaped((math.prod(rows.shape[:-1]), -1))


def _batch_matmul(a: Operand, b: Operand, *, adj_x: bool = False, adj_y: bool = False) -> Operand:
    if min(a.rank, b.rank) < 2:
        raise ModelError(f"shapes {a.shape} and {b.shape} are not both matrices")
    return a.result(
        ops.matmul(*broadcastable(a, b), transpose_a=adj_x, transpose_b=adj_y), max(a.rank, b.rank)
    )


def _resize(
    mode: str, x: Operand, size: Operand, /, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Operand:
    flags = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return x.result(ops.resize(_image(x), size.integers("size"), mode, **flags))


def _move_blocks(op: Callable[..., Any], x: Operand, /, *, block_size: int) -> Operand:
    return x.result(op(_image(x), block_size))


ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "RELU": ops.relu,
    "RELU6": partial(ops.relu, max=6),
    "RELU_N1_TO_1": partial(ops.relu, min=-1, max=1),
    "TANH": ops.tanh,
}

_UNARY: dict[str, Callable[..., Any]] = ACTIVATIONS | {
    "ABS": ops.abs,
    "CEIL": ops.ceil,
    "COS": ops.cos,
    "ELU": ops.elu,
    "EXP": ops.exp,
    "FLOOR": ops.floor,
    "HARD_SWISH": ops.hard_swish,
    "LOG": ops.log,
    "LOGICAL_NOT": ops.logical_not,
    "LOGISTIC": ops.sigmoid,
    "NEG": ops.neg,
    "RELU_0_TO_1": partial(ops.relu, max=1),
    "RSQRT": ops.rsqrt,
    "SIGN": ops.sign,
    "SIN": ops.sin,
    "SQRT": ops.sqrt,
    "SQUARE": ops.square,
}

_BINARY = {
    "ADD": ops.add,
    "EQUAL": ops.equal,
    "FLOOR_DIV": ops.floor_div,
    "FLOOR_MOD": ops.floor_mod,
    "GREATER": ops.greater,
    "GREATER_EQUAL": ops.greater_equal,
    "LESS": ops.less,
    "LESS_EQUAL": ops.less_equal,
    "LOGICAL_AND": ops.logical_and,
    "LOGICAL_OR": ops.logical_or,
    "MAXIMUM": ops.maximum,
    "MINIMUM": ops.minimum,
    "MUL": ops.mul,
    "NOT_EQUAL": ops.not_equal,
    "POW": ops.pow,
    "PRELU": ops.prelu,
    "SQUARED_DIFFERENCE": ops.squared_diff,
    "SUB": ops.sub,
}

_REDUCTIONS = {
    "MEAN": ops.reduce_mean,
    "REDUCE_MAX": ops.reduce_max,
    "REDUCE_MIN": ops.reduce_min,
    "REDUCE_PROD": ops.reduce_product,
    "SUM": ops.reduce_sum,
}

BUILTINS: dict[str, Callable[..., Operand | list[Operand]]] = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{name: partial(_reduce, op) for name, op in _REDUCTIONS.items()},
    **shaping.BUILTINS,
    "ADD_N": _add_n,
    "AVERAGE_POOL_2D": partial(_pool, ops.avg_pool2d),
    "BATCH_MATMUL": _batch_matmul,
    "CAST": _cast,
    "CONV_2D": _conv_2d,
    "CUMSUM": _cumsum,
    "DENSIFY": _unchanged,
    "DEPTHWISE_CONV_2D": _depthwise_conv_2d,
    "DEPTH_TO_SPACE": partial(_move_blocks, ops.depth_to_space),
    "DEQUANTIZE": _unchanged,
    "DIV": _div,
    "FULLY_CONNECTED": _fully_connected,
    "GELU": _gelu,
    "LEAKY_RELU": _leaky_relu,
    "MAX_POOL_2D": partial(_pool, ops.max_pool2d),
    "QUANTIZE": _unchanged,
    "RESIZE_BILINEAR": partial(_resize, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
    "SELECT": _select,
    "SELECT_V2": _select_v2,
    "SOFTMAX": _softmax,
    "SPACE_TO_DEPTH": partial(_move_blocks, ops.space_to_depth),
    "TRANSPOSE_CONV": _transpose_conv,
}

CUSTOM: dict[str, Callable[..., Operand | list[Operand]]] = {
    "Convolution2DTransposeBias": _transpose_conv_with_bias,
}
