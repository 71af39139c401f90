"""Accessors: turns each Read and Write into loads, stores or image accesses, with borders and padding.

Padding lanes are zeroed as they are written, so reading a stored slice needs no mask.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Bounded,
    Buffer,
    Constant,
    Expression,
    If,
    Image,
    ImageRead,
    ImageWrite,
    Kernel,
    Load,
    Source,
    Statement,
    Store,
    Tensor,
    TensorRead,
    TensorWrite,
)
from pykern.ir.tensor import AXES, IMAGE_KINDS
from pykern.ir.types import int32, uint8
from pykern.targets.description import Target
from pykern.transforms.legalise.taps import share_taps

Coordinates = dict[str, Expression]


def lower_tensors(kernel: Kernel, target: Target) -> None:
    written = {write.tensor for write in walk.only(walk.statements(kernel.body), TensorWrite)}
    if not (written or walk.found_in(kernel.body, TensorRead)):
        return
    if not target.checked:
        share_taps(kernel.body, written)
    _Lowering(target, written).run(kernel.body)


def real_lanes(tensor: Tensor, s: Expression) -> Expression:
    """A mask of the lanes of slice `s` that are channels rather than padding."""
    lanes = build.vector([build.constant(lane, s.type) for lane in range(4)])
    return build.apply("lt", lanes, build.cast(_remaining(tensor, s), lanes.type))


def _remaining(tensor: Tensor, s: Expression) -> Expression:
    return build.subtract(tensor.sizes["c"], build.multiply(s, 4))


def _is_ragged(tensor: Tensor) -> bool:
    """Whether memory holds no padding, so that the last slice is short."""
    return tensor.type.storage == "dense" and not tensor.type.whole_slices


def _shares_coordinate(tensor: Tensor, axis: str) -> bool:
    """Whether another axis, which may be longer than 1, lies along the same side of the image."""
    others = next(axes for axes in AXES[tensor.type.storage] if axis in axes).replace(axis, "")
    return not all(build.is_constant(tensor.sizes[other], 1) for other in others)


class _Lowering(walk.Rewriter):
    kinds = (TensorRead,)

    def __init__(self, target: Target, written: set[Tensor]) -> None:
        super().__init__()
        self.target, self.written = target, written
        self.memories: dict[Tensor, Buffer | Image] = {}

    def _memory(self, tensor: Tensor) -> Buffer | Image:
        if tensor not in self.memories:
            storage, source = tensor.type.storage, Source(tensor.argument, "data")
            scalar = uint8 if tensor.type.element.is_bool else tensor.type.element
            if storage in IMAGE_KINDS:
                self.memories[tensor] = Image(
                    tensor.name, scalar.with_lanes(4), IMAGE_KINDS[storage], source, tensor
                )
            else:
                element, axes = (
                    (scalar, "byxzc") if _is_ragged(tensor) else (scalar.with_lanes(4), AXES[storage][0])
                )
                shape = tuple(tensor.sizes[axis] for axis in axes)
                self.memories[tensor] = Buffer(
                    tensor.name, element, "global", shape, source=source, tensor=tensor
                )
        return self.memories[tensor]

    def _checked(self, access: TensorRead | TensorWrite, at: Coordinates, axes: Iterable[str]) -> Coordinates:
        tensor = access.tensor
        if not self.target.checked:
            return at
        return at | {
            axis: Bounded(
                at[axis].type,
                (at[axis], tensor.sizes[axis]),
                f"coordinate {axis} of {tensor.name!r}",
                span=access.span,
            )
            for axis in axes
        }

    def _position(self, tensor: Tensor, at: Coordinates) -> tuple[Expression, ...]:
        def along(axes: str) -> Expression:
            return build.flatten([at[axis] for axis in axes], [tensor.sizes[axis] for axis in axes])

        storage = tensor.type.storage
        if _is_ragged(tensor):
            return (build.add(build.multiply(along("byxz"), tensor.sizes["c"]), build.multiply(at["s"], 4)),)
        if storage in ("buffer", "image_buffer"):
            # With the plane's size as one factor, a loop over slices adds one product to a fixed offset.
            plane = reduce(build.multiply, [tensor.sizes[axis] for axis in "yxb"])
            position: tuple[Expression, ...] = (build.add(build.multiply(along("zs"), plane), along("yxb")),)
        else:
            position = tuple(map(along, AXES[storage]))
        return tuple(build.cast(part, int32) for part in position) if storage in IMAGE_KINDS else position

    def _sampled_axes(self, tensor: Tensor) -> str:
        """The axes along which leaving the tensor means leaving the image."""
        storage = tensor.type.storage
        if (
            not self.target.zero_sampler
            or IMAGE_KINDS.get(storage, "buffer") == "buffer"
            or tensor in self.written
        ):
            return ""
        return "xyz" if storage == "texture_3d" else "xy"

    def expression(self, expression: Expression) -> Expression:
        if not isinstance(expression, TensorRead):
            return expression
        tensor, border, fill = expression.tensor, expression.border, expression.operands[-1]
        at = dict(zip("xysbz", expression.operands))
        bordered = "" if not border else "xy" if "z" in expression.omitted else "xyz"
        at = self._checked(expression, at, [axis for axis in "xysbz" if axis not in bordered])
        sampled = self._sampled_axes(tensor) if border == "zero" else ""
        inside = []
        for axis in bordered:
            size = tensor.sizes[axis]
            if border == "clamp":
                at[axis] = build.apply("min", build.apply("max", at[axis], 0), build.subtract(size, 1))
            elif axis not in sampled:
                # As unsigned, a negative coordinate is too large.
                inside.append(
                    build.apply("lt", *(build.cast(side, size.type.unsigned) for side in (at[axis], size)))
                )
            elif _shares_coordinate(tensor, axis) or size.type is not int32:
                # Scaled or narrowed, a far coordinate could wrap round into the image. `size` is far enough.
                nearer = build.apply(
                    "min", *(build.cast(side, size.type.unsigned) for side in (at[axis], size))
                )
                at[axis] = build.cast(nearer, size.type)
        texel = self._load(expression, at, bool(sampled), is_guarded=bool(inside))
        value = build.choose(build.all_of(inside), build.cast(texel, expression.type), 0)
        # A texture of fewer than four channels fills the rest in its own way.
        is_zero_padded = (
            isinstance(fill, Constant) and repr(abs(fill.value)) == repr(fill.value) and not fill.value
        )
        if tensor.type.whole_slices or (is_zero_padded and tensor.type.storage != "single_texture_2d"):
            return value
        return build.choose(real_lanes(tensor, at["s"]), value, fill)

    def _load(self, read: TensorRead, at: Coordinates, zero_outside: bool, is_guarded: bool) -> Expression:
        tensor = read.tensor
        memory, position = self._memory(tensor), self._position(tensor, at)
        if isinstance(memory, Image):
            return ImageRead(memory.element, position, memory, zero_outside, span=read.span)
        if not _is_ragged(tensor):
            return Load(memory.element, position, memory, span=read.span)
        first = position[0] if is_guarded else self.name("first", position[0])
        remaining = _remaining(tensor, at["s"])
        lanes: list[Expression] = [
            Load(memory.element, (build.add(first, lane),), memory, span=read.span) for lane in range(4)
        ]
        lanes[1:] = [build.choose(build.apply("gt", remaining, lane), lanes[lane], 0) for lane in (1, 2, 3)]
        return build.vector(lanes)

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, TensorWrite):
            return [statement]
        tensor, memory = statement.tensor, self._memory(statement.tensor)
        at = dict(zip("xysbz", statement.operands))
        position = self._position(tensor, self._checked(statement, at, "xysbz"))
        value = build.cast(statement.operands[-1], memory.element.with_lanes(4))
        if _is_ragged(tensor):
            assert isinstance(memory, Buffer)
            first, lanes = self.name("first", position[0]), build.lanes_of(self.name("texel", value))
            stores: list[Statement] = [
                Store((build.add(first, lane), part), memory, span=self.span)
                for lane, part in enumerate(lanes)
            ]
            tests = [build.apply("gt", _remaining(tensor, at["s"]), lane) for lane in range(4)]
            return [stores[0], *(If((tests[lane],), [stores[lane]], []) for lane in (1, 2, 3))]
        if not tensor.type.whole_slices:
            value = build.choose(real_lanes(tensor, at["s"]), value, 0)
        return [
            ImageWrite((*position, value), memory)
            if isinstance(memory, Image)
            else Store((*position, value), memory)
        ]
