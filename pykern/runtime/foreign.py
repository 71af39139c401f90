"""Takes PyTorch's, CuPy's, JAX's and any other DLPack arrays as arguments, where they lie."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from pykern.compiler.arguments import ArrayArgument, TensorArgument
from pykern.compiler.definition import Declared
from pykern.errors import LaunchError
from pykern.ir.types import BY_NAME
from pykern.runtime import devices, dlpack
from pykern.runtime.borrowed import (
    Borrowed,
    BorrowedArray,
    BorrowedTensor,
    Stream,
    is_borrowed_on_gpu,
    is_foreign,
)
from pykern.runtime.dlpack import Layout
from pykern.runtime.driver import Device, Memory
from pykern.runtime.memory import Array, Tensor, argument_key

_KEPT = 1024


def _is_torch(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_plain_torch(kind: type) -> bool:
    """Other subclasses may only stand for data, as those that torch.compile traces with do."""
    return _is_torch(kind) and kind in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)


def _library(value: Any) -> str:
    return "torch" if _is_torch(type(value)) else type(value).__module__.partition(".")[0]


@cache
def _stream(library: str, number: int) -> Stream | None:
    if library == "torch":
        # The public torch.cuda.current_stream takes longer than a whole launch.
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, number)
    if library == "cupy":
        # CuPy has two names for the default stream.
        ask = sys.modules["cupy"].cuda.get_current_stream
        return lambda: 0 if (stream := ask(number).ptr) == dlpack.DEFAULT_STREAM else stream
    return None


def _other_key(value: Any) -> Any:
    return type(value), str(getattr(value, "shape", "")), str(getattr(value, "dtype", ""))


class _KeyMakers(dict[type, Callable[[Any], Hashable]]):
    def __missing__(self, kind: type) -> Callable[[Any], Hashable]:
        is_other = hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray | Tensor | Array)
        # Comparing the rest of a PyTorch tensor's description is quicker than hashing it.
        maker = attrgetter("shape") if _is_plain_torch(kind) else _other_key if is_other else argument_key
        return self.setdefault(kind, maker)


# For each type of argument, its form of `argument_key`.
KEY_MAKERS = _KeyMakers()


def _read_torch(value: Any, name: str) -> tuple[int, Layout, object]:
    """PyTorch's own `__dlpack__` is slow, and refuses the tensors that a backward kernel is given."""
    if value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise LaunchError(
            f"{name} needs gradients, and autograd cannot see into a kernel",
            "Pass .detach(), or wrap the kernel in torch.library.custom_op with a backward kernel.",
        )
    scalar = BY_NAME.get(str(value.dtype).removeprefix("torch."))
    if scalar is None or scalar.lanes > 1:  # PyTorch's int4 has four bits, not four lanes
        raise BufferError(f"a kernel cannot take the dtype {value.dtype}")
    if value.is_neg():
        raise BufferError("its negation is still pending, which .resolve_neg() carries out")
    layout = Layout(tuple(value.shape), tuple(step * scalar.size for step in value.stride()), scalar.dtype)
    if value.numel() and not value.data_ptr():
        raise BufferError("it has no memory of its own")
    return value.data_ptr(), layout, value


def _home(value: Any, name: str) -> tuple[int, int]:
    """DLPack's type and number for the device that holds `value`."""
    if _is_torch(type(value)):
        kind, number = {"cpu": dlpack.HOST, "cuda": dlpack.CUDA}.get(value.device.type, 0), value.get_device()
    else:
        kind, number = value.__dlpack_device__()
    if kind not in dlpack.DEVICE_TYPES:
        raise LaunchError(
            f"{name} is on {getattr(value, 'device', kind)}, whose memory pykern cannot use",
            "Move it to the CPU or to a CUDA device.",
        )
    return dlpack.DEVICE_TYPES[kind], number


