"""The examples of dropout, layer norm's backward pass and sampling, against NumPy in float64."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import pykern as pk
from examples.tile_dropout import dropout
from examples.tile_layer_norm_backward import layer_norm_backward
from examples.tile_top_k_sampling import sample
from pykern.testing import assert_close
from tests.transforms.tiles.cases import normal, wide


def test_dropout(device):
    x, y = normal(1001), np.zeros(1001, np.float32)
    dropout(x, y, 0.25, 7, block=256, group=64)()
    assert_close(y, wide(x) * (pk.rand(7, np.arange(1001)) >= 0.25) / 0.75)


def test_layer_norm_backward(device):
    x, dy, scale = normal(7, 50) + 3, normal(7, 50, seed=1), normal(50)
    dx, totals = np.zeros_like(x), np.zeros((2, 50), np.float32)
    layer_norm_backward(x, dy, scale, x.mean(1), 1 / x.std(1), dx, totals, groups=3)()

    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)

    # Central differences, for each column in turn.
    above, below = (
        (normalised(wide(x) + step * np.eye(50)[:, None]) * scale * dy).sum(-1) for step in (1e-5, -1e-5)
    )
    assert_close(dx, (above - below).T / 2e-5)
    assert_close(totals, np.stack([(dy * normalised(wide(x))).sum(0), wide(dy).sum(0)]))


def test_top_k_sampling(device):
    logits, tokens = normal(6, 300), np.zeros(6, np.int32)
    sample(logits, tokens, 5, 0.8, 3, block=128, group=32)()
    noise = -np.log(-np.log(wide(pk.rand(3, np.arange(1800).reshape(6, 300)))))
    is_likely = logits >= np.sort(logits)[:, -5, None]
    assert_close(tokens, np.where(is_likely, wide(logits) / 0.8 + noise, -np.inf).argmax(1))


def test_tokens_follow_the_softmax(monkeypatch):
    monkeypatch.setenv("PYKERN_DEVICE", "cpu")
    logits, tokens = np.log(np.float32([2, 0.5, 5, 3, 1])), np.zeros(4000, np.int32)
    sample(np.tile(logits, (4000, 1)), tokens, 3, 1.0, 0, block=8, group=2)()
    counts = np.bincount(tokens, minlength=5)
    assert not counts[[1, 4]].any() and np.abs(counts / 4000 - [0.2, 0, 0.5, 0.3, 0]).max() < 0.03


@pytest.mark.parametrize(
    ("name", "is_right"),
    [
        ("dropout", lambda numbers: np.allclose(numbers, [0.25, 1], atol=0.01)),
        ("layer_norm_backward", lambda numbers: numbers[0] < 1e-4),
        ("top_k_sampling", lambda numbers: len(numbers) == 16 and max(numbers) < 5),
    ],
)
def test_the_examples_run(name, is_right, capsys, monkeypatch):
    monkeypatch.setenv("PYKERN_DEVICE", "interpret")
    runpy.run_path(str(Path(__file__).parents[3] / f"examples/tile_{name}.py"), run_name="__main__")
    assert is_right([*map(float, capsys.readouterr().out.partition(":")[2].split())])
