import pytest

from tests.fuzz.small_types import disagreement


def assert_agree(device, seeds):
    reports = [*filter(None, (disagreement(seed, device) for seed in seeds))]
    assert not reports, "\n".join(reports)


def test_random_kernels_agree_with_ml_dtypes(device):
    assert_agree(device, range(10 if device.name == "interpret" else 1))


@pytest.mark.sweep
def test_more_random_kernels_agree_with_ml_dtypes(device):
    assert_agree(device, range(100, 300 if device.name == "interpret" else 120))


def test_the_fuzzer_notices_a_sign():
    assert disagreement(0, "interpret", lambda text: text.replace("] = v3", "] = -v3"))
