"""Runs a kernel's text in CPython, once for each work item. Where items meet, each has a thread and they take turns."""

import ast
import builtins
import contextlib
import functools
import itertools
import math
import operator
import re
import threading
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

from tests.fuzz import arithmetic, memory
from tests.fuzz.arithmetic import FLOATS, Number, Tile, convert, decide, exact, lanewise, smooth, unify
from tests.fuzz.history import FILE, Stopped, Undecided, history
from tests.fuzz.memory import VECTORS, Array, Converter

SIMD = 8
SMOOTH = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tanh", "sinh", "asinh", "atan", "hypot")},
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "erf": math.erf,
}
STEPS = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint}
TESTS = {"isnan": math.isnan, "isinf": math.isinf, "isfinite": math.isfinite}


class Item:
    def __init__(self, ids, group):
        self.ids, self.group, self.local = ids, group, ids[0] % group.size
        self.faults = self.arrays = 0
        self.turn = threading.Lock()
        self.turn.acquire()

    def wait(self):
        self.turn.acquire()
        history.item = self


class Group:
    """Its items lie along axis 0."""

    def __init__(self, grid, size):
        self.grid, self.size = grid, size
        self.board, self.arrays = {}, {}
        # Those that have not ended, with the one whose turn it is first.
        self.waiting = []

    def run_together(self, items, work):
        def run(item):
            item.wait()
            try:
                work()
            except Exception as error:
                errors.append(error)
            self.waiting.pop(0)
            if self.waiting:
                self.waiting[0].turn.release()

        errors, self.waiting = [], list(items)
        threads = [threading.Thread(target=run, args=(item,)) for item in items]
        items[0].turn.release()
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                action(thread)
        if errors:
            raise errors[0]


def _barrier():
    item, waiting = history.item, history.item.group.waiting
    waiting.append(waiting.pop(0))
    waiting[0].turn.release()
    item.wait()


def _gather(value, width=None):
    item, group = history.item, history.item.group
    width = width or group.size
    group.board[item.local] = value
    _barrier()
    start = item.local // width * width
    values = [group.board.get(local, value) for local in range(start, start + width)]
    _barrier()
    group.board.pop(item.local)
    return values


def _local_array(shape, dtype):
    item = history.item
    item.arrays += 1
    if item.arrays not in item.group.arrays:
        item.group.arrays[item.arrays] = Array.zeros(shape, dtype)
    return item.group.arrays[item.arrays]


def _shuffle(value, lane):
    return _gather(value, SIMD)[operator.index(lane) % SIMD]


def _reduce(name, width, value):
    return lanewise(functools.partial(_reduction, name), *_gather(value, width))


def _reduction(name, *numbers):
    type, values = numbers[0].type, [number.value for number in numbers]
    if name in ("min", "max"):
        pick = np.fmin if name == "min" else np.fmax
        value = float(pick.reduce(values)) if type in FLOATS else getattr(builtins, name)(values)
        return Number(type, value, max(number.slack for number in numbers))
    if type == "uint64":
        return arithmetic.wrapped(sum(values), type)
    if type not in FLOATS:
        # The order is the device's, so any part of the sum may come up on the way.
        for sign in (1, -1):
            exact(sum(value for value in values if sign * value > 0))
        return exact(sum(values))
    magnitude = arithmetic.real(sum(abs(value) for value in values if math.isfinite(value)), type).value
    slack = sum(number.slack + magnitude * float(FLOATS[type].eps) for number in numbers)
    return arithmetic.real(sum(values), type, slack)


def _atomic(name, array, index, *values):
    old = array[index]
    *expected, value = (array.cells.converter(value, how=arithmetic.stored) for value in values)
    if name in ("min", "max"):
        array[index] = _reduction(name, old, value)
    elif name in ("add", "and", "or", "xor"):
        array[index] = getattr(operator, f"__{name}__")(old, value)
    elif name == "exchange" or old == expected[0]:
        array[index] = value
    return old


