// Every swizzle of a vector, as a property: v.zy reads, and v.zy = pair writes.
#pragma once

namespace __emulator {

template <class T, int N> struct Swizzles;

template <int... Lane> constexpr bool distinct = __builtin_popcount((... | (1 << Lane))) == sizeof...(Lane);

// The result is const, so that v.xy.x = 1 is refused rather than lost.
#define _SWIZZLE(position, colour, count, ...) \
    const metal::vec<T, count> __get_##position() const { return get<__VA_ARGS__>(); } \
    void __put_##position(metal::vec<T, count> value) { put<__VA_ARGS__>(value); } \
    __declspec(property(get = __get_##position, put = __put_##position)) metal::vec<T, count> position, colour;

// These macros outlive the file, and so have reserved names. A macro cannot use itself,
// so each place in a swizzle has its own list of the lanes.
#define _FIRST_2(next) next(x, r, 0) next(y, g, 1)
#define _FIRST_3(next) _FIRST_2(next) next(z, b, 2)
#define _FIRST_4(next) _FIRST_3(next) next(w, a, 3)
#define _SECOND_2(next, p, c, ...) next(p##x, c##r, __VA_ARGS__, 0) next(p##y, c##g, __VA_ARGS__, 1)
#define _SECOND_3(next, p, c, ...) _SECOND_2(next, p, c, __VA_ARGS__) next(p##z, c##b, __VA_ARGS__, 2)
#define _SECOND_4(next, p, c, ...) _SECOND_3(next, p, c, __VA_ARGS__) next(p##w, c##a, __VA_ARGS__, 3)
#define _THIRD_2(next, p, c, ...) next(p##x, c##r, __VA_ARGS__, 0) next(p##y, c##g, __VA_ARGS__, 1)
#define _THIRD_3(next, p, c, ...) _THIRD_2(next, p, c, __VA_ARGS__) next(p##z, c##b, __VA_ARGS__, 2)
#define _THIRD_4(next, p, c, ...) _THIRD_3(next, p, c, __VA_ARGS__) next(p##w, c##a, __VA_ARGS__, 3)
#define _FOURTH_2(next, p, c, ...) next(p##x, c##r, __VA_ARGS__, 0) next(p##y, c##g, __VA_ARGS__, 1)
#define _FOURTH_3(next, p, c, ...) _FOURTH_2(next, p, c, __VA_ARGS__) next(p##z, c##b, __VA_ARGS__, 2)
#define _FOURTH_4(next, p, c, ...) _FOURTH_3(next, p, c, __VA_ARGS__) next(p##w, c##a, __VA_ARGS__, 3)

#define _PASTE(place, lanes) place##lanes
#define _EACH(place, lanes) _PASTE(place, lanes)
#define _AFTER_ONE(p, c, ...) _EACH(_SECOND_, LANES)(_AFTER_TWO, p, c, __VA_ARGS__)
#define _AFTER_TWO(p, c, ...) _SWIZZLE(p, c, 2, __VA_ARGS__) _EACH(_THIRD_, LANES)(_AFTER_THREE, p, c, __VA_ARGS__)
#define _AFTER_THREE(p, c, ...) _SWIZZLE(p, c, 3, __VA_ARGS__) _EACH(_FOURTH_, LANES)(_AFTER_FOUR, p, c, __VA_ARGS__)
#define _AFTER_FOUR(p, c, ...) _SWIZZLE(p, c, 4, __VA_ARGS__)

#define _SWIZZLES \
    template <class T> struct Swizzles<T, LANES> { \
        _EACH(_FIRST_, LANES)(_AFTER_ONE) \
 \
      private: \
        template <int... Lane> metal::vec<T, sizeof...(Lane)> get() const { \
            return {((const T*)this)[Lane]...}; \
        } \
        template <int... Lane, class Vector> void put(Vector value) { \
            static_assert(distinct<Lane...>, "a store names one lane twice"); \
            int from = 0; \
            ((((T*)this)[Lane] = value[from++]), ...); \
        } \
    };

#define LANES 2
_SWIZZLES
#undef LANES
#define LANES 3
_SWIZZLES
#undef LANES
#define LANES 4
_SWIZZLES
#undef LANES

}  // namespace __emulator
