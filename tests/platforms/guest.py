"""What a new user would try first. test_hosts.py runs this file on each host, and sets the GUEST_ variables."""

import os
import platform
import re
import runpy
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

import pykern as pk
from pykern import cli

ROOT = Path(__file__).parents[2]


def test_this_is_the_host_that_was_meant():
    facts = [sys.platform, f"python {platform.python_version()}", f"llvmlite {version('llvmlite')}"]
    assert os.environ["GUEST_FACT"] in " ".join([*facts, pk.device("cpu").description.name])


def test_the_readmes_kernel(device, tmp_path):
    text = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S)[1]
    (tmp_path / "readme.py").write_text(text, "utf-8")
    names = runpy.run_path(str(tmp_path / "readme.py"))
    assert names["dst"].device is device
    expected = np.minimum(names["src"].numpy().astype(np.float64) * 1.5, 1)
    np.testing.assert_allclose(names["dst"].numpy(), expected, rtol=2**-10, atol=2**-14)


def test_the_example(device, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/photograph.py"), run_name="__main__")
    assert f"Ran on {device!r}, and matches NumPy" in capsys.readouterr().out
    assert {path.name for path in Path("out").iterdir()} == {"edges.png", "edges.cl", "edges.metal"}


def test_a_real_model(device, tmp_path):
    folder = Path(os.environ["GUEST_FOLDER"])
    arguments = ["run", folder / "model.tflite", folder / "image.npy", "-o", tmp_path / "scores.npz"]
    assert cli.main([*map(str, arguments), "--device", device.name]) == 0
    with np.load(tmp_path / "scores.npz") as outputs:
        (scores,) = outputs.values()
    # Each of the ten probabilities on its own scale, however small.
    np.testing.assert_allclose(scores, np.load(folder / "litert.npy"), rtol=2e-4)


def test_the_devices_are_listed(capsys):
    assert cli.main(["devices"]) == 0
    assert pk.device("cpu").description.name in capsys.readouterr().out
    assert pk.device().name == "cpu"