def _to_float(value):
    wide = convert(value, "float64")
    is_wide = getattr(value, "type", None) == "float64"
    return wide if is_wide else arithmetic.PythonFloat(convert(value, "float32"), wide)


def _rounding(name, exactly):
    def apply(value):
        if getattr(value, "integers", None):
            return exact(exactly(Fraction(*value.integers)))
        is_float = getattr(value, "type", None) in FLOATS
        return exact(arithmetic.truncated(_PK[name](value) if name and is_float else value).value)

    return apply


def _extreme(beats):
    def pick(*values):
        return functools.reduce(lambda best, value: value if beats(value, best) else best, unify(*values))

    return lambda *values: lanewise(pick, *values)


def _on_floats(function):
    return lambda *values: lanewise(functools.partial(arithmetic.as_python_floats, function), *values)


def _step(function):
    def apply(number):
        if number.slack:
            raise Undecided
        return Number(number.type, float(function(number.value)))

    return _on_floats(apply)


def _test(function):
    return _on_floats(lambda number: Number("bool", decide(function, number)))


def _dot(left, right):
    pairs = zip(left.lanes, right.lanes)
    return _reduction("sum", *(convert(one, "float32") * convert(other, "float32") for one, other in pairs))


class _Range:
    def __init__(self, *bounds):
        bounds = [exact(operator.index(bound)).value for bound in bounds]
        if bounds[2:] == [0]:
            history.fault("a zero step")
            bounds = [0]
        self._range = range(*bounds)

    def __iter__(self):
        return map(_trip, self._range)

    def __reversed__(self):
        return map(_trip, reversed(self._range))


def _trip(counter):
    history.step()
    return exact(counter)


def _assert(condition):
    if not condition:
        history.fault("a failed assertion")


def _id(find):
    return lambda axis=0: Number("int", find(history.item, operator.index(axis)))


