"""A kernel is never stale, in this process or the next, and is found wherever it was defined."""

import dataclasses
import linecache
import math
import os
import subprocess
import sys
import types

import numpy as np
import pytest

import pykern as pk
from pykern.compiler import compilation
from pykern.frontend.dependencies import Dependencies
from pykern.frontend.tracer import FUNCTIONS

SCALE = 2
TABLE = [1, 2]
config = types.SimpleNamespace(offset=10)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYKERN_DEVICE", "cpu")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def value_of(kernel, *arguments):
    out = np.zeros(1)
    kernel[1](out, *arguments)
    return out[0]


def helper(value, bonus=0):
    return value * SCALE + bonus


def test_changes_in_this_process(monkeypatch):
    captured = 100

    @pk.kernel
    def probe(out):
        out[0] = helper(1) + config.offset + TABLE[1] + captured + abs(-1)

    assert value_of(probe) == 115
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert value_of(probe) == 116
    monkeypatch.setattr(config, "offset", 20)
    assert value_of(probe) == 126
    monkeypatch.setitem(globals(), "TABLE", [1, 2])
    value_of(probe)
    TABLE[1] = 4
    assert value_of(probe) == 128
    captured = 200
    assert value_of(probe) == 228
    monkeypatch.setattr(helper, "__defaults__", (1000,))
    assert value_of(probe) == 1228
    monkeypatch.setattr(helper, "__code__", (lambda value, bonus: -value).__code__)
    assert value_of(probe) == 224
    monkeypatch.setitem(globals(), "abs", lambda value: value)
    assert value_of(probe) == 222


def test_equal_constants_of_other_types_differ():
    @dataclasses.dataclass(frozen=True)
    class Options:
        value: object

    @pk.kernel
    def probe(out, options: pk.Const):
        out[0] = math.copysign(1, options.value[0]) + (pk.uint32(2**32 - 1) + options.value[0])

    results = [value_of(probe, Options((value,))) for value in (1, 1.0, 0.0, -0.0)]
    assert results == [1, 2**32 + 1, 2**32, 2**32 - 2]


def test_closures_and_classes():
    def make(step):
        return pk.kernel(lambda out: store(out, step))

    def store(out, value):
        out[0] = value

    class Filter:
        def __init__(self, gain):
            self.gain = gain

        def amplified(self, value):
            return self.gain * value

        @pk.kernel
        def apply(self, out):
            out[0] = self.amplified(3)

        @pk.kernel
        def plain(out):
            out[0] = 5

    assert [value_of(make(step)) for step in (1, 2, 1)] == [1, 2, 1]
    first, second = Filter(2), Filter(4)
    assert [value_of(kernel) for kernel in (first.apply, second.apply, first.plain, Filter.plain)] == [
        6,
        12,
        5,
        5,
    ]
    first.gain = 7
    assert value_of(first.apply) == 21


def test_a_warm_start_skips_the_front_end(monkeypatch):
    def probe(out):
        out[0] = helper(config.offset)

    assert value_of(pk.kernel(probe)) == 20
    monkeypatch.setattr(compilation, "compile_kernel", None)
    assert value_of(pk.kernel(probe)) == 20


def test_a_notebook_cell(monkeypatch):
    """A notebook registers a cell's text with linecache, and runs its statements one by one."""
    cell = "import math\n@pk.kernel\ndef probe(out):\n    if out[0] == 0:\n        out[0] = math.sqrt(16.0)\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, cell.splitlines(True), "<cell 1>"))
    namespace = {"pk": pk, "math": math}
    exec(compile(cell.replace("import math", ""), "<cell 1>", "exec"), namespace)
    assert value_of(namespace["probe"]) == 4


def test_no_source():
    text, namespace = "def probe(out):\n    out[0] = 6\n", {}
    exec(text, namespace)
    with pytest.raises(pk.CompileError, match=r"pk\.from_source"):
        value_of(pk.kernel(namespace["probe"]))
    assert value_of(pk.from_source(text)) == 6


