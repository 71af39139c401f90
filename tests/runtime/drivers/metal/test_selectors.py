"""Every Objective-C name that the Metal runtime uses is one of Apple's.

The runtime may use only what the stand-in has, and the stand-in is checked against two lists made from
Apple's headers: tinygrad's generated bindings, and PyObjC's metadata. The latter is data, which any machine
can read. Away from macOS, put it on the path with

    pip install --no-deps --platform macosx_11_0_universal2 --target DIR pyobjc-framework-Metal
    PYOBJC_METAL=DIR pytest tests/runtime/drivers/metal/test_selectors.py
"""

import ast
import importlib.machinery
import inspect
import os
import re
import sys
from pathlib import Path

import pytest

import pykern.runtime.drivers.metal
from tests.runtime.drivers.metal import stand_in

# Selector -> method. Those of NSObject are in neither list.
METHODS = {
    name.replace("_", ":"): method
    for owner in vars(stand_in).values()
    if inspect.isclass(owner) and owner.__name__.startswith(("MTL", "NS"))
    for name, method in vars(owner).items()
    if inspect.isfunction(method) and not name.startswith("_") and name != "respondsToSelector_"
}
# Plain properties, new in macOS 15: too recent for tinygrad's list, and PyObjC needs no metadata for them.
# The runtime sends them only to an object that answers `respondsToSelector:`.
UNLISTED = {"setMathMode:", "setMathFloatingPointFunctions:"}


def read_package_file(package, name, reason):
    path = [*os.environ.get("PYOBJC_METAL", "").split(os.pathsep), *sys.path]
    found = importlib.machinery.PathFinder.find_spec(package, [folder for folder in path if folder])
    if not found:
        pytest.skip(reason)
    return (Path(found.origin).parent / name).read_text()


@pytest.fixture(scope="module")
def metadata():
    return read_package_file(
        "Metal", "_metadata.py", "PyObjC's metadata is absent; see this file's docstring"
    )


def test_the_runtime_uses_only_what_the_stand_in_has():
    used = {
        node.attr
        for path in Path(pykern.runtime.drivers.metal.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and re.search(r"[a-z][A-Z]|^(MTL|GPU)", node.attr)
    }
    known = {*vars(stand_in), *(selector.replace(":", "_") for selector in METHODS)}
    assert len(used) > 50
    assert used - known == {"MTLCreateSystemDefaultDevice", "respondsToSelector_"}


def test_selectors_are_apples(metadata):
    bindings = read_package_file("tinygrad", "runtime/autogen/metal.py", "tinygrad is not installed")
    listed = {*re.findall(r'b"\w+",\s*b"([\w:]+)"', metadata), *re.findall(r"\('([\w:]+)', ", bindings)}
    assert set(METHODS) - listed <= UNLISTED
    for selector, method in METHODS.items():
        assert len(inspect.signature(method).parameters) == selector.count(":") + 1, selector


def test_constants_have_apples_values(metadata):
    values = dict(re.findall(r"\$(MTL\w+)@(\d+)", metadata))
    ours = {
        name: str(value)
        for name, value in vars(stand_in).items()
        if name[:3] == "MTL" and isinstance(value, int)
    }
    assert len(ours) > 15
    assert {name: values.get(name) for name in ours} == ours
    assert '"MTLCreateSystemDefaultDevice"' in metadata


def test_pyobjc_converts_pointers_as_the_runtime_expects(metadata):
    def entry(selector):
        return re.search(rf'b"NSObject",\s*b"{selector}",(.*?)\)\n', metadata, re.DOTALL)[1]

    # An output pointer is passed as None and comes back in a tuple.
    for selector in METHODS:
        if selector.endswith(":error:"):
            assert '"type_modifier": b"o"' in entry(selector)
        if selector.startswith("new"):
            assert '"already_retained": True' in entry(selector), "this PyObjC would leak the result"
    assert '"c_array_length_in_arg": 3' in entry("setBytes:length:atIndex:")
    assert '"c_array_of_variable_length": True' in entry("contents")
