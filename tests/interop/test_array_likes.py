"""Constants of ops that are not plain NumPy arrays."""

import numpy as np
import pytest

import pykern as pk

ONES = np.ones((1, 1, 4), np.float32)


class Weights:
    value = 1.0

    def __array__(self, dtype=None, copy=None):
        return np.full(4, self.value)


def test_an_op_sees_them_change_and_a_graph_copies_them():
    x, weights, graph = pk.tensor(ONES, device="interpret"), Weights(), pk.Graph()
    output = pk.ops.add(graph.input(ONES.shape), weights)
    for weights.value in (1.0, 5.0):
        assert (pk.ops.add(x, weights).numpy() == 1 + weights.value).all()
    assert (graph.compile([output], "interpret").run(ONES)[0] == 2).all()


def test_a_mask_is_not_ignored():
    for x in (pk.tensor(ONES, device="interpret"), pk.Graph().input(ONES.shape)):
        with pytest.raises(pk.LaunchError, match="masked array"):
            pk.ops.fully_connected(x, np.ma.array(ONES[0], mask=[0, 1, 0, 0]))
