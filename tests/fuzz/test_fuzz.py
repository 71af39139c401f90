"""Short seeded runs of both fuzzers. A failure's report holds the seed and the kernel."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import cases, kernels

ROOT = Path(__file__).parents[2]


def assert_agree(device, first, count):
    reports = [
        kernels.report(case, device.name, problem)
        for batch in cases.batches(first, count)
        if kernels.runs_on(batch, device)
        for case, problem in kernels.check(batch, device.name)
    ]
    assert not reports, "\n".join(reports)


def assert_survives(kind, first, count):
    command = [sys.executable, "-m", "tests.fuzz.files", kind, str(first), str(count)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "'worked'" in result.stdout and "'refused'" in result.stdout


def test_random_kernels_agree_with_cpython(device):
    assert_agree(device, 0, 60 if device.name == "interpret" else 10)


@pytest.mark.sweep
def test_more_random_kernels_agree_with_cpython(device):
    assert_agree(device, 100, 500 if device.name == "interpret" else 100)


@pytest.mark.parametrize("kind", ["python", "tflite", "saved"])
def test_damaged_files_work_or_are_refused(kind):
    assert_survives(kind, 0, 40)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["python", "tflite", "saved"])
def test_more_damaged_files_work_or_are_refused(kind):
    assert_survives(kind, 100, 300)


def test_the_fuzzer_notices_a_wrong_result_and_a_missed_fault():
    tame, faulty = (
        next(case for case in map(cases.generate, range(99)) if bool(case.faults) == f) for f in (0, 1)
    )
    off_by_one = tame._replace(text=tame.text.replace("= row[0] ^ row[1]", "= 1 ^ row[0] ^ row[1]"))
    assert kernels.check_alone(off_by_one, "interpret").startswith("wrong result")
    assert kernels.check_alone(tame._replace(faults=faulty.faults), "interpret").startswith("missed fault")
    assert kernels.check_alone(faulty._replace(faults=[]), "interpret").startswith("CheckError")
