"""The example and published models on OpenCL, also in half precision on textures that share buffers."""

import runpy

import pytest

from tests.formats.test_real_models import check_float_model
from tests.runtime.drivers.opencl.outside import ROOT


def test_the_example(opencl, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYKERN_DEVICE", "opencl")
    runpy.run_path(str(ROOT / "examples/photograph.py"), run_name="__main__")
    assert f"Ran on {opencl!r}, and matches NumPy" in capsys.readouterr().out


def test_half_precision_on_textures(opencl):
    check_float_model("pretrainedResnet_large_float", opencl, "f32_f16", "texture_2d")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "precision", "storage"),
    [
        ("face_detection_short_range", "f16", "texture_2d"),
        ("mobilenet_v1_0.25_224_1_metadata_1", "f32_f16", "image_buffer"),
        ("selfie_segmentation", "f32_f16", "texture_2d"),
        ("deeplabv3", "f32", "texture_array"),
    ],
)
def test_other_models(opencl, name, precision, storage):
    check_float_model(name, opencl, precision, storage)
