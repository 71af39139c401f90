"""Each misuse of tiles is refused at its line."""

import numpy as np
import pytest

import pykern as pk

HEADING = """\
from pykern import tile as tl
def kernel(a, t):
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    x = tl.load(a, (i, j))
"""

CASES = {
    "x + x.T  # here": "do not broadcast",
    "x @ x  # here": r"\(16, 32\) and \(16, 32\) cannot be multiplied",
    "tl.dot(x, x.T, x)  # here": "do not broadcast",
    "tl.dot(x, x.T, input_precision='fast')  # here": "not an input precision",
    "x @ 2  # here": "takes a tile",
    "tl.store(a, (i, 0), x)  # here": "does not broadcast",
    "tl.arange(0, 24)  # here": "power of two",
    "tl.zeros((), pk.float32)  # here": "one or more sides",
    "tl.zeros((2, 16, 32), pk.float32) @ tl.zeros((4, 32, 8), pk.float32)  # here": "do not broadcast",
    "x.reshape(8, 32)  # here": "It has 512 elements",
    "x.reshape(-1, 3)  # here": "cannot take the shape",
    "x.reshape(-16, -32)  # here": "each a power of two",
    "x.permute(0, 0)  # here": "not an order",
    "x.expand_dims(3)  # here": "cannot gain",
    "x.broadcast_to(16, 64)  # here": "do not broadcast",
    "tl.cat(x, i)  # here": "one shape",
    "tl.split(x)  # here": "last side is 2",
    "tl.gather(x, tl.arange(0, 4), 0)  # here": "one rank",
    "tl.gather(x, j.T, 1)  # here": "do not broadcast",
    "tl.gather(x, x, 1)  # here": "must be an integer",
    "tl.topk(x, 3)  # here": "powers of two",
    "tl.topk(x, 64)  # here": "from 1 to 32",
    "tl.sort(x, -3)  # here": "has no axis -3",
    "tl.cumsum(3.0)  # here": "takes a tile",
    "tl.xor_sum(x)  # here": "integers or bools",
    "tl.reduce((x, x), 0, lambda a, b, c, d: a)  # here": "must return 2 numbers",
    "tl.reduce(x, 0, lambda a, b: a + j)  # here": "must return a number, not a tile",
    "tl.reduce(x, 0, lambda a, b: a + tl.sum(x))  # here": "can only compute",
    "tl.reduce(x, 0, lambda p, q: print(p) or q)  # here": "can only compute",
    "n = pk.local_id(0)\ntl.store(a, (0, j), tl.reduce(x, 0, lambda a, b: a + b + n))  # here": "differs among",
    "own = pk.private_array(1, float)\nown[0] = pk.local_id(0)\n"
    "tl.store(a, (0, j), tl.reduce(x, 0, lambda a, b: a + b + own[0]))  # here": "differs among",
    "tl.reduce(x, 0, lambda a: a)  # here": "wrong arguments",
    "tl.store(((1, 2),), (i, j), x)  # here": "array arguments and local arrays",
    "tl.arange(0, a.shape[0])  # here": "known at compile time",
    "tl.sum(x, 2)  # here": "has no axis 2",
    "max(x)  # here": "cannot be unpacked",
    "((1, 2), (3, 4))[i]  # here": "every axis",
    "x[16]  # here": "out of range",
    "x[0, 0, 0]  # here": "too few axes",
    "x[:3]  # here": "takes 3 elements",
    "x[4:4]  # here": "takes 0 elements",
    "x[: len(a)]  # here": "known at compile time",
    "x[i]  # here": "Use pk.tile.gather",
    "x[0] = 1  # here": "cannot be assigned",
    "a[0, 0] = x[0, pk.local_id(0)]  # here": "differs among its work items",
    "tl.load(a, i)  # here": "has 2 axes",
    "tl.load(a, (0, 0))  # here": "none of these indices is a tile",
    "tl.load(a, (i, x))  # here": "must be an integer",
    "print(x, x.T)  # here": "do not broadcast",
    "assert x > 0 and x < 1  # here": "no truth value",
    "a[0, 0] = x  # here": "tile of shape",
    "x * pk.float4(1)  # here": "holds scalars",
    "if x > 0: pass  # here": "(?s)no truth value.*pk.where",
    "a[i, j]  # here": "pk.tile.load",
    "x.mean(0)  # here": "no attribute 'mean'",
    "tl.where(x > 0, x, 0)  # here": "use pk.where",
    "x.to(tl.float16)  # here": "use pk.float16",
    "tl.program_id(0)  # here": "use pk.group_id",
    "tl.store(t, (0, i, j + 1), x)  # here": "whole slices",
    "tl.store(a, (i + pk.local_id(0), j), x)  # here": "differs among its work items",
    "if pk.local_id(0) < 3:\n    tl.store(a, (i, j), x)  # here": "only some work items",
    "if pk.local_id(0) < 3:\n    return\na[0, 0] = tl.sum(x)  # here": "only some work items",
    "for _ in range(pk.local_id(0)):\n    x = x * 2  # here\ntl.store(a, (i, j), x)": "only some work items",
    "if len(a) > 3:\n    x = x.T\nx + 1  # here": r"shape \(32, 16\) on one path",
    "k = tl.arange(0, 512)\na[0, 0] = tl.sum(k[:, None] * k[None, :])  # here": "the limit is 256",
    "k = tl.arange(0, 512)\nb = tl.load(a, (i, k[None, :]))\nc = tl.load(a, (k[:, None], j))  # here\n"
    "tl.store(a, (i, j), b @ c)": "bytes of local memory",
}


def compiled(body, group=128):
    text = HEADING + "".join(f"    {line}\n" for line in body.splitlines())
    arguments = np.zeros((16, 32), np.float32), pk.TensorDescriptor((1, 16, 32))
    return pk.from_source(text).source("opencl", *arguments, group=group, device="Adreno 640")


@pytest.mark.parametrize(("body", "message"), CASES.items())
def test_refused(body, message):
    with pytest.raises(pk.CompileError, match=message) as caught:
        compiled(body)
    assert caught.value.span.line == 5 + body[: body.index("# here")].count("\n")


@pytest.mark.parametrize(("group", "message"), [(None, "none is stated"), (96, "power of two")])
def test_the_group_must_suit(group, message):
    with pytest.raises(pk.CompileError, match=message):
        compiled("pass", group)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"tile": (24, 16, 16)}, "powers of two"),
        ({"tile": (1024, 1024, 16)}, "do not fit"),
        ({"method": "tiles", "split": 2}, "no parameter 'split'"),
        ({"method": "direct", "items": 64}, "no parameter 'items'"),
    ],
)
def test_forced_parameters_are_checked(parameters, message):
    x = pk.tensor(np.zeros((1, 4, 4, 8)), device="interpret")
    with pytest.raises(pk.LaunchError, match=message):
        pk.ops.conv2d(x, np.zeros((8, 1, 1, 8)), parameters=parameters)
