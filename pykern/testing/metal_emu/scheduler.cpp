// Runs a compiled MSL kernel on one CPU thread.
//
// Threadgroups run one after another. Each GPU thread is a fiber, which runs until it ends or has to wait
// for others. A SIMD group goes as far as it can before the next one starts, so a missing barrier shows
// as a wrong answer on every run. The first fault ends the dispatch.
//
// It needs no library, and is built for x86-64 or AArch64. The caller lets one dispatch run at a time.

#include "include/scheduler.h"

using namespace __emulator;
using Address = unsigned long;

namespace {

constexpr int max_threads = 1024, max_buffers = 31, max_textures = 128;

// The structures down to Dispatch are mirrored in function.py.

struct Range {
    Address start, bytes;

    bool holds(Address address, Address size) const { return size <= bytes && address - start <= bytes - size; }
};

enum class Format : unsigned { float32, float16, int32 };

struct Texture {
    Address start, row_bytes;
    unsigned size[3], channels;
    Format format;
};

struct Dispatch {
    void (*entry)();
    unsigned groups[3], group[3];
    Range buffers[max_buffers];
    Texture textures[max_textures];
    // The library's code and constants, its threadgroup arrays, and a stack for each thread.
    Range image, threadgroup_memory, stacks;

    const char* fault;
    int fault_line;
    unsigned fault_thread[3];
};

enum class State { fresh, ready, at_exchange, at_barrier, ended };

struct Thread {
    State state;
    int line;
    Address stack_pointer;
    unsigned index, position[3];
    alignas(32) unsigned char offered[exchange_bytes];
};

Dispatch* dispatch;
unsigned group_position[3], thread_count, compare_exchanges;
Thread threads[max_threads], *current;
Exchange exchange;
Address scheduler_stack_pointer;

// Pushes the registers that a callee must preserve, and returns into whoever left the other stack so.
// A frame is counted in words. The x86-64 one has a spare, for the alignment that a function's entry expects.
#ifdef __x86_64__
constexpr int frame_words = 8, return_address_word = 6;

__attribute__((naked)) void switch_stacks(Address* /* save */, Address /* resume */) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi)\n"
        "mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret");
}
#else
constexpr int frame_words = 20, return_address_word = 1;

#define EACH_PAIR(move)                                                                          \
    move " x29, x30, [sp]\n" move " x19, x20, [sp, 16]\n" move " x21, x22, [sp, 32]\n"           \
    move " x23, x24, [sp, 48]\n" move " x25, x26, [sp, 64]\n" move " x27, x28, [sp, 80]\n"       \
    move " d8, d9, [sp, 96]\n" move " d10, d11, [sp, 112]\n" move " d12, d13, [sp, 128]\n"       \
    move " d14, d15, [sp, 144]\n"

__attribute__((naked)) void switch_stacks(Address* /* save */, Address /* resume */) {
    asm("sub sp, sp, 160\n" EACH_PAIR("stp")
        "mov x2, sp\n"
        "str x2, [x0]\n"
        "mov sp, x1\n" EACH_PAIR("ldp")
        "add sp, sp, 160\n"
        "ret");
}
#endif

void wait(State state, int line) {
    current->state = state;
    current->line = line;
    switch_stacks(&current->stack_pointer, scheduler_stack_pointer);
}

void record_fault(const char* message, int line) {
    dispatch->fault = message;
    dispatch->fault_line = line;
    for (int axis = 0; axis < 3; ++axis)
        dispatch->fault_thread[axis] = emulator_builtin(thread_position_in_grid, axis);
}

// The fiber is abandoned, which is safe because MSL has no resources to release.
[[noreturn]] void fail(const char* message, int line = 0) {
    record_fault(message, line);
    wait(State::ended, line);
    __builtin_unreachable();
}

void run_thread() {
    dispatch->entry();
    wait(State::ended, 0);
}

// Lays out a stack as if `switch_stacks` had been called just before `run_thread`.
void prepare(Thread& thread, unsigned stack) {
    Address top = dispatch->stacks.start + (stack + 1) * (dispatch->stacks.bytes / max_threads);
    Address* frame = reinterpret_cast<Address*>(top) - frame_words;
    frame[return_address_word] = reinterpret_cast<Address>(run_thread);
    thread.stack_pointer = reinterpret_cast<Address>(frame);
}

