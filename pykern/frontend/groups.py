"""Ids, barriers, and group and SIMD operations."""

from __future__ import annotations

import ast
import math
from functools import lru_cache, partial

from pykern.errors import CompileError
from pykern.frontend import integers, operators
from pykern.frontend.conversions import integer, typed
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements
from pykern.frontend.values import Value, constant_integer
from pykern.ir import build
from pykern.ir.nodes import Barrier, Collective, Expression, WorkItem
from pykern.ir.types import int32, promote
from pykern.language import intrinsics


def _along(name: str, tracer: Tracer, axis: Value = None) -> Value:
    """With no axis, one for each name that the call is unpacked into, or else the first."""
    if axis is None:
        count = _unpacked_calls(tracer.frame.node).get(tracer.node)
        return (
            _along(name, tracer, 0)
            if count is None
            else tuple(_along(name, tracer, at) for at in range(count))
        )
    number = constant_integer(axis, "an axis")
    if number not in (0, 1, 2):
        raise CompileError(
            f"a grid has the axes 0, 1 and 2, not {number}", "Fold further axes into one with divmod."
        )
    if name in ("global_id", "grid_size"):
        return _work_item(tracer, name, number)
    size = tracer.require_group(f"pk.{name}")[number]
    if name == "group_count":
        return operators.binary(tracer, "floordiv", _work_item(tracer, "grid_size", number), size)
    return size if name == "group_size" else _work_item(tracer, name, number)


def _work_item(tracer: Tracer, name: str, axis: int) -> Value:
    return WorkItem(tracer.index, (), name, axis)


@lru_cache(maxsize=1024)
def _unpacked_calls(function: ast.AST) -> dict[ast.AST, int]:
    return {
        node.value: len(target.elts)
        for node in ast.walk(function)
        if isinstance(node, ast.Assign)
        and isinstance(target := node.targets[0], ast.Tuple | ast.List)
        and not any(isinstance(part, ast.Starred) for part in target.elts)
    }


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
    if type.is_float and name == "sum":
        type = tracer.precision.summed(type)
    elif name == "sum" and not type.is_float:
        count = math.prod(tracer.require_group(f"a {scope} operation"))
        total = integers.total(tracer, operand, count, partial(_collective, tracer, scope, name))
        return tracer.cheap(f"{scope}_sum", total)
    elif type.is_bool:
        type = promote(type, int32)
    return _collective(tracer, scope, name, build.cast(operand, type))


@implements(intrinsics.simd_shuffle, intrinsics.simd_broadcast)
def _shuffle(tracer: Tracer, value: Value, lane: Value) -> Value:
    return _collective(
        tracer, "simd", "shuffle", typed(tracer, value), build.cast(integer(tracer, lane, "a lane"), int32)
    )


for _name in ("global_id", "local_id", "group_id", "grid_size", "group_size", "group_count"):
    FUNCTIONS[getattr(intrinsics, _name)] = partial(_along, _name)
for _scope in ("group", "simd"):
    for _name in ("sum", "max", "min"):
        FUNCTIONS[getattr(intrinsics, f"{_scope}_{_name}")] = partial(_reduce, _scope, _name)
