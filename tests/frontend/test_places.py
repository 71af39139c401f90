"""Kernels that are defined somewhere other than a file."""

import subprocess
import sys

KERNEL = (
    "@pk.kernel\ndef fill(a):\n    a[0] = {}\nfill[1](a := np.zeros(1), device='interpret')\nprint(a[0])\n"
)
IMPORTS = "import asyncio, numpy as np, pykern as pk\n"


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_python_c_works_or_names_from_source():
    done = python(IMPORTS + KERNEL.format(3))
    # Python keeps this source from 3.13 on.
    assert "pk.from_source" in done.stderr or (sys.version_info >= (3, 13) and done.stdout == "3.0\n")


def test_ipythons_cells(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        IMPORTS,
        KERNEL.format(1),
        "%env A=1\n" + KERNEL.format(2),
        "await asyncio.sleep(0)\n" + KERNEL.format(3),
    ]
    done = python(
        f"import IPython\nshell = IPython.InteractiveShell()\nfor cell in {cells}: shell.run_cell(cell)"
    )
    assert done.stdout.splitlines() == ["1.0", "env: A=1", "2.0", "3.0"], done.stderr
