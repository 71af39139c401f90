"""Tensor arguments and their accessors."""

from __future__ import annotations

from dataclasses import dataclass
from types import MethodType

from pykern.errors import CompileError
from pykern.frontend import integers, operators
from pykern.frontend.conversions import fit, integer
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import Method, Record, Special, Value, describe, is_literal, is_number, known
from pykern.ir import build, nodes
from pykern.ir.nodes import Expression, Parameter, Source
from pykern.ir.signature import TensorType
from pykern.ir.types import Type, holds, int32
from pykern.language import sampling

_SIZES = {"Width": "x", "Height": "y", "Slices": "s", "Batch": "b", "Depth": "z", "Channels": "c"}
_SAMPLERS: dict[str, Value] = {
    "ReadNearest": sampling.read_nearest,
    "ReadBilinear": sampling.read_bilinear,
}


@dataclass(eq=False)
class Address(Record):
    """Coordinates rather than an offset, so that borders, padding and fusion work through it."""

    x: Value
    y: Value
    s: Value
    b: Value
    z: Value
    description = "an address"

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        other = operands[-1] if operands[0] is self else operands[0]
        if isinstance(other, SliceStride) and (name == "add" or (name == "sub" and operands[0] is self)):
            return Address(
                self.x, self.y, operators.binary(tracer, name, self.s, other.slices), self.b, self.z
            )
        raise CompileError("an address is opaque", "Add or subtract a multiple of SliceStride().")


@dataclass(eq=False)
class SliceStride(Record):
    slices: Value
    description = "a slice stride"

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        other = operands[-1] if operands[0] is self else operands[0]
        if isinstance(other, Address):
            return other.operate(tracer, name, operands)
        if name == "mul" and is_number(other):
            integer(tracer, other, "a multiple of SliceStride()")
            return SliceStride(operators.binary(tracer, name, self.slices, other))
        raise CompileError("a slice stride is opaque", "Multiply it by an integer, or add it to an address.")


class TensorView(Special):
    description = "a tensor"

    def __init__(self, tensor: nodes.Tensor) -> None:
        self.tensor = tensor

    def attribute(self, tracer: Tracer, name: str) -> Value:
        if name in _SIZES:
            return Method(_size, self.tensor.sizes[_SIZES[name]])
        if name in _SAMPLERS:
            return MethodType(_SAMPLERS[name], self)
        if name in _METHODS:
            return Method(_METHODS[name], self.tensor)
        if name in ("dtype", "storage"):
            return self.tensor.type.element if name == "dtype" else self.tensor.type.storage
        known_names = ", ".join([*_METHODS, *_SAMPLERS, *_SIZES])
        raise CompileError(f"a tensor has no attribute {name!r} inside a kernel", f"It has {known_names}.")

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        raise CompileError("a tensor cannot be indexed", "Use Read(x, y, s), or pass a pk.Array.")

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        raise CompileError("a tensor cannot be indexed", "Use Write(value, x, y, s), or pass a pk.Array.")


def tensor_argument(tracer: Tracer, name: str, position: int, type: TensorType) -> TensorView:
    fixed = dict(zip("byxzc", type.shape or ()))
    if type.shape:
        fixed["s"] = (fixed["c"] + 3) // 4
    for axis, varies in (("b", type.batched), ("z", type.deep), ("s", type.storage != "single_texture_2d")):
        if not varies:
            fixed[axis] = 1
    sizes: dict[str, Expression] = {
        axis: build.constant(fixed[axis], tracer.index)
        if axis in fixed
        else Parameter(tracer.index, (), f"{name}_{method.lower()}", Source(position, method.lower()))
        for method, axis in _SIZES.items()
    }
    return TensorView(nodes.Tensor(name, type, position, sizes))


def _size(tracer: Tracer, size: Expression) -> Value:
    return integers.known_int(size)


def coordinates_of(tracer: Tracer, address: Address) -> tuple[tuple[Expression, ...], str]:
    """The operands x, y, s, b and z, and which of the last two were left out."""
    defaults = {"b": nodes.WorkItem(tracer.index, (), "batch_id"), "z": 0}
    omitted = "".join(axis for axis in defaults if getattr(address, axis) is None)
    operands = []
    for axis in "xysbz":
        value = integer(
            tracer, defaults[axis] if axis in omitted else getattr(address, axis), f"coordinate {axis}"
        )
        operands.append(tracer.cheap(f"at_{axis}", value))
    return tuple(operands), omitted


