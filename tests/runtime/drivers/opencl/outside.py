"""Other drivers and compilers for OpenCL, and running tests under them."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tests.platforms import tools

ROOT = Path(__file__).parents[4]


def zig():
    found = importlib.util.find_spec("ziglang") or tools.missing("needs ziglang")
    return Path(found.origin).parent / "zig"


def clang_header():
    """Zig's clang comes without it."""
    return next(tools.debian("opencl-headers", "libclang-common-14-dev").rglob("opencl-c.h"))


def python(*arguments, **variables):
    """What a new process prints. A loader reads its list of drivers only once."""
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]
    return done.stdout


def device_named(driver, variables):
    """Drivers that lie beside pyopencl are listed whatever `variables` say, so it may not be the first."""
    program = (
        f"import pykern; print(*(d.name for d in pykern.devices() if d.description.driver == {driver!r}))"
    )
    (name,) = python("-c", program, **variables).split()
    return name


def run_suite(*arguments, **variables):
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **variables)
