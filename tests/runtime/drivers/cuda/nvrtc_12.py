"""A pytest plugin: NVRTC 12 compiles everything, even where the driver would take 13."""

from pykern.runtime.drivers.cuda import nvrtc


def pytest_configure():
    del nvrtc._IN_WHEELS[13]
    assert nvrtc.for_driver(13).version[0] == 12
