"""Random kernels over bfloat16, float8, bytes and vectors of any width, against ml_dtypes bit for bit.

`python -m tests.fuzz.small_types DEVICE FIRST COUNT`. Each expression is drawn with the function that gives its
value for all work items at once, as an array of (item, lane). Nothing is drawn whose rounding a device may choose.
"""

import operator
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

import pykern as pk

ITEMS, LANES = 64, (1, 2, 3, 4, 8)
SMALL = {name: np.dtype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}
DTYPES = SMALL | {name: np.dtype(name) for name in ("float32", "int8", "uint8", "int64")}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Drawn(NamedTuple):
    text: str
    value: Callable


def spelled(name, lanes):
    return f"pk.{name}" + f".with_lanes({lanes})" * (lanes > 1)


def combined(text, function, *parts):
    return Drawn(
        text.format(*(part.text for part in parts)),
        lambda names: function(*(part.value(names) for part in parts)),
    )


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # Each variable's type and lanes.
        self.variables = {}
        self.lines, self.steps = [], []
        for number in range(4):
            kind = self.random.choice([*SMALL]), self.random.choice(LANES)
            self.assign(f"v{number}", self.expression(*kind, 3, True))
            self.variables[f"v{number}"] = kind
        for _ in range(5):
            self.statement()
        for at, (name, (_, lanes)) in enumerate(self.variables.items()):
            self.lines.append(f"out[{at}, i, {f'0:{lanes}' if lanes > 1 else 0}] = {name}")

    @property
    def text(self):
        heading = f"def kernel({', '.join(DTYPES)}, out):"
        return "\n    ".join([heading, "i = pk.global_id(0)", *self.lines])

    def expected(self, inputs):
        names, out = dict(inputs), np.zeros((len(self.variables), ITEMS, 8), np.float32)
        for step in self.steps:
            step(names)
        for at, (name, (_, lanes)) in enumerate(self.variables.items()):
            out[at, :, :lanes] = names[name]
        return out

    def assign(self, name, drawn):
        self.lines.append(f"{name} = {drawn.text}")
        self.steps.append(lambda names: names.update({name: drawn.value(names)}))

    def statement(self):
        name, (type, lanes) = self.random.choice([*self.variables.items()])
        form, items = self.random.choice(["loop", "branch", "lane", "private"]), np.arange(ITEMS)[:, None]
        # A sum that a loop carries would be widened.
        new = self.expression(type, 1 if form == "lane" else lanes, 2, form != "loop")
        if form == "loop":
            self.lines += ["for _ in range(i % 3):", f"    {name} = {new.text}"]
            conditions = [items % 3 > turn for turn in range(2)]
        elif form == "branch":
            self.lines += ["if i & 2:", f"    {name} = {new.text}"]
            conditions = [items & 2 > 0]
        elif form == "lane" and lanes > 1:
            self.lines.append(f"{name}[i % {lanes}] = {new.text}")
            conditions = [items % lanes == np.arange(lanes)]
        else:
            own = f"own{len(self.lines)}"
            self.lines += [f"{own} = pk.private_array(2, {spelled(type, lanes)})", f"{own}[0] = {name}"]
            self.lines += [f"{own}[i % 2] = {new.text}", f"{name} = {own}[0]"]
            conditions = [items % 2 == 0]
        for holds in conditions:
            self.steps.append(
                lambda names, holds=holds: names.update(
                    {name: np.where(holds, new.value(names), names[name])}
                )
            )

    def load(self, type, lanes):
        first = self.random.randrange(17 - lanes)
        text = (
            f"{spelled(type, lanes)}({type}[i, {first}:{first + lanes}])"
            if lanes > 1
            else f"{type}[i, {first}]"
        )
        return Drawn(text, lambda names: names[type][:, first : first + lanes])

    def exact_product(self, lanes):
        """One whose terms are exact in its type, and too few to be summed in another order."""
        if lanes == 1 and self.random.random() < 0.6:
            width = self.random.choice(LANES[1:])
            pair = [self.load(self.random.choice(["int8", "uint8"]), width) for _ in range(2)]
            return combined("pk.dot({}, {})", lambda a, b: (a.astype(int) * b).sum(1, keepdims=True), *pair)
        pair = [self.load(self.random.choice([*SMALL]), 3 if lanes == 3 else 2) for _ in range(2)]
        pair = [combined("{}", lambda value: value.astype(np.float32), each) for each in pair]
        if lanes == 3:
            return combined("pk.cross({}, {})", np.cross, *pair)
        return combined("pk.dot({}, {})", lambda a, b: a[:, :1] * b[:, :1] + a[:, 1:] * b[:, 1:], *pair)

    def expression(self, type, lanes, depth, adds):
        choose, dtype = self.random.choice, DTYPES[type]

        def part(type=type, lanes=lanes):
            return self.expression(type, lanes, depth - 1, adds)

        if depth == 0:
            named = [name for name, kind in self.variables.items() if kind == (type, lanes)]
            name = choose([*named, *named, None])
            return Drawn(name, operator.itemgetter(name)) if name else self.load(type, lanes)
        form = choose(
            ["arithmetic", "arithmetic", "literal", "convert", "extreme", "choose", "lanes", "sign"]
        )
        if form == "arithmetic":
            symbol = choose([*ARITHMETIC]) if adds else "*"
            other = part(choose([*SMALL]) if type == "bfloat16" else type, choose([1, lanes]))
            return combined(
                f"({{}} {symbol} {{}})", lambda a, b: ARITHMETIC[symbol](a, b.astype(dtype)), part(), other
            )
        if form == "literal":
            number = choose([0.3, -1.7, 3, 0.0625, 100.0])
            return combined(f"({{}} * {number})", lambda value: value * dtype.type(number), part())
        if form == "convert":
            sources = [part(choose([*SMALL])), self.load(choose([*DTYPES]), lanes)]
            source = choose([*sources, self.exact_product(lanes)] if lanes in (1, 3) else sources)
            return combined(f"{spelled(type, lanes)}({{}})", lambda value: value.astype(dtype), source)
        if form == "extreme":
            name, beats = choose([("min", operator.lt), ("max", operator.gt)])
            return combined(f"{name}({{}}, {{}})", lambda a, b: np.where(beats(b, a), b, a), part(), part())
        if form == "choose":
            (symbol, compare), width = choose([*COMPARISONS.items()]), choose([1, lanes])
            sides = part(choose([*SMALL]), width), self.load(choose([*DTYPES]), width)
            test = combined(
                f"{{}} {symbol} {{}}", lambda a, b: compare(a.astype(float), b.astype(float)), *sides
            )
            text = "({1} if {0} else {2})" if width == 1 else "pk.where({0}, {1}, {2})"
            return combined(text, np.where, test, part(), part())
        if form == "sign":
            return combined(*choose([("(-{})", np.negative), ("abs({})", np.abs)]), part())
        if lanes > 1 and self.random.random() < 0.5:
            first = choose([count for count in LANES if lanes - count in LANES])
            halves = part(lanes=first), part(lanes=lanes - first)
            return combined(f"{spelled(type, lanes)}({{}}, {{}})", lambda *both: np.hstack(both), *halves)
        width = choose([8] if lanes == 8 else LANES[1:])
        picks = (
            range(7, -1, -1) if lanes == 8 else [self.random.randrange(min(width, 4)) for _ in range(lanes)]
        )
        text = "{}[::-1]" if lanes == 8 else "{}." + "".join("xyzw"[pick] for pick in picks)
        return combined(text, lambda value: value[:, picks], part(lanes=width))


