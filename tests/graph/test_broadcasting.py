import numpy as np
import pytest

import pykern as pk


@pytest.mark.parametrize("optimize", [False, True])
def test_one_channel_broadcasts_in_either_order_fused_or_not(device, optimize):
    a, b = (
        np.arange(10, dtype=np.float32).reshape(1, 10, 1),
        np.arange(30, dtype=np.float32).reshape(1, 10, 3),
    )
    graph = pk.Graph()
    narrow, wide = graph.input(a.shape), graph.input(b.shape)
    products = pk.ops.mul(narrow, pk.ops.neg(wide)), pk.ops.mul(pk.ops.square(wide), narrow)
    results = graph.compile(products, optimize=optimize).run(a, b)
    np.testing.assert_array_equal(results, [a * -b, b * b * a])
