"""Turns MSL into a shared library, with the clang and the linker in the ziglang wheel."""

from __future__ import annotations

import ctypes
import importlib.util
import platform
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from pykern.compiler import cache as disk
from pykern.errors import CompileError, LaunchError
from pykern.testing.metal_emu.source import Entry

# For each emulated thread. A function may take three quarters of it.
STACK_BYTES = 256 * 1024

_HERE = Path(__file__).parent
# Both convert halves in hardware, so that no support library is needed.
_MACHINES = {
    "x86_64": "--target=x86_64-linux-gnu -mf16c",
    "aarch64": "--target=aarch64-linux-gnu -fsigned-char",
}
_TARGET = f"{_MACHINES.get(platform.machine())} -fPIC -nostdinc -fno-strict-aliasing -fno-stack-protector"
_LANGUAGE = (
    "-x clcpp -cl-std=clc++2021 -cl-no-stdinc -fdeclspec -fvisibility=hidden -O1"
    # Half but no double, and the parts of OpenCL that stand in for Metal's address spaces.
    " -Xclang -cl-ext=-all,+cl_khr_fp16,+__cl_clang_non_portable_kernel_param_types,+__cl_clang_bitfields"
    ",+__opencl_c_generic_address_space,+__opencl_c_program_scope_global_variables"
    # Every operation is rounded by itself.
    " -cl-single-precision-constant -ffp-contract=off"
    # Faults that a GPU would leave undefined call the scheduler, which reports them.
    " -fsanitize=alignment,array-bounds,integer-divide-by-zero -fsanitize-minimal-runtime"
    " -fno-sanitize-recover=all -fno-sanitize-ignorelist -fsanitize-coverage=func,trace-loads,trace-stores"
    # The headers are in the cache's key, so their times do not matter.
    " -Xclang -fno-pch-timestamp"
)
_MSL = [*_TARGET.split(), *_LANGUAGE.split(), "-isystem", str(_HERE / "include")]
_DIAGNOSTICS = [
    "-Wno-unknown-attributes",
    "-Wno-pass-failed",
    # OpenCL's (float4)(a, b, c, d) would otherwise be a comma expression.
    "-Werror=comma",
    # Metal is C++14.
    "-Werror=pre-c++17-compat",
    "-Werror=return-type",
    f"-Wframe-larger-than={STACK_BYTES * 3 // 4}",
    "-Werror=frame-larger-than",
]


@cache
def zig() -> Path:
    """The compiler, or a LaunchError that says what this machine lacks."""
    if platform.system() != "Linux" or platform.machine() not in _MACHINES:
        raise LaunchError("'metal-emu' needs Linux, on x86-64 or AArch64", "On a Mac, use 'metal'.")
    if platform.machine() == "x86_64" and "f16c" not in Path("/proc/cpuinfo").read_text().split():
        raise LaunchError("'metal-emu' needs a processor with F16C instructions")
    package = importlib.util.find_spec("ziglang")
    if not package or not package.origin:
        raise LaunchError("'metal-emu' needs a C++ compiler", "Run: pip install 'pykern-dsl[metal-emu]'")
    return Path(package.origin).with_name("zig")


@cache
def scheduler() -> ctypes.CDLL:
    """Loaded globally, as is the C maths library, for kernels to link against."""

    def build() -> bytes:
        options = [*_TARGET.split(), "-std=c++20", "-O2", "-fno-exceptions", "-fno-semantic-interposition"]
        return _build([*options, str(_HERE / "scheduler.cpp")], {})

    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    return _load(disk.remember(disk.key("metal-emu scheduler", _version()), build), ctypes.RTLD_GLOBAL)


def compile_kernel(text: str, entry: Entry) -> ctypes.CDLL:
    """The `scheduler` must be loaded first."""

    def build() -> bytes:
        files = {"prelude.pch": _prelude(), "kernel.metal": f"{text}\n{entry.launcher}\n".encode()}
        options = [*_MSL, *_DIAGNOSTICS, "-include-pch", "prelude.pch", "kernel.metal"]
        library = _build(options, files)
        if entry.passes_constant_pointers:
            _check_constant_pointers(options, files)
        return library

    return _load(disk.remember(disk.key("metal-emu kernel", _version(), text, entry.launcher), build))


@cache
def _version() -> str:
    paths = sorted([*_HERE.glob("*.py"), *_HERE.glob("*.cpp"), *_HERE.glob("include/*")])
    return disk.key(_TARGET, zig().stat().st_size, [path.read_bytes() for path in paths])


@cache
def _prelude() -> bytes:
    def build() -> bytes:
        options = [*_MSL, "-Xclang", "-emit-pch", "-fpch-instantiate-templates"]
        with _Workspace({}) as workspace:
            workspace.run("clang", *options, "-c", str(_HERE / "include" / "prelude.h"), "-o", "output")
            return workspace.output()

    # It refers to its headers by path.
    return disk.remember(disk.key("metal-emu prelude", _version(), str(_HERE)), build)


def _build(options: list[str], files: dict[str, bytes]) -> bytes:
    with _Workspace(files) as workspace:
        workspace.run("clang", *options, "-c", "-o", "object")
        # Binding at load time turns a missing function into an error rather than a crash.
        workspace.run("ld.lld", "-shared", "-Bsymbolic", "--gc-sections", "-znow", "object", "-o", "output")
        return workspace.output()


def _check_constant_pointers(options: list[str], files: dict[str, bytes]) -> None:
    try:
        with _Workspace(files) as workspace:
            workspace.run(
                "clang", *options, "-include", "distinct_constant.h", "-fsyntax-only", "-ferror-limit=0"
            )
    except CompileError as error:
        if any("program scope" not in found for found in re.findall(r"error: .*", error.message)):
            raise


def _load(library: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    with _Workspace({"library.so": library}) as workspace:
        try:
            return ctypes.CDLL(str(workspace.folder / "library.so"), mode)
        except OSError as error:
            raise CompileError(f"the compiled MSL does not load: {error}") from None


class _Workspace:
    """A temporary folder that holds `files`, in which the compiler runs."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="pykern-")
        self.folder = Path(self._directory.name)
        for name, data in files.items():
            (self.folder / name).write_bytes(data)

    def __enter__(self) -> _Workspace:
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def run(self, *arguments: str) -> None:
        done = subprocess.run([zig(), *arguments], cwd=self.folder, capture_output=True, errors="replace")
        if done.returncode:
            raise CompileError(f"the MSL does not compile:\n{done.stderr}")

    def output(self) -> bytes:
        return (self.folder / "output").read_bytes()
