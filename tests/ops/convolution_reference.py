"""Convolutions in NumPy at float64, straight from their definitions."""

import numpy as np

import pykern as pk


def conv2d(x, weights, bias, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    x = np.pad(np.float64(x), ((0, 0), *padding, (0, 0)))
    reach = [(size - 1) * step + 1 for size, step in zip(weights.shape[1:3], dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axis=(1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, axis=3), np.split(np.float64(weights), groups))
    return np.concatenate([np.einsum("byxihw,ohwi->byxo", *pair) for pair in pairs], axis=3) + bias


def depthwise_conv2d(x, weights, bias, **attributes):
    one_for_each = weights.transpose(3, 0, 1, 2).reshape(-1, *weights.shape[1:3], 1)
    return conv2d(x, one_for_each, bias, groups=x.shape[3], **attributes)


def transposed_conv2d(x, weights, bias, stride=(1, 1), padding=((0, 0), (0, 0)), output_padding=(0, 0)):
    batch, height, width, _ = x.shape
    outputs, rows, columns, _ = weights.shape
    spans = (height - 1) * stride[0] + 1, (width - 1) * stride[1] + 1
    size = spans[0] + rows - 1 + output_padding[0], spans[1] + columns - 1 + output_padding[1]
    full = np.zeros((batch, *size, outputs))
    for ky, kx in np.ndindex(rows, columns):
        full[:, ky : ky + spans[0] : stride[0], kx : kx + spans[1] : stride[1]] += (
            np.float64(x) @ weights[:, ky, kx].T
        )
    (top, bottom), (left, right) = padding
    return full[:, top : size[0] - bottom, left : size[1] - right] + bias


def check(
    name, device, shape, weight_shape, precision="f32", storage="buffer", parameters=None, **attributes
):
    """Runs the op `name` on seeded data that half precision holds exactly, and compares it with NumPy."""
    random = np.random.default_rng([*shape, *weight_shape])
    outputs = weight_shape[0] * (shape[3] if name == "depthwise_conv2d" else 1)
    terms = np.prod(weight_shape[1:3]) * (1 if name == "depthwise_conv2d" else weight_shape[3])
    x, weights, bias = (
        np.float32(np.float16(random.standard_normal(size) * scale))
        for size, scale in [(shape, 1), (weight_shape, terms**-0.5), (outputs, 1)]
    )
    tensor = pk.tensor(x, precision=precision, storage=storage, device=device)
    result = getattr(pk.ops, name)(tensor, weights, bias, parameters=parameters, **attributes)
    expected = globals()[name](x, weights, bias, **attributes)
    assert result.shape == expected.shape
    pk.testing.assert_close(result.numpy(), expected, precision)
