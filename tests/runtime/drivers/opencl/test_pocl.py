"""The kernel suite on PoCL, which Linux distributions offer for the CPU, and which needs workarounds of its own."""

import pytest

from tests.platforms import tools
from tests.runtime.drivers.opencl.outside import device_named, run_suite


@pytest.mark.sweep
@pytest.mark.parametrize(
    "suite",
    [["tests/kernels"], ["tests/runtime/storage/test_matrix.py", "tests/fuzz/test_barriers.py"]],
    ids=["kernels", "storage and barriers"],
)
def test_on_pocl(suite, tmp_path):
    vendors = tools.conda("pocl", "pocl-cpu=7.1") / "etc/OpenCL/vendors"
    variables = {"OCL_ICD_VENDORS": str(vendors), "POCL_CACHE_DIR": str(tmp_path)}
    run_suite(*suite, "--devices", device_named("Portable Computing Language", variables), **variables)
