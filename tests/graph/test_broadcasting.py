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


@pytest.mark.parametrize("channels", [3, 6])
def test_add_n_broadcasts_one_channel_and_padding_does_not(device, channels):
    a, b = np.float32([[[1], [2]]]), np.arange(2 * channels, dtype=np.float32).reshape(1, 2, channels)
    eager = pk.ops.add_n([pk.tensor(term, device=device) for term in (a, b, a)])
    np.testing.assert_array_equal(eager.numpy(), 2 * a + b)
    graph, paddings = pk.Graph(), ((0, 0), (0, 0), (0, channels - 1))
    narrow, wide = graph.input(a.shape), graph.input(b.shape)
    total = pk.ops.add_n([pk.ops.neg(wide), narrow])
    outputs = total, pk.ops.reduce_sum(total, -1), pk.ops.add(pk.ops.pad(narrow, paddings), wide)
    expected = a - b, (a - b).sum(-1, keepdims=True), np.pad(a, paddings) + b
    for pair in zip(graph.compile(outputs, device).run(a, b), expected):
        np.testing.assert_array_equal(*pair)
