"""Choosing among candidates by timing them, and `pk.autotune`, which does so for a kernel."""

from __future__ import annotations

import functools
import itertools
import math
import re
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pykern import locks
from pykern.compiler import cache
from pykern.compiler.arguments import is_same_memory
from pykern.errors import CompileError, LaunchError, entry_point
from pykern.frontend.dependencies import Dependencies
from pykern.frontend.keys import key_of
from pykern.language.types import Const
from pykern.runtime import foreign, launcher, memory, storage
from pykern.runtime.driver import Device
from pykern.runtime.kernel import Kernel
from pykern.runtime.memory import Array, Tensor

Candidate = TypeVar("Candidate")

# A measurement repeats its work for about this long, so that the wait at its end hardly counts.
_SECONDS = 5e-4
_MEASUREMENTS = 3
_FINAL_ROUNDS = 3
# A candidate must beat the first by more than the noise.
_MARGIN = 0.97


class Trial(NamedTuple):
    run: Callable[[], None]
    # For work that changes its own input: puts it back before each run.
    reset: Callable[[], None] | None = None


def fastest(
    device: Device,
    label: str,
    key: object,
    candidates: Sequence[Candidate],
    prepare: Callable[[Candidate], Trial],
    prepare_finalist: Callable[[Candidate], Trial] | None = None,
) -> Candidate:
    """The candidate whose trial is quickest, or the first unless another clearly beats it.

    Those that cannot be built or launched are passed over. The answer is kept on disk under the device and
    `key`, which must identify the work and the candidates. Tensors and arrays in it count by their shapes.
    """

    def search() -> bytes:
        first, *challengers = finalists = _heats(device, label, candidates, prepare)
        if not challengers:
            return str(first).encode()
        # Clocks and load drift, so the finalists take turns.
        trials = [(prepare_finalist or prepare)(candidates[index]) for index in finalists]
        rounds = [[measure(device, trial) for trial in trials] for _ in range(_FINAL_ROUNDS)]
        medians = dict(zip(finalists, map(statistics.median, zip(*rounds))))
        medians[first] *= _MARGIN
        return str(min(finalists, key=medians.__getitem__)).encode()

    card = device.description.name, device.description.api, device.description.compute_units
    name = cache.key("tuning", cache.compiler_version(), card, key_of(key, _outline))
    return candidates[int(cache.remember(name, search))]


def _heats(
    device: Device, label: str, candidates: Sequence[Candidate], prepare: Callable[[Candidate], Trial]
) -> list[int]:
    """The index of the first candidate that runs, then those of the two that beat it by most."""
    from pykern.runtime.progress import shown

    seconds: dict[int, float] = {}
    errors = []
    for index, candidate in enumerate(shown(candidates, f"Tuning {label}", len(candidates))):
        try:
            seconds[index] = measure(device, prepare(candidate), 2 * min(seconds.values(), default=math.inf))
        except (CompileError, LaunchError) as error:
            errors.append(error)
    if not seconds:
        errors[0].add_note(
            f"None of the {len(candidates)} candidates for {label} runs; this is the first one's error."
        )
        raise errors[0]
    first = min(seconds)
    quickest = sorted(seconds, key=seconds.__getitem__)[:2]
    return [first, *(index for index in quickest if seconds[index] < _MARGIN * seconds[first])]


def measure(device: Device, trial: Trial, give_up: float = math.inf) -> float:
    """The least seconds that one run takes. A trial slower than `give_up` is not measured with care."""

    def timed(repeats: int) -> float:
        if trial.reset:
            trial.reset()
        return device.time(device.sequence([trial.run] * repeats)) / repeats

    timed(1)  # the first run may load code, and fills the caches
    seconds = timed(1)
    repeats = 1 if trial.reset else max(1, min(50, int(_SECONDS / max(seconds, 1e-9))))
    for _ in range(_MEASUREMENTS):
        seconds = min(seconds, timed(repeats))
        if seconds > give_up:
            break
    return seconds