PROGRAM = """
import numpy as np, pykern as pk, helpers

@pk.kernel
def probe(out):
    out[0] = helpers.twice(helpers.config.SCALE)

out = np.zeros(1, np.int32)
probe[1](out)
print(out[0])
"""
HELPERS = "class config:\n    SCALE = {}\nFACTOR = {}\ndef twice(value):\n    return value {} FACTOR\n"


def start(folder):
    (folder / "program.py").exists() or (folder / "program.py").write_text(PROGRAM)
    return subprocess.Popen([sys.executable, "program.py"], cwd=folder, stdout=subprocess.PIPE, text=True)


# Each driver keeps binaries of its own.
@pytest.fixture(
    params=["cpu", *(pytest.param(name, marks=pytest.mark.sweep) for name in ("opencl", "metal-emu"))]
)
def caching_device(request, monkeypatch, empty_cache):
    listed = os.environ.get("PYKERN_TEST_DEVICES") or request.config.getini("pykern_devices")
    if request.param not in listed:
        pytest.skip(f"{request.param} is not among the devices under test")
    monkeypatch.setenv("PYKERN_DEVICE", request.param)


def test_changes_between_processes(tmp_path, caching_device):
    for scale, factor, symbol, expected in ((3, 2, "*", 6), (4, 2, "*", 8), (4, 5, "*", 20), (4, 5, "+", 9)):
        (tmp_path / "helpers.py").write_text(HELPERS.format(scale, factor, symbol))
        assert start(tmp_path).communicate()[0] == f"{expected}\n"


def test_racing_writers_and_truncated_entries(tmp_path, caching_device):
    (tmp_path / "helpers.py").write_text(HELPERS.format(3, 2, "*"))
    assert [process.communicate()[0] for process in [start(tmp_path) for _ in range(8)]] == ["6\n"] * 8
    entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert entries
    for path in entries:
        path.write_bytes(path.read_bytes()[:-9])
    assert start(tmp_path).communicate()[0] == "6\n"


def test_a_held_method_follows_its_owner():
    settings = {"gain": 1}
    get = settings.get

    @pk.kernel
    def look_up(out):
        out[0] = get("gain")

    for settings["gain"] in (1, 2, 1):
        assert value_of(look_up) == settings["gain"]


def test_attributes_that_equality_does_not_see():
    @dataclasses.dataclass(frozen=True)
    class Derived:
        seed: dataclasses.InitVar[int]

        def __post_init__(self, seed):
            object.__setattr__(self, "gain", seed)

    @pk.kernel
    def read(out, owner: pk.Const):
        out[0] = owner.gain

    assert [value_of(read, Derived(gain)) for gain in (1, 2)] == [1, 2]
    for base in (float, str, tuple):
        kind = type("Tagged", (base,), {})
        for owner, gains in ((kind(), (1, 2)), (kind(), (3,))):
            for owner.gain in gains:
                assert value_of(read, owner) == owner.gain


def test_private_attributes_of_a_class():
    class Layer:
        def __init__(self, gain):
            self.__gain = gain

        @pk.kernel
        def apply(self, out):
            out[0] = (lambda: self.__gain)()

    assert value_of(Layer(3).apply) == 3


def test_the_languages_functions_are_told_apart():
    @pk.kernel(group=4)
    def combine(out, reduction: pk.Const):
        out[0] = reduction(pk.local_id(0) + 1)

    for reduction, expected in ((pk.group_sum, 10), (pk.group_max, 4), (pk.group_min, 1)):
        out = np.zeros(1)
        combine[4](out, reduction)
        assert out[0] == expected
    assert len({Dependencies([function]).root_key[0] for function in FUNCTIONS}) == len(FUNCTIONS)


def test_classes_of_one_name_are_told_apart():
    base = type("Base", (), {})

    @pk.kernel
    def classify(out, value: pk.Const):
        out[0] = isinstance(value, base)

    assert [value_of(classify, type("Twin", bases, {})()) for bases in ((base,), ())] == [1, 0]
