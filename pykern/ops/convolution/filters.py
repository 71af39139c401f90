"""Checking the weights, the bias and the forced parameters that a user gives a convolution."""

from __future__ import annotations

import dataclasses
import operator
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops import operands
from pykern.ops.plan import Weights


def checked_weights(weights: Any, src: TensorDescriptor, groups: int = 1) -> np.ndarray:
    """`weights` as an OHWI array whose I suits `src`."""
    array = operands.array(weights, "weights")
    if array.ndim != 4 or array.size == 0:
        raise LaunchError(
            f"weights are OHWI and not empty; got {array.shape} for an input of shape {src.shape}"
        )
    if array.shape[3] * groups != src.channels or array.shape[0] % groups:
        raise LaunchError(
            f"OHWI weights of shape {array.shape} do not suit an input of shape {src.shape}"
            + f" in {groups} groups" * (groups > 1),
            "I times the number of groups is the input's channel count, and the groups share O equally."
            if groups > 1
            else "The last axis of the weights has one entry for each input channel.",
        )
    return array


def checked_bias(bias: Any, channels: int, weights: np.ndarray) -> np.ndarray:
    array = np.zeros(channels, np.float32) if bias is None else operands.array(bias, "bias")
    if array.shape != (channels,):
        raise LaunchError(
            f"weights of shape {weights.shape} need a bias of shape {(channels,)}, not {array.shape}"
        )
    return array


def padded(array: np.ndarray, *multiples: int) -> np.ndarray:
    """`array` with zeros appended until the length of each axis is a multiple of its entry in `multiples`."""
    widths = [(0, -length % multiple) for length, multiple in zip(array.shape, multiples, strict=True)]
    return np.pad(array, widths) if any(after for _, after in widths) else array


def at_full_width(array: np.ndarray, dst: TensorDescriptor) -> Weights:
    """Small weights, flat and as wide as the sums.

    Folded batch normalisation makes biases and depthwise taps that nearly cancel, and half spoils those.
    """
    assert dst.precision is not None
    return Weights(np.array(array, dst.precision.accum.dtype, order="C").reshape(-1))


def forced_fields(parameters: Any, *records: type) -> list[dict[str, Any]]:
    """Shares out a user's `parameters=` among the dataclasses that have those fields, checking each type."""
    if parameters is None:
        parameters = {}
    if not isinstance(parameters, Mapping):
        raise LaunchError(f"parameters is a dict, not {parameters!r}")
    known = [name for record in records for name in _hints(record)]
    if unknown := [name for name in parameters if name not in known]:
        raise LaunchError(f"{unknown[0]!r} is not one of its parameters", f"They are {', '.join(known)}.")
    return [
        {
            name: _field(name, hint, parameters[name])
            for name, hint in _hints(record).items()
            if name in parameters
        }
        for record in records
    ]


def as_choice(*records: Any) -> dict[str, Any]:
    """The `parameters=` that forces every field of `records`, as JSON would give it back."""
    fields = {name: value for record in records for name, value in dataclasses.asdict(record).items()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}


_hints = cache(typing.get_type_hints)


def _field(name: str, hint: Any, value: Any) -> Any:
    options = typing.get_args(hint)
    if typing.get_origin(hint) is typing.Literal:
        return operands.option(f"the parameter {name}", value, options)
    try:
        if hint is int:
            return operator.index(value)
        return tuple(operator.index(part) for part, _ in zip(value, options, strict=True))
    except (TypeError, ValueError):
        wanted = f"{len(options)} integers" if options else "an integer"
        raise LaunchError(f"the parameter {name} is {wanted}, not {value!r}") from None
