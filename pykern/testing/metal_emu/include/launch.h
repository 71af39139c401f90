// Builds a kernel's arguments. A call that uses these is appended to the source.
#pragma once

namespace __emulator {

template <class Parameter> struct Buffer;
template <class T> struct Buffer<T*> {
    static T* at(int index) { return (T*)emulator_buffer(index); }
};
template <class T> struct Buffer<T&> {
    static T& at(int index) { return *(T*)emulator_buffer(index); }
};

template <class T> T builtin(Builtin which) {
    auto along = [=](int axis) { return emulator_builtin(which, axis); };
    if constexpr (lanes_of<T> == 1) return T(along(0));
    if constexpr (lanes_of<T> == 2) return T(along(0), along(1));
    if constexpr (lanes_of<T> == 3) return T(along(0), along(1), along(2));
}

}  // namespace __emulator

// The linker defines these. Nothing but threadgroup arrays is ever left without a value.
extern "C" __global char __ehdr_start[], __bss_start[], _end[];
#define __EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

#define __EMULATOR_BUFFER(index, ...) __emulator::Buffer<__VA_ARGS__>::at(index)
#define __EMULATOR_TEXTURE(index, ...) __VA_ARGS__(__emulator::TextureSlot{index})
#define __EMULATOR_BUILTIN(which, ...) __emulator::builtin<__VA_ARGS__>(__emulator::which)
#define __EMULATOR_LAUNCH(entry, ...)                                \
    __EMULATOR_EXPORT void emulator_entry() { entry(__VA_ARGS__); } \
    __EMULATOR_EXPORT __global char* const __global emulator_layout[] = {__ehdr_start, __bss_start, _end};
