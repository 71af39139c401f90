"""Makes the drivers' compilers cheap enough for long runs. pykern's own passes and text stay as they are."""

import contextlib
import copy
from functools import cache
from types import SimpleNamespace
from unittest import mock

from pykern.codegen.joining import can_join, joined
from pykern.compiler import compilation
from pykern.errors import CompileError


class Postponed(BaseException):
    """The launch needs code that the next `finish` builds."""


class Together:
    """Starting a compiler costs more than a small kernel does, so this gathers what `owner.name` is asked to build.

    `join` takes the arguments of those calls, and gives a result for each, or None where it must be built alone.
    """

    def __init__(self, owner, name, join):
        self._alone, self._join, self._waiting, self._built = getattr(owner, name), join, {}, {}
        self.patch = mock.patch.object(owner, name, lambda *arguments: self._build(*arguments))

    def _build(self, *arguments):
        key = repr(arguments)
        if key not in self._built:
            self._waiting[key] = arguments
            raise Postponed
        return self._built[key] or self._alone(*arguments)

    def finish(self):
        self._built |= zip(self._waiting, self._join(list(self._waiting.values()), self._alone), strict=True)
        self._waiting.clear()


def _join_opencl(calls, _):
    import pyopencl as cl

    from pykern.runtime.drivers.opencl.building import Built, Module

    built = {}
    for builder in {builder for builder, *_ in calls}:
        sources = list(
            dict.fromkeys(source for own, source, _ in calls if own is builder and can_join(source))
        )
        with contextlib.suppress(cl.Error):
            if sources:
                text, entry_points = joined(sources)
                module = Module(builder._compile(text))
                built |= {
                    (builder, source): Built(module, name) for source, name in zip(sources, entry_points)
                }
    return [built.get(call[:2]) for call in calls]


def _join_msl(calls, alone):
    parts = []
    for number, (text, entry) in enumerate(calls):
        names = ("case_kernel", "emulator_entry", *["emulator_layout"] * bool(number))
        parts += [f"#define {name} {name}{number}" for name in names]
        parts += [
            f"namespace kernel{number} {{",
            text,
            entry.launcher,
            "}",
            *(f"#undef {name}" for name in names),
        ]
    passes_pointers = any(entry.passes_constant_pointers for _, entry in calls)
    try:
        library = alone(
            "\n".join(parts), calls[0][1]._replace(launcher="", passes_constant_pointers=passes_pointers)
        )
    except CompileError:
        return [None] * len(calls)
    libraries = [copy.copy(library) for _ in calls]
    for number, own in enumerate(libraries):
        own.emulator_entry = library[f"emulator_entry{number}"]
    return libraries


def together(device):
    """None for a device whose builds have no great fixed cost."""
    if device.language == "opencl":
        from pykern.runtime.drivers.opencl.building import Builder

        return Together(Builder, "build", _join_opencl)
    if device.name == "metal-emu":
        from pykern.testing.metal_emu import toolchain

        return Together(toolchain, "compile_kernel", _join_msl)
    return None


@cache
def _plain_machine(processor):
    import llvmlite.binding as llvm

    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, 0, "pic", "small", jit=True)


def _parsed(text, processor):
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = processor.triple, str(_plain_machine(processor).target_data)
    module.verify()
    return module


@cache
def _plain_prelude():
    from pykern.testing.metal_emu import toolchain

    return cache(toolchain._prelude.__wrapped__)


def unoptimised(device):
    """LLVM's passes are nine tenths of a build for "cpu", and two thirds of one for "metal-emu"."""
    # Such code must not be taken for the usual.
    uncached = SimpleNamespace(key=lambda *_: None, remember=lambda _, produce: produce())
    if device.name == "cpu":
        from pykern.runtime.drivers.cpu import machine

        machine._linker()
        return mock.patch.multiple(machine, optimise=_parsed, target_machine=_plain_machine, disk=uncached)
    if device.name == "metal-emu":
        from pykern.testing.metal_emu import toolchain

        options = [*toolchain._MSL, "-O0"]
        return mock.patch.multiple(toolchain, _MSL=options, _prelude=_plain_prelude(), disk=uncached)
    return contextlib.nullcontext()


def compiling_once():
    """A launch that is refused compiles its kernel again to find the line, as the disk cache has only text."""
    compile_kernel, known = compilation.compile_kernel, {}

    def remembered(variant, *target):
        key = variant.definition, variant.signature, variant.doubts, *target
        if key not in known:
            known[key] = compile_kernel(variant, *target)
        return known[key]

    return mock.patch.multiple(compilation, compile_kernel=remembered, _compile_through_disk=remembered)
