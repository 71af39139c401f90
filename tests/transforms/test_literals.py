import numpy as np
import pytest

import pykern as pk
from pykern.ir import build, walk
from pykern.ir.nodes import Assign, Kernel, Parameter, Source
from pykern.ir.types import abstract_float, abstract_int
from pykern.ir.verifier import verify
from pykern.targets.description import DeviceDescription, Target
from pykern.transforms.abstract import fix_abstract

tl = pk.tile


def test_an_abstract_float_is_float64_from_its_source_only_if_it_reaches_one():
    n = Parameter(pk.int32, (), "n", Source(0, "value"))
    count = build.variable("count", abstract_int)
    step, scaled, other = (build.variable(name, abstract_float) for name in ("step", "scaled", "other"))
    tenth = build.literal(0.1, abstract_float)
    body = [
        Assign((build.cast(n, abstract_int),), count),
        Assign((build.apply("div", tenth, build.cast(count, abstract_float)),), step),
        Assign((build.apply("mul", step, step),), scaled),
        Assign((build.apply("add", step, tenth),), other),
        Assign((build.cast(scaled, pk.float64),), build.variable("wide", pk.float64)),
        Assign((build.cast(other, pk.float16),), build.variable("narrow", pk.float16)),
    ]
    kernel = Kernel("fixed", body, pk.Precision.F32, pk.int32, None, 32)
    fix_abstract(kernel, Target(DeviceDescription()))
    verify(kernel)
    assert not any(part.type.is_abstract for part in walk.expressions(body))
    types = [statement.target.type.name for statement in body]
    assert types == ["int32", "float64", "float64", "float32", "float64", "float16"]
    assert body[1].operands[0].operands[0].value == 0.1
    assert body[3].operands[0].operands[1].value == float(np.float32(0.1))


@pk.kernel(group=32)
def choices(singles, doubles, grid):
    i = pk.local_id(0)
    singles[i] = 0.1 if i % 2 else 3
    doubles[0, i] = 0.1 if i % 2 else 3
    doubles[1, i] = pk.float32(0.1) if i % 2 else pk.float32(3)
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    tl.store(grid, (rows, columns), tl.load(grid, (rows, columns)) + pk.where(rows % 2 == 1, 0.1, 3.0))


def test_a_choice_between_literals_keeps_their_digits_unless_they_were_converted(device):
    if not device.description.float64:
        pytest.skip("needs float64")
    singles, doubles, grid = np.zeros(32, np.float32), np.zeros((2, 32)), np.zeros((16, 16))
    choices[32](singles, doubles, grid, device=device)
    assert singles.tolist() == doubles[1].tolist() == [3, float(np.float32(0.1))] * 16
    assert doubles[0].tolist() == [3, 0.1] * 16
    assert grid.T.tolist() == [[3, 0.1] * 8] * 16


def test_a_literal_in_half_arithmetic_gets_its_digits_back_in_a_float32_sum(device):
    @pk.kernel
    def scale(a, out):
        out[0] += a[0] * 0.1

    out = np.zeros(1, np.float32)
    scale[1](np.ones(1, np.float16), out, device=device)
    assert out[0] == np.float32(0.1)
