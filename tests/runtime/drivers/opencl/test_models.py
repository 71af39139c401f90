"""Published models on OpenCL, also in half precision on textures that share buffers."""

import pytest

from tests.formats.test_real_models import check_float_model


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
