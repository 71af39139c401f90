// Makes clang's C++ for OpenCL read as MSL. It is precompiled, and comes before every source.
#pragma once
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION __cl_clang_non_portable_kernel_param_types : enable
#pragma OPENCL EXTENSION __cl_clang_bitfields : enable

#include "scheduler.h"

// Words that OpenCL reserves and MSL does not.
#define global __metal_global
#define local __metal_local
#define generic __metal_generic
#define pipe __metal_pipe
#define read_only __metal_read_only
#define write_only __metal_write_only
#define read_write __metal_read_write
#define atomic_int __metal_atomic_int
#define atomic_uint __metal_atomic_uint
#define atomic_float __metal_atomic_float

// OpenCL's own constant space is outside its generic one, so no struct could be copied out of it. This
// spelling lets a device pointer pass for a constant one, which "distinct_constant.h" then catches.
#define device __attribute__((opencl_global_device))
#define constant const __global
#define threadgroup __local
#define thread __private

// Only the launcher calls a kernel, as a plain function. This lets clang drop its OpenCL entry point,
// whose calling convention AArch64 lacks.
#define kernel __kernel inline

#include <metal_stdlib>

#include "launch.h"
