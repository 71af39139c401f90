"""Our own ops pass every check, also in the forms that they take only on GPUs."""

from dataclasses import replace
from functools import cache

import pytest

from pykern.runtime.drivers.interpret import InterpretDevice
from pykern.targets.catalogue import describe
from tests.ops import test_random
from tests.ops.convolution_reference import check

GPUS = (
    "NVIDIA H100",
    "Adreno 640",
    "Apple A14",
    "Mali-G78",
    "Intel Iris Xe",
    "AMD gfx1030",
    "PowerVR GE8320",
)
SAME = {"padding": ((1, 1), (1, 1))}
CONVOLUTIONS = (
    ("conv2d", (1, 18, 19, 32), (32, 3, 3, 32), SAME),
    ("conv2d", (2, 9, 7, 70), (38, 1, 1, 70), {}),
    ("conv2d", (1, 33, 31, 3), (9, 5, 5, 3), {"stride": (2, 2)}),
    ("depthwise_conv2d", (2, 15, 17, 10), (1, 3, 3, 10), SAME),
    ("transposed_conv2d", (1, 6, 7, 9), (6, 3, 3, 9), {"stride": (2, 2)}),
)

pytestmark = pytest.mark.filterwarnings("error:.*overflows a half")


@cache
def posing_as(gpu):
    """An interpreter for which ops plan as they would for `gpu`."""
    device = InterpretDevice()
    device.description = replace(describe(gpu), api="interpret", half_arithmetic=True)
    return device


def test_a_convolution_of_realistic_size():
    check("conv2d", "interpret", (1, 64, 64, 16), (16, 3, 3, 16), "f32_f16", **SAME)


@pytest.mark.parametrize("gpu", [GPUS[0], *(pytest.param(gpu, marks=pytest.mark.sweep) for gpu in GPUS[1:])])
def test_convolutions_as_planned_for_gpus(gpu):
    for name, shape, weights, attributes in CONVOLUTIONS:
        check(name, posing_as(gpu), shape, weights, **attributes)


@pytest.mark.sweep
@pytest.mark.parametrize("name", sorted(test_random.CASES.keys() - test_random.FORMULAS))
def test_other_ops_as_planned_for_gpus(name):
    for number, gpu in enumerate(GPUS[:4]):
        test_random.run(name, posing_as(gpu), [100 + number])
