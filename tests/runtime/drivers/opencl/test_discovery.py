"""Finding and describing devices, with stand-ins that answer as other makers' drivers do."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest

import pykern as pk
from pykern.cli import main
from pykern.runtime import devices
from pykern.runtime.drivers.opencl import description, device, discovery
from tests.platforms import tools
from tests.runtime.drivers.opencl import outside


class Posing:
    """A real device that gives some other answers. An answer that is an exception is raised."""

    def __init__(self, handle, driver="Stand-in", **answers):
        platform = SimpleNamespace(name=driver, int_ptr=handle.platform.int_ptr, version="OpenCL 3.0")
        self._handle = handle
        self._answers = {"type": cl.device_type.GPU, "extensions": "", "platform": platform} | answers

    def __getattr__(self, name):
        answer = self._answers[name] if name in self._answers else getattr(self._handle, name)
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture
def refusal(opencl):
    """An error of the driver's."""
    with pytest.raises(cl.Error) as caught:
        opencl.handle.get_info(1)
    return caught.value


@pytest.fixture
def install(monkeypatch):
    """Makes OpenCL the only driver for GPUs, with a platform for each list of devices or exception."""

    def platform(handles):
        def get_devices():
            if isinstance(handles, Exception):
                raise handles
            return handles

        return SimpleNamespace(name="Stand-in", get_devices=get_devices)

    def install(*platforms, cuda=()):
        monkeypatch.setattr(discovery, "_platforms", lambda: list(map(platform, platforms)))
        found = {"opencl": discovery.survey(), "cuda": list(cuda), "cpu": [pk.device("cpu")]}
        monkeypatch.setattr(devices, "_discover", lambda driver: found.get(driver, []))
        monkeypatch.setattr(devices, "_default", devices._default.__wrapped__)
        monkeypatch.delenv("PYKERN_DEVICE", raising=False)

    return install


def test_a_device_with_images_over_buffers_has_a_row_alignment(opencl):
    has_them = "cl_khr_image2d_from_buffer" in opencl.description.extensions
    assert opencl.description.image_row_alignment.bit_count() == has_them


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"version": "OpenCL 1.1 Mesa 22.3"}, "it has OpenCL 1.1 Mesa 22.3, and pykern needs OpenCL 1.2"),
        ({"opencl_c_version": "OpenCL C 1.1 "}, "it compiles OpenCL C 1.1"),
        ({"available": False}, "not available"),
        ({"compiler_available": False}, "no compiler"),
        ({"endian_little": False}, "big-endian"),
        ({"single_fp_config": cl.device_fp_config.ROUND_TO_ZERO}, "no infinity or NaN"),
        ({"max_compute_units": None}, "failed to describe it: .*INVALID_VALUE"),
    ],
)
def test_an_unusable_device_is_named_with_the_reason(opencl, install, refusal, answers, reason):
    answers = {name: refusal if answer is None else answer for name, answer in answers.items()}
    install([Posing(opencl.handle, name="Old GPU", driver_version="7.5", **answers)])
    expected = rf"Old GPU \(Stand-in 7.5\) cannot be used: .*{reason}"
    with pytest.raises(pk.LaunchError, match=expected):
        pk.device("opencl")
    with pytest.warns(RuntimeWarning, match=expected):
        assert pk.device().name == "cpu"


def test_failures_do_not_hide_other_devices(opencl, install, refusal, capsys):
    install(refusal, [], [Posing(opencl.handle, name="Broken GPU", local_mem_size=refusal), opencl.handle])
    assert pk.array(np.arange(3), device="opencl").numpy().tolist() == [0, 1, 2]
    with pytest.warns(RuntimeWarning):
        main(["devices"])
    listed, unused = capsys.readouterr().out.split("Not used:")
    assert opencl.description.name in listed
    assert all(text in unused for text in ("Broken GPU", "failed to list its devices", "has no device here"))


