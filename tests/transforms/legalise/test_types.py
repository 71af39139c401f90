"""Types that a target can only store."""

import dataclasses
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import pykern as pk
from pykern.codegen import llvm
from pykern.ir import build, types
from pykern.targets.description import USUAL_SCALARS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=[pk.bfloat16, pk.float8_e4m3fn, pk.float8_e5m2], ids=str)
def real(request):
    return request.param


def every_value(real):
    return np.arange(1 << real.bits).astype(f"u{real.size}").view(real.dtype)


def assert_same_bits(found, expected):
    """But for which NaN it is."""
    assert found.dtype == expected.dtype
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), is_nan)
    np.testing.assert_array_equal(*(each[~is_nan].view(f"u{each.itemsize}") for each in (found, expected)))


def test_a_row_gives_the_range_and_the_promotions(real):
    dtype = np.dtype(getattr(ml_dtypes, real.name))
    limits = ml_dtypes.finfo(dtype)
    assert (real.smallest, real.largest) == (float(limits.smallest_subnormal), float(limits.max))
    assert types.BY_DTYPE[dtype] is pickle.loads(pickle.dumps(real)) is real
    for other in types.SCALARS:
        if other.bits <= 16:
            values = np.arange(1 << other.bits).astype(f"u{other.size}").view(other.dtype)
            values = np.array([False, True]) if other.is_bool else values
            mixed = types.promote(real, other).dtype
            for each in (values, every_value(real)):
                np.testing.assert_array_equal(each.astype(mixed).astype(float), each.astype(float))
    assert types.promote(real, pk.bool_) is types.promote(real, types.abstract_float) is real


