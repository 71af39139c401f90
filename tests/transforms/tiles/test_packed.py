"""Products of bfloat16, float8 and 8-bit integers: on each device, and on the models of NVIDIA's instructions."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import pykern as pk
from examples.tile_attention import attention_kernel
from pykern import tile as tl
from pykern.runtime.drivers.cuda.compiler import compiled
from tests.transforms.tiles import cases
from tests.transforms.tiles.cases import wide
from tests.transforms.tiles.nvidia_model import seen

FLOATS = [pk.bfloat16, pk.float8_e4m3fn, pk.float8_e5m2]
BYTES = [(pk.int8, pk.int8), (pk.uint8, pk.int8), (pk.int8, pk.uint8), (pk.uint8, pk.uint8)]
PAIRS = [*zip(FLOATS, FLOATS), *BYTES]
FORMS = list(itertools.product(["plain", "transposed"], repeat=2))


@pk.kernel
def matmul(a, b, c, forms: pk.Const, block: pk.Const):
    rows = pk.group_id(0) * block[0] + tl.arange(0, block[0])
    columns = pk.group_id(1) * block[1] + tl.arange(0, block[1])

    def operand(array, form, down, across):
        if form == "transposed":
            return tl.load(array, (across[:, None], down[None, :])).T
        values = tl.load(array, (down[:, None], across[None, :]))
        return values.to(pk.float32).to(array.dtype) if form == "computed" else values

    total = tl.zeros(block[:2], c.dtype)
    for first in range(0, a.shape[forms[0] != "transposed"], block[2]):
        shared = first + tl.arange(0, block[2])
        total += operand(a, forms[0], rows, shared) @ operand(b, forms[1], shared, columns)
    tl.store(c, (rows[:, None], columns[None, :]), total)


def drawn(type, *shape, seed=0):
    """Any bytes, or floats so small and whole that every unit sums them exactly."""
    low, high = (-4, 4) if type.is_float else (type.minimum, type.maximum)
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(type.dtype)


def check(device, types, forms, sizes=(70, 80, 208), block=(64, 64, 64), group=128, result=None):
    a, b = drawn(types[0], sizes[0], sizes[2]), drawn(types[1], sizes[2], sizes[1], seed=1)
    c = np.zeros(sizes[:2], result or (np.float32 if types[0].is_float else np.int32))
    stored = [each.T.copy() if form == "transposed" else each for each, form in zip((a, b), forms)]
    grid = tl.cdiv(sizes[0], block[0]) * group, tl.cdiv(sizes[1], block[1])
    matmul[grid](*stored, c, forms, block, group=group, device=device)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))


@pytest.fixture(params=["nvidia", "hopper"])
def model(request):
    yield request.getfixturevalue(request.param)
    assert seen["warpgroup" if request.param == "hopper" else "multiply"] and not seen["conflicts"]


@pytest.mark.parametrize("types", [PAIRS[0], PAIRS[1], BYTES[1]], ids=str)
def test_on_each_device(device, types):
    check(device, types, ("plain", "plain"), (20, 17, 40), (16, 16, 32), 32)


@pytest.mark.parametrize(("types", "forms"), list(zip(PAIRS, itertools.cycle(FORMS))), ids=str)
def test_each_type_reaches_the_unit_as_it_is(model, types, forms):
    check(model, types, forms, (64, 32, 112), (64, 32, 32))
    assert all(seen[type.name] for type in types) and seen["copy 16"]


@pytest.mark.parametrize("types", [PAIRS[1], BYTES[0]], ids=str)
def test_computed_operands_and_long_lines(model, types):
    check(model, types, ("computed", "plain"), (33, 16, 300), (64, 16, 256))


@pk.kernel(group=128)
def added_to(a, c):
    i, k = tl.arange(0, 64), tl.arange(0, 32)
    part, at = tl.load(a, (i[:, None], k[None, :])), (i[:, None], i[None, :])
    tl.store(c, at, tl.dot(part, part.T, tl.load(c, at)))


def test_a_wide_sum_of_bytes_is_exact(model):
    a, c = drawn(pk.uint8, 64, 32), np.full((64, 64), (1 << 40) - 1)
    added_to[128](a, c, device=model)
    np.testing.assert_array_equal(c, (1 << 40) - 1 + wide(a) @ wide(a).T)


def test_a_long_sum_of_float8_keeps_its_small_terms(model):
    a = np.ones((1, 256), pk.float8_e4m3fn)
    a[0, :64], c = [448] + [0] * 63, np.zeros((1, 1), np.float32)
    a[0, 64::5] = 0
    matmul[128, 1](a, a, c, ("plain", "transposed"), (64, 16, 32), group=128, device=model)
    assert c[0, 0] == np.sum(wide(a) ** 2)


def test_a_product_of_bfloat16_is_left_running(hopper):
    check(hopper, PAIRS[0], ("plain", "plain"), (64, 32, 128), (64, 32, 32))
    assert seen["left running"]


def test_attention_in_bfloat16(model):
    cases.check_attention(model, 70, 50, 32, pk.bfloat16, (64, 32), 128)
    assert seen["pack"] + seen["pack_here"] and not seen["float16"]


def test_float8_goes_as_half_where_the_unit_lacks_it(nvidia, monkeypatch):
    monkeypatch.setattr(nvidia, "description", replace(nvidia.description, generation=80))
    check(nvidia, PAIRS[2], ("plain", "plain"), (20, 17, 40), (16, 16, 32), 32)
    assert seen["float16"] and not seen["float8_e5m2"]


@pytest.mark.parametrize(
    ("types", "card", "instruction"),
    [
        (PAIRS[0], "H100", "m64n16k16.f32.bf16.bf16"),
        (PAIRS[1], "H100", "m64n16k32.f32.e4m3.e4m3"),
        (BYTES[1], "H100", "m64n16k32.s32.u8.s8"),
        (PAIRS[0], "A100", "m16n8k16.row.col.f32.bf16.bf16.f32"),
        (PAIRS[2], "L40", "m16n8k32.row.col.f32.e5m2.e5m2.f32"),
        (BYTES[0], "A100", "m16n8k32.row.col.s32.s8.s8.s32"),
    ],
    ids=str,
)
def test_nvrtc_assembles_the_instructions(types, card, instruction):
    a, b = (np.zeros((64, 64), type) for type in types)
    c = np.zeros((64, 64), np.float32 if types[0].is_float else np.int32)
    arguments = a, b, c, ("plain", "transposed"), (64, 16, 32)
    code = matmul.code("cuda", arguments, 128, None, f"NVIDIA {card}")
    assert instruction in code.text
    generation = {"H100": 90, "A100": 80, "L40": 89}[card]
    assert compiled(code.text, code.interface.name, generation).startswith(b"\x7fELF")
    if card != "H100":
        assert instruction in matmul.source("opencl", *arguments, group=128, device=f"NVIDIA {card}")


def test_apple_multiplies_bfloat16_as_float32():
    arguments = *np.zeros((4, 2, 64, 64), pk.bfloat16), 32, 32, 64
    assert "simdgroup_float8x8 pk_left" in attention_kernel.source(
        "msl", *arguments, group=64, device="Apple M2"
    )


EVERY_FORM = [*FORMS, ("computed", "computed")]
BLOCKS = (64, 64, 64), (128, 128, 128), (64, 16, 32)


@pytest.mark.sweep
@pytest.mark.parametrize("forms", EVERY_FORM, ids="-".join)
@pytest.mark.parametrize("types", PAIRS, ids=str)
def test_every_form(device, types, forms):
    # The blocks take turns, so that each meets every form and every pair of types.
    block = BLOCKS[(PAIRS.index(types) + EVERY_FORM.index(forms)) % len(BLOCKS)]
    depth = block[2] if device.description.api == "cuda" else 32
    check(device, types, forms, (144, 80, 592), (*block[:2], depth), 2 * block[0])


@pytest.mark.sweep
def test_attention_on_each_device(device):
    cases.check_attention(device, 70, 150, 32, pk.bfloat16, (64, 32), 128)


def test_a_convolution_in_bfloat16_picks_tiles(nvidia):
    x, weights = (drawn(pk.bfloat16, *shape) for shape in ((2, 4, 5, 32), (16, 1, 1, 32)))
    actual = pk.ops.conv2d(pk.tensor(x, device=nvidia), weights).numpy()
    assert actual.tolist() == cases.convolved(x, weights, 0).astype(pk.bfloat16).tolist() and seen["bfloat16"]


@pk.kernel(group=64)
def batched(a, b, c):
    n, i, k = tl.arange(0, 2)[:, None, None], tl.arange(0, 16), tl.arange(0, 32)
    product = tl.load(a, (n, i[:, None], k[None, :])) @ tl.load(b, (n, k[:, None], i[None, :]))
    tl.store(c, (n, i[:, None], i[None, :]), product)


@pytest.mark.parametrize("type", FLOATS[:2], ids=str)
def test_batches(nvidia, type):
    a, b, c = drawn(type, 2, 16, 32), drawn(type, 2, 32, 16), np.zeros((2, 16, 16), np.float32)
    batched[64](a, b, c, device=nvidia)
    assert seen[type.name] and c.tolist() == (wide(a) @ wide(b)).tolist()