def test_a_loader_that_fails_is_not_taken_for_an_absent_one(opencl, install, refusal, monkeypatch):
    install([opencl.handle])
    monkeypatch.setattr(discovery, "_platforms", Mock(side_effect=refusal))
    monkeypatch.setattr(
        devices,
        "_discover",
        lambda driver, others=devices._discover: discovery.survey() if driver == "opencl" else others(driver),
    )
    with pytest.warns(RuntimeWarning, match="OpenCL's loader cannot be used: .*INVALID_VALUE"):
        assert pk.device().name == "cpu"


def test_cuda_is_the_default_where_it_is_installed(opencl, install):
    card = device.OpenCLDevice(Posing(opencl.handle))
    install([Posing(opencl.handle)], cuda=[card])
    assert pk.device() is card


@pk.kernel
def fill(out):
    out[pk.global_id(0)] = 7


def test_a_driver_that_builds_nothing_is_blamed_and_quoted(opencl, install, monkeypatch, capsys):
    built = device._built
    monkeypatch.setattr(device, "_built", lambda context, *_: built(context, (), "#error unknown CPU"))
    install([opencl.handle])
    with pytest.raises(
        pk.CompileError, match=r"(?s)cannot build even an empty kernel.*unknown CPU"
    ) as caught:
        fill[1](np.zeros(1, np.int32), device="opencl")
    assert opencl.handle.driver_version in caught.value.message and "bug" not in str(caught.value)
    fill[1](out := np.zeros(1, np.int32), device="cpu")
    assert out[0] == 7
    main(["devices"])
    assert "unknown CPU" in capsys.readouterr().out.split("Not used:")[1]


def test_a_rejected_kernel_comes_with_the_log(opencl):
    code = fill.code("opencl", (np.zeros(1, np.int32),), None, None, opencl)
    with pytest.raises(pk.CompileError, match=r"(?s)rejected the code for fill.*no such thing"):
        opencl.build(code._replace(text="#error no such thing"))


def test_intels_runtime_is_found_where_pip_put_it(opencl, monkeypatch):
    if not Path(sys.prefix, "lib/libintelocl.so").exists():
        tools.missing("needs intel-opencl-rt")
    monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    program = "import os, pykern; print(*(d.description.driver for d in pykern.devices()), *os.environ)"
    printed = outside.python("-c", program)
    assert "Intel(R)" in printed and "OCL_ICD" not in printed


