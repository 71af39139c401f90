"""Runs a kernel's text in CPython, one thread for each work item where the items meet."""

import builtins
import functools
import math
import operator
import threading
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

from tests.fuzz import arithmetic
from tests.fuzz.arithmetic import FLOATS, Number, Undecided, Vector, convert, decide, lanewise, smooth, unify

VECTORS = {
    f"{name}{lanes}": (scalar, lanes)
    for name, scalar in (("half", "float16"), ("float", "float32"), ("int", "int32"))
    for lanes in (2, 4)
}
SMOOTH = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tanh", "sinh", "asinh", "atan", "hypot")},
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "erf": math.erf,
}
STEPS = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint}
TESTS = {"isnan": math.isnan, "isinf": math.isinf, "isfinite": math.isfinite}


class Converter:
    """A type, called as in `pk.int32(x)` or `pk.float4(a, b, c, d)`."""

    def __init__(self, name):
        self.scalar, self.count = VECTORS.get(name, (name, 1))

    def __call__(self, *values):
        lanes = [lane for value in values for lane in (value.lanes if isinstance(value, Vector) else [value])]
        lanes = [convert(lane, self.scalar) for lane in lanes]
        return Vector(lanes * (self.count // len(lanes))) if self.count > 1 else lanes[0]


class Array:
    def __init__(self, shape, converter):
        self.converter = converter
        self.cells = np.empty(shape, object)

    @classmethod
    def of(cls, values):
        array = cls(values.shape, Converter(values.dtype.name))
        for index, value in np.ndenumerate(values):
            array.cells[index] = Number(values.dtype.name, value.item())
        return array

    def __getitem__(self, index):
        if isinstance(index, slice):
            return Vector(list(self.cells[index]))
        value = self.cells[_plain(index)]
        assert value is not None, "read before it was written"
        if isinstance(value, np.ndarray):
            row = Array(0, self.converter)
            row.cells = value
            return row
        return value

    def __setitem__(self, index, value):
        self.cells[_plain(index)] = self.converter(value)


class Tensor:
    """A BHWC array of float32. An address is the vector (x, y, s, b)."""

    def __init__(self, values):
        self._values = values

    def ReadPerChannel(self, x, y, c, b, border, fill=0):
        _, height, width, channels = self._values.shape
        x, y, c, b = _plain((x, y, c, b))
        nearest = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
        assert min(c, b) >= 0 and (border or nearest == (y, x))
        if c >= channels:
            return Number("float32", float(fill))
        is_zero = border == "zero" and nearest != (y, x)
        return Number("float32", 0.0 if is_zero else self._values[b, *nearest, c].item())

    def Read(self, x, y=None, s=None, b=None, border=None, fill=0):
        x, y, s, b = x.lanes if y is None else (x, y, s, b)
        first = 4 * operator.index(s)
        return Vector([self.ReadPerChannel(x, y, first + lane, b, border, fill) for lane in range(4)])

    def GetAddress(self, x, y, s, b):
        return Vector([x, y, _int(s), b])

    def SliceStride(self):
        return Vector(list(map(_int, (0, 0, 1, 0))))


class Group:
    def __init__(self, size):
        self.size = size
        self.barrier = threading.Barrier(size)
        self.board = [None] * size
        self.arrays = {}


class Item:
    """What `pk` means to one work item."""

    def __init__(self, number, grid, group, simd, lock):
        self._number, self._grid, self._group, self._simd, self._lock = number, grid, group, simd, lock
        self._local = number % group.size
        self._array_count = 0

    def global_id(self, axis):
        return _int(self._number)

    def grid_size(self, axis):
        return _int(self._grid)

    def local_id(self, axis):
        return _int(self._local)

    def group_id(self, axis):
        return _int(self._number // self._group.size)

    def simd_lane(self):
        return _int(self._local % self._simd)

    def barrier(self):
        self._group.barrier.wait()

    def local_array(self, shape, dtype):
        self._array_count += 1
        return self._group.arrays.setdefault(self._array_count, Array(shape, dtype))

    def simd_shuffle(self, value, lane):
        return self._gather(value, self._simd)[operator.index(lane) % self._simd]

    simd_broadcast = simd_shuffle

    def _gather(self, value, width):
        self._group.board[self._local] = value
        self.barrier()
        start = self._local // width * width
        values = self._group.board[start : start + width]
        self.barrier()
        return values

    def _reduce(self, scope, name, value):
        values = self._gather(value, self._group.size if scope == "group" else self._simd)
        return lanewise(functools.partial(_reduction, name), *values)

    def _atomic(self, name, array, index, *values):
        with self._lock:
            old, value = array[index], array.converter(values[-1])
            if name in ("add", "min", "max"):
                array[index] = _reduction(name, old, value)
            elif name in ("and", "or", "xor"):
                array[index] = arithmetic.BINARY[name](old, value)
            elif name == "exchange" or old == values[0]:
                array[index] = value
        return old

    def __getattr__(self, name):
        family, _, operation = name.partition("_")
        if family in ("group", "simd"):
            return functools.partial(self._reduce, family, operation)
        return functools.partial(self._atomic, operation) if family == "atomic" else _PURE[name]


def _int(value):
    return Number(arithmetic.int_type.get(), value)


def _to_int(value):
    return convert(value, arithmetic.int_type.get())


def _to_float(value):
    wide = convert(value, "float64")
    return wide if value.type == "float64" else arithmetic.PythonFloat(convert(value, "float32"), wide)


def _rounding(name, exactly):
    def apply(value):
        if getattr(value, "integers", None):
            return arithmetic.integer(
                exactly(Fraction(*value.integers)), arithmetic.int_type.get(), checked=True
            )
        return _to_int(_PURE[name](value) if name else value)

    return apply


def _plain(index):
    return tuple(map(operator.index, index)) if isinstance(index, tuple) else operator.index(index)


def _reduction(name, *numbers):
    type, values = numbers[0].type, [number.value for number in numbers]
    if name in ("min", "max"):
        pick = np.fmin if name == "min" else np.fmax
        value = float(pick.reduce(values)) if type in FLOATS else getattr(builtins, name)(values)
        return Number(type, value, max(number.slack for number in numbers))
    if type not in FLOATS:
        return arithmetic.integer(sum(values), type)
    magnitude = arithmetic.real(sum(abs(value) for value in values if math.isfinite(value)), type).value
    slack = sum(number.slack + magnitude * float(FLOATS[type].eps) for number in numbers)
    return arithmetic.real(sum(values), type, slack)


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


def _range(*bounds):
    return map(_int, range(*bounds))


_minimum, _maximum = _extreme(operator.lt), _extreme(operator.gt)
_PURE = {
    **{name: Converter(name) for name in (*arithmetic.TYPES, *VECTORS)},
    **{name: _on_floats(functools.partial(smooth, function, ulps=16)) for name, function in SMOOTH.items()},
    **{name: _step(function) for name, function in STEPS.items()},
    **{name: _test(function) for name, function in TESTS.items()},
    "abs": abs,
    "min": _minimum,
    "max": _maximum,
    "clamp": lambda value, low, high: _minimum(_maximum(value, low), high),
    "fma": lambda left, right, addend: left * right + addend,
    "dot": _dot,
    "where": lambda *values: lanewise(lambda condition, *pair: unify(*pair)[not condition], *values),
    "private_array": Array,
    "unroll": lambda items: items,
}
_BUILTINS = {
    "range": _range,
    "min": _minimum,
    "max": _maximum,
    "int": _rounding(None, int),
    "float": _to_float,
    "len": lambda array: _int(len(array.cells)),
    "round": _rounding("round", round),
    "math": SimpleNamespace(
        **{name: _PURE[name] for name in (*SMOOTH, *TESTS)},
        floor=_rounding("floor", math.floor),
        ceil=_rounding("ceil", math.ceil),
    ),
}


def run(text, name, arguments, grid, group_size, simd, int_type):
    """Calls the function `name` in `text` for each work item. Returns the faults that it met."""
    code = compile(text, "<case>", "exec")
    lock, faults, errors = threading.Lock(), [], []

    def work(number, group):
        arithmetic.faults.set(faults)
        arithmetic.int_type.set(int_type)
        namespace = {**_BUILTINS, "pk": Item(number, grid, group, simd, lock)}
        try:
            exec(code, namespace)
            namespace[name](*arguments)
        except Exception as error:
            errors.append(error)
            group.barrier.abort()

    for start in range(0, grid, group_size or 1):
        group = Group(group_size or 1)
        if group_size:
            threads = [threading.Thread(target=work, args=(start + n, group)) for n in range(group_size)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        else:
            work(start, group)
        if errors:
            raise errors[0]
    return faults
