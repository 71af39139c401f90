"""The parameters that the CPU gets by default follow its vector width."""

import pytest

from tests.ops.convolution_reference import check


@pytest.mark.parametrize(
    ("name", "shape", "weights", "attributes"),
    [
        ("conv2d", (1, 5, 7, 6), (18, 3, 3, 6), {"padding": ((1, 1), (1, 1))}),
        ("depthwise_conv2d", (2, 5, 21, 18), (1, 3, 5, 18), {"padding": ((1, 1), (2, 2)), "stride": (1, 2)}),
    ],
)
def test_slices_that_do_not_fill_the_last_register(cpu, name, shape, weights, attributes):
    check(name, cpu, shape, weights, **attributes)
