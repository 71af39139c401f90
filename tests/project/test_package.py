"""The package works once installed, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys, numpy as np, pykern as pk
assert pk.__file__.startswith(sys.argv[1]), pk.__file__
for device in sys.argv[2:]:
    assert (pk.ops.softmax(pk.tensor(np.zeros((1, 2, 4)), device=device)).numpy() == 0.25).all()
"""


@pytest.mark.sweep
@pytest.mark.parametrize("origin", [str(ROOT), f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs(origin, tmp_path, pytestconfig):
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, origin], check=True
    )
    (tmp_path / "program.py").write_text(PROGRAM)
    devices = os.environ.get("PYKERN_TEST_DEVICES") or pytestconfig.getini("pykern_devices")
    environment = os.environ | {"PYTHONPATH": str(site), "PYKERN_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "program.py", str(site), *devices.split(",")]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
