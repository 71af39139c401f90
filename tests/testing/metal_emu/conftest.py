import pytest

from pykern.testing.metal_emu.function import Function


@pytest.fixture
def compile_msl(emulator):
    """Compiles a kernel function from its parameters, its body and what stands before it."""

    def build(parameters, body, before=""):
        head = "#include <metal_stdlib>\nusing namespace metal;\n"
        return Function(f"{head}{before}\nkernel void run({parameters}) {{\n{body}\n}}\n", "run")

    return build
