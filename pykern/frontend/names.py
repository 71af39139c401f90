"""Binding names, and merging them where paths meet."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pykern.errors import CompileError
from pykern.frontend.conversions import chosen_mark, chosen_type, convert
from pykern.frontend.tracer import Edge, Frame, Mark, Tracer
from pykern.frontend.values import (
    COMPOUNDS,
    Table,
    Unusable,
    Value,
    as_vector,
    describe,
    identical,
    imported,
    is_number,
    leaves,
    made_alike,
    map_expressions,
    parts,
    with_parts,
)
from pykern.frontend.windows import Window
from pykern.ir import aggregate_nodes, build, walk
from pykern.ir.nodes import Assign, Constant, Expression, Load, Variable
from pykern.ir.types import Type, float32

Path = tuple[int, ...]


def look_up(tracer: Tracer, name: str) -> Value:
    frame: Frame | None = tracer.frame
    while frame and name not in frame.locals:
        frame = frame.parent
    if frame is None:
        try:
            return imported(tracer.dependencies.read("name", tracer.frame.function, name))
        except NameError:
            raise CompileError(f"the name {name!r} is not defined", "Define or import it.") from None
    if name not in frame.names:
        raise CompileError(f"{name!r} is used before it is assigned", "Give it a value first.")
    value = frame.names[name]
    if isinstance(value, Unusable):
        raise CompileError(value.reason, value.remedy)
    return value


def variable_for(tracer: Tracer, name: str, path: Path, type: Type, mark: Mark | None = None) -> Variable:
    frame = tracer.frame
    origin = frame.node, name, path
    if type.is_narrow_float and origin in tracer.widened:
        type = type.with_scalar(float32)
    variable = frame.variables.get((name, path, type, mark))
    if variable is None:
        variable = build.variable("_".join([name, *map(str, path)]) if path else name, type)
        frame.variables[name, path, type, mark] = tracer.marked(variable, mark)
        tracer.origins[variable] = origin
    return variable


def bind(tracer: Tracer, name: str, value: Value) -> None:
    """Python's `name = value`. Constants stay constants; the rest is copied into the name's variables."""
    if not isinstance(value, Expression):
        value = detach(tracer, value, [name])
    tracer.frame.names[name] = _own(tracer, name, (), value)
    tracer.frame.assigned_at[name] = tracer.node.lineno


def _own(tracer: Tracer, name: str, path: Path, value: Value) -> Value:
    if isinstance(value, Expression):
        target = variable_for(tracer, name, path, value.type, tracer.mark_of(value) if tracer.marks else None)
        if isinstance(value, Constant):
            return build.cast(value, target.type)
        conform(tracer, target, value)
        return target
    fields = None if isinstance(value, Table) else parts(value)
    if fields is None:
        return value
    if path:  # a tuple that holds another twice can double at every step
        tracer.spend(4 * len(fields))
    return with_parts(value, [_own(tracer, name, (*path, at), field) for at, field in enumerate(fields)])


def detach(tracer: Tracer, value: Value, names: Sequence[str]) -> Value:
    """Makes the fields of `value` safe to assign, one after another, to `names`: `a, b = b, a`."""
    if not isinstance(value, COMPOUNDS):
        return value
    owned = {leaf for name in names for leaf in _variables(tracer.frame.names.get(name))}
    if not owned:
        return value
    first = next(leaves(value), None)
    seen_first = False

    def protect(field: Expression) -> Expression:
        nonlocal seen_first
        if field is first and not seen_first:
            seen_first = True
            return field
        return tracer.temporary("previous", field) if owned & walk.variables_in([field]) else field

    return map_expressions(value, protect)


def _variables(value: Value) -> list[Variable]:
    return [] if isinstance(value, Table) else [leaf for leaf in leaves(value) if isinstance(leaf, Variable)]


def carried_variables(tracer: Tracer, names: Iterable[str]) -> list[Variable]:
    return [variable for name in names for variable in _variables(tracer.frame.names.get(name))]


def join(tracer: Tracer, name: str, values: Sequence[Value], path: Path = (), force: bool = False) -> Value:
    """What `name` is where `values` meet: their common constant, or variables wide enough for them all.

    With `force`, numbers get variables even if they agree.
    """
    first = values[0]
    for value in values:
        if isinstance(value, Unusable):
            return value
    if not force and all(identical(first, value) for value in values[1:]):
        return first
    if all(map(is_number, values)):
        try:
            met = chosen_type(tracer, values)
        except CompileError:
            return _conflict(tracer, name, values)
        return variable_for(tracer, name, path, met, chosen_mark(tracer, values, met))
    first, *_ = values = made_alike(values)
    if set(map(type, values)) == {Window} and len({value.vector for value in values}) > 1:
        first, *_ = values = [value.plain() for value in values]
    rows = [parts(value) for value in values]
    if any(row is None or len(row) != len(rows[0] or ()) for row in rows) or len(set(map(type, values))) > 1:
        return first if all(identical(first, value) for value in values) else _conflict(tracer, name, values)
    columns = enumerate(zip(*rows))
    fields = [join(tracer, name, column, (*path, at), force) for at, column in columns]
    return next((field for field in fields if isinstance(field, Unusable)), None) or with_parts(first, fields)


def _join_or_load(tracer: Tracer, name: str, values: list[Value]) -> tuple[Value, list[Value]]:
    """`join`, and what each path brings to it. A short slice that cannot stay a view is loaded, if that is the same."""
    joined, site = join(tracer, name, values), (tracer.node, name)
    if not isinstance(joined, Unusable) or site in tracer.slices.views:
        return joined, values
    vectors = [*map(as_vector, values)]
    # Only a single load can be followed, to see that it is the same.
    are_loads = all(vector is value or isinstance(vector, Load) for vector, value in zip(vectors, values))
    if not (are_loads and all(map(is_number, vectors))):
        return joined, values
    tracer.slices.loads.update(
        (vector, site) for vector, value in zip(vectors, values) if vector is not value
    )
    return join(tracer, name, vectors), vectors


def _conflict(tracer: Tracer, name: str, values: Sequence[Value]) -> Unusable:
    other = next(value for value in values if not identical(value, values[0]))
    return Unusable(
        f"{name!r} is {describe(values[0])} on one path and {describe(other)} on another "
        f"(they meet after line {tracer.node.lineno})",
        "A slice is a view. Make a vector of it where it is taken, as in pk.float4(a[i : i + 4])."
        if any(as_vector(value) is not value for value in values)
        else "Only numbers, vectors and tuples of them can differ by path.",
    )


def conform(tracer: Tracer, joined: Value, value: Value) -> None:
    """Emits the assignments that turn `value` into `joined`."""
    if joined is value or isinstance(joined, Unusable):
        return
    if isinstance(joined, Variable):
        return tracer.emit(Assign((convert(value, joined.type),), joined))
    for target, field in zip(parts(joined) or (), parts(made_alike((joined, value))[1]) or ()):
        conform(tracer, target, field)


def merge(tracer: Tracer, names: Iterable[str], edges: Sequence[Edge]) -> dict[str, Value]:
    """The bindings after `edges` meet, where only `names` can differ among them."""
    merged = edges[0].names.copy()
    for name in names if len(edges) > 1 else ():
        values = [edge.names[name] for edge in edges if name in edge.names]
        if len(values) == len(edges):
            merged[name], values = _join_or_load(tracer, name, values)
            for edge, value in zip(edges, values):
                with tracer.nested(edge.block):
                    conform(tracer, merged[name], value)
        elif values:
            merged[name] = partly_assigned(tracer, name)
    return merged


def partly_assigned(tracer: Tracer, name: str) -> Unusable:
    line = tracer.frame.assigned_at.get(name, tracer.node.lineno)
    return Unusable(
        f"{name!r} is assigned at line {line}, but not on every path that leads here",
        f"Give {name!r} a value before line {tracer.node.lineno}.",
    )


def merge_values(tracer: Tracer, name: str, edges: Sequence[Edge]) -> Value:
    """The one value that stands for each edge's own. What differs among them goes through one new variable."""
    frame = tracer.frame
    outer, frame.variables = frame.variables, {}
    joined, values = _join_or_load(tracer, name, [edge.value for edge in edges])
    differing, frame.variables = set(frame.variables.values()), outer
    if isinstance(joined, Unusable):
        raise CompileError(joined.reason, joined.remedy)
    if not differing:
        return joined
    merged = None
    for edge, value in zip(edges, values):
        value = _packed(value, joined, differing)
        merged = merged or build.variable(name, value.type)
        with tracer.nested(edge.block):
            tracer.emit(Assign((value,), merged))
    assert merged
    return _unpacked(tracer, merged, joined)


def _packed(value: Value, joined: Value, differing: set[Variable]) -> Expression:
    """The parts of `value` that are `differing` variables in `joined`: an aggregate, if it has parts."""
    if isinstance(joined, Variable):
        return convert(value, joined.type)
    pairs = enumerate(zip(parts(made_alike((joined, value))[1]) or (), parts(joined) or ()))
    return aggregate_nodes.construct(
        {
            str(at): _packed(part, shape, differing)
            for at, (part, shape) in pairs
            if any(isinstance(leaf, Variable) and leaf in differing for leaf in leaves(shape))
        }
    )


def _unpacked(tracer: Tracer, packed: Expression, joined: Value) -> Value:
    if not packed.type.fields:
        return tracer.marked(packed, tracer.mark_of(joined))
    fields = list(parts(joined) or ())
    for name in packed.type.fields:
        fields[int(name)] = _unpacked(tracer, aggregate_nodes.field(packed, name), fields[int(name)])
    return with_parts(joined, fields)
