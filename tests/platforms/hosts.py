"""Pythons for other systems and processors, and for other versions of what pykern stands on."""

import contextlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from tests.platforms import tools

ROOT = Path(__file__).parents[2]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
NEWEST_PYTHON = "3.15"
# What the tests and the example import.
_REQUIREMENTS = (*DEPENDENCIES, "hypothesis", "pillow", "pytest", "scikit-image")
# Without this LLVM takes an emulated Arm for a generic one.
_NEOVERSE_N1 = """processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm asimddp
CPU implementer\t: 0x41
CPU part\t: 0xd0c
"""
_REGISTER_DRIVER = r"""
import sys, winreg
key = winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Khronos\OpenCL\Vendors")
winreg.SetValueEx(key, sys.argv[1], 0, winreg.REG_DWORD, 0)
"""


class Host(NamedTuple):
    python: list
    environment: dict

    def run(self, *arguments, **environment):
        # Wine needs all three streams to be pipes.
        return subprocess.run(
            [*self.python, *arguments],
            env=os.environ | self.environment | environment,
            cwd=ROOT,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=1800,
        )


def _path(*folders):
    return {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, *folders]))}


def _qemu(machine):
    return tools.debian("qemu", "qemu-user-static") / f"usr/bin/qemu-{machine}-static"


def zen_5():
    """QEMU has no AVX-512, so this is also a processor whose name promises more than it has."""
    return Host([_qemu("x86_64"), "-cpu", "EPYC-Milan,family=26,model=2", sys.executable], {})


def arm():
    root = tools.debian("arm-libc", "libc6-arm64-cross") / "usr/aarch64-linux-gnu"
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(_NEOVERSE_N1)
    python = tools.conda("arm-python", "python=3.12", subdir="linux-aarch64") / "bin/python3.12"
    platforms = [f"{name}_aarch64" for name in ("manylinux_2_28", "manylinux_2_27", "manylinux2014")]
    site = tools.wheels("arm-site", *_REQUIREMENTS, python="3.12", platforms=platforms)
    return Host([_qemu("aarch64"), "-cpu", "neoverse-n1", "-L", root, python], _path(site))


def newest_python():
    python = tools.conda("newest-python", f"python={NEWEST_PYTHON}", "pip") / "bin/python"
    # The example is left out: its packages follow a new Python months later.
    requirements = [name for name in _REQUIREMENTS if name != "scikit-image"]
    return Host([python], _path(tools.wheels("newest-site", *requirements, installer=python)))


def oldest_llvmlite():
    """What an Intel Mac gets."""
    floor = next(line for line in DEPENDENCIES if line.startswith("llvmlite>="))
    return Host([sys.executable], _path(tools.wheels("oldest-llvmlite", floor.replace(">=", "=="))))


@contextlib.contextmanager
def windows(prefix, has_opencl):
    """Windows' Python and C runtime under Wine, which keeps its registry and drives in the new folder `prefix`."""
    wine, python = tools.program("wine"), tools.conda("windows-python", "python=3.12", subdir="win-64")
    site = tools.wheels("windows-site", *_REQUIREMENTS, "colorama", python="3.12", platforms=["win_amd64"])
    libraries = [python / "Library/bin"]
    if has_opencl:
        intel = ("intel-opencl-rt>=2026", "intel-cmplr-lib-rt>=2026")
        libraries.append(tools.wheels("windows-opencl", *intel, platforms=["win_amd64"]) / "Library/bin")
    # Wine's own C runtime and WMI abort in calls that NumPy and `platform` make, and its OpenCL.dll leads to
    # Linux's drivers. The rest would open windows.
    overrides = "ucrtbase=n;opencl,wbemprox,mscoree,mshtml,winedbg.exe="
    environment = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": overrides,
        "WINEPATH": ";".join(map(_on_drive, libraries)),
        "PYTHONPATH": ";".join(map(_on_drive, [ROOT, site])),
    }
    host = Host([wine, python / "python.exe"], environment)
    try:
        if has_opencl:
            done = host.run("-c", _REGISTER_DRIVER, _on_drive(libraries[1] / "intelocl64.dll"))
            assert done.returncode == 0, done.stderr
        yield host
    finally:
        Host([tools.program("wineserver")], environment).run("--kill")  # of this prefix alone
        shutil.rmtree(prefix, ignore_errors=True)  # 700 MB


def _on_drive(path):
    return "Z:" + str(path).replace("/", "\\")
