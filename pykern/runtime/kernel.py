"""`@pk.kernel`: a Python function that is compiled when it is launched."""

from __future__ import annotations

import ast
import functools
import math
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any, overload

import numpy as np

from pykern.compiler import compilation
from pykern.errors import CompileError, LaunchError
from pykern.frontend import source
from pykern.frontend.dependencies import Dependencies, constant_key
from pykern.ir import nodes
from pykern.ir.precision import Precision
from pykern.ir.signature import Signature
from pykern.ir.tensor import TensorDescriptor
from pykern.language.types import Const
from pykern.runtime import arguments, devices, foreign, generated
from pykern.runtime.arguments import Declared
from pykern.runtime.driver import Code, Device, Triple
from pykern.runtime.launch import Compiled, Launch, check_group
from pykern.runtime.listing import Listing
from pykern.runtime.memory import Array, Placeholder, Tensor
from pykern.targets.description import DeviceDescription

Group = int | Sequence[int] | None

# How many compiled variants, and how many prepared launches, one kernel keeps in memory.
_KEPT = 256
# Launches with equal keys differ in how their arguments share memory, or in the globals that they saw.
_KEPT_PER_KEY = 4
_OPTIONS = ("group", "precision", "device")


class Kernel:
    """Launch it with `kernel[grid](*arguments, group=None, precision=None, device=None)`."""

    __name__: str
    # Python would otherwise iterate by indexing, without end.
    __iter__ = None

    def __init__(self, function: FunctionType, group: Group = None, simd: int = 32) -> None:
        if not isinstance(function, FunctionType):
            raise CompileError(f"@pk.kernel takes a Python function, not {type(function).__name__}")
        if simd not in (8, 16, 32):
            raise CompileError(f"simd is 8, 16 or 32, not {simd!r}")
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        source.remember_source(function)
        self.function, self.simd = function, int(simd)
        self.group = None if group is None else arguments.triple(group, "group", 1)
        self._compiled: dict[Hashable, Compiled] = {}
        self._prepared: dict[Hashable, tuple[Callable[..., bool], ...]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    @property
    def roots(self) -> list[Any]:
        """What, with the constant arguments, decides everything that `trace` reads."""
        return [self.function]

    def trace(
        self, signature: Signature, constants: Sequence[Any], dependencies: Dependencies
    ) -> nodes.Kernel:
        """The IR before any pass."""
        from pykern.frontend.trace import trace

        return trace(self.function, signature, constants, dependencies)

    @functools.cached_property
    def parameters(self) -> list[Declared]:
        return arguments.declared_parameters(self.function)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Numba asks for this, which lets @njit code launch the kernel."""
        from pykern.runtime.drivers.cpu.numba_launch import KernelType

        return KernelType(self)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        # A bound method is the cheapest way to attach the grid.
        return MethodType(self._binder, () if grid is None else grid)

    def __call__(self, *values: Any, **keywords: Any) -> None:
        raise LaunchError(
            f"{self.__name__!r} is a kernel, and needs a grid", f"Write {self.__name__}[grid](...)."
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return _Method(self, instance) if self._binds(instance) else self

    def _binds(self, instance: Any) -> bool:
        return instance is not None and self.function.__code__.co_varnames[:1] == ("self",)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from pykern.runtime.pickling import reduced

        return reduced(self)

    def __deepcopy__(self, memo: Any) -> Kernel:
        return self

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}>"

    def bind(
        self,
        grid: Any,
        /,
        *values: Any,
        group: Group = None,
        precision: Precision | str | None = None,
        device: Device | str | None = None,
        static_shapes: bool = False,
        **keywords: Any,
    ) -> Callable[[], None]:
        """Compiles now, and gives a function that repeats this one launch at the driver's own cost.

        It keeps the globals' present values. `static_shapes` compiles the arguments' shapes in.
        """
        matched = self.match(values, keywords)
        launch = self._launch(grid, matched, group, precision, device, static_shapes)
        return foreign.guarded(self.parameters, matched, launch.bound())

    def source(
        self,
        language: str,
        /,
        *values: Any,
        group: Group = None,
        precision: Precision | str | None = None,
        device: Device | DeviceDescription | str | None = None,
        **keywords: Any,
    ) -> Listing:
        """The kernel as "opencl", "msl", "cuda", "llvm" or "ir" text, for these arguments.

        No device need be present: a `TensorDescriptor` may stand for a tensor, and `device` may be a
        GPU's name such as "Adreno 640".
        """
        if not isinstance(language, str):
            raise LaunchError(
                "source takes a language first", f"Write {self.__name__}.source('opencl', ...)."
            )
        return Listing(
            self.code(language, self.match(values, keywords), group, precision, device).text, language
        )

    def code(self, language: str, values: Sequence[Any], group: Group, precision: Any, device: Any) -> Code:
        values = foreign.adopt(self.parameters, values, None)[0]
        description = devices.describe_for(
            language, device, [getattr(value, "device", None) for value in values]
        )
        signature = self._signature(values, (1, 1, 1), group, precision, description.api == "cpu", False)
        if signature.group:
            check_group(signature.group, description, description.max_group_size)
        return compilation.compile_kernel(self, signature, self._constants(values), language, description)[0]

    def match(self, values: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """A value for each parameter, in order."""
        positional = [parameter.name for parameter in self.parameters if not parameter.keyword_only]
        if len(values) > len(positional):
            raise LaunchError(
                f"{self.__name__} takes {len(positional)} arguments, not {len(values)}",
                f"They are {', '.join(positional)}.",
            )
        given = dict(zip(positional, values))
        for parameter in self.parameters:
            if parameter.name in (*_OPTIONS, "static_shapes") and parameter.name not in given:
                raise LaunchError(
                    f"{self.__name__} has a parameter {parameter.name!r}, and so has the launch itself",
                    "Pass the kernel's by position, or rename it.",
                )
        for name in keywords:
            if name in given or all(parameter.name != name for parameter in self.parameters):
                problem = f"got two values for {name!r}" if name in given else f"has no parameter {name!r}"
                raise LaunchError(f"{self.__name__} {problem}", f"A launch also takes {', '.join(_OPTIONS)}.")
        return [(given | keywords).get(parameter.name, parameter.default) for parameter in self.parameters]

    @functools.cached_property
    def _binder(self) -> Callable[..., None]:
        """The function behind `kernel[grid]`, which finds a prepared launch by one dictionary lookup."""
        keys = []
        for at, parameter in enumerate(self.parameters):
            if parameter.kind is Const:
                keys.append(f"constant_key(a{at})")
                continue
            is_plain = f"kind is float or kind is int and {-(1 << 31)} <= a{at} < {1 << 31}"
            keys.append(
                f"a{at}._key if (kind := type(a{at})) is Tensor or kind is Array "
                f"else kind if {is_plain} else key_makers[kind](a{at})"
            )
        values = "".join(f"a{at}, " for at in range(len(keys)))
        count = -1 if any(parameter.keyword_only for parameter in self.parameters) else len(keys)
        lines = [
            f"({values}) = match(values, keywords) if keywords or len(values) != {count} else values",
            f"try: key = (grid, group, precision, device, {', '.join(keys)})",
            # Some of PyTorch's tensors have no shape, and borrowing them says so clearly.
            "except RuntimeError:",
            f"    adopt(({values}), device)",
            "    raise",
            "try: candidates = prepared[key]",
            "except (KeyError, TypeError): candidates = ()",
            "for replay in candidates:",
            f"    if replay({values}): return",
            f"first_launch(key, ({values}))",
        ]
        scope = {
            "Tensor": Tensor,
            "Array": Array,
            "constant_key": constant_key,
            "key_makers": foreign.KEY_MAKERS,
            "adopt": functools.partial(foreign.adopt, self.parameters),
        }
        scope |= {"match": self.match, "prepared": self._prepared, "first_launch": self._first_launch}
        parameters = ["grid", "/", "*values", *(f"{option}=None" for option in _OPTIONS), "**keywords"]
        return generated.function(parameters, lines, scope)

    def _first_launch(self, key: tuple[Any, ...], values: tuple[Any, ...]) -> None:
        grid, group, precision, device = key[:4]
        for value in values:
            if isinstance(value, Placeholder):
                return value.record_launch(self, grid, values, group, precision)

        def prepare(values: Sequence[Any], device: Any) -> Callable[..., bool]:
            launch = self._launch(grid, values, group, precision, device, False)
            chosen = launch.device
            follows_default = device is None and not any(
                isinstance(value, Tensor | Array) for value in values
            )
            return launch.replayer((lambda: devices.device() is chosen) if follows_default else None)

        replay = foreign.replayer(self.parameters, values, device, prepare)
        if not isinstance(grid, list) and not isinstance(group, list):
            _remember(self._prepared, key, (replay, *self._prepared.get(key, ()))[:_KEPT_PER_KEY])
        replay(*values, False)

    def _launch(
        self, grid: Any, values: Sequence[Any], group: Group, precision: Any, device: Any, static_shapes: bool
    ) -> Launch:
        names, sizes = [parameter.name for parameter in self.parameters], arguments.triple(grid, "grid", 0)
        values, device = foreign.adopt(self.parameters, values, device)
        place = self._device(values, device)
        signature = self._signature(values, sizes, group, precision, place.shares_host_memory, static_shapes)
        if signature.group:
            check_group(signature.group, place.description, place.description.max_group_size)
        return Launch(self._compile(signature, self._constants(values), place), place, names, values, sizes)

    def _device(self, values: Sequence[Any], asked: Any) -> Device:
        chosen, reason = (None, "") if asked is None else (devices.device(asked), "the launch asks for")
        for parameter, value in zip(self.parameters, values):
            if isinstance(value, TensorDescriptor) and parameter.kind is not Const:
                raise LaunchError(f"{parameter.name!r} is only a descriptor", "Allocate it with pk.empty.")
            if isinstance(value, Tensor | Array) and value.device is not chosen:
                if chosen:
                    raise LaunchError(
                        f"{parameter.name!r} is on {value.device.name!r}, and {reason} {chosen.name!r}",
                        "Make every tensor and array with the same device=.",
                    )
                chosen, reason = value.device, f"{parameter.name!r} is on"
        return chosen or devices.device()

    def _signature(
        self,
        values: Sequence[Any],
        grid: Triple,
        group: Group,
        precision: Any,
        in_place: bool,
        static_shapes: bool,
    ) -> Signature:
        shape = self.group if group is None else arguments.triple(group, "group", 1)
        if self.group and shape != self.group:
            raise LaunchError(
                f"{self.__name__} fixes its group at {self.group}, and the launch asks for {shape}"
            )
        return arguments.signature_of(
            self.parameters,
            values,
            grid=grid,
            group=shape,
            simd=self.simd,
            precision=precision,
            in_place=in_place,
            static_shapes=static_shapes,
        )

    def _constants(self, values: Sequence[Any]) -> list[Any]:
        return [value for parameter, value in zip(self.parameters, values) if parameter.kind is Const]

    def _compile(self, signature: Signature, constants: list[Any], device: Device) -> Compiled:
        key = device, signature
        # Threads that want one variant wait for each other. A forked child must not wait for its parent's.
        with self._locks.setdefault((os.getpid(), key), threading.Lock()):
            try:
                compiled = self._compiled.get(key)
                if compiled is None or not compiled.is_current():
                    compile = compilation.compile_kernel if device.runs_ir else compilation.compile_cached
                    code, dependencies = compile(
                        self, signature, constants, device.language, device.build_description
                    )
                    compiled = Compiled(signature, code.interface, device.build(code), dependencies.guard())
                    _remember(self._compiled, key, compiled)
                return compiled
            finally:
                self._locks.pop((os.getpid(), key), None)


def _remember(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    for oldest in list(table)[: max(0, len(table) + 1 - _KEPT)]:
        table.pop(oldest, None)
    table[key] = value


class _Method:
    """A kernel that was defined in a class, with its `self`: a constant whose attributes are tracked."""

    def __init__(self, kernel: Kernel, instance: Any) -> None:
        self._kernel, self._instance = kernel, instance

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._kernel[grid], self._instance)

    def __call__(self, *values: Any, **keywords: Any) -> None:
        self._kernel()

    def bind(self, grid: Any, /, *values: Any, **keywords: Any) -> Callable[[], None]:
        return self._kernel.bind(grid, self._instance, *values, **keywords)

    def source(self, language: str, /, *values: Any, **keywords: Any) -> Listing:
        return self._kernel.source(language, self._instance, *values, **keywords)


@overload
def kernel(function: Callable[..., None], /, *, group: Group = None, simd: int = 32) -> Kernel: ...
@overload
def kernel(*, group: Group = None, simd: int = 32) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(function: Any = None, /, *, group: Group = None, simd: int = 32) -> Any:
    """Makes a function a kernel. `group` fixes its work group; `simd` is the width of its SIMD operations."""
    return (
        functools.partial(Kernel, group=group, simd=simd)
        if function is None
        else Kernel(function, group, simd)
    )


def from_source(text: str, name: str | None = None) -> Kernel:
    """The kernel that Python source defines, for where there is no file. `text` is run as a module.

    It starts with `pk`, `np` and `math` imported. The kernel is the function called `name`, else the
    last one marked with `@pk.kernel`, else the last one defined.
    """
    import pykern

    if not isinstance(text, str):
        raise CompileError(f"pk.from_source takes a string, not {type(text).__name__}", "Decode bytes first.")
    namespace: dict[str, Any] = {"__name__": "pykern_source", "pk": pykern, "np": np, "math": math}
    defined = [
        node.name for node in source.execute(text, namespace).body if isinstance(node, ast.FunctionDef)
    ]
    candidates = [item for item in defined if isinstance(namespace.get(item), Kernel)] or defined
    found = namespace.get(name or (candidates[-1] if candidates else ""))
    if not isinstance(found, Kernel | FunctionType):
        raise CompileError(f"this text defines no function{f' called {name!r}' if name else ''}")
    return found if isinstance(found, Kernel) else Kernel(found)
