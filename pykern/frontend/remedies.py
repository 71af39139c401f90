"""What to write in place of other libraries' functions that a kernel cannot call."""

from __future__ import annotations

from typing import Any

_BY_NAMES = {
    "array asarray empty zeros ones full empty_like zeros_like ones_like full_like copy": (
        "Use pk.private_array or pk.local_array, or a tuple of the values."
    ),
    "arange linspace nditer ndenumerate ndindex flat ravel flatten": "Loop over a range for each axis.",
    "T transpose reshape view strides": "Index the axes in the order that you want, or pass such a view from the host.",
    "sorted sort argsort cumsum cumprod median": "Write a loop over a pk.private_array, or use pk.tile or pk.ops.",
    "itemsize nbytes": "Use a.dtype.itemsize.",
    "fill": "Write a[:] = value.",
    "std var": "Sum the squares, as in sum((x - mean) ** 2 for x in a).",
    "type": "Use value.dtype, which can be called and compared.",
    "gammaln": "Use math.lgamma.",
    "gamma erf erfc": "Use the function of that name in math.",
    "shape ndim size": "Use the attribute, as in a.shape.",
    "invert": "Use ~ on an integer, and not on a bool.",
    "reciprocal": "Write 1 / x.",
    "nan_to_num": "Use pk.where with pk.isnan or pk.isfinite.",
    "interp": "Find the interval with np.searchsorted, and blend its ends.",
    "grid": "Use pk.global_id(axis), or i, j = pk.global_id().",
    "gridsize": "Use pk.grid_size(axis).",
    "threadIdx": "Use pk.local_id(axis).",
    "blockIdx": "Use pk.group_id(axis).",
    "blockDim": "Use pk.group_size(axis).",
    "gridDim": "Use pk.group_count(axis).",
    "laneid": "Use pk.simd_lane().",
    "syncthreads": "Use pk.barrier().",
    "shared": "Use pk.local_array(shape, dtype).",
    "local": "Use pk.private_array(shape, dtype).",
    "const": "Read a global NumPy array, or pass pk.array(values, memory='constant').",
    "atomic": "Write a[i] += v, or use pk.atomic_add and its kin.",
    "shfl_sync shfl_up_sync shfl_down_sync shfl_xor_sync": "Use pk.simd_shuffle(value, lane), or pk.simd_sum.",
}
_REMEDIES = {name: remedy for names, remedy in _BY_NAMES.items() for name in names.split()}


def in_place_of(name: Any, otherwise: str) -> str:
    return _REMEDIES.get(name, otherwise)
