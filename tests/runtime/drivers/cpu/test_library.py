"""Whatever makes machine code call into the host's libraries, which differ from system to system."""

import math
import platform
import subprocess
import sys

import numpy as np
import pytest

import pykern as pk
from pykern.codegen.llvm.arithmetic import LIBRARY
from pykern.runtime.drivers.cpu import machine
from pykern.runtime.drivers.cpu.device import CpuDevice

BINARY = ("atan2", "copysign", "fmod", "hypot", "pow")
UNARY = sorted((LIBRARY | {"ceil", "floor", "sqrt", "trunc"}) - {*BINARY, "acosh"})


def of_x(function):
    return lambda x, y: function(x)


# What pykern is given, and Python's own.
FUNCTIONS = [
    *[(of_x(getattr(pk, name)), getattr(math, name)) for name in UNARY],
    (lambda x, y: pk.acosh(x + 2), lambda x: math.acosh(x + 2)),
    (lambda x, y: pk.round(4 * x), lambda x: round(4 * x)),
    # LLVM turns these into calls of other functions: exp10, ldexp and sincos, where a system has them.
    (lambda x, y: pk.pow(10, x), lambda x: 10**x),
    (lambda x, y: pk.exp2(x.dtype(int(8 * x))), lambda x: 2 ** int(8 * x)),
    (lambda x, y: pk.sin(y) + pk.cos(y), lambda x: math.sin(x + 1) + math.cos(x + 1)),
    *[(getattr(pk, name), lambda x, name=name: getattr(math, name)(x, x + 1)) for name in BINARY],
    (lambda x, y: pk.fma(x, y, x), lambda x: x * (x + 1) + x),
    (lambda x, y: pk.fmin(x, y) + 2 * pk.fmax(x, y), lambda x: x + 2 * (x + 1)),
]
OURS = tuple(ours for ours, _ in FUNCTIONS)


@pk.kernel(group=1)
def apply_all(out, x, y):
    n = pk.global_id(0)
    for row, function in enumerate(OURS):
        out[row, n] = function(x[n], y[n])


@pk.kernel
def copy(source, out):
    out[pk.global_id(0)] = source[pk.global_id(0)]


@pytest.fixture(params=["host", "first x86-64"])
def processor(request, monkeypatch):
    """The first x86-64 has no instruction to round, to fuse or to convert halves, so LLVM calls functions."""
    device = pk.device("cpu")
    if request.param == "host":
        return device
    if platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("runs x86 code")
    pool, first = device.pool, machine.Processor(machine.host().triple, "x86-64", "+sse2")
    monkeypatch.setattr(machine, "host", lambda: first)
    device = CpuDevice()
    device.pool = pool
    return device


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_maths(processor, dtype, rtol):
    x = np.arange(1, 16, dtype=dtype) / 16
    out = np.zeros((len(FUNCTIONS), len(x)), dtype)
    apply_all[len(x)](out, x, x + 1, device=processor)
    for row, (_, python) in enumerate(FUNCTIONS):
        np.testing.assert_allclose(
            out[row], [python(value) for value in x.tolist()], rtol, err_msg=f"row {row}"
        )


def test_float64_to_half_and_back(processor):
    x = np.array([0.1, -65504, 1e-7, 1e9, 2049.0])
    halves, back = np.zeros(len(x), np.float16), np.zeros_like(x)
    copy[len(x)](x, halves, device=processor)
    copy[len(x)](halves, back, device=processor)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(back, x.astype(np.float16))


@pytest.mark.parametrize("length", [1000, 4000], ids=["stack", "heap"])
def test_working_memory_of_many_pages(length):
    """Windows must touch each page of a large frame in turn, on the workers' fresh stacks too."""

    @pk.kernel(group=16)
    def tally(out, places):
        counts = pk.private_array(length, pk.int32)
        for place in range(length):
            counts[place] = 0
        for place in places:
            counts[place] += 1
        out[pk.global_id(0)] = counts[pk.global_id(0) % length]

    places, out = np.random.default_rng(0).integers(0, length, 500, np.int32), np.zeros(4000, np.int32)
    tally[len(out)](out, places, device="cpu")
    np.testing.assert_array_equal(out, np.resize(np.bincount(places, minlength=length), len(out)))


def test_print(capfd):
    @pk.kernel
    def show(x, n):
        print("values", x[0], n[0], x[1], n[1], x[2], "100%")

    show[1](np.float32([1.5, -0.25, 3]), np.int64([-(1 << 40), 7]), device="cpu")
    assert capfd.readouterr().out.splitlines() == ["values 1.5 -1099511627776 -0.25 7 3.0 100%"]


def test_a_function_that_the_system_lacks_is_named(capfd):
    text = "declare void @absent()\ndefine void @caller() {\n  call void @absent()\n  ret void\n}"
    with pytest.raises(pk.CompileError, match=r"llvmlite \S+ could not load") as caught:
        machine.load(text, ("caller",))
    assert "absent" in caught.value.message + capfd.readouterr().err


def test_a_broken_llvmlite_is_named_and_other_devices_work(tmp_path):
    (tmp_path / "llvmlite.py").write_text("raise OSError('libz.so.1 is missing')")
    script = "import pykern as pk; print([device.name for device in pk.devices()]); pk.device('cpu')"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "'interpret'" in done.stdout and "'cpu'" not in done.stdout
    assert "llvmlite cannot be used: it could not be loaded: libz.so.1 is missing" in done.stderr
