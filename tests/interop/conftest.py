import pytest

import pykern as pk


@pytest.fixture
def cuda():
    try:
        device = pk.device("cuda")
    except pk.LaunchError as error:
        pytest.skip(f"needs an NVIDIA GPU: {error.message}")
    yield device
    device.synchronize()
