"""`pykern.testing`, in a suite of a user's."""

import re
import subprocess
import sys

import numpy as np
import pytest

from pykern.testing import assert_close

SUITE = """
import pytest, pykern as pk

def test_ours(device, precision):
    assert pk.device() is device and isinstance(precision, pk.Precision)

@pytest.mark.parametrize("device", ["interpret"], indirect=True)
def test_chosen(device):
    assert device.name == "interpret"

class TestOwn:
    @pytest.fixture(params=["mps"])
    def device(self, request):
        return request.param

    @pytest.fixture
    def precision(self):
        return 7

    def test_own(self, device, precision):
        assert (device, precision) == ("mps", 7)
"""


def test_the_fixtures_repeat_tests_and_yield_to_a_suites_own(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["pykern.testing"]')
    (tmp_path / "test_suite.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-v", "--devices", "cpu,opencl:99"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert dict(re.findall(r"::test_(\S+) (PASSED|FAILED|ERROR|SKIPPED)", output)) == {
        **{f"ours[cpu-{name}]": "PASSED" for name in ("f32", "f32_f16", "f16")},
        **{f"ours[opencl:99-{name}]": "ERROR" for name in ("f32", "f32_f16", "f16")},
        "chosen[interpret]": "PASSED",
        "own[mps]": "PASSED",
    }


@pytest.mark.parametrize(("precision", "allowed"), [("f32", 1e-5), ("f32_f16", 2e-3), ("f16", 2e-2)])
def test_the_comparison_follows_the_precision(precision, allowed):
    assert_close([1 + 1.9 * allowed], [1.0], precision)
    for wrong in ([1 + 2.1 * allowed], [np.nan], [np.inf], [[1.0]], [2]):
        with pytest.raises(AssertionError):
            assert_close(wrong, [1.0], precision)


def test_complex_numbers_and_records_are_compared_by_their_parts():
    records = np.array([(1, 1e-7 + 1j)], [("count", np.int32), ("z", np.complex64)])
    assert_close(records, np.array([(1, 1j)], records.dtype))
    for wrong in ((2, 1j), (1, 1e-3 + 1j), (1, -1j)):
        with pytest.raises(AssertionError):
            assert_close(records, np.array([wrong], records.dtype))
