import numpy as np
import pytest

import pykern as pk


@pk.kernel
def place(out):
    x, y = pk.global_id()
    across, down = pk.group_count()
    out[y, x] = across * 1000 + down * 100 + pk.group_id(1) * 10 + pk.group_id()


def test_the_grid_counts_groups(device):
    out = np.zeros((6, 12), np.int32)
    y, x = np.indices(out.shape)
    for _ in range(2):
        out[:] = 0
        place.blocks[3, 2](out, group=(4, 3))
        np.testing.assert_array_equal(out, 3200 + y // 3 * 10 + x // 4)


@pk.kernel(group=4)
def count(out, STEP: pk.Const = 1):
    out[pk.global_id()] += STEP


def test_a_function_of_the_arguments_and_a_bound_launch():
    out = np.zeros(16, np.int32)
    count.blocks[lambda meta: len(meta["out"]) // 8 * meta["STEP"]](out, device="cpu")
    count.blocks.bind([3], out, STEP=10, device="cpu")()
    count.blocks[0](out, device="cpu")
    assert out.tolist() == [11] * 8 + [10] * 4 + [0] * 4


def test_a_method():
    class Filler:
        value = 3

        @pk.kernel
        def fill(self, out):
            out[pk.global_id(0)] = self.value

    out = np.zeros(6, np.int32)
    Filler().fill.blocks[2](out, group=2, device="cpu")
    assert out.tolist() == [3, 3, 3, 3, 0, 0]


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (lambda out: place.blocks[3, 128](out), r"group=threads"),
        (lambda out: count.blocks[2, 4](out), "never asks about"),
        (lambda out: count.blocks[1.5](out), "one to three integers"),
        (lambda out: count.blocks[1](out, group=8), "fixes its group"),
        (lambda out: count.blocks(out), "needs a grid"),
    ],
)
def test_bad_launches(launch, words):
    with pytest.raises(pk.LaunchError, match=words):
        launch(pk.array(np.zeros(8, np.int32), device="interpret"))


def test_a_grid_has_three_axes_to_unpack():
    @pk.kernel
    def four(out):
        i, j, k, m = pk.global_id()
        out[i, j, k, m] = 1

    with pytest.raises(pk.CompileError, match="axes 0, 1 and 2"):
        four.source("ir", np.zeros((1, 1, 1, 1)))
