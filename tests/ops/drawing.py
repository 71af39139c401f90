"""Seeded random inputs for ops, in any storage and precision."""

import dataclasses
import zlib

import numpy as np

import pykern as pk
from pykern.ops.execution import Executable
from pykern.ops.plan import Value

STORAGES = (
    "buffer",
    "dense",
    "image_buffer",
    "texture_2d",
    "texture_array",
    "texture_3d",
    "single_texture_2d",
)
PRECISIONS = ("f32", "f32_f16", "f16")


class Draw:
    """One random case. Successive numbers go through the storages and precisions in turn."""

    def __init__(self, name, number, device):
        start = zlib.crc32(f"{name} {device.description.api}".encode())
        self.random = np.random.default_rng([start, number])
        self.device = device
        self.storage = STORAGES[(start + number) % len(STORAGES)]
        self.precision = PRECISIONS[(start + number) % len(PRECISIONS)]
        self.as_gpu = (start + number) % 2 == 0

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.random.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, side=7, channels=13):
        shape = self.integer(1, 3), self.integer(1, side), self.integer(1, side), self.channels(channels)
        return shape[self.choice(0, 0, 0, 1) :]

    def channels(self, most=13):
        return self.choice(self.integer(1, most), 4 * self.integer(1, most // 4))

    def floats(self, shape, low=-2.0, high=2.0):
        """float64 values that the precision holds exactly."""
        values = self.random.uniform(low, high, shape)
        return values.astype(np.float32 if self.precision == "f32" else np.float16).astype(np.float64)

    def integers(self, shape, low=-50, high=50, dtype=np.int32):
        return self.random.integers(low, high + 1, shape).astype(dtype)

    def anything(self, shape):
        dtype = self.choice(None, None, None, np.int32, np.uint8, bool)
        return (
            self.floats(shape)
            if dtype is None
            else self.integers(shape, 0, 1 if dtype is bool else 255, dtype)
        )

    def tensor(self, array):
        is_float = array.dtype.kind == "f"
        storage = self.storage
        if storage != "dense" and not (is_float or array.dtype == np.int32):
            storage = "buffer"
        if storage == "single_texture_2d" and array.shape[-1] > 4:
            storage = "texture_2d"
        if storage not in ("buffer", "dense") and not self.device.description.max_image_2d[0]:
            storage = "buffer"
        return pk.tensor(
            array, precision=self.precision if is_float else None, storage=storage, device=self.device
        )

    def run(self, op, *arguments, **keywords):
        """Calls `op` on tensors, with the kernels that it picks for a GPU in every other case."""
        inputs = {}

        def stand_in(item):
            if isinstance(item, pk.Tensor):
                inputs[value := Value(item.descriptor)] = item
                return value
            return list(map(stand_in, item)) if isinstance(item, list) else item

        units = self.choice(1, 132)
        description = dataclasses.replace(self.device.description, is_gpu=self.as_gpu, compute_units=units)
        plan = op.plan(description, *map(stand_in, arguments), **keywords)
        return Executable(plan, list(inputs), self.device).run(list(inputs.values()))[0]

    def same(self, actual, expected):
        assert actual.shape == expected.shape
        assert actual.numpy().dtype.kind == expected.dtype.kind
        np.testing.assert_array_equal(actual.numpy(), expected)

    def close(self, actual, expected, magnitude=None):
        """Within a few roundings. For a sum that is rounded on the way, `magnitude` is that of its terms."""
        if expected.dtype.kind != "f":
            return self.same(actual, expected)
        assert actual.shape == expected.shape
        assert actual.descriptor.precision == self.precision
        relative = 2e-6 if self.precision == "f32" else 1e-3
        absolute = 2e-6 if magnitude is None else relative * magnitude
        np.testing.assert_allclose(actual.numpy().astype(np.float64), expected, rtol=relative, atol=absolute)
