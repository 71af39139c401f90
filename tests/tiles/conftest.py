import pytest

from pykern.runtime import devices
from tests.tiles import nvidia_model


@pytest.fixture
def nvidia(monkeypatch):
    """The interpreter, given NVIDIA's lowering. It is the default device too."""
    model, find = nvidia_model.install(monkeypatch), devices.device
    monkeypatch.setattr(devices, "device", lambda name=None: model if name is None else find(name))
    return model
