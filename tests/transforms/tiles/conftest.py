import pytest

from pykern.runtime import devices
from tests.transforms.tiles import nvidia_model


def default_model(monkeypatch, warpgroups):
    model, find = nvidia_model.install(monkeypatch, warpgroups), devices.device
    monkeypatch.setattr(devices, "device", lambda name=None: model if name is None else find(name))
    return model


@pytest.fixture
def nvidia(monkeypatch):
    """The interpreter, given NVIDIA's lowering. It is the default device too."""
    return default_model(monkeypatch, warpgroups=False)


@pytest.fixture
def hopper(monkeypatch):
    """The same, with warpgroup products."""
    return default_model(monkeypatch, warpgroups=True)