def inputs_for(seed):
    generator = np.random.default_rng(seed)
    reals = generator.normal(size=(len(DTYPES), ITEMS, 16)) * 2.0 ** generator.integers(
        -7, 6, (len(DTYPES), ITEMS, 16)
    )
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 448, 464, 57344, 61440, 2.0**-10, 2.0**-17]
    reals = np.where(generator.random(reals.shape) < 0.03, generator.choice(edges, reals.shape), reals)
    wholes = generator.integers(-1 << 40, 1 << 40, reals.shape) >> generator.integers(0, 40, reals.shape)
    return {
        name: (whole if dtype.kind in "iu" else real).astype(dtype)
        for (name, dtype), real, whole in zip(DTYPES.items(), reals, wholes)
    }


def disagreement(seed, device, edit=str):
    """A report with the kernel, or None. `edit` may change its text."""
    with np.errstate(all="ignore"):
        program, inputs = Program(seed), inputs_for(seed)
        expected = program.expected(inputs)
    out = np.zeros_like(expected)
    pk.from_source(edit(program.text))[ITEMS](*inputs.values(), out, device=device)
    wrong = np.argwhere(
        (out.view(np.uint32) != expected.view(np.uint32)) & ~(np.isnan(out) & np.isnan(expected))
    )
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    return f"seed {seed} on {device}: out{[*at]} is {out[at]}, not {expected[at]}\n{program.text}"


if __name__ == "__main__":
    device, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    reports = [*filter(None, (disagreement(seed, device) for seed in range(first, first + count)))]
    print(*reports, f"{len(reports)} of {count} kernels disagree on {device}", sep="\n")
    sys.exit(bool(reports))
