"""The exhaustive search for an op's parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pykern.ops.execution import Executable
from pykern.ops.plan import Choice, Plan, Value
from pykern.runtime import tuning
from pykern.runtime.driver import Device
from pykern.runtime.memory import Tensor, tensor


def search(
    name: str,
    planner: Callable[..., Plan],
    listed: list[Choice],
    device: Device,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Choice:
    inputs = [item for item in (*arguments, *keywords.values()) if isinstance(item, Value)]

    @functools.cache
    def scratch() -> list[Tensor]:
        # Not zeros, on which a GPU draws less power and runs faster, nor whatever denormals memory held.
        return [
            tensor(
                np.resize(np.arange(1, 254, dtype=np.float32) / 254, d.shape),
                d.precision,
                d.dtype,
                d.storage,
                device,
            )
            for d in (value.descriptor for value in inputs)
        ]

    def prepare(choice: Choice, static_shapes: bool = False) -> tuning.Trial:
        plan = planner(device.description, *arguments, **keywords | {"parameters": choice})
        launches, _ = Executable(plan, inputs, device).bind(scratch(), static_shapes)
        return tuning.Trial(device.sequence(launches))

    work = arguments, sorted(keywords.items())
    # With sizes left to run time, the layers of a network share their candidates' compilations. The
    # finalists are timed as they will be used.
    finalist = functools.partial(prepare, static_shapes=True)
    return tuning.fastest(device, name, (name, work, listed), listed, prepare, finalist)
