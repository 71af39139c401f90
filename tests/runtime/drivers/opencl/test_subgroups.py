"""Shuffles are right whichever local ids a driver puts in a sub-group."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest

import pykern as pk
from pykern.runtime.drivers.opencl import program
from tests.platforms import tools


@pytest.fixture
def shuffling(opencl):
    if "cl_intel_required_subgroup_size" not in opencl.description.extensions:
        tools.missing("needs Intel's sub-groups")
    assert opencl.description.subgroup_sizes == (16, 32)
    return opencl


def exchange(a, out):
    x, y, z = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    out[z, y, x, 0], out[z, y, x, 1] = pk.simd_sum(a[z, y, x]), pk.group_sum(a[z, y, x])
    out[z, y, x, 2] = pk.simd_shuffle(a[z, y, x], pk.simd_lane() + 1)


def check_exchange(device, group, simd):
    """Two groups lie side by side along x."""
    a = np.random.default_rng(0).integers(-99, 99, (group[2], group[1], 2 * group[0]), np.int32)
    out = np.zeros((*a.shape, 3), np.int32)
    kernel = pk.kernel(group=group, simd=simd)(exchange)
    kernel[a.shape[::-1]](a, out, device=device)
    for given, got in zip(np.split(a, 2, 2), np.split(out, 2, 2)):
        runs = given.reshape(-1, simd)
        expected = np.broadcast_arrays(runs.sum(1, keepdims=True), runs.sum(), np.roll(runs, -1, 1))
        np.testing.assert_array_equal(got.reshape(-1, simd, 3), np.stack(expected, -1))
    return kernel.source("opencl", a, out, device=device)


@pytest.mark.parametrize(
    ("group", "simd", "is_native"),
    [
        ((16, 8, 1), 32, False),
        ((16, 8, 1), 16, True),
        ((8, 2, 2), 8, False),
        ((48, 2, 1), 32, False),
        ((32, 3, 2), 32, True),
        ((24, 1, 1), 8, True),
        ((8, 1, 1), 8, True),
    ],
)
def test_groups_of_any_shape(shuffling, group, simd, is_native):
    assert ("sub_group_shuffle" in check_exchange(shuffling, group, simd)) == is_native


# As Intel's GPUs do for a kernel on images: each sub-group of 16 is a square of 4 x 4 in a group of 16 x 8.
TILED = """
static inline size_t tiled_local_id(uint axis) {
    uint tile = get_sub_group_id(), lane = get_sub_group_local_id();
    return axis == 0 ? tile % 4 * 4 + lane % 4 : axis == 1 ? tile / 4 * 4 + lane / 4 : 0;
}
#define get_local_id tiled_local_id
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + tiled_local_id(axis))
"""


def test_a_driver_that_lays_ids_out_in_tiles(shuffling, monkeypatch):
    build, built = shuffling.build, []
    monkeypatch.setattr(
        shuffling, "build", lambda code: built.append(code) or build(code._replace(text=TILED + code.text))
    )
    assert "sub_group_shuffle" in check_exchange(shuffling, (16, 8, 1), 16)
    assert built


def test_a_width_other_than_the_one_expected_is_refused(shuffling, monkeypatch):
    build = shuffling.build

    def build_narrower(code):
        return build(code._replace(text=code.text.replace("sub_group_size(32)", "sub_group_size(16)")))

    monkeypatch.setattr(shuffling, "build", build_narrower)
    with pytest.raises(pk.CompileError, match=r"needs sub-groups of 32, and .* gives it 16"):
        check_exchange(shuffling, (64, 1, 1), 32)


def test_a_driver_that_has_sub_groups_only_by_an_extension(shuffling, monkeypatch):
    refuse = Mock(return_value=cl.status_code.INVALID_OPERATION)
    monkeypatch.setattr(program.library, "clGetKernelSubGroupInfo", refuse)
    assert "sub_group_shuffle" in check_exchange(shuffling, (96, 1, 1), 32)
    assert refuse.called


@pytest.mark.parametrize("real", [np.float16, np.float32, np.float64])
def test_conversions_saturate_beside_wide_shuffles(shuffling, real):
    @pk.kernel(group=32)
    def convert(a, out):
        i = pk.global_id(0)
        value = pk.simd_shuffle(a[i], pk.simd_lane())
        out[i, 0], out[i, 1], out[i, 2] = pk.int8(value), pk.uint16(value), pk.int32(value)
        out[i, 3] = pk.int4(pk.float4(value)).z

    values = [0.0, -1.5, 127.9, 128.0, -129.0, 60000.0, np.inf, -np.inf, np.nan]
    a, out = np.resize(np.array(values, real), 32), np.zeros((32, 4), np.int64)
    convert[32](a, out, device=shuffling)
    limits = map(np.iinfo, (np.int8, np.uint16, np.int32, np.int32))
    expected = [np.trunc(np.nan_to_num(np.float64(a)).clip(limit.min, limit.max)) for limit in limits]
    np.testing.assert_array_equal(out, np.stack(expected, 1))


def test_source_for_an_absent_gpu_is_right_here(shuffling, monkeypatch):
    monkeypatch.setattr(shuffling, "description", replace(shuffling.description, vendor="intel", is_gpu=True))
    for simd in (16, 32):
        check_exchange(shuffling, (16, 8, 1), simd)