class TunedKernel:
    """Launch it as a kernel, leaving out what is tuned. The grid may be a function of the choice, a dict."""

    __iter__ = None

    def __init__(self, kernel: Kernel, options: dict[str, list[Any]]) -> None:
        if not isinstance(kernel, Kernel):
            raise CompileError("@pk.autotune takes a kernel", "Put it above @pk.kernel.")
        constants = [parameter.name for parameter in kernel.parameters if parameter.kind is Const]
        if unknown := [name for name in options if name != "group" and name not in constants]:
            raise CompileError(
                f"{kernel.__name__} has no pk.Const parameter {unknown[0]!r} to tune",
                f"It can tune {', '.join(['group', *constants])}.",
            )
        functools.update_wrapper(self, getattr(kernel, "function", kernel), updated=())  # type: ignore[arg-type]
        self.kernel, self._options = kernel, options
        self._chosen: dict[Hashable, dict[str, Any]] = {}
        self._lock = locks.renewed()

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    @entry_point
    def _launch(self, grid: Any, /, *values: Any, **keywords: Any) -> None:
        choice = self.choice(grid, *values, **keywords)
        sizes = _grid_for(grid, self._stated(values, keywords) | choice)
        self.kernel[sizes](*values, **keywords | choice)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return _TunedMethod(self, instance) if self.kernel.binds(instance) else self

    def __call__(self, *values: Any, **keywords: Any) -> None:
        self.kernel()

    def __reduce__(self) -> tuple[Any, ...]:
        return TunedKernel, (self.kernel, self._options)

    @entry_point
    def choice(self, grid: Any, /, *values: Any, **keywords: Any) -> dict[str, Any]:
        """What this launch would use, found by timing if it is not yet known. The arguments stay as they are."""
        stated = self._stated(values, keywords)
        free = {name: options for name, options in self._options.items() if name not in stated}
        first = {name: options[0] for name, options in free.items()}
        if any(isinstance(value, memory.Placeholder) for value in (*values, *keywords.values())):
            return first  # a graph has neither a device nor data to time on
        launch = {name: keywords.pop(name, None) for name in ("group", "precision", "device")}

        def grid_of(choice: dict[str, Any]) -> Any:
            return _grid_for(grid, stated | choice)

        matched, asked = foreign.adopt(
            self.kernel.parameters, self.kernel.definition.match(values, keywords), launch["device"]
        )
        device = launch["device"] = launcher.device_for(self.kernel.definition, matched, asked)
        key = (
            # Equal arguments may come with another grid, which the last choice need not even fit.
            key_of((grid_of(first), launch)),
            frozenset(stated),
            *(
                key_of(value) if parameter.kind is Const else memory.argument_key(value)
                for parameter, value in zip(self.kernel.parameters, matched)
            ),
        )
        with self._lock:
            if key not in self._chosen:
                choices = [dict(zip(free, picked)) for picked in itertools.product(*free.values())]
                self._chosen[key] = self._search(grid_of, matched, launch, device, choices)
            return dict(self._chosen[key])

    def _stated(self, values: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """The tunable values that a launch gives itself."""
        given = {parameter.name: value for parameter, value in zip(self.kernel.parameters, values)} | keywords
        if given.get("group") is None:
            given.pop("group", None)
        return {name: given[name] for name in self._options if name in given}

    def _search(
        self,
        grid_of: Callable[[dict[str, Any]], Any],
        values: list[Any],
        launch: dict[str, Any],
        device: Device,
        choices: list[dict[str, Any]],
    ) -> dict[str, Any]:
        kernel, names = self.kernel, [parameter.name for parameter in self.kernel.parameters]

        @functools.cache
        def scratch() -> list[Any]:
            copies: list[Any] = []
            for value in values:
                same = [copy for other, copy in zip(values, copies) if is_same_memory(value, other)]
                copies.append(same[0] if same else _copy(value, device))
            return copies

        def prepare(choice: dict[str, Any]) -> Trial:
            filled = [choice.get(name, copy) for name, copy in zip(names, scratch())]
            group = choice.get("group", launch["group"])
            ready = launcher.prepare(
                kernel.definition, grid_of(choice), filled, group, launch["precision"], device
            )

            def reset() -> None:
                for at in ready.usage.written:
                    _restore(filled[at], values[at])

            # Each run starts from the user's data: a counter left high by the last could index out of bounds.
            return Trial(ready.bound(), reset)

        shapes = [
            type(value) if parameter.kind is not Const and np.isscalar(value) else value
            for parameter, value in zip(kernel.parameters, values)
        ]
        grids = [grid_of(choice) for choice in choices]
        key = (
            Dependencies(kernel.definition.roots).root_key,
            shapes,
            grids,
            launch["group"],
            launch["precision"],
            choices,
        )
        return fastest(device, kernel.__name__, key, choices, prepare)


class _TunedMethod:
    """A tuned kernel that was defined in a class, with its `self`. The caller may pass that too."""

    def __init__(self, tuned: TunedKernel, instance: Any) -> None:
        self._tuned, self._instance, self.kernel = tuned, instance, tuned.kernel

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._with_self, self._tuned[grid])

    def __call__(self, *values: Any, **keywords: Any) -> None:
        self.kernel()

    @entry_point
    def choice(self, grid: Any, /, *values: Any, **keywords: Any) -> dict[str, Any]:
        return self._with_self(functools.partial(self._tuned.choice, grid), *values, **keywords)

    @entry_point
    def _with_self(self, function: Callable[..., Any], /, *values: Any, **keywords: Any) -> Any:
        is_given = "self" in keywords or (values and values[0] is self._instance)
        return function(*values, **keywords) if is_given else function(self._instance, *values, **keywords)


def autotune(*unnamed: Any, **options: Iterable[Any]) -> Callable[[Kernel], TunedKernel]:
    """Makes a kernel try each combination of these values, for `group` and for its `pk.Const` parameters.

    The first launch on a device with new shapes times them all on copies of the arguments. The fastest is
    remembered on disk.
    """
    if unnamed:
        raise CompileError("@pk.autotune takes named lists of values", "Write @pk.autotune(group=[64, 128]).")
    listed = {}
    for name, values in options.items():
        listed[name] = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        if not listed[name]:
            raise CompileError(f"@pk.autotune needs a list of values to try for {name!r}, not {values!r}")
    return functools.partial(TunedKernel, options=listed)


def _grid_for(grid: Any, choice: dict[str, Any]) -> Any:
    return grid(dict(choice)) if callable(grid) else grid


def _outline(value: Any) -> Hashable:
    """An object as far as it bears on speed, in words that are the same in every process."""
    if isinstance(value, Array | np.ndarray):
        return value.shape, value.dtype
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(getattr(value, "descriptor", value)))


def _copy(value: Any, device: Device) -> Any:
    if isinstance(value, Tensor):
        copy = memory.empty_like(value)
        _restore(copy, value)
        return copy
    if isinstance(value, Array | np.ndarray):
        return memory.array(value, device, getattr(value, "space", "global"))
    return value


def _restore(copy: Tensor | Array, original: Any) -> None:
    data = memory.host_array(original, "an argument")
    if isinstance(copy, Tensor):
        storage.upload(copy.descriptor, copy.device, copy.memory, data)
    elif data.size:
        copy.device.upload(copy.memory, np.ascontiguousarray(data))
