"""The real Metal runtime's Python, run against a stand-in for PyObjC. None of this shows that a Mac agrees."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pykern as pk
from pykern.ir.tensor import AXES
from pykern.runtime import storage
from pykern.runtime.drivers.metal import discover
from tests.runtime.drivers.metal import stand_in
from tests.runtime.drivers.metal.as_mac import metal_device
from tests.runtime.queuing import queuer


@pytest.fixture
def metal(emulator):
    return metal_device("Apple M2", 8)


@pk.kernel
def affine(src, dst, flag, scale, offset, small):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    if flag:
        dst.Write(src.Read(x, y, s) * scale + (offset >> 32) + small, x, y, s)


@pk.kernel(checked=False)
def step(values, distance):
    values[pk.global_id(0) + distance] += 1


@pytest.mark.parametrize("kind", AXES)
def test_every_storage_and_scalars_of_every_width(metal, kind):
    data = np.arange(2 * 3 * 5 * 6.0).reshape(2, 3, 5, 6)[..., : 3 if kind == "single_texture_2d" else 6]
    src = pk.tensor(data, "f32_f16", storage=kind, device=metal)
    dst = pk.empty_like(src)
    affine[src.grid](src, dst, True, np.float16(2), np.int64(7 << 32), np.int8(-3))
    np.testing.assert_array_equal(dst.numpy(), 2 * data + 4)


def test_a_texture_over_a_view_has_padded_rows(metal):
    descriptor, data = (
        pk.TensorDescriptor((3, 5, 4), "f16", storage="texture_2d"),
        np.arange(60).reshape(3, 5, 4),
    )
    # 64 bytes are 8 texels of half.
    assert storage.footprint(descriptor, metal.description) == 3 * 64
    arena = metal.allocate(1024)
    tensor = pk.Tensor(descriptor, metal, storage.allocate(descriptor, metal, metal.view(arena, 256, 192)))
    storage.upload(descriptor, metal, tensor.memory, data)
    metal.download(arena, raw := np.empty(512, np.float16))
    np.testing.assert_array_equal(raw[128:224].reshape(3, 8, 4)[:, :5], data)
    np.testing.assert_array_equal(tensor.numpy(), data)


def test_an_upload_waits_for_queued_work(metal):
    values = pk.array(np.zeros(4, np.int32), metal)
    step[4](values, 0)
    metal.upload(values.memory, np.full(4, 5, np.int32))
    assert values.numpy().tolist() == [5] * 4
    assert pk.array(np.zeros(0), metal).numpy().size == 0


def test_a_sequence_is_one_command_buffer_and_is_timed_by_the_gpu(metal):
    values = pk.array(np.zeros(4, np.int32), metal)
    run = metal.sequence([queuer(step, 4, values, 0)] * 3)
    run()
    assert len(metal._commands._in_flight) == 1
    # The stand-in's clock counts three dispatches and the end of their encoder.
    assert metal.time(run) == 4
    assert values.numpy().tolist() == [6] * 4


def test_a_fault_is_raised_once_by_each_wait(metal):
    kernel = pk.from_source("def positive(a, bound):\n    assert a[pk.global_id(0)] > bound")
    run = metal.sequence([queuer(kernel, 3, values := pk.array(np.array([5, 5, 1], np.int32), metal), 2)] * 2)
    for look in (values.numpy, metal.synchronize, lambda: metal.time(int)):
        run()
        with pytest.raises(pk.CheckError, match="work item 2 fails"):
            look()
        look()


def test_threads_share_the_queue(metal):
    values = pk.array(np.zeros(4, np.int32), metal)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: step[4](values, 0), range(64)))
    assert values.numpy().tolist() == [64] * 4


def test_a_failed_command_buffer_is_raised_once(metal):
    values = pk.array(np.zeros(4, np.int32), metal)
    step[4](values, 1000)
    step[4](values, 0)
    with pytest.raises(pk.CheckError, match=r"Metal failed to run queued work.*outside every buffer"):
        metal.synchronize()
    assert values.numpy().tolist() == [1] * 4


def test_fast_maths_is_off_before_macos_15_too(metal, monkeypatch):
    # The stand-in refuses to compile under any other options.
    monkeypatch.setattr(stand_in.MTLCompileOptions, "_modern", False)
    step[2](values := np.zeros(2, np.int32), 0, device=metal)
    assert values.tolist() == [1, 1]


@pytest.mark.parametrize("is_recent", [True, False])
def test_float_atomics_follow_the_systems_language_version(emulator, monkeypatch, is_recent):
    @pk.kernel
    def count(total):
        pk.atomic_add(total, 0, 0.5 * pk.global_id(0))

    monkeypatch.setattr(stand_in.MTLDevice, "_is_recent", is_recent)
    device = metal_device("Apple M1", 7)
    assert ("atomic_float" in device.description.extensions) == is_recent
    count[4](total := np.zeros(1, np.float32), device=device)
    assert total.tolist() == [3]


def test_a_pipelines_own_limits_hold(metal, monkeypatch):
    @pk.kernel(group=64)
    def total(values):
        values[pk.global_id(0)] = pk.simd_sum(values[pk.global_id(0)])

    with monkeypatch.context() as patch:
        patch.setattr(stand_in.MTLComputePipelineState, "threadExecutionWidth", lambda self: 64)
        with pytest.raises(pk.CompileError, match="SIMD groups of 32"):
            total[64](np.ones(64, np.float32), device=metal)
    monkeypatch.setattr(stand_in.MTLComputePipelineState, "maxTotalThreadsPerThreadgroup", lambda self: 32)
    with pytest.raises(pk.LaunchError, match="at most 32 work items"):
        total[64](np.ones(64, np.float32), device=metal)
    with pytest.raises(pk.LaunchError, match="no room"):
        metal.allocate(1 << 29)


def test_descriptions_follow_the_family(emulator):
    apple, virtual, radeon = (
        metal_device(*gpu).description
        for gpu in [("Apple M2", 8), ("Apple Paravirtual device", 5), ("AMD Radeon Pro 560", 0)]
    )
    assert (apple.generation, apple.subgroup_sizes, "atomic_float" in apple.extensions) == (8, (32,), True)
    assert (virtual.generation, virtual.subgroup_sizes, virtual.extensions) == (5, (), frozenset())
    assert (radeon.vendor, radeon.subgroup_sizes, radeon.image_row_alignment) == ("amd", (), 0)


@pytest.mark.skipif(sys.platform == "darwin", reason="Metal is present")
def test_away_from_macos_the_error_names_the_emulator():
    with pytest.raises(pk.LaunchError, match="metal-emu"):
        pk.device("metal")


@pytest.mark.sweep
def test_the_kernel_suite_on_an_older_family(emulator):
    suite = ["tests/kernels", "tests/runtime/storage/test_matrix.py", "tests/runtime/storage/test_choice.py"]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "tests.runtime.drivers.metal.as_mac",
            "--devices",
            "metal",
            *suite,
        ],
        cwd=Path(__file__).parents[4],
        env=os.environ | {"PYTEST_ADDOPTS": "-p no:cacheprovider"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]


def test_a_mac_without_pyobjc_is_told_so(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "Metal", None)
    monkeypatch.delitem(sys.modules, "pykern.runtime.drivers.metal.device", raising=False)
    (unused,) = discover()
    assert unused.name == "PyObjC" and "Metal" in unused.reason and "pip install" in unused.remedy
