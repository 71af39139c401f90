import os

import pytest

from pykern.errors import LaunchError
from pykern.runtime.metal_emu import toolchain
from pykern.runtime.metal_emu.function import Function


@pytest.fixture(scope="session")
def emulator():
    """Skips where the emulator cannot run, except in CI."""
    try:
        toolchain.zig()
    except LaunchError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(error.message)


@pytest.fixture
def compile_msl(emulator):
    """Compiles a kernel function from its parameters, its body and what stands before it."""

    def build(parameters, body, before=""):
        head = "#include <metal_stdlib>\nusing namespace metal;\n"
        return Function(f"{head}{before}\nkernel void run({parameters}) {{\n{body}\n}}\n", "run")

    return build
