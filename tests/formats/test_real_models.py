"""Published models on a photograph, against LiteRT's CPU result."""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

import pykern as pk
from examples import face_detection, model_files
from pykern.graph import pointwise
from pykern.targets.vendor import Vendor
from tests.formats.tflite_files import litert, relative_error
from tests.graph.reference import kernel_names

PHOTO = Image.fromarray(data.astronaut())
FLOAT_MODELS = {
    # The range of pixel values that each was trained on.
    "deeplabv3": (-1, 1),
    "face_detection_full_range_sparse": (-1, 1),
    "face_detection_short_range": (-1, 1),
    "hand_landmark_full": (0, 1),
    "mobilenet_v1_0.25_224_1_metadata_1": (-1, 1),
    "palm_detection_full": (0, 1),
    "pretrainedResnet_large_float": (0, 255),
    "selfie_segmentation": (0, 1),
}


def find(name):
    try:
        return model_files.find(name)
    except FileNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def pixels(model):
    _, height, width, _ = model.inputs[0].shape
    return np.asarray(PHOTO.resize((width, height), Image.Resampling.BILINEAR))[None]


def check_float_model(name, device, precision, storage=None):
    model = pk.load(find(name), device, precision, storage)
    low, high = FLOAT_MODELS[name]
    image = (pixels(model) / 255 * (high - low) + low).astype(np.float32)
    for actual, expected in zip(model.run(image), litert(find(name), image, reference=False), strict=True):
        assert relative_error(actual, expected) < (1e-4 if precision == "f32" else 2e-2)
    return model


def check_finds_the_astronaut(device):
    model = check_float_model("face_detection_short_range", device, "f32")
    score, box = face_detection.best_face(model, PHOTO)
    assert score == pytest.approx(0.9209, abs=1e-4)
    assert box == pytest.approx((179.2, 81.9, 273.8, 176.5), abs=0.1)


def test_finds_the_astronaut():
    check_finds_the_astronaut("cpu")


@pytest.mark.sweep
def test_finds_the_astronaut_on_every_device(device):
    check_finds_the_astronaut(device)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["f32", "f32_f16"])
@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_float_model(name, precision):
    memory = check_float_model(name, "cpu", precision).memory
    assert memory.lower_bound <= memory.planned <= 1.1 * memory.lower_bound < memory.naive


@pytest.mark.sweep
def test_the_fusions_that_gpus_get(monkeypatch):
    monkeypatch.setattr(pointwise, "is_launch_bound", lambda device: True)
    monkeypatch.setattr(Vendor, "launch_cycles", 1e9)
    assert len(kernel_names(check_float_model("face_detection_short_range", "cpu", "f32"))) == 24


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["mobilenet_v1_0.25_224_quant", "vww_96_int8"])
def test_quantized_model(name):
    model = pk.load(find(name), "cpu")
    (port,) = model.inputs
    image = (pixels(model).astype(int) + np.iinfo(port.dtype).min).astype(port.dtype)
    (actual,), (expected,) = model.run(image), litert(find(name), image, reference=False)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.argmax() == expected.argmax()


def test_unsupported_ops_are_listed_at_once():
    with pytest.raises(pk.ModelError) as caught:
        pk.load(find("face_landmark_with_attention"), "cpu")
    for name in ("Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks", "register_op"):
        assert name in str(caught.value)


def test_the_example_draws_the_box(tmp_path, monkeypatch):
    find("face_detection_short_range")
    script = Path(face_detection.__file__)
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), "-o", str(tmp_path / "face.png"), "--device", "cpu"])
    runpy.run_path(str(script), run_name="__main__")
    rows, columns = np.nonzero((np.asarray(Image.open(tmp_path / "face.png")) == (0, 255, 0)).all(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (179, 81, 273, 176)