def test_a_machine_with_no_opencl_library():
    program = """if True:
        import sys; sys.modules["pyopencl"] = None
        import pykern as pk
        print(*(found.name for found in pk.devices()))
        pk.device("opencl")"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "cpu" in done.stdout.split() and "opencl" not in done.stdout
    assert "LaunchError: there is no OpenCL device: OpenCL could not be loaded" in done.stderr


SHUFFLES = "cl_khr_subgroups cl_khr_subgroup_shuffle"
CAPABILITY = {"compute_capability_major_nv": 8, "compute_capability_minor_nv": 6}


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"name": "QUALCOMM Adreno(TM)", "version": "OpenCL 2.0 Adreno(TM) 640"}, ("adreno", 6, ())),
        ({"name": "QUALCOMM Adreno(TM) 750", "version": "OpenCL 3.0 Adreno(TM) 750"}, ("adreno", 7, ())),
        ({"name": "QUALCOMM Adreno(TM)", "version": "OpenCL 3.0 QUALCOMM build 512"}, ("adreno", 0, ())),
        ({"name": "Mali-G78 r1p1", "driver": "ARM Platform", "extensions": SHUFFLES}, ("mali", 4, (16,))),
        ({"name": "Mali-G76 r0p0", "driver": "ARM Platform", "extensions": SHUFFLES}, ("mali", 3, ())),
        ({"name": "Mali-G610 (Panfrost)", "driver": "rusticl", "extensions": SHUFFLES}, ("mali", 4, ())),
        (
            {"name": "NVIDIA A10", "extensions": "cl_nv_device_attribute_query", **CAPABILITY},
            ("nvidia", 86, (32,)),
        ),
        ({"name": "NVIDIA A10", "driver": "Portable Computing Language"}, ("other", 86, ())),
    ],
)
def test_what_a_maker_leaves_to_be_worked_out(opencl, answers, expected):
    found = description.describe(Posing(opencl.handle, **answers))
    assert (found.vendor, found.generation, found.subgroup_sizes) == expected


def test_the_embedded_profile_has_only_what_it_lists(opencl):
    lean, rich = (
        description.describe(Posing(opencl.handle, profile="EMBEDDED_PROFILE", extensions=extensions))
        for extensions in ("", "cles_khr_int64 cles_khr_2d_image_array_writes")
    )
    assert (lean.int64, lean.max_image_layers, lean.max_image_3d) == (False, 0, (0, 0, 0))
    assert rich.int64 and rich.max_image_layers
    with pytest.raises(pk.CompileError, match="has no 64-bit integers"):
        fill.source("opencl", np.zeros(1, np.int64), device=lean)


def test_halves_that_round_to_zero_are_not_chosen_for_sums(opencl):
    rounding = cl.device_fp_config.ROUND_TO_ZERO | cl.device_fp_config.INF_NAN
    found = description.describe(Posing(opencl.handle, extensions="cl_khr_fp16", half_fp_config=rounding))
    assert pk.Precision.select(found, allow_loss=True) == "f32_f16"


@pytest.mark.parametrize("name", ["gfx1030", "PowerVR GE8320"])
def test_a_driver_that_does_not_describe_its_halves(opencl, refusal, name):
    answer = 0 if name == "gfx1030" else refusal
    found = description.describe(
        Posing(opencl.handle, name=name, extensions="cl_khr_fp16", half_fp_config=answer)
    )
    assert found.half_arithmetic and pk.Precision.select(found, allow_loss=True) == "f16"


@pytest.mark.parametrize(("answer", "alignment"), [([(32, 0)], 32), (pk.LaunchError("refused"), 0)])
def test_a_row_alignment_that_is_too_wide_or_refused(opencl, monkeypatch, answer, alignment):
    monkeypatch.setattr(description, "device_numbers", Mock(side_effect=answer))
    found = description.describe(Posing(opencl.handle, extensions="cl_khr_image2d_from_buffer"))
    assert found.image_row_alignment == alignment and all(found.max_image_2d)


@pytest.mark.parametrize("limit", [65536, 65000])
def test_a_buffer_is_not_rounded_up_past_constant_memory(opencl, limit):
    """OpenCL counts the whole buffer, whatever a kernel reads of it."""
    small = device.OpenCLDevice(Posing(opencl.handle, max_constant_buffer_size=limit))
    for size in range(limit, limit - 8000, -250):
        assert size <= cl.Buffer.from_int_ptr(small.allocate(size).address).size <= limit
    # Such a buffer is used again, but not while a view of it lives.
    view = small.view(small.allocate(limit), 0, 8)
    handle = small.allocate(limit).handle
    assert small.allocate(limit).handle is handle is not view.parent.handle


@pytest.mark.parametrize(
    ("limit", "what"),
    [
        ("max_read_images", "2 textures to read"),
        ("max_written_images", "2 textures to write"),
        ("max_constant_arrays", "2 arrays in constant memory"),
        ("max_argument_bytes", "bytes of arguments"),
    ],
)
def test_limits_on_arguments_are_named(opencl, limit, what):
    @pk.kernel
    def many(a, b, c, d, e, f):
        c.Write(a.Read(0, 0, 0) * e[0], 0, 0, 0)
        d.Write(b.Read(0, 0, 0) * f[0], 0, 0, 0)

    images = [pk.TensorDescriptor((2, 2, 4), storage="texture_2d")] * 4
    tables = [pk.array(np.ones(4, np.float32), device=opencl, memory="constant") for _ in range(2)]
    assert many.source("opencl", *images, *tables, device=opencl)
    with pytest.raises(pk.CompileError, match=f"{what}, and .* allows 1"):
        many.source("opencl", *images, *tables, device=replace(opencl.description, **{limit: 1}))


def test_an_empty_view_at_the_end_of_a_buffer(opencl):
    size = opencl.description.view_alignment
    assert opencl.view(opencl.allocate(size), size, 0).nbytes == 0