def borrow(value: Any, name: str, as_tensor: bool, wanted: Device | None) -> tuple[Any, Device]:
    """`value` as pykern sees it, and its device, which must be `wanted` if there is one."""
    library = _library(value)
    try:
        kind, number = _home(value, name)
        if kind == dlpack.CUDA:
            device, stream = devices.device(f"cuda:{number}"), _stream(library, number)
        else:
            is_checked = (wanted.name if wanted else os.environ.get("PYKERN_DEVICE")) == "interpret"
            device, stream = devices.device("interpret" if is_checked else "cpu"), None
        if wanted and wanted is not device:
            raise LaunchError(
                f"{name} is on {device.name!r}, and the launch is on {wanted.name!r}",
                "Put every argument on one device. pykern copies NumPy arrays only.",
            )
        consumer = None if kind == dlpack.HOST else (stream and stream()) or dlpack.DEFAULT_STREAM
        address, layout, owner = (
            _read_torch(value, name) if library == "torch" else dlpack.read(value, consumer)
        )
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise LaunchError(f"{name} cannot be passed to a kernel: {error}") from error
    if library in ("jax", "jaxlib"):  # whatever its capsule says, JAX relies on its arrays never changing
        layout = layout._replace(writable=False)
    if as_tensor:
        layout = _as_dense(layout, address, name, library)
    elif kind == dlpack.HOST:
        return dlpack.array_at(address, layout, owner), device
    if address % layout.dtype.itemsize:
        raise LaunchError(f"the elements of {name} are not aligned in memory", "Pass a copy.")
    nbytes = layout.reach[1] if all(layout.shape) else 0
    if kind == dlpack.HOST:
        owner = dlpack.array_at(address, Layout.contiguous((nbytes,), np.dtype(np.uint8)), owner)
    memory = Memory(owner, nbytes, address)
    return (BorrowedTensor if as_tensor else BorrowedArray)(layout, device, memory, stream), device


_torch_tensors: dict[Hashable, Borrowed] = {}


def borrow_tensor(value: Any, name: str) -> Any:
    """`borrow` for an op. Checking a PyTorch tensor takes longer than many a kernel, so each kind is checked once."""
    if not (_is_plain_torch(type(value)) and value.is_cuda) or value.requires_grad or value.is_neg():
        return borrow(value, name, True, None)[0]
    try:
        address = value.data_ptr()
        key = value.shape, value.stride(), value.dtype, value.device, address % 16
    except RuntimeError:  # it has no strides, or no memory
        return borrow(value, name, True, None)[0]
    if like := _torch_tensors.get(key):
        return like.over(Memory(value, like.memory.nbytes, address))
    tensor = borrow(value, name, True, None)[0]
    if len(_torch_tensors) >= _KEPT:
        _torch_tensors.clear()
    _torch_tensors[key] = tensor.over(Memory(None, tensor.memory.nbytes))
    return tensor


def _as_dense(layout: Layout, address: int, name: str, library: str) -> Layout:
    remedy = "Pass a C-contiguous array of shape HWC, BHWC or BHWDC."
    if library == "torch":
        # Going by strides instead would take NCHW for BHWC, with no error.
        remedy = (
            "A PyTorch tensor is taken as NCHW: pass .contiguous(memory_format=torch.channels_last), "
            "or if its axes are BHWC, .permute(0, 3, 1, 2)."
        )
        if len(layout.shape) != 4:
            raise LaunchError(f"{name} stands for a pk.Tensor, and has {len(layout.shape)} axes", remedy)
        shape, strides = ((n, h, w, c) for n, c, h, w in (layout.shape, layout.strides))
        layout = layout._replace(shape=shape, strides=strides)
    if not layout.is_contiguous:
        raise LaunchError(f"{name} stands for a pk.Tensor, and is not dense with its channels last", remedy)
    if layout.shape and layout.shape[-1] % 4 == 0 and address % (4 * layout.dtype.itemsize):
        raise LaunchError(
            f"{name} stands for a pk.Tensor, and starts part-way through a slice", "Pass a copy."
        )
    return layout


def positions(parameters: Sequence[Declared], values: Sequence[Any]) -> list[int]:
    """Which of a launch's arguments are other libraries' arrays."""
    return [
        at
        for at, (parameter, value) in enumerate(zip(parameters, values))
        if is_foreign(value) and parameter.kind in (None, TensorArgument, ArrayArgument)
    ]


