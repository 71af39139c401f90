"""Random kernels on records, complex numbers and compound arguments, against CPython on NumPy's structured arrays.

python -m tests.fuzz.compounds DEVICE FIRST COUNT

Every number is a small Gaussian integer, or one over a small power of two. The reference gives up on a kernel once a
result is not exact in float32, so results must be equal, whatever a device's width or order of operations.
"""

import ast
import collections
import dataclasses
import random
import sys
import types

import numpy as np

import pykern as pk

ITEMS = 7
SCALARS = ("i2", "i4", "i8", "f4", "f8", "c8", "c16", ">f4", ">c8")
Named = collections.namedtuple("Named", "first second third")
Frozen = dataclasses.make_dataclass("Frozen", Named._fields, frozen=True)
RANKS = {"i": 0, "f": 1, "c": 2}


class Inexact(Exception):
    pass


def exact(value):
    """The reference passes each operator's result through this."""
    number = complex(value)
    if not all(abs(part) < 200 and part * 8 % 1 == 0 for part in (number.real, number.imag)):
        raise Inexact
    return value.item() if isinstance(value, np.generic) else value


class _Checking(ast.NodeTransformer):
    def visit_BinOp(self, node):
        return ast.Call(ast.Name("exact", ast.Load()), [self.generic_visit(node)], [])

    def visit_AugAssign(self, node):
        self.generic_visit(node)
        return [node, *ast.parse(f"exact({ast.unparse(node.target)})").body]


class Case:
    """`out` is written at each item's own record, `bins` is added to by all, and the rest is only read."""

    def __init__(self, seed, has_float64=True):
        self.seed, self.random = seed, random.Random(seed)
        self.scalars = [name for name in SCALARS if has_float64 or name not in ("f8", "c16")]
        self.dtype = self._dtype(2)
        self.arrays = [np.dtype(self.random.choice(self.scalars)) for _ in range(3)]
        self.carrier = self.random.choice([tuple, Named, Frozen])
        self.variables = {"i": [], "f": [], "c": []}
        self.lines = ["i = pk.global_id(0)", "me = out[i]", f"other = records[{self._index(ITEMS)}]"]
        for kind in "ifcc":
            self.lines.append(f"{kind}{len(self.lines)} = {self._number(kind, 1)}")
            self.variables[kind].append(self.lines[-1].split()[0])
        self.lines += self._block(2, 7)
        self.lines += [f"results[i, {at}] = {name}" for at, name in enumerate(self.variables["c"])]
        body = "".join(f"    {line}\n" for line in self.lines)
        self.text = f"def kernel(out, bins, results, records, bundle, absent, *arrays):\n{body}"

    def _dtype(self, depth):
        fields = []
        for number in range(self.random.randint(1, 3)):
            base = (
                self._dtype(depth - 1)
                if depth and self.random.random() < 0.3
                else self.random.choice(self.scalars)
            )
            fields.append((f"f{number}", base, self.random.choice([(), (), (), (2,), (3,), (4,), (2, 3)])))
        fields.append(("z", "c8", ()))
        self.random.shuffle(fields)
        return np.dtype(fields, align=self.random.random() < 0.5)

    def _index(self, length):
        pick = self.random.randrange
        return self.random.choice(
            [f"{pick(-length, length)}", f"(i + {pick(5)}) % {length}", f"-1 - i % {length}"]
        )

    def _place(self, array, index, record=None):
        """A scalar field of one record, spelled in any way, and its kind."""
        dtype, steps = self.dtype, []
        while dtype.names:
            name = self.random.choice(dtype.names)
            steps.append(self.random.choice([f".{name}", f"[{name!r}]"]))
            indices = [self._index(size) for size in dtype[name].shape]
            steps += [f"[{self.random.choice(['][', ', ']).join(indices)}]"] * bool(indices)
            dtype = dtype[name].base
        steps.insert(self.random.randrange(2), f"[{index}]")
        if record and steps[0] == f"[{index}]":
            return record + "".join(steps[1:]), dtype.kind
        return array + "".join(steps), dtype.kind

    def _leaf(self, kind):
        choose, first, second = self.random.choice, *self._members()[:2]
        arrays = [dtype.kind for dtype in self.arrays]
        at = self.random.randrange(3)
        options = [
            self._place("records", self._index(ITEMS)),
            self._place("records", "0", "other"),
            self._place("out", "i", "me"),
            (f"arrays[{at}][{self._index(ITEMS)}]", arrays[at]),
            (f"arrays[{self._index(3)}][{self._index(ITEMS)}]", max(arrays, key=RANKS.get)),
            (f"{first}[{self._index(2)}]", "c"),
            (second, "f"),
            (choose(["1j", "(2 - 1j)", "np.complex64(1 + 1j)", "(1j, 2, -1j)[i % 3]"]), "c"),
            (choose(["0.5", "-2.0"]), "f"),
            (choose(["2", "i", "len(arrays)", "(1 if absent is None else absent[0])"]), "i"),
            *((name, own) for own, names in self.variables.items() for name in names),
        ]
        return choose([text for text, own in options if RANKS[own] <= RANKS[kind]])

    def _members(self):
        return [
            f"bundle[{at}]" if self.carrier is tuple else f"bundle.{name}"
            for at, name in enumerate(Named._fields)
        ]

    def _number(self, kind, depth):
        if not depth or self.random.random() < 0.15:
            return self._leaf(kind)
        forms = ["({0} + {0})", "({0} - {0})", "({0} * {0})", "(-{0})", "({0} if {test} else {0})"]
        forms += {
            "i": [],
            "f": ["({c} + 0j).real", "({c} * 1j).imag", "({f} / 2)"],
            "c": [
                "({c} / (1 + 1j))",
                "({c} / (2j if i % 2 else -1))",
                "complex({f}, {f})",
                "({c} + 0j).conjugate()",
            ],
        }[kind]
        forms += ["({c} + 1j) ** 2", "({c}, {c})[i % 2]", "sum(({c}, {c}))"] * (kind == "c")
        text = self.random.choice(forms).replace("{0}", f"{{{kind}}}")
        for own in "ifc":
            while f"{{{own}}}" in text:
                text = text.replace(f"{{{own}}}", self._number(own, depth - 1), 1)
        return text.replace("{test}", self._test() if "{test}" in text else "")

    def _test(self):
        kind, relation = self.random.choice([("f", "<"), ("c", "=="), ("c", "!="), ("i", ">=")])
        return f"{self._leaf(kind)} {relation} {self._leaf(kind)}"

    def _block(self, depth, count):
        return [line for _ in range(self.random.randint(2, count)) for line in self._statement(depth)]

    def _statement(self, depth):
        choose, roll = self.random.choice, self.random.random()
        if depth and roll < 0.25:
            heads = [
                f"if {self._test()}:",
                f"for _ in range(i % {choose([2, 3])}):",
                "for other in records[i:][:2]:",
            ]
            lines = [head := choose(heads), *(f"    {line}" for line in self._block(depth - 1, 3))]
            if head.startswith("if"):
                lines += ["else:", *(f"    {line}" for line in self._block(depth - 1, 2))]
            return lines
        if roll < 0.32:
            name = choose(self.dtype.names)
            return [
                choose(["out[i] = other", f"me.{name} = other.{name}", f"me[{name!r}] = 1", "out[i] = me"])
            ]
        if roll < 0.34:
            (first, kind), (second, other) = (self._place("out", "i", "me") for _ in range(2))
            return [f"{first}, {second} = {second}, {first}" if kind == other else "pass"]
        if roll < 0.37:
            return [f"other = records[{self._index(ITEMS)}]"]
        if roll < 0.5:
            place, kind = self._place("bins", self._index(2))
            return [f"{place} {choose('+-')}= {self._number(kind, 1)}"]
        if roll < 0.55:
            return [f"{self._members()[2]}[{self._index(2)}][{self._index(2)}] += {self._number('c', 1)}"]
        kind = choose("ifcc")
        place, kind = self._place("out", "i", "me") if roll < 0.8 else (choose(self.variables[kind]), kind)
        return [f"{place} {choose(['=', '=', '+=', '-=', '*='])} {self._number(kind, 2)}"]

    def arguments(self, place):
        """The same values each time. `place` makes what is passed of each array."""
        generator = np.random.default_rng(self.seed)

        def filled(dtype, length):
            step = generator.choice([1, 1, 2, -1])
            array = np.zeros(abs(step) * length, dtype)[::step]
            pending = [array]
            for part in pending:
                pending += [part[name] for name in part.dtype.names or ()]
                if not part.dtype.names:
                    real, imag = generator.integers(-2, 3, (2, *part.shape))
                    part[...] = real + 1j * imag if part.dtype.kind == "c" else real
            return place(array)

        totals = filled("c8", 2), filled("c8", 2)
        members = (1 - 1j, np.complex64(2j)), 1.5, totals
        bundle = members if self.carrier is tuple else self.carrier(*members)
        written = filled(self.dtype, ITEMS), filled(self.dtype, 2), place(np.zeros((ITEMS, 2), np.complex64))
        rest = filled(self.dtype, ITEMS), bundle, None, *(filled(dtype, ITEMS) for dtype in self.arrays)
        return (*written, *rest), (*written, *totals)

    def expected(self):
        """None if a result is not exact."""
        arguments, written = self.arguments(np.asarray)
        tree = ast.fix_missing_locations(_Checking().visit(ast.parse(self.text)))
        for item in range(ITEMS):
            names = {
                "np": np,
                "exact": exact,
                "pk": types.SimpleNamespace(global_id=lambda axis, item=item: item),
            }
            exec(compile(tree, "<reference>", "exec"), names)
            try:
                names["kernel"](
                    *(_Loose(value) for value in arguments[:2]),
                    arguments[2],
                    _Loose(arguments[3]),
                    *arguments[4:],
                )
            except Inexact:
                return None
        return written


