import os

import pytest

import pykern as pk


@pytest.fixture
def opencl(tmp_path, monkeypatch):
    """With a cache of its own. It skips only where the tests have been told to leave OpenCL out."""
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path))
    if "opencl" not in os.environ.get("PYKERN_TEST_DEVICES", "opencl"):
        pytest.skip("PYKERN_TEST_DEVICES leaves OpenCL out")
    return pk.device("opencl")