_minimum, _maximum = _extreme(operator.lt), _extreme(operator.gt)
_PK = {
    **{name: Converter(name) for name in (*arithmetic.TYPES, *VECTORS)},
    **{name: _on_floats(functools.partial(smooth, function, ulps=16)) for name, function in SMOOTH.items()},
    **{name: _step(function) for name, function in STEPS.items()},
    **{name: _test(function) for name, function in TESTS.items()},
    **{
        f"{scope}_{name}": functools.partial(_reduce, name, width)
        for scope, width in (("group", None), ("simd", SIMD))
        for name in ("sum", "min", "max")
    },
    **{
        f"atomic_{name}": functools.partial(_atomic, name)
        for name in ("add", "min", "max", "and", "or", "xor", "exchange", "cas")
    },
    "global_id": _id(lambda item, axis: item.ids[axis]),
    "grid_size": _id(lambda item, axis: item.group.grid[axis]),
    "local_id": _id(lambda item, _: item.local),
    "group_id": _id(lambda item, _: item.ids[0] // item.group.size),
    "group_size": _id(lambda item, _: item.group.size),
    "simd_lane": _id(lambda item, _: item.local % SIMD),
    "barrier": _barrier,
    "simd_shuffle": _shuffle,
    "simd_broadcast": _shuffle,
    "local_array": _local_array,
    "private_array": Array.zeros,
    "abs": abs,
    "min": _minimum,
    "max": _maximum,
    "clamp": lambda value, low, high: _minimum(_maximum(value, low), high),
    "fma": lambda left, right, addend: left * right + addend,
    "dot": _dot,
    "where": lambda *values: lanewise(lambda condition, *pair: unify(*pair)[not condition], *values),
    "unroll": lambda items: items,
}
_TILES = {
    **{name: lambda tile, name=name: _reduction(name, *tile.elements.flat) for name in ("sum", "min", "max")},
    "arange": lambda start, stop: Tile(np.array([Number("int", at) for at in range(start, stop)], object)),
    "load": memory.load_tile,
    "store": memory.store_tile,
    "atomic_add": functools.partial(memory.store_tile, adds=True),
}
_GLOBALS = {
    "pk": SimpleNamespace(**_PK),
    "tl": SimpleNamespace(**_TILES),
    "math": SimpleNamespace(
        **{name: _PK[name] for name in (*SMOOTH, *TESTS)},
        floor=_rounding("floor", math.floor),
        ceil=_rounding("ceil", math.ceil),
    ),
    "range": _Range,
    "sum": functools.partial(sum, start=Number("int", 0)),
    "enumerate": lambda items: zip(map(exact, itertools.count()), items),
    "min": _minimum,
    "max": _maximum,
    "int": _rounding(None, int),
    "float": _to_float,
    "bool": Converter("bool"),
    "len": lambda array: array.shape[0],
    "round": _rounding("round", round),
    "__whole": functools.partial(Number, "int"),
    "__assert": _assert,
    "__table": arithmetic.Vector,
}


def _is_literal(node):
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    return isinstance(node.operand if is_negated else node, ast.Constant)


class _Watching(ast.NodeTransformer):
    """Shows which blocks run, assertions, and the arithmetic of whatever starts as an integer literal."""

    blocks = 0

    def _visit_block(self, node):
        self.generic_visit(node)
        self.blocks += 1
        mark = self._call("__reach", ast.copy_location(ast.Constant(self.blocks), node))
        node.body.insert(0, ast.copy_location(ast.Expr(mark), node))
        return node

    visit_If = visit_For = visit_While = visit_FunctionDef = _visit_block

    def visit_Assert(self, node):
        return ast.copy_location(ast.Expr(self._call("__assert", self.visit(node.test))), node)

    def visit_Constant(self, node):
        return self._call("__whole", node) if type(node.value) is int else node

    def visit_UnaryOp(self, node):
        if _is_literal(node):
            return self.visit(ast.copy_location(ast.Constant(-node.operand.value), node))
        return self.generic_visit(node)

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if isinstance(node.value, ast.Tuple):
            node.value = self._call("__table", node.value)
        return node

    def visit_BinOp(self, node):
        node.right = self._operand(node.right)
        node.left = self.visit(node.left) if _is_literal(node.right) else self._operand(node.left)
        return node

    def visit_AugAssign(self, node):
        node.target, node.value = self.visit(node.target), self._operand(node.value)
        return node

    def _operand(self, node):
        """An operator's own literal stays one, as it takes the other operand's type."""
        return node if _is_literal(node) else self.visit(node)

    def _call(self, name, argument):
        function = ast.copy_location(ast.Name(name, ast.Load()), argument)
        return ast.copy_location(ast.Call(function, [argument], []), argument)


class Reference:
    """The last function of `text`, whose groups are of `group` items along axis 0."""

    def __init__(self, text, group):
        tree = ast.parse(text)
        self.parameters = [parameter.arg for parameter in tree.body[-1].args.args]
        self._watching, self._reached = _Watching(), set()
        scope = _GLOBALS | {"__reach": self._reached.add}
        exec(compile(self._watching.visit(tree), FILE, "exec"), scope)
        self._function, self._size = scope[tree.body[-1].name], group or 1
        self._meets = re.search(r"barrier|(group|simd)_(sum|min|max|shuffle|broadcast)", text)

    @property
    def coverage(self):
        """The share of its blocks that the runs so far have entered."""
        return len(self._reached) / self._watching.blocks

    def run(self, grid, arguments):
        """Leaves the results in `arguments`, and all else in `history`."""

        def work():
            with contextlib.suppress(Stopped):
                self._function(*arguments)

        history.clear()
        for *rest, start in itertools.product(*map(range, grid[1:]), range(0, grid[0], self._size)):
            group = Group(grid, self._size)
            items = [Item((start + local, *rest), group) for local in range(self._size)]
            if self._meets:
                group.run_together(items, work)
                continue
            for history.item in items:
                work()
