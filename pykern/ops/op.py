"""`@op`: one planner serves eager calls on tensors, graphs and tuning."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from pykern import locks
from pykern.errors import Error, LaunchError, hide_internals
from pykern.frontend.keys import by_identity, contents, key_of
from pykern.ops.execution import Executable
from pykern.ops.plan import Choice, Plan, Value
from pykern.runtime.borrowed import is_foreign
from pykern.runtime.driver import Device
from pykern.runtime.foreign import borrow_tensor
from pykern.runtime.memory import Tensor, host_array
from pykern.targets.description import DeviceDescription

Candidates = Callable[..., Iterable[Choice]]

# Eager calls keep this many plans, and this many bytes of weights, before the least recently used go.
_KEPT_PLANS = 1024
_KEPT_BYTES = 1 << 30


class Symbol(ABC):
    """A tensor that does not exist yet, such as a graph's value. An op that is given one does not run."""

    @abstractmethod
    def record(self, op: Op, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Takes over the call `op(*arguments, **keywords)`, and returns its result."""


class Op:
    """A planner `(device, *arguments) -> Plan`, made callable on tensors.

    Tensors may stand anywhere among the arguments, in lists and tuples too; the planner sees a `Value`
    for each. A call returns the plan's one output, or a tuple of several.
    """

    def __init__(self, planner: Callable[..., Plan], returns_tuple: bool = False) -> None:
        functools.update_wrapper(self, planner)
        self.name = planner.__name__
        self.planner = planner
        self.returns_tuple = returns_tuple
        self._candidates: Candidates | None = None
        signature = inspect.signature(planner)
        self.__signature__ = inspect.Signature(list(signature.parameters.values())[1:])

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            found = list(_operands((arguments, tuple(keywords.values()))))
            for operand in found:
                if isinstance(operand, Symbol):
                    return operand.record(self, arguments, keywords)
            if any(map(is_foreign, found)):
                found = []
                arguments = self._borrowed(arguments, found)
                keywords = {name: self._borrowed(item, found) for name, item in keywords.items()}
            device = self._device_of(found)
            arrays: list[_Contents] = []
            key = (self, device, key_of((arguments, keywords), functools.partial(_identify, arrays)))
            executable = _recent.get(key)
            if executable is None:
                executable = self._prepare(device, arguments, keywords)
                _recent.add(key, executable, sum(array.detach() for array in arrays) + executable.nbytes)
            outputs = executable.run(found)
            return outputs if self.returns_tuple or len(outputs) != 1 else outputs[0]
        except Error as error:
            hide_internals(error)
            raise

    def plan(self, device: DeviceDescription, /, *arguments: Any, **keywords: Any) -> Plan:
        """The plan for `Value`s in place of tensors. Its errors name the op."""
        self.bound(arguments, keywords)
        try:
            return self.planner(device, *arguments, **keywords)
        except LaunchError as error:
            if not error.message.startswith(f"{self.name}:"):
                error.message = f"{self.name}: {error.message}"
            raise

    def tunable(self, candidates: Candidates) -> Candidates:
        """Decorates a function with the planner's arguments that yields values for its `parameters=`."""
        self._candidates = candidates
        return candidates

    def choices(self, device: DeviceDescription, /, *arguments: Any, **keywords: Any) -> list[Choice]:
        """What `tune` times: the op's own choice, then its candidates, all with the user's forced fields."""
        given = keywords.pop("parameters", None) or {}
        forced = {name: np.asarray(value).tolist() for name, value in given.items()}
        candidates = self._candidates(device, *arguments, **keywords) if self._candidates else ()
        every = [forced, *(choice | forced for choice in candidates)]
        return list({repr(choice): choice for choice in every}.values())

    def tune(self, device: Device, /, *arguments: Any, **keywords: Any) -> Choice | None:
        """The fastest `parameters=` for these `Value`s, or None if the op has nothing to choose.

        The search runs on scratch memory, and its result is remembered on disk.
        """
        if self._candidates is None:
            return None
        from pykern.ops.search import search

        self.plan(device.description, *arguments, **keywords)  # bad arguments are reported as in any call
        listed = self.choices(device.description, *arguments, **keywords)
        return search(self.name, self.plan, listed, device, arguments, keywords)

    def bound(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self.__signature__.bind(*arguments, **keywords)
        except TypeError as error:
            # Python's own message would count the device, which the user never passed.
            names = ", ".join(self.__signature__.parameters)
            raise LaunchError(f"{self.name}: {error}", f"Its arguments are {names}.") from None

    def _prepare(self, device: Device, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Executable:
        inputs: list[Value] = []

        def stand_in(item: Any) -> Any:
            if isinstance(item, Tensor):
                inputs.append(Value(item.descriptor))
                return inputs[-1]
            return type(item)(map(stand_in, item)) if type(item) in (list, tuple) else item

        arguments = stand_in(arguments)
        keywords = {name: stand_in(item) for name, item in keywords.items()}
        tune = keywords.pop("tune", False)
        choice = self.tune(device, *arguments, **keywords) if tune else None
        if choice is not None:
            keywords["parameters"] = choice
        plan = self.plan(device.description, *arguments, **keywords)
        return Executable(plan, inputs, device, static_shapes=choice is not None)

    def _borrowed(self, item: Any, found: list[Any]) -> Any:
        """`item` with other libraries' arrays as dense tensors. All its tensors are added to `found`."""
        if type(item) in (list, tuple):
            return type(item)([self._borrowed(part, found) for part in item])
        item = borrow_tensor(item, f"an argument of {self.name}") if is_foreign(item) else item
        if isinstance(item, Tensor):
            found.append(item)
        return item

    def _device_of(self, tensors: list[Any]) -> Device:
        if not tensors:
            raise LaunchError(f"{self.name}: no argument is a pk.Tensor", "Make one with pk.tensor(array).")
        device = tensors[0].device
        for tensor in tensors:
            if tensor.device is not device:
                raise LaunchError(f"{self.name}: its tensors are on {device!r} and on {tensor.device!r}")
        return device

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> str:
        return self.name


def op(planner: Callable[..., Plan]) -> Op:
    return Op(planner)


def tuple_op(planner: Callable[..., Plan]) -> Op:
    """`@op` for a planner whose callers get a tuple even when it has one output."""
    return Op(planner, returns_tuple=True)


def _operands(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if type(item) in (list, tuple):
            yield from _operands(item)
        elif isinstance(item, Tensor | Symbol) or is_foreign(item):
            yield item


class _Contents:
    """A NumPy array as a key: equal to another only if every byte is, so a changed array never hits."""

    def __init__(self, array: np.ndarray) -> None:
        flat = array.reshape(-1)
        self.data: Any = np.ascontiguousarray(flat).view(np.uint8).data
        self.summary = (array.shape, array.dtype, flat[:: flat.size // 61 + 1].tobytes())

    def detach(self) -> int:
        """Takes a copy, which the array's owner cannot change, and returns its size."""
        self.data = bytearray(self.data)
        return len(self.data)

    def __hash__(self) -> int:
        return hash(self.summary)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Contents) or self.summary != other.summary:
            return False
        # A bytearray on the left compares by memcmp; a memoryview there would go byte by byte.
        return self.data == other.data if isinstance(self.data, bytearray) else other.data == self.data


def _identify(arrays: list[_Contents], item: Any) -> Hashable:
    """Equal for two objects only if a planner cannot tell them apart. `arrays` gains those that are met."""
    if isinstance(item, Tensor):
        return Tensor, item.launch_key
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        if hasattr(item, "mask"):
            host_array(item, "an op's argument")  # refuses it
        arrays.append(_Contents(item))
        return arrays[-1]
    if isinstance(item, list | tuple | dict):
        return type(item), key_of(contents(item), functools.partial(_identify, arrays))
    # Another kind of array, and what cannot be hashed, might have changed since the last call, so it never hits.
    return by_identity(item) if isinstance(item, Hashable) and not is_array_like(item) else object()


def is_array_like(item: Any) -> bool:
    return hasattr(type(item), "__array__") and not isinstance(item, np.generic)


class _Recent:
    """The plans of recent eager calls, with their weights on the device."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Hashable, Executable, int]] = OrderedDict()
        self._nbytes = 0
        self._lock = locks.renewed()

    def get(self, key: Hashable) -> Executable | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            # The stored key matches by identity, which spares a second look at the weights.
            self._entries.move_to_end(entry[0])
            return entry[1]

    def add(self, key: Hashable, executable: Executable, nbytes: int) -> None:
        with self._lock:
            if key in self._entries:
                return
            self._entries[key] = key, executable, nbytes
            self._nbytes += nbytes
            while len(self._entries) > _KEPT_PLANS or (self._nbytes > _KEPT_BYTES and len(self._entries) > 1):
                self._nbytes -= self._entries.popitem(last=False)[1][2]


_recent = _Recent()
