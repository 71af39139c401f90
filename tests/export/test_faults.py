"""Exported kernels skip a faulty access, and a host can report it from the manifest alone."""

import json
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import pykern as pk
from tests.export.test_host import run_host

SCATTER = """
@pk.kernel
def scatter(out, places, count):
    i = pk.global_id(0)
    inside = out[:count]
    inside[places[i]] = 7
"""
GUARD = -1


def arguments():
    """Only the first four elements may be written."""
    return np.full(64, GUARD, np.int32), np.array([0, 3, 9, 1], np.int32), 4


@pytest.mark.skipif(sys.platform != "linux", reason="finds the OpenCL library through /proc")
def test_opencl(tmp_path):
    out, places, count = arguments()
    manifest = pk.export(pk.from_source(SCATTER), tmp_path, out, places, count, language="opencl")[1]
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run_host(manifest, (4, 1, 1), out=out, places=places, count=count)
    assert re.search(
        r":6: work item 2 is out of bounds: index 9 on .*, whose length is 4$", caught.value.stderr
    )
    assert out.tolist() == [7, 7, GUARD, 7] + [GUARD] * 60


def test_msl(tmp_path, emulator):
    from pykern.testing.metal_emu.function import Function

    out, places, count = arguments()
    source, path = pk.export(pk.from_source(SCATTER), tmp_path, out, places, count, language="msl")
    manifest = json.loads(path.read_text())
    record, scalars, buffers = np.zeros(manifest["faults"]["bytes"] + 64, np.uint8), bytearray(256), {}
    values = {"args.out": out, "args.places": places, "args.count": count, "launch.grid[0]": 4}
    values |= {"launch.faults": record, "launch.tag": 77, "args.out.shape[0]": 64, "args.places.shape[0]": 4}
    for binding in manifest["bindings"]:
        value = values[binding["value"]]
        if binding["kind"] == "scalar":
            struct.pack_into(np.dtype(binding["dtype"]).char, scalars, binding["offset"], value)
            value = np.frombuffer(scalars, np.uint8)
        buffers[binding["index"]] = value
    function = Function(source.read_text(), manifest["entry_point"])
    function.run((1, 1, 1), manifest["launch"]["group"], [buffers[index] for index in sorted(buffers)])
    fault = {
        field["name"]: np.frombuffer(record, field["dtype"], 1, field["offset"])[0]
        for field in manifest["faults"]["fields"]
    }
    site = manifest["faults"]["sites"][fault["site"] - 1]
    assert (manifest["version"], fault["tag"], fault["x"], fault["y"]) == (2, 77, 2, 0)
    message = site["message"].format(fault["first"], fault["second"])
    assert re.fullmatch("is out of bounds: index 9 on .*, whose length is 4", message)
    assert site["places"][0]["line"] == 6
    assert out.tolist() == [7, 7, GUARD, 7] + [GUARD] * 60 and not record[-64:].any()
