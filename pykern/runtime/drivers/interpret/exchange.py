"""The operations in which items meet: atomics and collectives."""

from __future__ import annotations

from typing import Any

import numpy as np

_COMBINE: dict[str, Any] = {
    "add": np.add,
    "sum": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def atomic(name: str, memory: np.ndarray, places: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    """Applies an atomic for each of `places`, one after another, and returns what each found there."""
    if name == "cas":
        return _compare_and_swap(memory, places, *operands)
    (values,) = operands
    old = np.empty_like(values, memory.dtype)
    order = np.argsort(places, kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    lengths = np.diff(starts, append=len(places))
    # Step along whichever is shorter: the list of places, or the longest queue for one place.
    # Sums with wider values are rounded after each, which `accumulate` cannot do.
    if len(starts) <= lengths.max() and values.itemsize <= memory.itemsize:
        for queue in np.split(order, starts[1:]):
            place = places[queue[0]]
            states = np.concatenate((memory[place, None], values[queue]))
            if name != "exchange":
                states = _COMBINE[name].accumulate(states, dtype=states.dtype)
            old[queue], memory[place] = states[:-1], states[-1]
        return old
    for turn in range(lengths.max()):
        front = order[starts[lengths > turn] + turn]
        old[front] = found = memory[places[front]]
        memory[places[front]] = values[front] if name == "exchange" else _COMBINE[name](found, values[front])
    return old


def _compare_and_swap(
    memory: np.ndarray, places: np.ndarray, expected: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Any order is right. Letting those that would fail go first settles a contended place in two rounds."""
    old = np.empty_like(values)
    waiting, bits = np.arange(len(places)), f"u{values.itemsize}"
    while len(waiting):
        old[waiting] = memory[places[waiting]]
        waiting = waiting[old[waiting].view(bits) == expected[waiting].view(bits)]
        swapped = old[waiting].view(bits) != values[waiting].view(bits)
        waiting = waiting[swapped]
        _, winners = np.unique(places[waiting], return_index=True)
        memory[places[waiting[winners]]] = values[waiting[winners]]
        waiting = np.delete(waiting, winners)
    return old


def reduce(name: str, values: np.ndarray, width: int) -> np.ndarray:
    """The sum, maximum or minimum of each run of `width` rows, by pairs and in the values' own type."""
    runs = values.reshape(-1, width, values.shape[1]).copy()
    length = width
    while length > 1:
        half = (length + 1) // 2
        runs[:, : length - half] = _COMBINE[name](runs[:, : length - half], runs[:, half:length])
        length = half
    return runs[:, 0].repeat(width, axis=0)


def shuffle(values: np.ndarray, lanes: np.ndarray, width: int) -> np.ndarray:
    starts = np.arange(len(values)) // width * width
    return values[starts + lanes[:, 0].astype(np.int64) % width]