def _read(
    tracer: Tracer,
    tensor: nodes.Tensor,
    x: Value,
    y: Value = None,
    s: Value = None,
    *,
    b: Value = None,
    z: Value = None,
    border: Value = None,
    fill: Value = 0,
) -> Value:
    if isinstance(x, Address) and any(value is not None for value in (y, s, b, z)):
        raise CompileError("an address already holds every coordinate", "Give them to GetAddress.")
    if not isinstance(x, Address) and (y is None or s is None):
        raise CompileError("Read takes x, y and s, or an address", "Write Read(x, y, s).")
    if not (border is None or (isinstance(border, str) and border in ("zero", "clamp"))):
        raise CompileError(f"{describe(border)} is not a border", "Use 'zero' or 'clamp'.")
    coordinates, omitted = coordinates_of(tracer, x if isinstance(x, Address) else Address(x, y, s, b, z))
    type = tensor.type.element.with_lanes(4)
    if type.is_integer and isinstance(fill, float) and abs(fill) == float("inf"):
        fill = type.maximum if fill > 0 else type.minimum
    check_stand_in("fill", fill, type)
    padding = tracer.cheap("fill", fit(tracer, fill, type))
    return nodes.TensorRead(type, (*coordinates, padding), tensor, border, omitted, span=tracer.span)


def _write(
    tracer: Tracer,
    tensor: nodes.Tensor,
    value: Value,
    x: Value,
    y: Value,
    s: Value,
    *,
    b: Value = None,
    z: Value = None,
) -> None:
    coordinates, omitted = coordinates_of(tracer, Address(x, y, s, b, z))
    type = tensor.type.element.with_lanes(4)
    is_texel = isinstance(value, Expression) and value.type.lanes == 4
    if is_texel and type.is_integer and not (tensor.type.whole_slices or holds(type, value.type)):
        # The lanes past the last channel are not stored, so they need not fit.
        channels = build.subtract(tensor.sizes["c"], build.apply("mul", coordinates[2], 4))
        lanes = build.vector([build.constant(lane, int32) for lane in range(4)])
        count = build.cast(build.apply("min", channels, 4), lanes.type)
        value = build.choose(build.apply("lt", lanes, count), value, 0)
    tracer.emit(nodes.TensorWrite((*coordinates, fit(tracer, value, type)), tensor, omitted))


def _read_per_channel(
    tracer: Tracer,
    tensor: nodes.Tensor,
    x: Value,
    y: Value,
    c: Value,
    *,
    b: Value = None,
    z: Value = None,
    border: Value = None,
) -> Value:
    operands, what = (integer(tracer, c, "a channel"), tensor.sizes["c"]), f"the channels of {tensor.name!r}"
    channel = tracer.temporary("channel", nodes.Bounded(tracer.index, operands, what, span=tracer.span))
    texel = _read(tracer, tensor, x, y, build.apply("rshift", channel, 2), b=b, z=z, border=border)
    *others, result = build.lanes_of(tracer.cheap("texel", texel))
    lane = tracer.cheap("lane", build.apply("and", channel, 3))
    for number, value in reversed([*enumerate(others)]):
        result = build.choose(build.apply("eq", lane, number), value, result)
    return result


def _get_address(
    tracer: Tracer, tensor: nodes.Tensor, x: Value, y: Value, s: Value, *, b: Value = None, z: Value = None
) -> Value:
    return Address(x, y, s, b, z)


def _slice_stride(tracer: Tracer, tensor: nodes.Tensor) -> Value:
    return SliceStride(1)


_METHODS: dict[str, Value] = {
    "Read": _read,
    "ReadPerChannel": _read_per_channel,
    "Write": _write,
    "GetAddress": _get_address,
    "SliceStride": _slice_stride,
}


def check_stand_in(what: str, value: Value, type: Type) -> None:
    """For what a read gives where there is no element, which has the elements' `type`."""
    value = known(value)
    is_float = (
        value.type.is_float if isinstance(value, Expression) else isinstance(value, float) and value % 1 > 0
    )
    if is_float and not type.is_float:
        raise CompileError(
            f"{what} is {describe(value)}, and stands in for elements of {type.scalar}",
            "Give an integer, or convert what was read and use pk.where.",
        )
    is_unbounded = not type.is_float or type.row.infinities
    if is_literal(value) and not is_unbounded and abs(value) > type.largest:
        raise CompileError(
            f"{what} is {value}, which would be NaN among elements of {type.scalar}",
            f"Give at most {type.largest:g} in magnitude, or convert what was read and use pk.where.",
        )
