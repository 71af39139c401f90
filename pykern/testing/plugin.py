"""The pytest options and the fixtures `device` and `precision`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

import pytest

from pykern.ir.precision import Precision
from pykern.runtime import devices
from pykern.runtime.driver import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--devices", help="comma-separated pykern devices for the `device` fixture")
    parser.addini("pykern_devices", "the default for --devices")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config = metafunc.config
    own = str([mark.args[:1] for mark in metafunc.definition.iter_markers("parametrize")])
    wanted = set(metafunc.fixturenames) - set(re.findall(r"\w+", own))
    # A suite's own fixture of the same name does not ask for the mark, and so is left alone.
    if {"device", "_pykern_device"} <= wanted:
        listed = (
            config.getoption("devices")
            or os.environ.get("PYKERN_TEST_DEVICES")
            or config.getini("pykern_devices")
        )
        names = listed.split(",") if listed else [found.name for found in devices.devices()]
        metafunc.parametrize("device", [name.strip() for name in names], indirect=True)
    if {"precision", "_pykern_precision"} <= wanted:
        metafunc.parametrize("precision", [Precision.F32, Precision.F32_F16, Precision.F16], ids=str)


@pytest.fixture
def _pykern_device() -> None:
    """Marks the tests whose `device` is the one below."""


@pytest.fixture
def _pykern_precision() -> None:
    """Marks the tests whose `precision` is the one below."""


@pytest.fixture
def precision(_pykern_precision: None) -> Precision:
    """Each precision that every storage can hold, in turn."""
    return Precision.F32


@pytest.fixture
def device(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, _pykern_device: None
) -> Iterator[Device]:
    """Each device in turn. It is also the default device while the test runs."""
    found = devices.device(getattr(request, "param", None))
    monkeypatch.setenv("PYKERN_DEVICE", found.name)
    yield found
    found.synchronize()
