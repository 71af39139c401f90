// What a compiled kernel asks of the scheduler. Both sides include this file.
#pragma once

namespace __emulator {

enum Builtin {
    thread_position_in_grid,
    thread_position_in_threadgroup,
    threadgroup_position_in_grid,
    threads_per_grid,
    threads_per_threadgroup,
    threadgroups_per_grid,
    thread_index_in_threadgroup,
    thread_index_in_simdgroup,
    simdgroup_index_in_threadgroup,
    simdgroups_per_threadgroup,
    threads_per_simdgroup,
    dispatch_threads_per_threadgroup = threads_per_threadgroup,
    dispatch_simdgroups_per_threadgroup = simdgroups_per_threadgroup,
    thread_execution_width = threads_per_simdgroup,
};

enum { simd_width = 32, exchange_bytes = 32 };

// What the lanes of a SIMD group brought to one operation. It lasts until their next one.
struct alignas(32) Exchange {
    unsigned char values[simd_width][exchange_bytes];
    unsigned active;
};

// The lanes are floats or 32-bit integers, as the pixel format says.
struct Texel {
    unsigned bits[4];
};

// `line` is the MSL line of the call. It tells one barrier from another, and goes into messages.
extern "C" {
unsigned emulator_builtin(Builtin which, int axis);
unsigned long emulator_buffer(int index);
void emulator_barrier(int line);
unsigned long emulator_exchange(unsigned long value, int bytes, int line);
bool emulator_fails_spuriously();
unsigned emulator_texture_size(int index, int axis);
Texel emulator_texture_read(int index, unsigned x, unsigned y, unsigned z, int line);
void emulator_texture_write(int index, Texel texel, unsigned x, unsigned y, unsigned z, int line);
[[noreturn]] void emulator_fault(unsigned long message, int line);
}

}  // namespace __emulator
