"""Warpgroup products: on the model of their instructions, and on a real card where there is one."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import pykern as pk
from examples.tile_attention import attention_kernel
from examples.tile_matmul import matmul_kernel
from pykern import tile as tl
from pykern.runtime.drivers.cuda.compiler import compiled
from pykern.testing import assert_close
from tests.transforms.tiles import cases, test_random
from tests.transforms.tiles.nvidia_model import seen


@pytest.fixture(params=["model", "cuda"])
def card(request):
    if request.param == "model":
        yield request.getfixturevalue("hopper")
        assert seen["warpgroup"]
        return
    found = [device for device in pk.devices() if device.name == request.param]
    if not found or (found[0].description.vendor, found[0].description.generation) != ("nvidia", 90):
        pytest.skip("needs a Hopper GPU")
    yield found[0]


@pytest.mark.parametrize(
    ("sizes", "block", "group"),
    [
        ((70, 72, 200), (64, 64, 32), 128),
        ((130, 136, 330), (128, 128, 64), 256),
        ((130, 20, 100), (128, 16, 16), 128),
        ((17, 260, 96), (64, 256, 16), 128),
        ((65, 17, 300), (64, 32, 128), 128),
        ((9, 8, 8), (256, 32, 16), 512),
    ],
)
def test_products(card, sizes, block, group):
    cases.check_matmul(card, *sizes, np.float16, block, group, np.float16)


@pytest.mark.parametrize("sizes", [(64, 16, 16), (64, 32, 32), (128, 128, 32), (64, 32, 128)])
@pytest.mark.parametrize(
    "forms", [*itertools.product(["plain", "transposed"], repeat=2), ("negated",) * 2], ids="-".join
)
def test_operands_in_any_form(card, forms, sizes):
    cases.check_operand_forms(card, *forms, np.float16, sizes=sizes, group=128)


@pytest.mark.parametrize(
    ("width", "block", "group"), [(32, (64, 32), 128), (64, (128, 64), 128), (72, (128, 16), 256)]
)
def test_attention(card, width, block, group):
    cases.check_attention(card, 70, 150, width, np.float16, block, group)


@pytest.mark.parametrize("storage", ["buffer", "dense", "texture_2d"])
def test_convolution(card, storage):
    cases.check_convolution(
        card, (2, 7, 9, 40), 40, 3, storage, {"tile": (64, 32, 32), "items": 128}, padding=1
    )


@pytest.mark.parametrize(("first", "second"), list(itertools.product([False, True], repeat=2)))
def test_the_matmul_op(card, first, second):
    count = card.description.compute_units
    a, b = cases.normal(1, count, 60, 70, dtype=np.float16), cases.normal(1, 1, 70, 61, dtype=np.float16)
    operands = [
        pk.tensor(array.mT.copy() if flag else array, precision="f32_f16", device=card)
        for array, flag in ((a, first), (b, second))
    ]
    assert_close(
        pk.ops.matmul(*operands, transpose_a=first, transpose_b=second), cases.wide(a) @ cases.wide(b)
    )


@pytest.mark.sweep
@pytest.mark.parametrize("card", ["cuda"], indirect=True)
@pytest.mark.parametrize("seed", range(60))
def test_random_programs(card, seed):
    test_random.check(seed, card, is_large=True)


def test_a_deep_pipeline_leaves_its_product_running(hopper):
    cases.check_matmul(hopper, 64, 64, 208, np.float16, (64, 64, 32), 128)
    assert seen["left running"] == 7


@pytest.mark.parametrize(
    ("block", "group"), [((32, 64, 32), 128), ((64, 64, 32), 256), ((256, 128, 16), 128)]
)
def test_other_shapes_go_to_single_warps(hopper, block, group):
    cases.check_matmul(hopper, 40, 40, 40, np.float16, block, group)
    assert seen["multiply"] and not seen["warpgroup"]


def test_nvrtc_assembles_the_instructions():
    halves = np.zeros((4, 2, 64, 64), np.float16)
    for kernel, arguments, group in (
        (attention_kernel, (*halves, 64, 32, 64), 128),
        (matmul_kernel, (*halves[:3, 0], 512, 64, 16), 1024),
    ):
        code = kernel.code("cuda", arguments, group, None, "NVIDIA H100")
        assert "wgmma.mma_async" in code.text
        assert compiled(code.text, code.interface.name, 90).startswith(b"\x7fELF")
        assert "wgmma" not in kernel.code("cuda", arguments, group, None, "NVIDIA A100").text


@pk.kernel(group=128)
def interleaved(a, b, c, turns: int):
    """Two left operands of one shape are needed again after each other's product, and one is loop-invariant."""
    i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    fixed, total = -tl.load(a, (i, j)), tl.zeros((64, 64), pk.float32)
    for turn in range(turns):
        right = tl.load(b, (turn, i, j))
        moving = ((fixed @ right) % 3).to(a.dtype)
        total += ((moving @ right.T) % 3).to(a.dtype) @ right + moving @ right + fixed @ right.T
    tl.store(c, (i, j), total)


def test_left_operands_that_outlive_their_products(card):
    a, *b = np.random.default_rng(0).integers(0, 3, (4, 64, 64))
    interleaved[128](np.float16(a), np.float16(b), c := np.zeros((64, 64), np.float32), 3, device=card)
    moving = [(-a @ right) % 3 for right in b]
    np.testing.assert_array_equal(
        c, sum((m @ right.T) % 3 @ right + m @ right - a @ right.T for m, right in zip(moving, b))
    )


def test_only_one_product_reads_registers():
    """More would meet a fault in NVIDIA's assembler, which the model cannot show."""
    arguments = np.zeros((64, 64), np.float16), np.zeros((3, 64, 64), np.float16), np.zeros((64, 64)), 3
    text = str(interleaved.source("cuda", *arguments, device="NVIDIA H100"))
    assert len(set(re.findall(r"_product_64_r\w+\((sums\w*)", text))) == 1


@pytest.mark.parametrize("nbytes", [4096, 12288])
def test_tiles_that_fit_or_are_prefetched_only_with_single_warps(hopper, monkeypatch, nbytes):
    monkeypatch.setattr(hopper, "description", replace(hopper.description, local_memory=nbytes))
    cases.check_attention(hopper, 70, 50, 64, np.float16, (64, 16), 128)
    assert seen["multiply"] and not seen["warpgroup"]


def test_opencl_has_single_warps_only():
    arguments = (*np.zeros((3, 64, 64), np.float16), 64, 64, 32)
    text = matmul_kernel.source("opencl", *arguments, group=128, device="NVIDIA H100")
    assert "mma.sync" in text and "wgmma" not in text


@pk.kernel
def column_peaks(a, b, peaks, ROWS: pk.Const):
    i, j, k = tl.arange(0, ROWS)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 16)
    product = (tl.load(a, (i, k[None, :])) @ tl.load(b, (k[:, None], j))).to(a.dtype)
    tl.store(peaks, (0, j), tl.max(product, 0, True))


@pytest.mark.parametrize("rows", [64, 256])
def test_a_reduction_of_halves_that_span_panels(card, rows):
    """The partial results of four warps are combined unrolled, and those of sixteen in a loop."""
    a, b = (np.random.default_rng(0).integers(-9, 10, shape) for shape in ((rows, 16), (16, 128)))
    peaks = np.zeros((1, 128), np.float16)
    column_peaks[2 * rows](np.float16(a), np.float16(b), peaks, rows, group=2 * rows, device=card)
    np.testing.assert_array_equal(peaks[0], (a @ b).max(0))
