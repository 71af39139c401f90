"""Kernels that several of these tests launch."""

import pykern as pk


@pk.kernel
def scale(src, dst, factor=2.0):
    x, y = pk.global_id(0), pk.global_id(1)
    dst[y, x] = src[y, x] * factor


@pk.kernel
def scale_by_four(src, dst):
    x, y = 4 * pk.global_id(0), pk.global_id(1)
    dst[y, x : x + 4] = src[y, x : x + 4] * 2


@pk.kernel
def add_position(src: pk.Tensor, dst: pk.Tensor):
    """Adds 100 y + 10 x + the channel."""
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(src.Read(x, y, s) + pk.float4(0, 1, 2, 3) + 4 * s + 10 * x + 100 * y, x, y, s)


class Foreign:
    """Another library's array: it offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
