"""pykern on hosts other than this one: guest.py, and a slice of the suite that suits each."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.formats.test_real_models import PHOTO, find
from tests.formats.tflite_files import litert
from tests.platforms import hosts

pytestmark = pytest.mark.sweep

GUEST, CPU = "tests/platforms/guest.py", "tests/runtime/drivers/cpu"
MATHS = [
    f"tests/kernels/test_arithmetic.py::test_{name}"
    for name in ("maths_on_scalars_and_vectors", "two_argument_maths", "conversions_saturate")
]


@pytest.fixture
def passes(tmp_path):
    """Runs tests on a host whose description has `fact` in it."""
    model = shutil.copy(find("pretrainedResnet_large_float"), tmp_path / "model.tflite")
    image = np.asarray(PHOTO.resize((32, 32), Image.Resampling.BILINEAR), np.float32)[None]
    np.save(tmp_path / "image.npy", image)
    np.save(tmp_path / "litert.npy", litert(model, image)[0])

    def passes(host, fact, *tests, devices="cpu"):
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'guest'}"]
        done = host.run(
            *["-m", "pytest", *options, "--devices", devices, GUEST, *tests],
            GUEST_FACT=fact,
            GUEST_FOLDER=str(tmp_path),
            PYKERN_CACHE_DIR=str(tmp_path / "cache"),
            PYKERN_CPU_THREADS="2",
            # The verifier's verdict is the same everywhere, and emulation makes it slow.
            PYKERN_DEBUG="",
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        )
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]

    return passes


def test_zen_5(passes):
    passes(hosts.zen_5(), "x86_64 znver5")


def test_arm(passes):
    threads = f"{CPU}/test_threads.py::test_threads_share_a_kernel"
    # An emulated Python cannot start another, as the test of a broken llvmlite does.
    library = [f"{CPU}/test_library.py", "-k", "not x86 and not broken"]
    passes(hosts.arm(), "aarch64 neoverse-n1", *MATHS, threads, *library)


def test_windows_without_opencl(passes, tmp_path):
    tests = [f"{CPU}/test_{name}.py" for name in ("library", "processors", "threads", "ctrl_c")]
    with hosts.windows(tmp_path / "wine", has_opencl=False) as host:
        passes(host, "win32", *MATHS, *tests)
        refusal = host.run("-c", "import pykern; pykern.device('opencl')").stderr
    assert "LaunchError: there is no OpenCL device" in refusal


def test_windows_with_opencl(passes, tmp_path):
    with hosts.windows(tmp_path / "wine", has_opencl=True) as host:
        passes(host, "win32", *MATHS, devices="opencl")


def test_the_newest_python(passes):
    tests = ["tests/frontend", "tests/kernels/test_habits.py", f"{CPU}/test_threads.py"]
    passes(
        hosts.newest_python(),
        f"python {hosts.NEWEST_PYTHON}.",
        *tests,
        "-k",
        "not the_example and not ipython",
    )


def test_the_oldest_llvmlite(passes):
    tests = [f"{CPU}/test_{name}.py" for name in ("library", "processors", "gangs")]
    passes(hosts.oldest_llvmlite(), "llvmlite 0.45.0", "tests/kernels/test_groups.py", *tests)
