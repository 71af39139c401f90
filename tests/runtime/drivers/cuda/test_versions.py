"""Real cuda-bindings and NVRTC of each major version, over a stand-in for each version of NVIDIA's driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pykern.testing.metal_emu import toolchain
from tests.platforms import tools
from tests.platforms.hosts import ROOT

PRELUDE = """
import numpy as np, pykern as pk
from pykern.runtime.drivers.cuda import nvrtc
double = pk.from_source("def double(a):\\n    a[pk.global_id(0)] *= 2")
"""
EVERY_CALL = """
device, array = pk.device(), pk.array(np.ones(8, np.float32))
launch = double.bind(8, array)
assert device.time(device.sequence([launch, launch])) == 0.25
array.__dlpack__(stream=40)
device.synchronize()
import cuda.bindings
print(device.name, array.numpy().sum(), cuda.bindings.__version__[:2], "%d.%d" % nvrtc.for_driver(MAJOR).version)
"""
OTHERS_WORK = """
ones = np.ones(8, np.float32)
double[8](ones)
assert pk.device().name == "cpu" and (ones == 2).all()
pk.device("cuda")
"""


@pytest.fixture(scope="module")
def driver(emulator, tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    options = ["-shared", "-fPIC", "-O1", "-Wl,-soname,libcuda.so.1", "-o", path]
    subprocess.run([toolchain.zig(), "cc", *options, Path(__file__).with_name("stand_in.c")], check=True)
    return path.parent


@pytest.fixture
def run(driver, tmp_path):
    def run(script, version, *packages, gpus="86", **statuses):
        environment = {
            **os.environ,
            **{f"STAND_IN_{name.upper()}": str(status) for name, status in statuses.items()},
            "STAND_IN_VERSION": str(version),
            "STAND_IN_GPUS": gpus,
            "LD_LIBRARY_PATH": str(driver),
            "OCL_ICD_VENDORS": str(driver),
            "PYKERN_DEVICE": "",
            "PYKERN_CACHE_DIR": str(tmp_path / "cache"),
            "PYTHONPATH": os.pathsep.join([*map(str, packages), os.environ["PYTHONPATH"]]),
        }
        command = [sys.executable, "-c", PRELUDE + script.replace("MAJOR", str(version // 1000))]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def bindings_12():
    return tools.wheels("cuda-bindings", "cuda-bindings==12.9.4")


def nvrtc_12():
    return tools.wheels("nvrtc", "nvidia-cuda-nvrtc-cu12==12.4.127")


def with_nvrtc_12():
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(nvrtc_12()), os.environ["PYTHONPATH"]])}


def nvrtc_13_0():
    """PyTorch's, which cannot find its own built-ins."""
    return tools.wheels("nvrtc", "nvidia-cuda-nvrtc==13.0.88")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("version", "packages", "used"),
    [
        (12000, (bindings_12, nvrtc_12), "12 12.4"),
        (12000, (nvrtc_12,), "13 12.4"),
        (13000, (bindings_12, nvrtc_12, nvrtc_13_0), "12 13.0"),
        (13000, (nvrtc_13_0,), "13 13.0"),
    ],
)
def test_the_driver_chooses_nvrtc_whatever_the_bindings(run, tmp_path, version, packages, used):
    assert run(EVERY_CALL, version, *(fetch() for fetch in packages)) == f"cuda 8.0 {used}\n"
    assert (tmp_path / "module").read_bytes().startswith(b"\x7fELF")


@pytest.mark.sweep
def test_nvrtc_12_compiles_what_pykern_emits():
    plugins = ["-p", "tests.runtime.drivers.cuda.nvrtc_12", "-p", "tests.codegen.nvrtc_plugin"]
    tests = [f"tests/kernels/test_{name}.py" for name in ("arithmetic", "groups", "precision")]
    tests += [
        f"tests/transforms/tiles/test_{name}.py::test_nvrtc_assembles_the_instructions"
        for name in ("nvidia", "hopper")
    ]
    command = [sys.executable, "-m", "pytest", "-q", *plugins, "--devices=interpret", *tests]
    done = subprocess.run(command, cwd=ROOT, env=with_nvrtc_12(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.sweep
def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx():
    script = "from pykern.runtime.drivers.cuda.compiler import compiled; print(compiled('', 'k', 120, 12))"
    assert b".target sm_90\\n" in subprocess.check_output([sys.executable, "-c", script], env=with_nvrtc_12())


@pytest.mark.parametrize(
    ("version", "settings", "words"),
    [
        (11080, {}, ["driver for CUDA 11.8", "needs CUDA 12", "525"]),
        (13000, {"init": 803}, ["driver for CUDA 13.0", "SYSTEM_DRIVER_MISMATCH", "restart"]),
        (13000, {"init": 100}, ["no device here", "nvidia-smi"]),
        (13000, {"gpus": "61"}, ["Stand-in 0", "not sm_61", "device='opencl'"]),
    ],
)
def test_a_driver_that_cannot_serve_is_named_and_others_work(run, version, settings, words):
    error = run(OTHERS_WORK, version, **settings).rpartition("LaunchError: there is no device 'cuda'")
    assert error[1] and all(word in error[2] for word in words), error


def test_nvrtc_13_is_never_given_to_a_driver_for_12(run):
    script = "nvrtc._IN_WHEELS.pop(12)\n" + OTHERS_WORK
    error = run(script, 12040).rpartition("LaunchError")[2]
    assert "driver for CUDA 12 needs NVRTC 12" in error and "pykern-dsl[cuda12]" in error


def test_a_damaged_nvrtc_is_named_and_others_work(run, tmp_path):
    damaged = tmp_path / "site/nvidia/cu13/lib/libnvrtc.so.13"
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(b"\x7fELF")
    error = run(OTHERS_WORK, 13000, tmp_path / "site").rpartition("LaunchError")[2]
    assert f"NVRTC could not be loaded: {damaged}: file too short" in error


def test_a_refused_module_quotes_the_drivers_log(run):
    error = run("double[8](np.ones(8))", 13000, load=222).rpartition("LaunchError")[2]
    assert all(words in error for words in ("NVRTC 13.", "UNSUPPORTED_PTX_VERSION", "the stand-in's log"))


def test_gpus_keep_cudas_numbers(run):
    script = "print([(one.name, one.description.name) for one in pk.devices() if one.language == 'cuda'])"
    assert run(script, 13000, gpus="61,86,70") == "[('cuda', 'Stand-in 0'), ('cuda:1', 'Stand-in 1')]\n"
