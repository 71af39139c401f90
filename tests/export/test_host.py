"""A C program runs an exported kernel from the manifest's facts, on shapes that the export never saw."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pykern as pk
from pykern.runtime.drivers.opencl.loader import runtime_from_pip
from tests.export.kernels import center, row_sums

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the OpenCL library through /proc")

AXES = ("batch", "height", "width", "depth", "slices")


def sizes_of(values):
    batch, height, width, channels = values.shape
    return dict(zip(AXES, (batch, height, width, 1, -(-channels // 4)))) | {"channels": channels}


def positions(argument, shape):
    """Where each element of a BHWC array lies in memory, by the manifest's layout."""
    batch, height, width, channel = np.indices(shape)
    indices = dict(zip(AXES, (batch, height, width, 0, channel // 4))) | {"channels": channel}
    sizes, position, count = sizes_of(channel), 0, 1
    for axis in (axis for coordinate in reversed(argument["layout"]) for axis in coordinate):
        position, count = position * sizes[axis] + indices[axis], count * sizes[axis]
    return position * argument["lanes"] + channel % argument["lanes"], count * argument["lanes"]


def declaration(argument, value):
    """A member of the C struct `args`, and its initialiser."""
    if argument["kind"] == "tensor":
        return "tensor", "{" + ", ".join(f".{axis} = {size}" for axis, size in sizes_of(value).items()) + "}"
    if argument["kind"] == "array":
        return "array", "{{" + ", ".join(map(str, value.shape)) + f"}}, {value.size}}}"
    return "double", repr(value)


def facts(manifest, values, grid):
    arguments = {argument["name"]: argument for argument in manifest["arguments"]}
    members = {name: declaration(arguments[name], value) for name, value in values.items()}
    bindings, results = [], []
    for binding in manifest["bindings"]:
        index, value = binding["index"], binding["value"]
        if binding["kind"] == "scalar":
            bindings.append(f"SCALAR({index}, {binding['dtype']}, {value})")
        elif value == "launch.faults":
            bindings.append(f"FAULTS({index})")
        elif binding["kind"] == "image":
            layout = arguments[value.removeprefix("args.")]["layout"]
            extent = (" * ".join(f"{value}.{axis}" for axis in coordinate) for coordinate in layout)
            bindings.append(f"IMAGE({index}, {', '.join(extent)})")
        else:
            bindings.append(f"BUFFER({index})")
            results += [f"RESULT({index})"] * ("write" in binding["access"])
    launch, sites = manifest["launch"], []
    for site in manifest.get("faults", {}).get("sites", ()):
        place, message = site["places"][0], site["message"].replace("%", "%%").format("%1$ld", "%2$ld")
        sites.append(
            f"SITE({site['site']}, {json.dumps(place['file'])}, {place['line']}, {json.dumps(message)})"
        )
    return f"""
        struct {{ {" ".join(f"{type} {name};" for name, (type, _) in members.items())} }}
            args = {{{", ".join(initial for _, initial in members.values())}}};
        struct {{ long grid[3], batch, tag; }} launch = {{{{{", ".join(map(str, grid))}}}}};
        #define ENTRY_POINT "{manifest["entry_point"]}"
        #define BUILD_OPTIONS "{" ".join(manifest["build_options"])}"
        #define BATCH {launch["batch"]}
        #define WORK_ITEMS {", ".join(launch["work_items"])}
        #define GROUP {", ".join(map(str, launch["group"]))}
        #define REQUIREMENTS {" ".join(f"REQUIRE({condition})" for condition in manifest["requires"])}
        #define BINDINGS {" ".join(bindings)}
        #define RESULTS {" ".join(results)}
        #define SITES {" ".join(sites)}
    """


def run_host(manifest_path, grid, **values):
    """Builds and runs the host. The arrays among `values` are updated in place."""
    folder, manifest = manifest_path.parent, json.loads(manifest_path.read_text())
    pk.device("opencl")  # loads the library that the host links with
    library = Path(re.search(r"/\S+/libOpenCL\S+", Path("/proc/self/maps").read_text())[0])
    (folder / "facts.h").write_text(facts(manifest, values, grid))
    # Old-style tags make the path serve the driver that the library loads, too.
    linking = [library, f"-Wl,--disable-new-dtags,-rpath,{library.parent}"]
    subprocess.run(
        ["cc", Path(__file__).with_name("host.c"), "-I.", *linking, "-ohost"], cwd=folder, check=True
    )
    files = []
    for argument in manifest["arguments"]:
        if argument["kind"] in ("tensor", "array"):
            value = values[argument["name"]]
            is_tensor = argument["kind"] == "tensor"
            where, count = (
                positions(argument, value.shape) if is_tensor else (np.arange(value.size), value.size)
            )
            memory = np.zeros(count, argument["dtype"])
            memory[where.reshape(value.shape)] = value
            index = next(b["index"] for b in manifest["bindings"] if b["value"] == f"args.{argument['name']}")
            memory.tofile(folder / f"{index}.bin")
            files.append((folder / f"{index}.bin", argument["dtype"], value, where))
    with runtime_from_pip():
        run = subprocess.run(["./host", manifest["source"]], cwd=folder, capture_output=True, text=True)
    for path, dtype, value, where in files:
        value[...] = np.fromfile(path, dtype)[where].reshape(value.shape)
    run.check_returncode()


def export_center(folder, shape, source_storage="buffer", storage="buffer"):
    src, dst = (pk.TensorDescriptor(shape, storage=name) for name in (source_storage, storage))
    return pk.export(center, folder, src, dst, np.zeros((1, 1), np.float32), 1.0, language="opencl")[1]


@pytest.mark.parametrize(
    ("source_storage", "storage", "channels"), [("texture_2d", "buffer", 10), ("dense", "dense", 8)]
)
def test_a_batched_tensor_kernel(tmp_path, source_storage, storage, channels):
    manifest = export_center(tmp_path, (2, 1, 1, 5), source_storage, storage)
    random = np.random.default_rng(0)
    src, weights = random.random((3, 5, 11, channels)), random.random((5, 3))
    dst = np.zeros_like(src)
    expected = np.maximum(src - src.mean(-1, keepdims=True), 0) * 2.5 * weights[:, -1, None, None]
    run_host(manifest, (11, 5, 1), src=src, dst=dst, weights=weights, scale=2.5)
    np.testing.assert_allclose(dst, expected, atol=1e-6)


def test_a_kernel_with_a_fixed_group(tmp_path):
    descriptor, sums = pk.TensorDescriptor((2, 1, 1, 3)), np.zeros((3, 5), np.float32)
    manifest = pk.export(row_sums, tmp_path, descriptor, sums, device="Adreno 640")[1]
    src = np.random.default_rng(0).random((3, 5, 40, 3))
    run_host(manifest, (5 * 16, 1, 1), src=src, sums=sums)
    np.testing.assert_allclose(sums, src[..., 1].sum(-1), rtol=1e-5)


def test_the_manifest_lets_a_host_refuse_what_the_kernel_was_not_compiled_for(tmp_path):
    manifest, src = export_center(tmp_path, (1, 1, 8)), np.zeros((1, 2, 2, 7))
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run_host(manifest, (2, 2, 1), src=src, dst=src.copy(), weights=np.zeros((2, 1)), scale=1.0)
    assert caught.value.stderr == "failed: args.src.channels % 4 == 0\n"


def test_compound_arguments_are_passed_as_their_leaves(tmp_path):
    @pk.kernel
    def rotate(points, turn, points_mass):
        point = points[pk.global_id(0)]
        point.z = point.z * turn[0] + point.mass[1] * turn[1] + points_mass

    like = np.zeros(1, [("mass", "f4", (3,)), ("z", "c8")])
    manifest = pk.export(rotate, tmp_path, like, (1j, 1.0), 1.0, language="opencl")[1]
    paths = [argument.get("path") for argument in json.loads(manifest.read_text())["arguments"]]
    assert paths == ["points.mass", "points.z", "turn[0].real", "turn[0].imag", "turn[1]", None]
    mass, z = np.arange(15.0).reshape(5, 3), np.arange(10.0).reshape(5, 2)
    expected = z.view(complex)[:, 0] * (2 + 3j) + mass[:, 1] * 0.5 + 4
    numbers = {"turn_0_real": 2.0, "turn_0_imag": 3.0, "turn_1": 0.5, "points_mass": 4.0}
    run_host(manifest, (5, 1, 1), points_mass_=mass, points_z=z, **numbers)
    np.testing.assert_array_equal(z.view(complex)[:, 0], expected)
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run_host(manifest, (4, 1, 1), points_mass_=mass, points_z=z[:4], **numbers)
    assert caught.value.stderr == "failed: args.points_z.shape[0] == args.points_mass_.shape[0]\n"
