"""Code for other processors than the host's: run where the host can, and otherwise compiled and read."""

import dataclasses
import platform
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import pykern as pk
from pykern.runtime.drivers.cpu import machine, windows
from pykern.runtime.drivers.cpu.device import CpuDevice

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-apple-darwin"


@pk.kernel
def scale_rows(x, weights, out):
    i = pk.global_id(0)
    out[i] = x[i] * weights[0] + out[i]


@pk.kernel
def scale_texels(src: pk.Tensor, weights, dst: pk.Tensor):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(src.Read(x - 1, y, s, border="zero") * weights[0:4] + src.Read(x, y, s), x, y, s)


@pk.kernel
def convert(x, out):
    out[pk.global_id(0)] = x[pk.global_id(0)]


@pytest.mark.parametrize(
    ("triple", "name", "features", "instruction"),
    [
        (X86, "haswell", {"avx2"}, r"vfmadd\d+ps.*%ymm"),
        (X86, "skylake-avx512", {"avx2", "avx512f"}, r"vfmadd\d+ps.*%zmm"),
        (ARM, "apple-m1", {"neon"}, r"fmla(\.4s|.*\.4s)"),
    ],
)
def test_multiply_adds_fill_the_registers(triple, name, features, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor = machine.Processor(triple, name, "")
    try:
        target = machine.target_machine(processor)
    except RuntimeError:
        pytest.skip(f"this build of llvmlite cannot generate code for {triple}")
    device = dataclasses.replace(pk.device("cpu").description, extensions=frozenset(features))
    tensor = pk.TensorDescriptor((8, 8, 8))
    x, weights, out = np.zeros((3, 8), np.float32)
    for text in (
        scale_rows.source("llvm", x, weights, out, device=device),
        scale_texels.source("llvm", tensor, weights, tensor, device=device),
    ):
        assert re.search(instruction, target.emit_assembly(machine.optimise(str(text), processor)))


def test_code_for_windows_names_what_llvm_added_to_it():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor = machine.Processor("x86_64-pc-windows-msvc-elf", "x86-64", "")
    try:
        target = machine.target_machine(processor)
    except RuntimeError:
        pytest.skip("this build of llvmlite cannot generate code for x86")
    text = """
    declare float @llvm.floor.f32(float)
    declare void @use(ptr, float)
    define void @large_frame(float %x) {
      %pages = alloca [65536 x i8]
      %whole = call float @llvm.floor.f32(float %x)
      call void @use(ptr %pages, float %whole)
      ret void
    }"""
    code = target.emit_object(machine.optimise(text, processor))
    assert windows.undefined_symbols(code) == {"__chkstk", "floorf", "use"}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="runs x86 code")
@np.errstate(all="ignore")
def test_halves_without_conversion_instructions(monkeypatch):
    pool = pk.device("cpu").pool
    oldest = machine.Processor(machine.host().triple, "x86-64", "+sse2")
    monkeypatch.setattr(machine, "host", lambda: oldest)
    device = CpuDevice()
    device.pool = pool

    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    floats = np.empty(len(halves), np.float32)
    convert[len(halves)](halves, floats, device=device)
    np.testing.assert_array_equal(floats, halves)

    # Every half, every tie between two, and the floats on either side of each.
    bits = floats.view(np.uint32)
    ties = (floats[:-1] / 2 + floats[1:] / 2).view(np.uint32)
    cases = np.concatenate(
        [bits, ties - 1, ties, ties + 1, np.float32([65519.996, 65520, 1e9]).view(np.uint32)]
    )
    rounded = np.empty(len(cases), np.float16)
    convert[len(cases)](cases.view(np.float32), rounded, device=device)
    expected = cases.view(np.float32).astype(np.float16)
    np.testing.assert_array_equal(rounded, expected)
    np.testing.assert_array_equal(np.signbit(rounded), np.signbit(expected))