def adopt(parameters: Sequence[Declared], values: Sequence[Any], device: Any) -> tuple[list[Any], Any]:
    """A launch's arguments and its `device=`, once other libraries' arrays are borrowed."""
    adopted = list(values)
    for at in positions(parameters, values):
        homes = [device, *(value.device for value in values if isinstance(value, Tensor | Array))]
        wanted = next((devices.device(home) for home in homes if home is not None), None)
        parameter = parameters[at]
        adopted[at], device = borrow(
            values[at], repr(parameter.name), parameter.kind is TensorArgument, wanted
        )
    return adopted, device


def replayer(
    parameters: Sequence[Declared], values: Sequence[Any], device: Any, prepare: Callable[..., Any]
) -> Callable[..., bool]:
    """What `prepare(values, device)` gives, as `Launch.replayer` does, made to take foreign arguments too."""
    at_foreign, (adopted, chosen) = positions(parameters, values), adopt(parameters, values, device)
    if all(_is_plain_torch(type(values[at])) and is_borrowed_on_gpu(adopted[at]) for at in at_foreign):
        for at in at_foreign:
            # A copy, or the tensor would stay alive in a cycle until the collector ran.
            adopted[at].entry = partial(_torch_entry, values[at], adopted[at].over(adopted[at].memory))
        return prepare(adopted, chosen)
    inner = prepare(adopted, chosen)
    expected = [chosen, *(argument_key(adopted[at]) for at in at_foreign)]

    def replay(*given: Any) -> bool:
        *current, verify = (*given, True)[: len(parameters) + 1]
        adopted, chosen = adopt(parameters, current, device)
        if [chosen, *(argument_key(adopted[at]) for at in at_foreign)] == expected:
            return inner(*adopted, verify)
        # A first launch must not decline, and a library may describe one array in another way each time.
        return not verify and prepare(adopted, chosen)(*adopted, False)

    return replay


def guarded(
    parameters: Sequence[Declared], values: Sequence[Any], bound: Callable[[], None]
) -> Callable[[], None]:
    """`bound`, refused once a PyTorch tensor has left its memory, which holding the tensor does not prevent."""
    held = [
        (parameters[at].name, values[at], values[at].data_ptr())
        for at in positions(parameters, values)
        if _is_torch(type(values[at]))
    ]

    def launch() -> None:
        for name, value, address in held:
            if value.data_ptr() != address:
                raise LaunchError(
                    f"{name!r} has moved to other memory since the launch was bound", "Bind it again."
                )
        bound()

    return launch if held else bound


def _torch_entry(value: Any, seen: Borrowed, at: int, scope: dict[str, Any]) -> list[str]:
    """Lines that take a PyTorch tensor itself, if it differs from `value` in its address alone."""
    scope |= {f"dtype{at}": value.dtype, f"device{at}": value.device}
    scope["is_recording"] = sys.modules["torch"].is_grad_enabled
    # Where a flag says as much, PyTorch gives it in half the time of a tuple of strides or a device.
    is_only_gpu = value.is_cuda and sys.modules["torch"].cuda.device_count() == 1
    differences = [
        f"not a{at}.is_contiguous()" if value.is_contiguous() else f"a{at}.stride() != {value.stride()}",
        f"not a{at}.is_cuda" if is_only_gpu else f"a{at}.device != device{at}",
        f"a{at}.dtype is not dtype{at}",
        f"a{at}.requires_grad and is_recording()",
        *(f"{'not ' * (width > seen.alignment)}address{at} % {width}" for width in seen.widths),
    ]
    # A pending negation comes from the imaginary part of a conjugate, whose elements are never neighbours.
    differences += [f"a{at}.is_neg()"] * (not seen.layout.is_contiguous or value.numel() < 2)
    return [
        "try:",
        f"    address{at} = a{at}.data_ptr()",
        f"    if {' or '.join(differences)}: return False",
        "except RuntimeError: return False",
    ]
