import numpy as np
import pytest

import pykern as pk


def add(total, term):
    return total + term


@pk.kernel
def sums(src: pk.Tensor, out: pk.Array):
    """The same sum, spelled eight ways."""
    declared, literal, stored, first = pk.accum4(0), 0, pk.flt4(0), src.Read(0, 0, 0)
    helped, detour, pair = pk.flt4(0), pk.flt4(0), (pk.flt(0), 0.0)
    block = pk.private_array(1, pk.flt4)
    block[0] = 0
    for x in range(src.Width()):
        value = src.Read(x, 0, 0)
        declared += value
        literal = value.x + literal
        stored = pk.fma(value, 1, stored)
        if x:
            first += value
        helped = add(helped, value)
        step = detour + value
        detour = step
        pair = pair[0] + value.y, 0.0
        block[0] += value
    for index, total in enumerate(
        (declared.x, literal, stored.x, first.x, helped.x, detour.x, pair[0], block[0].x)
    ):
        out[index] = total


def test_a_sum_round_a_loop_is_an_accum(device, precision):
    out = np.zeros(8, np.float32)
    sums[1](pk.tensor(np.ones((1, 4096, 4)), precision=precision), out)
    if precision == "f16" and device.name in ("interpret", "metal-emu"):
        assert out.tolist() == [2048] * 8
    elif precision == "f16":
        assert set(out.tolist()) <= {2048, 4096}
    else:
        assert out.tolist() == [4096] * 8


@pytest.mark.filterwarnings("ignore:.*overflows a half")
def test_what_is_added_is_computed_at_the_accumulators_width(device):
    @pk.kernel(group=32)
    def products(a, out):
        direct, named, unrolled = 0.0, pk.flt(0), pk.flt(0)
        for i in range(len(a)):
            direct += a[i] * a[i]
            square = a[i] * a[i]
            named += square
        for i in pk.unroll(range(4)):
            unrolled += a[i] * a[i]
        results = direct, named, unrolled, pk.dot(a[0:4], a[0:4]), pk.group_sum(a[0] * 100), sum(a[0:4] * 100)
        if pk.local_id(0) == 0:
            for index, result in enumerate(results):
                out[index] = result

    out = np.zeros(6, np.float32)
    products[32](np.full(4, 300, np.float16), out)
    assert out.tolist() == [360000] * 4 + [960000, 120000]


def test_a_sum_in_half_memory_is_refused(device):
    @pk.kernel
    def in_memory(a, out):
        for i in range(len(a)):
            out[0] += a[i]

    with pytest.raises(pk.CompileError, match="round to half at every step"):
        in_memory[1](np.ones(4096, np.float16), np.zeros(1, np.float16))


def test_types_follow_the_launch(device, precision):
    @pk.kernel
    def widths(out):
        out[0], out[1] = pk.flt.bits, pk.accum4(0).dtype.bits
        out[2] = (pk.flt(1) + pk.float32(1)).dtype.bits

    out = np.zeros(3, np.int32)
    widths[1](out, precision=precision)
    assert out.tolist() == {"f32": [32, 32, 32], "f32_f16": [16, 32, 32], "f16": [16, 16, 32]}[precision]


def test_half_arithmetic_is_never_less_precise_than_declared(device):
    @pk.kernel
    def chain(a, out, scale: pk.flt):
        out[pk.global_id(0)] = (a[pk.global_id(0)] + 1024) * scale - 512

    a, out = np.linspace(0, 4, 32).astype(np.float16), np.zeros(32, np.float32)
    chain[32](a, out, 0.5, precision="f16")
    declared, exact = (a + np.float16(1024)) * np.float16(0.5) - np.float16(512), a.astype(np.float64) / 2
    if device.name in ("interpret", "metal-emu"):
        np.testing.assert_array_equal(out, declared)
    assert (abs(out - exact) <= abs(declared - exact) + 1e-4).all()


def test_tensors_must_agree_unless_the_launch_decides(device):
    @pk.kernel
    def convert(src, dst):
        dst.Write(src.Read(0, 0, 0), 0, 0, 0)

    src, dst = pk.tensor(np.full((1, 1, 4), 0.1)), pk.empty((1, 1, 4), precision="f16")
    with pytest.raises(pk.LaunchError, match="'src' is f32 and 'dst' is f16"):
        convert[1](src, dst)
    convert[1](src, dst, precision="f32")
    np.testing.assert_array_equal(dst.numpy(), np.full((1, 1, 4), 0.1, np.float16))


@pytest.mark.parametrize(
    "body",
    [
        "for j in range(len(out)): out[j] += a[k]",
        "before = out[0]; out[0] = before + a[k]",
        "i = pk.global_id(0); out[i] += a[k]",
    ],
)
@pytest.mark.parametrize("chosen", ["f32", "f32_f16"])
def test_no_spelling_sums_in_half_memory(body, chosen):
    summing = pk.from_source(f"def summing(a, out):\n    for k in range(len(a)):\n        {body}")
    with pytest.raises(pk.CompileError, match="round to half at every step"):
        summing.source("ir", np.ones(8, np.float16), np.zeros(2, np.float16), precision=chosen)


def test_halves_under_f32(device):
    @pk.kernel
    def totals(a, out):
        total = a[0]
        for k in range(1, len(a)):
            total += a[k]
            at = k - 1
            a[at] += 1
        out[0] = total

    a, out = np.full(40, 128, np.float16), np.zeros(1, np.float32)
    a[-1] = 1
    totals[1](a, out, precision="f32")
    assert out[0] == 39 * 128 + 1
    assert (a[:-1] == 129).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_float64_is_rounded_to_a_half_once(device):
    if not device.description.float64:
        pytest.skip("this device has no float64")

    @pk.kernel
    def narrow(doubles, halves, singles, texels: pk.Tensor):
        i = 4 * pk.global_id(0)
        for lane in range(4):
            halves[0, i + lane] = doubles[i + lane]
            singles[i + lane] = pk.float16(doubles[i + lane])
        halves[1, i : i + 4] = doubles[i : i + 4]
        texels.Write(doubles[i : i + 4], i // 4, 0, 0)

    # The ties between halves, and their neighbours, which as float32 would be the ties too.
    steps = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float), 65536)
    ties = ((steps[:-1] + steps[1:]) / 2)[np.r_[:0x7C00:37, -1]]
    sizes = [*ties, *np.nextafter(ties, 0), *np.nextafter(ties, np.inf), 0, 1e-300, 1e300, np.inf, np.nan]
    doubles = np.outer(sizes, [1, -1, 1, -1]).ravel()
    halves, singles = np.zeros((2, len(doubles)), np.float16), np.zeros(len(doubles), np.float32)
    texels = pk.empty((1, len(sizes), 4), precision="f16", storage="buffer")
    narrow[len(sizes)](doubles, halves, singles, texels)
    expected = doubles.astype(np.float16)
    for found in (*halves, singles, texels.numpy().ravel()):
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(*(np.signbit(each[expected == 0]) for each in (found, expected)))
