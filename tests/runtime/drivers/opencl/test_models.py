"""Published models on OpenCL, also in half precision on textures that share buffers."""

import pytest

from tests.formats.test_real_models import FLOAT_MODELS, check_float_model

SMALL = "pretrainedResnet_large_float"


@pytest.mark.parametrize(
    "name", [name if name == SMALL else pytest.param(name, marks=pytest.mark.sweep) for name in FLOAT_MODELS]
)
def test_half_precision_on_textures(opencl, name):
    check_float_model(name, opencl, "f32_f16", "texture_2d")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("precision", "storage"),
    [("f32", "buffer"), ("f32", "texture_array"), ("f16", "texture_2d"), ("f16", "image_buffer")],
)
def test_other_precisions_and_storages(opencl, precision, storage):
    check_float_model("face_detection_short_range", opencl, precision, storage)
