"""The bodies of the functions that spell "dot_bytes" in the C dialects. Their parameters are a, b and sum."""

PLAIN = "    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;"
# `signs` has an "s" or a "u" for each vector, and `bits` makes a word of one.
PTX = """\
    asm("dp4a.{signs[0]}32.{signs[1]}32 %0, %1, %2, %0;" : "+r"(sum) : "r"({bits}(a)), "r"({bits}(b)));
    return sum;"""
# A driver may list the extension and yet keep it from OpenCL C 1.2.
KHRONOS = f"""\
#ifdef __opencl_c_integer_dot_product_input_4x8bit_packed
    return sum + (int)dot_4x8packed_{{signs}}_{{result}}(as_uint(a), as_uint(b));
#else
{PLAIN}
#endif"""
ARM = "    return sum + (int)arm_dot(a, b);"
