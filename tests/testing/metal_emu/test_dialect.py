"""What MSL lacks is filled in, or refused by name."""

import math

import numpy as np
import pytest

import pykern as pk

pytestmark = pytest.mark.usefixtures("emulator")

MISSING = (math.erf, math.erfc, math.expm1, math.log1p, math.tanh, math.cbrt)


@pk.kernel(checked=False)
def fill_in(x, out):
    i = pk.global_id(0)
    for row, function in enumerate(MISSING):
        out[row, i] = function(x[i])


def test_missing_functions_are_accurate_to_float32():
    sizes = np.geomspace(1e-30, 80, 2000)
    x = np.concatenate([sizes, np.linspace(-0.999, 9, 2000), -sizes[sizes < 1], [0, np.nan]]).astype(
        np.float32
    )
    out = np.empty((len(MISSING), len(x)), np.float32)
    fill_in[len(x)](x, out, device="metal-emu")
    for function, result in zip(MISSING, out):
        # Far out, erfc is as sensitive as exp(-x * x) to the rounding of x * x.
        allowed = 1e-5 if function is math.erfc else 1e-6
        expected = [function(value) for value in x.tolist()]
        np.testing.assert_allclose(result, expected, rtol=allowed, atol=1e-37, err_msg=function.__name__)


def test_float64_is_refused_at_its_line():
    with pytest.raises(pk.CompileError, match=r"test_dialect.py:\d+: .* has no float64"):
        fill_in[1](np.ones(1), np.empty((len(MISSING), 1)), device="metal-emu")
    with pytest.raises(pk.CompileError, match="Apple A14 has no float64"):
        fill_in.source("msl", np.ones(1), np.empty((len(MISSING), 1)), device="Apple A14")


@pytest.mark.parametrize("count", [30, 31])
def test_thirty_buffers_and_the_scalars_fill_metals_slots(count):
    names = [f"a{index}" for index in range(count)]
    kernel = pk.from_source(f"def add({', '.join(names)}, n):\n    a0[0] = n + {'[0] + '.join(names)}[0]")
    arrays = [np.int32([index]) for index in range(count)]
    unchecked = pk.kernel(kernel.function, checked=False)
    with pytest.raises(pk.CompileError, match=f"{count} tensors and arrays, and one for its checks"):
        kernel[1](*arrays, 1000, device="metal-emu")
    if count == 30:
        unchecked[1](*arrays, 1000, device="metal-emu")
        assert arrays[0][0] == 1000 + sum(range(30))
    else:
        with pytest.raises(pk.CompileError, match=r"31 tensors and arrays, and Metal.* can bind 30"):
            unchecked[1](*arrays, 1000, device="metal-emu")


def test_tables_may_take_the_names_of_metals_own():
    filter, step, length = (1.0, 2.0), (10.0, 20.0), (100.0, 200.0)

    @pk.kernel
    def look_up(out):
        address = pk.global_id(0)
        out[address] = filter[address] + step[address] + length[address]

    look_up[2](out := np.zeros(2, np.float32), device="metal-emu")
    assert out.tolist() == [111, 222]


def test_an_access_out_of_bounds_is_an_error_and_not_a_crash():
    with pytest.raises(pk.CheckError, match=r"thread \(4, 0, 0\): it read outside every buffer"):
        fill_in[5](np.ones(4, np.float32), np.empty((len(MISSING), 5), np.float32), device="metal-emu")


def test_a_grid_past_32_bits_is_refused():
    with pytest.raises(pk.LaunchError, match="Metal's grid"):
        fill_in[1 << 32](np.ones(4, np.float32), np.empty((len(MISSING), 4), np.float32), device="metal-emu")
