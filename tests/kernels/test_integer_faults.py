"""Each kind of fault raises, on its line, and only where it is reached."""

import numpy as np
import pytest

import pykern as pk

TOP = 2**63 - 1
# The body, an `x` for which it runs, and one for which it is a fault.
FAULTS = {
    "sum": ("o[i] = x + 1", TOP - 1, TOP),
    "difference": ("o[i] = -2 - x", TOP - 1, TOP),
    "product": ("o[i] = x * x % 7", 3037000499, 3037000500),
    "negation": ("o[i] = -x", -TOP, -TOP - 1),
    "magnitude": ("o[i] = abs(x)", -TOP, -TOP - 1),
    "quotient": ("o[i] = x // -1", -TOP, -TOP - 1),
    "shift": ("o[i] = 1 << x", 62, 63),
    "long shift": ("o[i] = x << 70", 0, 1),
    "power": ("o[i] = 3**x", 39, 40),
    "negative power": ("o[i] = 3**x", 0, -1),
    "zero divisor": ("o[i] = 7 // x", 1, 0),
    "zero modulus": ("o[i] = pk.uint32(7) % pk.uint32(x)", 1, 0),
    "zero in a true division": ("o[i] = 7 / x > 1", 1, 0),
    "negative count": ("o[i] = 8 >> x", 0, -1),
    "negative count of a hash": ("o[i] = pk.uint32(8) << x", 40, -1),
    "zero step": ("for k in range(0, 4, x): o[i] = k", 1, 0),
    "store": ("small[i] = x", 255, 256),
    "negative store": ("small[i] = x", 0, -1),
    "vector store": ("small[4 * i : 4 * i + 4] = small[4 * i : 4 * i + 4] + x", 255, 256),
    "float store": ("small[i] = pk.float32(x) / 2", 511, 512),
    "int of a float": ("o[i] = int(pk.float32(x) * 4)", 2**60, 2**61),
    "int of a NaN": ("o[i] = round(0.0 / pk.float32(x))", 1, 0),
    "uint64 as an int": ("o[i] = pk.uint64(x) + i", 5, -1),
    "uint64 as an index": ("o[i] = a[pk.uint64(x)]", 1, -1),
    "lane": ("v = pk.int4(0); v.y = x; o[i] = v.y", 2**31 - 1, 2**31),
    "shared sum": ("small[0] += x", 127, 128),
    "shared difference": ("o[0] -= x", 2**62, 2**62 + 1),
    "shared bits": ("small[0] |= x", 255, 256),
    "atomic sum": ("pk.atomic_add(small, 0, x)", 127, 128),
    "atomic value": ("pk.atomic_max(small, 0, x)", 255, 256),
    "group sum": ("o[i] = pk.group_sum(x)", 2**62 - 1, 2**62),
    "root": ("o[i] = math.isqrt(x)", 0, -1),
    "assertion": ("assert x > 0", 1, 0),
    "times zero": ("o[i] = 7 // x * 0", 1, 0),
    "to the power of zero": ("o[i] = a[x] ** 0", 1, 2),
    "unused read": ("unused = a[x]", 1, 2),
    "bare read": ("a[x]", -2, -3),
    "dropped item": ("o[i] = (1, a[x])[0]", 1, 2),
    "dropped lane": ("o[i] = pk.int2(1, 7 // x).x", 1, 0),
    "value that where drops": ("o[i] = pk.where(x < 2, a[x], 0)", 1, 2),
    "share of zero": ("o[x] += 0", 1, 2),
    "constant divisor": ("if x: o[i] = 1 // 0", 0, 1),
    "constant overflow": ("if x: o[i] = pk.int64(2**62) * 2", 0, 1),
    "constant store": ("if x: small[i] = 300", 0, 1),
    "constant count": ("if x: o[i] = x << -1", 0, 1),
    "constant step": ("if x: o[i] = len(a[::0])", 0, 1),
    "unrolled index": ("o[i] = sum([(5, 6)[k] if k < x else 0 for k in range(3)])", 2, 3),
}
SOURCE = """\
@pk.kernel(group=2)
def faulty(o, small, a):
    i = pk.global_id(0)
    x = a[i]
    {}
"""


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_raised_just_past_the_edge(device, kind):
    body, good, bad = FAULTS[kind]
    kernel = pk.from_source(SOURCE.format(body))

    def run(x):
        kernel[2](np.zeros(2, np.int64), np.zeros(8, np.uint8), np.full(2, x, np.int64))
        device.synchronize()

    run(good)
    with pytest.raises(pk.CheckError, match="work item") as caught:
        run(bad)
    assert body in str(caught.value)


@pytest.mark.parametrize("helper", ["def share(x): return 7 // x, 1", "share = lambda x: (7 // x, 1)"])
def test_a_fault_in_what_a_helper_returns_has_the_helpers_line(device, helper):
    kernel = pk.from_source(f"{helper}\n@pk.kernel\ndef faulty(a):\n    a[0] = share(a[1])[0]")
    with pytest.raises(pk.CheckError) as caught:
        kernel[1](np.zeros(2, np.int32))
    assert str(caught.value).splitlines()[1].strip() == helper


@pytest.mark.parametrize(
    "operation",
    ["tl.store(o, at, t * 128)", "tl.atomic_add(o, at * 0, t * 4)", "tl.store(o, at, 1 / (2 - t))"],
)
def test_tiles_have_the_same_faults(device, operation):
    kernel = pk.from_source(
        "tl = pk.tile\n@pk.kernel(group=32)\ndef faulty(o, a):\n"
        f"    at = tl.arange(0, 32)\n    t = tl.load(a, at)\n    {operation}"
    )
    kernel[32](np.zeros(32, np.uint8), np.ones(32, np.int32))
    with pytest.raises(pk.CheckError):
        kernel[32](np.zeros(32, np.uint8), np.full(32, 2, np.int32))
