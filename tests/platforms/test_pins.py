"""pyproject.toml's requirements, against what is published for each platform."""

import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.platforms import hosts, tools

PROJECT = tomllib.loads((hosts.ROOT / "pyproject.toml").read_text())["project"]
LINUX = {"sys_platform": "linux", "platform_machine": "x86_64", "platform_version": "#1 SMP"}


def allowed(requirements, name, environment):
    wanted = [each for each in map(Requirement, requirements) if each.name == name]
    applied = [each.specifier for each in wanted if not each.marker or each.marker.evaluate(environment)]
    return SpecifierSet(",".join(filter(None, map(str, applied))))


def published(name, *options):
    command = [sys.executable, "-m", "pip", "index", "versions", name, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    found = re.search(r"Available versions: (.*)", done.stdout) or tools.missing(f"pip failed: {done.stderr}")
    return found[1].split(", ")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("tag", "machine", "darwin"), [("macosx_13_0_x86_64", "x86_64", 22), ("macosx_11_0_arm64", "arm64", 20)]
)
def test_pip_picks_an_llvmlite_that_has_a_wheel_for_an_older_mac(tag, machine, darwin):
    """pip prefers a newer release's source to an older one's wheel, and building this one takes a special LLVM."""
    version = f"Darwin Kernel Version {darwin}.6.0: Thu Jul  6 22:12:47 PDT 2023"
    mac = {"sys_platform": "darwin", "platform_machine": machine, "platform_version": version}
    picked = next(allowed(PROJECT["dependencies"], "llvmlite", mac).filter(published("llvmlite")))
    assert picked in published(
        "llvmlite", "--only-binary=:all:", f"--platform={tag}", "--python-version=3.12"
    )


# The versions that PyTorch's wheels for Linux require, or the oldest where they give a range.
@pytest.mark.parametrize(
    ("extra", "pins"),
    [
        ("cuda", {"nvidia-cuda-nvrtc-cu12": "12.4.127"}),
        ("cuda", {"cuda-bindings": "12.9.4", "nvidia-cuda-nvrtc-cu12": "12.8.93"}),
        ("cuda", {"cuda-bindings": "13.0.3", "nvidia-cuda-nvrtc": "13.0.88"}),
        ("cuda12", {"nvidia-cuda-nvrtc-cu12": "12.4.127"}),
        ("cuda12", {"cuda-bindings": "12.9.4", "nvidia-cuda-nvrtc-cu12": "12.8.93"}),
    ],
    ids=["torch 2.6", "torch 2.10", "torch 2.11", "cuda12, torch 2.6", "cuda12, torch 2.10"],
)
def test_the_extra_admits_pytorchs_pins(extra, pins):
    for name, version in pins.items():
        assert version in allowed(PROJECT["optional-dependencies"][extra], name, LINUX)
