"""What is known of a vendor is in its one module, and nowhere else."""

import ast
import sys
from pathlib import Path

import pytest

import pykern as pk
from pykern.runtime.storage import choose_storage
from pykern.targets import catalogue, vendors

PACKAGE = Path(pk.__file__).parent
DRIVERS = ("pocl", "portable computing language", "oclgrind")


def vendor_tests(source):
    """The lines that name a vendor or a driver, or compare a device's vendor, generation or driver."""
    nodes = list(ast.walk(ast.parse(source)))
    # A driver for one maker's API may say whose device it describes.
    stated = {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "vendor"}
    lines = set()
    for node in nodes:
        if isinstance(node, ast.Constant) and node not in stated:
            is_test = str(node.value).lower() in (*vendors.names(), *DRIVERS)
        else:
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            is_test = any(getattr(side, "attr", "") in ("vendor", "generation", "driver") for side in sides)
        lines |= {node.lineno} if is_test else set()
    return sorted(lines)


def test_no_vendor_test_stands_outside_targets():
    outside = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "targets" not in path.parents]
    assert len(outside) > 100
    assert {path: lines for path in outside if (lines := vendor_tests(path.read_text()))} == {}


@pytest.mark.parametrize(
    "source", ["device.vendor == other", "9 <= card.generation", "{'mali': 1}", "'PoCL' in name"]
)
def test_the_search_finds_them(source):
    assert vendor_tests(source) == [1]


NEW_VENDOR = """
from dataclasses import replace
from pykern.targets.vendor import Vendor

class Vivante(Vendor):
    words = "vivante"

    def family(self):
        return replace(self.device, round_to_nearest=False)

    def fastest_opencl_storage(self):
        return "texture_3d"
"""


def test_a_new_vendor_is_one_new_file(tmp_path, monkeypatch, request):
    (tmp_path / "vivante.py").write_text(NEW_VENDOR)
    monkeypatch.setattr(vendors, "__path__", [*vendors.__path__, str(tmp_path)])
    monkeypatch.setattr(vendors, "names", vendors.names.__wrapped__)
    request.addfinalizer(lambda: sys.modules.pop(f"{vendors.__name__}.vivante"))
    assert pk.Precision.select("Vivante GC7000", allow_loss=True) == "f32_f16"
    chosen = choose_storage(pk.TensorDescriptor((4, 4, 8)), catalogue.describe("Vivante GC7000"))
    assert chosen.storage == "texture_3d"
