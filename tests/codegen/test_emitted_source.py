"""Properties of the emitted text that running it cannot show."""

import re

import numpy as np
import pytest

import pykern as pk

MATRIX = np.zeros((4, 8), np.float32)


def test_known_signs_cost_nothing():
    @pk.kernel
    def sizes(src: pk.Tensor, a):
        i = pk.global_id(0)
        row, column = i // src.Width(), i % src.Width()
        for k in range(0, a.shape[1], 2):
            if row >= 1:
                above = row - 1
                a[row * 2 + 1, k] = a[above, column // 3] + (i >> 2)

    assert "pk_" not in sizes.source("opencl", pk.TensorDescriptor((2, 2, 4)), MATRIX, grid=1)


def test_unknown_signs_are_fixed_up():
    @pk.kernel
    def signed(a, n: int):
        a[n, 0] = n // 3

    assert {"pk_from_end", "pk_floor_divide_int32"} <= set(
        re.findall(r"\w+", signed.source("opencl", MATRIX, 1))
    )


@pytest.mark.parametrize("language", ["opencl", "msl", "ir"])
def test_names_and_loops_survive(language):
    @pk.kernel
    def row_energy(samples, energy):
        row = pk.global_id(0)
        total, unused = 0.0, samples[0, 0]  # noqa: F841
        for column in range(samples.shape[1]):
            total += samples[row, column] * samples[row, column] + 2 * 3
        energy[row] = total

    source = row_energy.source(language, MATRIX, MATRIX[0])
    assert {"row", "total", "column", "samples", "energy"} <= set(re.findall(r"\w+", source))
    assert "unused" not in source
    (statement,) = [line for line in source.splitlines() if "6.0" in line]
    assert statement.count("samples[") == 2


def test_text_stays_text(device, capfd):
    @pk.kernel
    def speak(out):
        print('"); 100%s ??/ \\ é', pk.global_id(0) + 7)
        out[0] = 1

    out = np.zeros(1, np.int32)
    if device.language == "msl":
        with pytest.raises(pk.CompileError, match="cannot print"):
            speak[1](out)
        return
    speak[1](out)
    device.synchronize()
    assert out[0] == 1
    if device.name in ("interpret", "cpu", "opencl"):
        assert capfd.readouterr().out == '"); 100%s ??/ \\ é 7\n'
