"""Ids, barriers, and group and SIMD operations."""

from __future__ import annotations

import math
from functools import partial

from pykern.errors import CompileError
from pykern.frontend.conversions import integer, typed
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements
from pykern.frontend.values import Value, constant_integer
from pykern.ir import build
from pykern.ir.nodes import Barrier, Collective, Expression, WorkItem
from pykern.ir.types import int32, promote
from pykern.language import intrinsics


def _axis(axis: Value) -> int:
    number = constant_integer(axis, "an axis")
    if number not in (0, 1, 2):
        raise CompileError(f"a grid has the axes 0, 1 and 2, not {number}")
    return number


def _work_item(name: str, tracer: Tracer, axis: Value) -> Value:
    if name in ("local_id", "group_id"):
        tracer.require_group(f"pk.{name}")
    return WorkItem(tracer.index, (), name, _axis(axis))


@implements(intrinsics.group_size)
def _group_size(tracer: Tracer, axis: Value) -> Value:
    return tracer.require_group("pk.group_size")[_axis(axis)]


@implements(intrinsics.batch_id)
def _batch_id(tracer: Tracer) -> Value:
    return WorkItem(tracer.index, (), "batch_id")


def _require_simd(tracer: Tracer, what: str) -> tuple[int, int, int]:
    group, simd = tracer.require_group(what), tracer.signature.simd
    if math.prod(group) % simd:
        raise CompileError(
            f"the SIMD width {simd} does not divide the group of {math.prod(group)} work items",
            "Change the group, or set @pk.kernel(simd=8 | 16 | 32).",
        )
    return group


@implements(intrinsics.simd_lane)
def _simd_lane(tracer: Tracer) -> Value:
    linear = build.linear_local_id(_require_simd(tracer, "pk.simd_lane"), tracer.index)
    return tracer.cheap("simd_lane", build.apply("mod", linear, tracer.signature.simd))


@implements(intrinsics.barrier)
def _barrier(tracer: Tracer) -> None:
    tracer.require_group("a barrier")
    tracer.emit(Barrier(()))


def _collective(tracer: Tracer, scope: str, name: str, *operands: Expression) -> Value:
    (_require_simd if scope == "simd" else Tracer.require_group)(tracer, f"a {scope} operation")
    result = build.variable(f"{scope}_{name}", operands[0].type)
    tracer.emit(Collective(operands, result, scope, name))
    return result


def _reduce(scope: str, name: str, tracer: Tracer, value: Value) -> Value:
    operand = typed(tracer, value)
    type = operand.type
    if type.is_half and name == "sum":
        type = type.with_scalar(tracer.precision.accum)
    elif type.is_bool or (name == "sum" and type.is_integer and type.bits < 32):
        type = promote(type, int32)
    return _collective(tracer, scope, name, build.cast(operand, type))


@implements(intrinsics.simd_shuffle, intrinsics.simd_broadcast)
def _shuffle(tracer: Tracer, value: Value, lane: Value) -> Value:
    return _collective(
        tracer, "simd", "shuffle", typed(tracer, value), build.cast(integer(tracer, lane, "a lane"), int32)
    )


for _name in ("global_id", "local_id", "group_id", "grid_size"):
    FUNCTIONS[getattr(intrinsics, _name)] = partial(_work_item, _name)
for _scope in ("group", "simd"):
    for _name in ("sum", "max", "min"):
        FUNCTIONS[getattr(intrinsics, f"{_scope}_{_name}")] = partial(_reduce, _scope, _name)