def test_a_rows_host_is_imported_only_for_a_host_value():
    program = """
import sys
import pykern.graph.saving
from pykern.ir import types
real = types.bfloat16
assert types.promote(real, types.float16) is types.BY_DTYPE[types.float32.dtype]
assert "ml_dtypes" not in sys.modules
assert float(real(1.001)) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_constants_fold_as_ml_dtypes_computes(real):
    for left, right in np.random.default_rng(0).choice(every_value(real), (100, 2)):
        operands = [build.constant(float(each), real) for each in (left, right)]
        for name, expected in (("add", left + right), ("mul", left * right), ("div", left / right)):
            assert repr(build.apply(name, *operands).value) == repr(float(expected))
    assert build.cast(build.constant(-224, real), pk.int8).value == -128


@pk.kernel
def convert(values, widened, singles, doubles, wholes, narrowed):
    i = pk.global_id(0)
    widened[i] = values[i]
    narrowed[0, i] = singles[i]
    narrowed[1, i] = doubles[i]
    narrowed[2, i] = wholes[i]


def test_conversions_round_bit_for_bit(real, device):
    # Each number, the tie above it, and the nearest on either side of that tie.
    values = np.repeat(every_value(real), 4)
    exact = values.astype(np.float64)
    ties = np.where(
        np.isfinite(np.roll(exact, -4)), (exact + np.roll(exact, -4)) / 2, 2 * exact - np.roll(exact, 4)
    )

    def around(type):
        near = ties.astype(type)
        choices = [
            exact.astype(type),
            near,
            np.nextafter(near, type(np.inf)),
            np.nextafter(near, type(-np.inf)),
        ]
        return np.choose(np.arange(len(values)) % 4, choices)

    singles = around(np.float32)
    doubles = around(np.float64 if device.description.float64 else np.float32)
    wholes = np.nan_to_num(ties).clip(-(2**62), 2**62).astype(np.int64) + np.arange(len(values)) % 4 - 1
    widened, narrowed = np.zeros(len(values), np.float32), np.zeros((3, len(values)), values.dtype)
    convert[len(values)](values, widened, singles, doubles, wholes, narrowed, device=device)
    assert_same_bits(widened, values.astype(np.float32))
    for found, source in zip(narrowed, (singles, doubles, wholes)):
        assert_same_bits(found, source.astype(values.dtype))


@pk.kernel(group=8)
def compute(a, b, out, scale, real: pk.Const):
    i, j = 4 * pk.global_id(0), pk.local_id(0)
    shared, own = pk.local_array(8, real), pk.private_array(2, real)
    shared[j] = own[0] = a[i]
    own[1] = b[i]
    pk.barrier()
    out[0, i : i + 4] = a[i : i + 4] * b[i : i + 4] + scale
    out[1, i] = max(-a[i], b[i]) * 0.3 - real(0.7) * real(3)
    out[1, i + 1] = shared[7 - j] - own[j % 2]
    out[1, i + 2] = (real(0.3), real(5))[j % 2] if a[i] < b[i] else real(j * 0.37)
    out[1, i + 3] = pk.group_max(a[i])


def test_arithmetic_rounds_at_each_step(real, device):
    number = getattr(ml_dtypes, real.name)
    a, b = np.random.default_rng(0).uniform(-30, 30, (2, 256)).astype(number)
    out = np.zeros((2, 256), number)
    compute[64](a, b, out, number(1.5), real, device=device)
    assert_same_bits(out[0], a * b + number(1.5))
    a, b, j = a[::4], b[::4], np.arange(64) % 8
    expected = [
        np.maximum(-a, b) * number(0.3) - number(0.7) * number(3),
        a.reshape(8, 8)[:, ::-1].ravel() - np.where(j % 2, b, a),
        np.where(a < b, np.array([0.3, 5]).astype(number)[j % 2], (j * 0.37).astype(number)),
        a.reshape(8, 8).max(1).repeat(8),
    ]
    assert_same_bits(out[1], np.stack(expected, 1).ravel())


def test_an_argument_is_rounded_to_its_parameters_type(real, device):
    def keep(out, value):
        out[0] = value

    keep.__annotations__["value"] = real
    kernel, out = pk.kernel(keep), np.zeros(1, np.float32)
    for launch in (lambda: kernel[1](out, 0.3), kernel.bind(1, out, 0.3)):
        out[0] = 0
        launch()
        assert out[0] == float(getattr(ml_dtypes, real.name)(0.3))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_narrow_integers_on_a_target_without_them(dtype, monkeypatch, tmp_path):
    arithmetic, usual = USUAL_SCALARS - {"int8", "uint8", "int16", "uint16"}, llvm.target
    monkeypatch.setattr(
        llvm, "target", lambda device: dataclasses.replace(usual(device), arithmetic=arithmetic)
    )
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path))

    @pk.kernel
    def wrap(a, b, reals, out):
        i = pk.global_id(0)
        out[0, i] = (a[i] * b[i] - b[i]) // 3
        out[1, i] = ~a[i] << 3 >> 1
        out[2, i] = min(-a[i], b[i])
        out[3, i] = a.dtype(reals[i])
        out[4, i] = a.dtype(i * 1001)

    limits, generator = np.iinfo(dtype), np.random.default_rng(0)
    a, b = generator.integers(limits.min, limits.max, (2, 256), dtype, endpoint=True)
    reals = generator.uniform(-2 * limits.max, 2 * limits.max, 256).astype(np.float32)
    out = np.zeros((5, 256), np.int32)
    wrap[256](a, b, reals, out, device="cpu")
    saturated, wrapped = (
        reals.clip(limits.min, limits.max).astype(dtype),
        (np.arange(256) * 1001).astype(dtype),
    )
    a, b = a.astype(np.int64), b.astype(np.int64)
    np.testing.assert_array_equal(
        out, [(a * b - b) // 3, ~a << 3 >> 1, np.minimum(-a, b), saturated, wrapped]
    )
    keep = pk.from_source(f"def keep(out, value: pk.{limits.dtype}):\n    out[0, 0] = value")
    with pytest.raises(pk.LaunchError, match=f"does not fit in {limits.dtype}"):
        keep[1](out, limits.max + 1, device="cpu")
    lines = wrap.source("llvm", a, b, reals, out).splitlines()
    products = [line for line in lines if " = mul " in line]
    assert products and not any(f"i{limits.bits}" in line for line in products)
