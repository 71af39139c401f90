import numpy as np
import pytest

import pykern as pk
from tests.ops import convolution_reference as reference
from tests.ops.convolution_reference import check


def test_upsampling(device, precision):
    attributes = {"stride": (2, 2), "padding": ((1, 0), (1, 1))}
    check("transposed_conv2d", device, (2, 4, 5, 6), (5, 3, 4, 6), precision, **attributes)


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes(seed):
    def draw(low, high, size=None, random=np.random.default_rng(seed)):  # noqa: B008
        return random.integers(low, high + 1, size).tolist()

    shape = (draw(1, 3), draw(5, 7), draw(5, 7), draw(1, 9))
    attributes = {"stride": draw(1, 3, 2), "padding": draw(0, 2, (2, 2)), "output_padding": draw(0, 2, 2)}
    weights = (draw(1, 10), *draw(1, 4, 2), shape[3])
    check("transposed_conv2d", "interpret", shape, weights, parameters={"block": draw(1, 3, 2)}, **attributes)


@pytest.mark.parametrize(
    ("size", "ends", "extra"), [(1, (0, 0), 1), (2, (0, 0), 0), (3, (0, 1), 0), (4, (1, 1), 0)]
)
def test_same_multiplies_the_size_by_the_stride(size, ends, extra):
    x, weights = np.random.default_rng(0).normal(size=(1, 3, 4, 2)), np.ones((1, size, size, 2))
    result = pk.ops.transposed_conv2d(pk.tensor(x, device="interpret"), weights, stride=2, padding="same")
    assert result.shape == (1, 6, 8, 1)
    expected = reference.transposed_conv2d(x, weights, 0, (2, 2), (ends, ends), (extra, extra))
    pk.testing.assert_close(result.numpy(), expected, "f32")


def test_bad_arguments():
    x = pk.empty((1, 2, 2, 8), device="interpret")
    with pytest.raises(pk.LaunchError, match=r"transposed_conv2d: .*\(4, 3, 3, 4\).*\(1, 2, 2, 8\)"):
        pk.ops.transposed_conv2d(x, np.ones((4, 3, 3, 4)))
    with pytest.raises(pk.LaunchError, match="leave no output"):
        pk.ops.transposed_conv2d(x, np.ones((4, 3, 3, 8)), padding=2)
