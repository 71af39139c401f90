"""Seeded runs of the tile fuzzer. tests/transforms/tiles runs it on NVIDIA's lowering too."""

import pytest

from tests.fuzz import tiles


def test_random_tile_programs_agree_with_numpy(device):
    for seed in range({"interpret": 20, "cpu": 2}.get(device.name, 1)):
        assert tiles.check(seed, device)


@pytest.mark.sweep
def test_more_random_tile_programs_agree_with_numpy(device):
    seeds = range(100, 500 if device.name == "interpret" else 125)
    assert sum(tiles.check(seed, device) for seed in seeds) >= 0.9 * len(seeds)
