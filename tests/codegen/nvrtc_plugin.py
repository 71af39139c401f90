"""A pytest plugin: whatever the tests compile for their own device, NVRTC must also compile as CUDA."""

import pytest

import pykern as pk
from pykern.compiler import compilation
from pykern.runtime.drivers.cuda.compiler import compiled
from pykern.targets import catalogue

_H100, _texts = catalogue.describe("NVIDIA H100"), set()


@pytest.fixture(autouse=True)
def also_as_cuda(monkeypatch):
    original = compilation.compiled

    def compile_both(variant, language, device):
        result = original(variant, language, device)
        try:
            code = compilation.compile_kernel(variant, "cuda", _H100)[0]
            compiled(code.text, code.interface.name, _H100.generation)
        except pk.Error as error:  # which a test that expects an error must not take for its own
            pytest.fail(f"{error}\n{error.__cause__}")
        _texts.add(code.text)
        return result

    monkeypatch.setattr(compilation, "compiled", compile_both)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"NVRTC compiled {len(_texts)} kernels")
