"""MSL written for these tests means on the emulator what the specification says."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pykern.errors import CheckError, LaunchError
from pykern.testing.metal_emu.function import Texture

ONE = (1, 1, 1)
ID = "uint i [[thread_position_in_grid]]"


def test_positions_and_sizes(compile_msl):
    function = compile_msl(
        """device uint4* out, uint3 id [[thread_position_in_grid]], uint3 size [[threads_per_grid]],
        ushort3 local [[thread_position_in_threadgroup]], uint3 group [[threadgroup_position_in_grid]],
        uint index [[thread_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]""",
        "out[(id.z * size.y + id.y) * size.x + id.x] = uint4(local.y, group.z, index, lane);",
    )
    out = np.zeros((6, 6, 20, 4), np.uint32)
    function.run((2, 2, 3), (10, 3, 2), [out])
    z, y, x = np.indices(out.shape[:3])
    index = (z % 2 * 3 + y % 3) * 10 + x % 10
    np.testing.assert_array_equal(out, np.stack([y % 3, z // 2, index, index % 32], -1))


def test_vectors(compile_msl):
    function = compile_msl(
        "device float4* out, constant float4* in, device packed_float3* packed",
        """
        float4 v = in[0];
        out[0] = float4(int4(v));
        out[1] = float4(v.wz, v.r, table[1].y);
        v.zx = v.xy;
        v.yw += 1;
        out[2] = v;
        out[3] = select(float4(0), in[0], in[0] > 0.0f && !(in[0] == 3.5f));
        out[4] = float4(uchar4(250) + uchar4(1, 5, 6, 10));
        out[5] = float4(as_type<float>(0x40000000), dot(in[0], in[0]), any(v < 0), all(v < 0));
        out[6] = float4(long4(1) << long4(0, 1, 33, 64));
        out[7] = float4(bool4(int4(0, 256, -1, 0)));
        packed[1] = packed[0] * 2.0f + packed[0].z;
        """,
        "constant float2 table[2] = {float2(1.0f), float2(8, 9)};",
    )
    out, packed = np.zeros((8, 4), np.float32), np.arange(7, dtype=np.float32)
    function.run(ONE, ONE, [out, np.float32([1.5, -2.5, 3.5, 4]), packed])
    assert out.tolist() == [
        [1, -2, 3, 4],
        [4, 3.5, 1.5, 9],
        [-2.5, -1.5, 1.5, 5],
        [1.5, 0, 0, 4],
        [251, 255, 0, 4],
        [2, 36.75, 1, 0],
        [1, 2, 2**33, 1],
        [0, 1, 1, 0],
    ]
    assert packed.tolist() == [0, 1, 2, 2, 4, 6, 6]


def test_half_rounds_at_every_operation(compile_msl):
    function = compile_msl(
        f"device half4* out, device const half4* a, device const half4* b, {ID}",
        "out[i] = a[i] * b[i] + a[i] / b[i]; out[i].x = a[i].x * b[i].x + a[i].x / b[i].x;",
    )
    a, b = np.random.default_rng(0).uniform(1, 9, (2, 64, 4)).astype(np.float16)
    out = np.zeros_like(a)
    function.run(ONE, (64, 1, 1), [out, a, b])
    np.testing.assert_array_equal(out, a * b + a / b)


def test_maths(compile_msl):
    names = (
        "acos asin asinh atan atanh ceil cos cosh exp exp2 floor log log2 log10 sin sinh sqrt tan tanh trunc"
    )
    body = "".join(f"out[{row}] = {name}(in[0]);" for row, name in enumerate(names.split()))
    function = compile_msl("device float4* out, device const float4* in", body)
    values, out = np.float32([0.1, 0.3, 0.6, 0.9]), np.zeros((len(names.split()), 4), np.float32)
    function.run(ONE, ONE, [out, values])
    expected = [[getattr(math, name)(value) for value in values.tolist()] for name in names.split()]
    np.testing.assert_allclose(out, expected, rtol=3e-7)


def test_only_the_precise_tanh_survives_a_large_argument(compile_msl):
    function = compile_msl("device float* x", "x[1] = tanh(x[0]); x[2] = precise::tanh(x[0]);")
    function.run(ONE, ONE, [values := np.float32([50, 0, 0])])
    np.testing.assert_array_equal(values, [50, np.nan, 1])


@pytest.mark.parametrize("barrier", ["threadgroup_barrier(mem_flags::mem_threadgroup);", ""])
def test_a_reversal_needs_its_barrier(compile_msl, barrier):
    function = compile_msl(
        f"device float* data, {ID}, uint j [[thread_position_in_threadgroup]]",
        f"threadgroup float shared[1024]; shared[j] = data[i]; {barrier} data[i] = shared[1023 - j];",
    )

    def reverses(_):
        data = np.arange(2048, dtype=np.float32)
        function.run((2, 1, 1), (1024, 1, 1), [data])
        return np.array_equal(data.reshape(2, -1)[:, ::-1].ravel(), np.arange(2048))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reverses, range(8))) == [bool(barrier)] * 8


def test_simd_groups(compile_msl):
    function = compile_msl(
        f"device int* out, {ID}",
        """
        int v = i;
        device int* own = out + 7 * i;
        own[0] = simd_shuffle(v, 31 - i % 32);
        own[1] = simd_shuffle_xor(int2(v), 4).y;
        own[2] = simd_shuffle_down(v, 3);
        if (i % 2) own[3] = simd_sum(v);
        own[4] = simd_max(v);
        own[5] = simd_prefix_exclusive_sum(1);
        own[6] = simd_broadcast_first(v);
        """,
    )
    out = np.zeros((64, 7), np.int32)
    function.run(ONE, (64, 1, 1), [out])
    i = np.arange(64)
    odd_sums = np.repeat([sum(range(1, 32, 2)), sum(range(33, 64, 2))], 32) * (i % 2)
    down = np.where(i % 32 < 29, i + 3, i)
    np.testing.assert_array_equal(out.T, [i ^ 31, i ^ 4, down, odd_sums, i | 31, i % 32, i & 32])


def test_atomics(compile_msl):
    function = compile_msl(
        f"device atomic_int* ints, device atomic_float* total, {ID}",
        """
        threadgroup atomic_uint bits;
        if (i == 0) atomic_store_explicit(&bits, 0, memory_order_relaxed);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        atomic_fetch_or_explicit(&bits, 1u << i, memory_order_relaxed);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        uint every = atomic_load_explicit(&bits, memory_order_relaxed);
        atomic_fetch_max_explicit(ints, every, memory_order_relaxed);
        atomic_fetch_add_explicit(total, 0.5f, memory_order_relaxed);
        int seen = 0;
        while (!atomic_compare_exchange_weak_explicit(
            ints + 1, &seen, seen + 2, memory_order_relaxed, memory_order_relaxed)) {}
        """,
    )
    ints, total = np.zeros(2, np.int32), np.zeros(1, np.float32)
    function.run(ONE, (9, 1, 1), [ints, total])
    assert (*ints, *total) == (511, 18, 4.5)


@pytest.mark.parametrize(("scalar", "dtype"), [("half", np.float16), ("float", np.float32)])
def test_simdgroup_matrices(compile_msl, scalar, dtype):
    function = compile_msl(
        f"device float* out, device const {scalar}* a, device const {scalar}* b",
        f"""
        simdgroup_{scalar}8x8 left, right;
        simdgroup_float8x8 sum = make_filled_simdgroup_matrix<float, 8, 8>(1.0f);
        for (int k = 0; k < 16; k += 8) {{
            simdgroup_load(left, a + k, 16);
            simdgroup_load(right, b, 16, ulong2(k, 0), true);
            simdgroup_multiply_accumulate(sum, left, right, sum);
        }}
        simdgroup_store(sum, out, 8);
        """,
    )
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 8, 16)).astype(dtype)
    function.run(ONE, (32, 1, 1), [out := np.zeros((8, 8), np.float32), a, b])
    np.testing.assert_array_equal(out, a.astype(float) @ b.T + 1)
    with pytest.raises(CheckError, match="only some lanes"):
        function.run(ONE, (16, 1, 1), [out, a, b])


def test_textures(compile_msl):
    function = compile_msl(
        """texture2d<half> plane, texture2d_array<int, access::read> layers, texture3d<float> volume,
        texture_buffer<float, access::read_write> line, uint i [[thread_position_in_grid]]""",
        """
        float4 sum = float4(plane.sample(zero, float2(i - 0.5f, 1.5f)));
        sum += float4(layers.read(uint2(1, 0), i % 2));
        line.write(line.read(i) + sum + volume.sample(edge, float3(0.5f, 0.5f, (i + 0.5f) / 3)), i);
        """,
        """constexpr sampler zero(coord::pixel, address::clamp_to_zero, filter::nearest);
        constexpr sampler edge(address::clamp_to_edge);""",
    )
    random = np.random.default_rng(0)
    plane, layers, volume, line = (
        random.integers(0, 99, (*shape, 4)).astype(dtype)
        for shape, dtype in [((1, 2, 3), "f2"), ((2, 1, 2), "i4"), ((3, 1, 1), "f4"), ((1, 1, 5), "f4")]
    )
    padded = np.pad(plane[0, 1], ((1, 1), (0, 0)))
    expected = line[0, 0] + padded + layers[[0, 1, 0, 1, 0], 0, 1] + volume[[0, 1, 2, 2, 2], 0, 0]
    textures = list(map(Texture, ["2d", "array", "3d", "buffer"], [plane, layers, volume, line]))
    function.run(ONE, (5, 1, 1), [], textures)
    np.testing.assert_array_equal(line[0, 0], expected)
    with pytest.raises(CheckError, match=r"thread \(5, 0, 0\).*outside its extent\nMSL line \d+: line.write"):
        function.run(ONE, (6, 1, 1), [], textures)
    for wrong in (Texture("2d", volume[:1]), Texture("3d", plane)):
        with pytest.raises(LaunchError, match="takes a 2d texture of half"):
            function.run(ONE, ONE, [], [wrong, *textures[1:]])


def test_faults_are_reported_and_leave_the_emulator_working(compile_msl):
    function = compile_msl(
        f"device int* data, constant int& fault, {ID}",
        """
        threadgroup int shared[4];
        if (fault == 0) data[i + 7] = 1;
        if (fault == 1) data[0] = data[int(i) - 1000];
        if (fault == 2) shared[i + 1] = 1;
        if (fault == 3) data[0] = ((device int4*)(data + 1))->x;
        if (fault == 4) data[0] = 1 / data[1];
        if (fault == 5 && i == 2) return;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        data[i] = shared[i] + 8;
        """,
    )
    memory = np.zeros(16, np.int32)
    causes = ["wrote outside", "read outside", "outside its bounds", "not aligned", "by zero", "barrier"]
    for fault, cause in enumerate(causes):
        with pytest.raises(CheckError, match=cause):
            function.run(ONE, (4, 1, 1), [memory[:8], np.int32([fault])])
    assert not memory[8:].any()
    function.run(ONE, (4, 1, 1), [memory, np.int32([9])])
    # Threadgroup memory starts with every bit set.
    assert memory[:4].tolist() == [7] * 4
    with pytest.raises(LaunchError, match="1 to 1024 threads"):
        function.run(ONE, (1025, 1, 1), [memory, memory])
    with pytest.raises(LaunchError, match=r"nothing bound to \[\[buffer\(1\)\]\]"):
        function.run(ONE, ONE, [memory])


def test_threads_that_build_the_first_kernels_share_one_scheduler():
    """A model's kernels are built in threads. With two schedulers loaded, running it would crash."""
    program = """
import os, time, numpy as np, pykern as pk
from pykern.testing.metal_emu import toolchain

os.cpu_count, load = lambda: 2, toolchain._load
toolchain._load = lambda *arguments: time.sleep(0.3) or load(*arguments)
graph = pk.Graph()
model = graph.compile([pk.ops.neg(graph.input((1, 1, 4)))], "metal-emu", optimize=False)
assert (model.run(np.ones((1, 1, 4), np.float32))[0] == -1).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