class _Loose:
    """NumPy's records, with fields as attributes at every depth, and Python's numbers for their values."""

    def __init__(self, value):
        vars(self)["value"] = value

    def __getitem__(self, key):
        found = self.value[key]
        return found.item() if isinstance(found, np.number) else _Loose(found)

    def __setitem__(self, key, value):
        self.value[key] = value.value if isinstance(value, _Loose) else value

    __getattr__, __setattr__ = __getitem__, __setitem__


def disagreements(device, first, count):
    """A report for each of `count` kernels that does not give the reference's results on `device`."""
    reports, seed = [], first
    while count:
        case, seed = Case(seed, pk.device(device).description.float64), seed + 1
        if (expected := case.expected()) is None:
            continue
        count -= 1
        is_resident = seed % 3 == 0
        arguments, written = case.arguments(lambda array: pk.array(array, device) if is_resident else array)  # noqa: B023
        try:
            pk.from_source(case.text)[ITEMS](*arguments, device=device)
            is_right = all(np.array_equal(np.asarray(got), want) for got, want in zip(written, expected))
            problem = None if is_right else "wrong result"
        except pk.Error as error:
            problem = f"{type(error).__name__}: {error}"
        if problem:
            reports.append(f"seed {case.seed} on {device}: {problem}\n{case.dtype}\n{case.text}")
    return reports


if __name__ == "__main__":
    found = disagreements(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    print(*found[:3], f"{len(found)} of {sys.argv[3]} disagree", sep="\n")
    sys.exit(bool(found))