// Completes one exchange. Where lanes have diverged, the earliest line goes first, so that they meet again.
bool release_exchange(Thread* lanes, unsigned count) {
    const Thread* earliest = nullptr;
    for (unsigned lane = 0; lane < count; ++lane)
        if (lanes[lane].state == State::at_exchange && (!earliest || lanes[lane].line < earliest->line))
            earliest = &lanes[lane];
    if (!earliest) return false;
    exchange.active = 0;
    for (unsigned lane = 0; lane < count; ++lane) {
        if (lanes[lane].state != State::at_exchange || lanes[lane].line != earliest->line) continue;
        __builtin_memcpy(exchange.values[lane], lanes[lane].offered, exchange_bytes);
        exchange.active |= 1u << lane;
        lanes[lane].state = State::ready;
    }
    return true;
}

// Until each lane has ended or reached a threadgroup barrier.
void run_simd_group(Thread* lanes, unsigned count, unsigned& stacks_taken) {
    do {
        for (current = lanes; current < lanes + count; ++current) {
            bool fresh = current->state == State::fresh;
            if (!fresh && current->state != State::ready) continue;
            if (fresh) prepare(*current, stacks_taken);
            switch_stacks(&scheduler_stack_pointer, current->stack_pointer);
            if (dispatch->fault) return;
            // A thread that never waited leaves its stack, still in the cache, to the next.
            stacks_taken += fresh && current->state != State::ended;
        }
    } while (release_exchange(lanes, count));
}

// Lets the threads past their barrier, if there is one and all of them are at it.
bool release_barrier() {
    const Thread* waiting = threads;
    while (waiting < threads + thread_count && waiting->state != State::at_barrier) ++waiting;
    if (waiting == threads + thread_count) return false;
    for (current = threads; current < threads + thread_count; ++current) {
        if (current->state != State::at_barrier || current->line != waiting->line) {
            record_fault("it did not reach a barrier at which others of its threadgroup wait", waiting->line);
            return false;
        }
        current->state = State::ready;
    }
    return true;
}

void run_threadgroup() {
    // All bits set is a NaN, so that a read before any write shows.
    const Range& memory = dispatch->threadgroup_memory;
    __builtin_memset(reinterpret_cast<void*>(memory.start), 0xff, memory.bytes);
    for (unsigned index = 0; index < thread_count; ++index) threads[index].state = State::fresh;
    unsigned stacks_taken = 0;
    do {
        for (unsigned first = 0; first < thread_count; first += simd_width) {
            unsigned left = thread_count - first;
            run_simd_group(threads + first, left < simd_width ? left : simd_width, stacks_taken);
            if (dispatch->fault) return;
        }
    } while (release_barrier());
}

void check_access(Address address, Address size, bool writes) {
    if (dispatch->stacks.holds(address, size) || dispatch->threadgroup_memory.holds(address, size)) return;
    for (const Range& buffer : dispatch->buffers)
        if (buffer.holds(address, size)) return;
    if (writes) fail("it wrote outside every buffer");
    Range exchanged{reinterpret_cast<Address>(&exchange), sizeof exchange};
    if (!exchanged.holds(address, size) && !dispatch->image.holds(address, size))
        fail("it read outside every buffer");
}

Address texel_address(const Texture& texture, unsigned x, unsigned y, unsigned z, int line) {
    if (x >= texture.size[0] || y >= texture.size[1] || z >= texture.size[2])
        fail("it accessed a texture outside its extent", line);
    Address texel_bytes = texture.channels * (texture.format == Format::float16 ? 2 : 4);
    return texture.start + (Address(z) * texture.size[1] + y) * texture.row_bytes + x * texel_bytes;
}

}  // namespace

