"""The emulator refuses what the Metal Shading Language specification forbids.

Each fault is put into a kernel that is otherwise right, and must be refused for its own reason.
"""

import pytest

from pykern.errors import CompileError

PARAMETERS = """device float* out [[buffer(0)]], constant float* in [[buffer(1)]],
    texture2d<float, access::read> source [[texture(0)]],
    texture2d<float, access::write> sink [[texture(1)]]"""
VARIABLES = "threadgroup float shared[4]; float4 f = 0; int4 n = 0; half4 h = 0;\n"

STATEMENTS = {
    "device as threadgroup": ("threadgroup float* p = out;", "cannot initialize"),
    "threadgroup as device": ("device float* p = shared;", "cannot initialize"),
    "device as thread": ("thread float* p = out;", "cannot initialize"),
    "device as constant": ("constant float* p = out;", "cannot initialize"),
    "constant as device": ("device const float* p = in;", "cannot initialize"),
    "cast between spaces": ("*(threadgroup float4*)out = f;", "address space"),
    "no address space": ("float* p = out;", "needs an address space"),
    "cast with no address space": ("*(float4*)out = f;", "needs an address space"),
    "store to constant": ("in[0] = 1;", "read-only"),
    "initialised threadgroup": ("threadgroup float x = 1;", "cannot have an initializer"),
    "double": ("double x = 1;", "no double"),
    "long long": ("long long x = 1;", "no long long"),
    "goto": ("goto end; end:;", "no goto"),
    "C++17": ("if constexpr (true) {}", "before C\\+\\+17"),
    "int4 to float4": ("f = n;", "no viable overloaded '='"),
    "half4 to float4": ("float4 g = h;", "no viable conversion"),
    "mixed vectors": ("f = f + h;", "invalid operands"),
    "vector to scalar": ("out[0] = f;", "incompatible type"),
    "vector as condition": ("if (f > 0.0f) {}", "not contextually convertible"),
    "too few lanes": ("f = float4(1, 2, 3);", "wrong number of lanes"),
    "eight lanes": ("float8 wide;", "unknown type name"),
    "lane that is not there": ("out[0] = f.xy.z;", "no member named 'z'"),
    "lane stored twice": ("f.xx = f.yz;", "one lane twice"),
    "float remainder": ("f = f % f;", "invalid operands"),
    "as_type of another size": ("f = as_type<float4>(h);", "one size"),
    "mixed max": ("out[0] = max(out[0], 0);", "no matching function"),
    "precise half vector": ("h = precise::tanh(h);", "no matching function"),
    "OpenCL vector literal": ("f = (float4)(1, 2, 3, 4);", "comma"),
    "OpenCL lane": ("out[0] = f.s0;", "no member named 's0'"),
    "OpenCL id": ("out[get_global_id(0)] = 1;", "undeclared"),
    "OpenCL barrier": ("barrier(1);", "undeclared"),
    "OpenCL conversion": ("f = convert_float4(n);", "undeclared"),
    "OpenCL address space": ("__local float tile[4];", "OpenCL's spelling"),
    "OpenCL short address space": ("local float tile[4];", "unknown type name"),
    **{name: (f"out[0] = {name}(1.0f);", "undeclared") for name in ("erf", "expm1", "log1p", "cbrt")},
    "keyword as a name": ("int device = 1; out[0] = device;", "expected"),
    "shuffled long": ("simd_shuffle(long(1), 0);", "no matching function"),
    "atomic on a plain pointer": ("atomic_load_explicit(out, memory_order_relaxed);", "no matching function"),
    "threadgroup float atomic": (
        "atomic_fetch_add_explicit((threadgroup atomic_float*)shared, 1.0f, memory_order_relaxed);",
        "no matching function",
    ),
    "float atomic maximum": (
        "atomic_fetch_max_explicit((device atomic_float*)out, 1.0f, memory_order_relaxed);",
        "no matching function",
    ),
    "write to a read texture": ("source.write(f, uint2(0));", "needs access::write"),
    "read of a write texture": ("f = sink.read(uint2(0));", "cannot be read"),
    "sample of a read texture": ("f = source.sample(sampler(), float2(0));", "needs access::sample"),
    "signed coordinates": ("f = source.read(n.xy);", "no matching member function"),
    "half into a float texture": ("sink.write(h, uint2(0));", "no known conversion"),
}

SIGNATURES = {
    "32 buffers": (", ".join(f"device float* b{index}" for index in range(32)), "at most 31 buffers"),
    "buffer 31": ("device float* a [[buffer(31)]]", "at most 31 buffers"),
    "one index twice": ("device float* a [[buffer(0)]], device float* b [[buffer(0)]]", "same"),
    "scalar by value": ("int n [[buffer(0)]]", "pointer or reference"),
    "thread pointer": ("thread float* a [[buffer(0)]]", "device or constant"),
    "signed position": ("int3 id [[thread_position_in_grid]]", "cannot have the type"),
    "unequal positions": (
        "uint2 a [[thread_position_in_grid]], uint3 b [[threads_per_grid]]",
        "equally many",
    ),
    "unknown attribute": ("uint id [[global_id]]", "unknown"),
}


def test_the_kernel_around_the_faults_is_right(compile_msl):
    body = "constant float* p = in; float global = p[0], local = 1; out[0] = global + local + table[0];"
    assert compile_msl(PARAMETERS, VARIABLES + body, "constant float table[1] = {1};").max_threads == 1024


@pytest.mark.parametrize(("statement", "reason"), STATEMENTS.values(), ids=STATEMENTS)
def test_statements(compile_msl, statement, reason):
    with pytest.raises(CompileError, match=reason):
        compile_msl(PARAMETERS, VARIABLES + statement)


@pytest.mark.parametrize(("parameters", "reason"), SIGNATURES.values(), ids=SIGNATURES)
def test_signatures(compile_msl, parameters, reason):
    with pytest.raises(CompileError, match=reason):
        compile_msl(parameters, "")


@pytest.mark.parametrize("variable", ["int count;", "const float table[2] = {1, 2};"])
def test_program_scope_is_constant(compile_msl, variable):
    with pytest.raises(CompileError, match="program scope"):
        compile_msl("", "", variable)


def test_threadgroup_memory_ends_at_32_kb(compile_msl):
    def build(floats):
        use = "a[out[0]] = b[out[1]] = out[2]; out[3] = a[out[4]] + b[out[5]];"
        return compile_msl("device int* out", f"threadgroup float a[4096], b[{floats}]; {use}")

    build(4096)
    with pytest.raises(CompileError, match="32784 bytes of threadgroup memory"):
        build(4100)
