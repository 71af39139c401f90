"""Fetches other platforms' programs and libraries, each once, into a folder under .venv/tools.

Nothing is registered with the system. What cannot be fetched fails the test in CI, and skips it elsewhere.
"""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = (Path(__file__).parents[2] / ".venv" / "tools").resolve()


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    """The path of a program that must already be installed."""
    return shutil.which(name) or missing(f"needs {name}")


def cached(label, recipe, install):
    """The folder that `install(folder)` filled. Another `recipe` gets another folder."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("other platforms are emulated on x86-64 Linux")
    folder = FOLDER / f"{label}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    FOLDER.mkdir(parents=True, exist_ok=True)
    # Conda's prefixes cannot be moved, so a folder is filled in place and marked when it is whole.
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".whole").touch()
    return folder


def conda(label, *packages, subdir="linux-64"):
    """A prefix with conda-forge's `packages`, such as "pocl-cpu=7.1"."""

    def install(folder):
        channel = ["--override-channels", "--channel", "conda-forge", "--platform", subdir]
        _fetch(program("micromamba"), "create", "--yes", "--quiet", "--prefix", folder, *channel, *packages)

    return cached(label, (packages, subdir), install)


def debian(label, *packages):
    """A root with the files of Debian's `packages`, and not those of their dependencies."""

    def install(folder):
        folder.mkdir()
        _fetch(program("apt-get"), "download", *packages, folder=folder)
        for archive in folder.glob("*.deb"):
            _fetch(program("dpkg"), "--extract", archive, folder)
            archive.unlink()

    return cached(label, packages, install)


def wheels(label, *requirements, python=None, platforms=(), installer=sys.executable):
    """A folder for PYTHONPATH, with `requirements` as built for a `python` version and wheel `platforms`.

    By default they are built for `installer`, the Python that runs pip.
    """
    options = ["--only-binary=:all:", *(f"--platform={name}" for name in platforms)]
    options += [f"--python-version={python}"] if python else []

    def install(folder):
        pip = [installer, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
        _fetch(*pip, *options, *requirements)

    return cached(label, (requirements, options, installer), install)


def _fetch(*command, folder=None):
    environment = os.environ | {"PYTHONPATH": ""}  # the tests' own would break another Python
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        missing(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-2000:]}")
