"""A stencil over a chunked array, and a model over many images, on a Dask cluster of local processes."""

import dask.array as da
import numpy as np
from distributed import Client

import pykern as pk

RATE = 0.2


def neighbours(field, y, x):
    """The sum of the four around, with the edge repeated."""
    bottom, right = field.shape[0] - 1, field.shape[1] - 1
    return (
        field[max(y - 1, 0), x]
        + field[min(y + 1, bottom), x]
        + field[y, max(x - 1, 0)]
        + field[y, min(x + 1, right)]
    )


@pk.kernel
def diffuse(src, dst):
    x, y = pk.global_id(0), pk.global_id(1)
    dst[y, x] = src[y, x] + RATE * (neighbours(src, y, x) - 4 * src[y, x])


def step(field):
    result = np.empty_like(field)
    diffuse[field.shape[::-1]](field, result)
    return result


def small_classifier(random):
    graph = pk.Graph()
    x = pk.ops.conv2d(graph.input((1, 32, 32, 3)), random.normal(size=(8, 3, 3, 3)), stride=2)
    x = pk.ops.reduce_mean(pk.ops.relu(x), axis=(1, 2))
    return graph.compile([pk.ops.softmax(pk.ops.fully_connected(x, random.normal(size=(10, 8))))])


def classify(images, model):
    return np.stack([model.run(image[None])[0].ravel() for image in images])


def main():
    random = np.random.default_rng(0)
    field, images = random.random((1024, 768), np.float32), random.random((200, 32, 32, 3), np.float32)
    model = small_classifier(random)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        # Each chunk borrows one row and column from those around it.
        spread = da.from_array(field, chunks=256).map_overlap(step, depth=1, boundary="none", meta=field)
        np.testing.assert_array_equal(spread.compute(), step(field))
        print(f"The stencil over {spread.npartitions} chunks equals the single process's.")

        # Sent ahead, the model is compiled once on each worker rather than once for each task.
        [resident] = client.scatter([model], broadcast=True)
        scores = np.concatenate(client.gather(client.map(classify, np.split(images, 10), model=resident)))
        np.testing.assert_array_equal(scores, classify(images, model))
        print(f"The scores of {len(scores)} images equal the single process's.")


if __name__ == "__main__":
    main()