extern "C" {

void emulator_run(Dispatch* work) {
    dispatch = work;
    const unsigned* group = dispatch->group;
    thread_count = group[0] * group[1] * group[2];
    for (unsigned index = 0; index < thread_count; ++index) {
        threads[index].index = index;
        threads[index].position[0] = index % group[0];
        threads[index].position[1] = index / group[0] % group[1];
        threads[index].position[2] = index / group[0] / group[1];
    }
    auto& [x, y, z] = group_position;
    for (z = 0; z < dispatch->groups[2]; ++z)
        for (y = 0; y < dispatch->groups[1]; ++y)
            for (x = 0; x < dispatch->groups[0]; ++x) {
                run_threadgroup();
                if (dispatch->fault) return;
            }
}

unsigned emulator_builtin(Builtin which, int axis) {
    switch (which) {
    case thread_position_in_grid: return group_position[axis] * dispatch->group[axis] + current->position[axis];
    case thread_position_in_threadgroup: return current->position[axis];
    case threadgroup_position_in_grid: return group_position[axis];
    case threads_per_grid: return dispatch->groups[axis] * dispatch->group[axis];
    case threads_per_threadgroup: return dispatch->group[axis];
    case threadgroups_per_grid: return dispatch->groups[axis];
    case thread_index_in_threadgroup: return current->index;
    case thread_index_in_simdgroup: return current->index % simd_width;
    case simdgroup_index_in_threadgroup: return current->index / simd_width;
    case simdgroups_per_threadgroup: return (thread_count + simd_width - 1) / simd_width;
    case threads_per_simdgroup: return simd_width;
    }
}

Address emulator_buffer(int index) { return dispatch->buffers[index].start; }

void emulator_barrier(int line) { wait(State::at_barrier, line); }

Address emulator_exchange(Address value, int bytes, int line) {
    if (bytes) __builtin_memcpy(current->offered, reinterpret_cast<void*>(value), bytes);
    wait(State::at_exchange, line);
    return reinterpret_cast<Address>(&exchange);
}

bool emulator_fails_spuriously() { return ++compare_exchanges % 3 == 0; }

void emulator_fault(Address message, int line) { fail(reinterpret_cast<const char*>(message), line); }

unsigned emulator_texture_size(int index, int axis) { return dispatch->textures[index].size[axis]; }

Texel emulator_texture_read(int index, unsigned x, unsigned y, unsigned z, int line) {
    const Texture& texture = dispatch->textures[index];
    Address address = texel_address(texture, x, y, z, line);
    // Channels that the format lacks read as zero, except alpha, which is one.
    Texel texel{0, 0, 0, texture.format == Format::int32 ? 1 : __builtin_bit_cast(unsigned, 1.0f)};
    for (unsigned lane = 0; lane < texture.channels; ++lane) {
        if (texture.format == Format::float16)
            texel.bits[lane] = __builtin_bit_cast(unsigned, float(reinterpret_cast<_Float16*>(address)[lane]));
        else
            texel.bits[lane] = reinterpret_cast<unsigned*>(address)[lane];
    }
    return texel;
}

void emulator_texture_write(int index, Texel texel, unsigned x, unsigned y, unsigned z, int line) {
    const Texture& texture = dispatch->textures[index];
    Address address = texel_address(texture, x, y, z, line);
    for (unsigned lane = 0; lane < texture.channels; ++lane) {
        if (texture.format == Format::float16)
            reinterpret_cast<_Float16*>(address)[lane] = __builtin_bit_cast(float, texel.bits[lane]);
        else
            reinterpret_cast<unsigned*>(address)[lane] = texel.bits[lane];
    }
}

// Clang calls these before each of a kernel's loads and stores, and where its own checks fail.

#define TRACE(size)                                                                     \
    void __sanitizer_cov_load##size(Address address) { check_access(address, size, false); } \
    void __sanitizer_cov_store##size(Address address) { check_access(address, size, true); }
TRACE(1)
TRACE(2)
TRACE(4)
TRACE(8)
TRACE(16)

void __ubsan_handle_out_of_bounds_minimal_abort() { fail("it indexed an array outside its bounds"); }
void __ubsan_handle_type_mismatch_minimal_abort() { fail("it used a pointer that is not aligned for its type"); }
void __ubsan_handle_divrem_overflow_minimal_abort() { fail("it divided an integer by zero"); }

}  // extern "C"
