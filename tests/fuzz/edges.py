"""Random kernels about indices: what the compiler must prove in range, narrow to 32 bits, or check.

Nothing here makes a kernel safe. `fitting.py` finds the shapes that just hold it, and then those that just do not.
"""

import contextlib
import itertools

from tests.fuzz.expressions import COMPARISONS, Chooser
from tests.fuzz.programs import indented

SLOTS = 3
LARGE = (46341, 65536, 2**30, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 3037000500, 2**62, -(2**31), -(2**32))


class Edges(Chooser):
    """A small integer may bound a loop, and a wide one may have any size.

    The arguments `n`, `k`, `s` and the elements of `at` are small. `p`, `q` and the elements of `a`, `b`, `c`, `m` and
    `image` are wide, as is the second length of the empty `vast`. Item i owns row i of `out`. All add to `counts`,
    and `o`, `tiled` and `canvas` take plain stores.
    """

    def __init__(self, random, group, axes):
        super().__init__(random)
        self.group, self.axes = group, axes
        self.serials = itertools.count()
        # The share of each kernel that is about large numbers.
        self.wideness = self.pick(0, 0.05, 0.15, 0.4)
        self.extras = random.sample(
            ["tensor", "view", "view", "private", "vector", "tile", "tile", "matrix"], 2
        )
        self.smalls, self.wides, self.fixed = [], [], set()
        self.arrays, self.helpers = ["a", "b", "c"], []
        self.budget, self.stores = 0, 0
        self.uniform = self.can_break = self.in_helper = False

    def parts(self):
        """The helpers' texts, and the kernel's lines."""
        helpers = [self.helper() for _ in range(self.pick(0, 0, 0, 1))]
        lines = ["i = pk.global_id(0)"]
        self.smalls, self.fixed, self.wides = ["i"], {"i"}, []
        if self.axes == 2:
            lines = ["x, y = pk.global_id(0), pk.global_id(1)", "i = y * pk.grid_size(0) + x"]
            self.smalls += ["x", "y"]
        lines.append(f"total = {self.pick('0', '0', 'i', 'k')}")
        if "private" in self.extras:
            length = self.pick(4, 8, 9, 16, 17)
            lines += [f"own = pk.private_array({length}, pk.int32)", f"own[i % {length}] = i + 1"]
            self.arrays += ["own", "own"]
        self.uniform, self.budget = bool(self.group), self.random.randint(2, 6)
        while self.budget > 0:
            lines += self.statement(2)
        return helpers, [*lines, "out[i, 0] = total"]

    @contextlib.contextmanager
    def scope(self, **state):
        """Names that are made in it end with it."""
        saved = {name: getattr(self, name) for name in ("smalls", "wides", "arrays", *state)}
        vars(self).update({name: list(saved[name]) for name in ("smalls", "wides", "arrays")} | state)
        yield
        vars(self).update(saved)

    def helper(self):
        name = f"helper{len(self.helpers)}"
        with self.scope(smalls=["u", "t"], arrays=["array"], in_helper=True):
            index = self.small(1)
            load = f"return array[{self.beside(index)}]"
            guard, other = self.guard(index, "array"), f"return {self.any(1)}"
            lines = self.pick(
                [f"if {guard}:", f"    {load}", other],
                [f"if not ({guard}):", f"    {other}", load],
                [f"while not ({guard}) and u > -3:", "    u -= 1", load],
                [load],
            )
        self.helpers.append(name)
        return "\n".join([f"def {name}(array, u, t):", *indented(lines)])

    def fresh(self, kind=None):
        name = f"v{next(self.serials)}"
        if kind is not None:
            kind.append(name)
        return name

    def recent(self, names):
        return names[-1] if self.chance(0.5) else self.pick(*names)

    def literal(self):
        return str(self.pick(0, 1, 1, 1, 2, 2, 3, 4, 5, 8, -1, -1, -2, -3))

    def length(self, array=None):
        array = array or self.recent(self.arrays)
        return self.pick(f"len({array})", f"len({array})", f"{array}.shape[0]", f"{array}.size")

    def shared(self):
        """A small integer that is the same for a whole group."""
        sizes = ["m.shape[0]", "m.shape[1]"] * ("matrix" in self.extras) + ["pk.group_id(0)"] * 2 * bool(
            self.group
        )
        return self.pick("n", "n", "n", "k", "k", "s", "pk.grid_size(0)", f"len({self.pick(*'abc')})", *sizes)

    def atom(self):
        if self.in_helper or self.chance(0.6):
            return self.recent(self.smalls)
        if self.chance(0.15):
            return f"at[{self.recent(self.smalls)}]"
        return "pk.local_id(0)" if self.group and self.chance(0.3) else self.shared()

    def small(self, depth):
        if depth <= 0:
            return self.atom()
        first = self.small(depth - 1)
        second = self.literal() if self.chance(0.5) else self.small(self.random.randrange(depth))
        divisor = self.pick("2", "2", "3", "4", "-2", "-3", "7", self.atom(), f"({self.atom()} | 1)")
        match self.pick(
            *["sum"] * 7,
            "product",
            "product",
            "divide",
            "divide",
            "extreme",
            "bits",
            "other",
            "narrowed",
            "float",
        ):
            case "product":
                return f"({first} * {self.pick('2', '3', '-1', '-2', self.atom())})"
            case "divide":
                return self.pick(
                    *[f"({first} {self.pick('//', '%')} {divisor})"] * 3,
                    f"(({first} + {divisor} - 1) // {divisor})",
                    f"({first} * {second} // {divisor})",
                    f"({first} // {divisor} * {divisor})",
                )
            case "extreme":
                return f"{self.pick('min', 'max')}({first}, {second})"
            case "bits":
                return self.pick(
                    f"({first} {self.pick(*'&&|^')} {second})",
                    f"({first} {self.pick('>>', '>>', '<<')} {self.pick('1', '2', f'({self.atom()} & 1)')})",
                    f"(~{first})",
                )
            case "other":
                return self.pick(
                    f"abs({first})",
                    f"(-{first})",
                    f"({first} if {self.condition(0)} else {second})",
                    f"({first} + ({self.condition(0)}))",
                    f"pk.where({self.condition(0)}, {first}, {second})",
                    f"({first} or {second})",
                    f"int({first} * 0.5)",
                    f"pk.{self.pick('int8', 'uint8', 'int32')}({first})",
                )
            case "float" if self.chance(0.5):
                return self.rounded(first)
            case "narrowed" if self.chance(3 * self.wideness):
                wide = self.wide(depth)
                return self.pick(
                    f"({wide} % {divisor})",
                    f"({wide} & 7)",
                    f"min(max({wide}, {self.pick(0, -1)}), {self.pick(3, 6)})",
                    f"({wide} + {first} - {wide})",
                    f"({first} * {wide} // ({wide} | 1))",
                    f"pk.int8({wide})",
                )
        return self.pick(
            f"({first} + {second})", f"({first} + {second})", f"({first} - {second})", f"({second} - {first})"
        )

    def rounded(self, whole):
        """By way of a float, which may be infinite or NaN, and is clamped on both sides."""
        value = (
            f"pk.float32({whole}) {self.pick('* 0.5', '* 1.5', '- 0.25', f'/ pk.float32({self.atom()} & 1)')}"
        )
        clamps = ["min", "max", *self.random.sample(["min", "max"], self.pick(0, 0, 1, 2))]
        for name in self.random.sample(clamps, len(clamps)):
            limit = (
                self.pick("2.0", "2.5", "3.75", "7.0")
                if name == "min"
                else self.pick("0.0", "-1.5", "-4.0", "1.0")
            )
            value = f"{name}({', '.join((value, limit)[:: self.pick(1, -1)])})"
        return f"{self.pick('int', 'int', 'round', 'math.floor', 'math.ceil', 'pk.int32')}({value})"

    def wide(self, depth):
        if depth <= 0:
            if self.in_helper:
                return f"({self.atom()} * {self.pick(*LARGE)})"
            if self.wides and self.chance(0.4):
                return self.recent(self.wides)
            element = f"{self.pick(*self.arrays)}[{self.atom()}]"
            others = ("vast.shape[1]", f"({self.atom()} + {self.pick(*LARGE)})", "total", element)
            return self.pick("p", "p", "p", "q", self.pick(*others))
        first = self.wide(depth - 1)
        second = self.wide(0) if self.chance(0.3) else self.small(self.random.randrange(depth))
        return self.pick(
            *[f"({first} {self.pick(*'+-*')} {second})", f"({second} {self.pick(*'+-*')} {first})"] * 3,
            f"({first} * {self.atom()} + {second})",
            f"({first} {self.pick('//', '%')} {self.pick('-1', '2', '3', second, f'({second} | 1)')})",
            f"({second} {self.pick('//', '%')} ({first} | 1))",
            f"({first} {self.pick('>>', '<<')} {self.pick(1, 2, 16, 31, 32)})",
            f"({second} << {self.pick('28', '30', '31', '60', f'({self.atom()} + 26)')})",
            f"({first} {self.pick(*'&|^')} {second})",
            f"{self.pick('min', 'max')}({first}, {second})",
            f"{self.pick('abs', '-', '~', 'pk.int32', 'pk.int16')}({first})",
            f"int(pk.uint32({first}){self.pick('', ' + 1', ' * 3', ' >> 1')})",
            f"int(pk.uint32({first}) * 2654435761 {self.pick('%', '//', '&')} {self.shared() if not self.in_helper else 7})",
            f"({first} ** 2)",
            f"({first} if {self.condition(0)} else {second})",
        )

    def any(self, depth):
        return self.wide(depth) if self.chance(2 * self.wideness) else self.small(depth)

    def beside(self, index):
        return self.pick(*[index] * 5, f"{index} + 1", f"{index} - 1")

    def index(self, length, depth=1):
        value = (
            self.wide(self.pick(0, 1))
            if self.chance(self.wideness / 2)
            else self.small(self.random.randint(0, depth + 1))
        )
        if self.chance(0.65):
            return value
        return self.pick(
            f"{length} - 1 - {value}",
            f"{length} - {value}",
            f"-{value} - 1",
            f"{value} - {length}",
            f"{value} % {length}",
            f"{self.any(1)} % {length}",
            f"{value} % ({length} + 1)",
            f"{value} % -{length} - {self.pick(0, 1, 2)}",
            f"min({value}, {length} - {self.pick(0, 1, 1, 1)})",
            f"max(min({self.any(1)}, {length} - 1), {self.pick('0', f'-{length}')})",
            f"{value} * {length} // {self.pick(f'({value} + 1)', '16', '8')}",
            f"({length} + {value}) // 2",
        )

    def load(self, depth):
        if self.helpers and not self.in_helper and self.chance(0.4):
            return (
                f"{self.pick(*self.helpers)}({self.pick(*self.arrays)}, {self.small(depth)}, {self.atom()})"
            )
        if "matrix" in self.extras and self.chance(0.4):
            row, column = self.index("m.shape[0]", depth - 1), self.index("m.shape[1]", depth - 1)
            return self.pick(f"m[{row}, {column}]", f"m[{row}][{column}]")
        if "tensor" in self.extras and self.chance(0.4):
            return self.texel(depth)
        array = self.recent(self.arrays) if len(self.arrays) > 3 else self.pick(*self.arrays)
        if "vector" in self.extras and self.chance(0.4):
            start, lanes = self.small(depth), self.pick(2, 4)
            return f"sum({array}[{start} : {start} + {lanes}])"
        return f"{array}[{self.index(self.length(array), depth)}]"

    def texel(self, depth):
        border = self.pick(None, None, "zero", "clamp")
        x, y = (
            self.any(depth) if border else self.index(f"image.{size}()", 0) for size in ("Width", "Height")
        )
        s = self.pick(
            "0", "0", "1", f"{self.atom()} & 1", f"{self.atom()} % image.Slices()", "image.Slices() - 1"
        )
        if self.chance(0.2):
            return f"image.ReadPerChannel({x}, {y}, {self.atom()} % 7, border={border!r})"
        return f"image.Read({x}, {y}, {s}, border={border!r}).{self.pick(*'xyzw')}"

    def guard(self, index, array):
        """Nearly what keeps `index` within `array`."""
        length = self.length(array)
        below = self.pick(
            *[f"{index} < {length}"] * 4,
            f"{index} <= {length}",
            f"{index} <= {length} - 1",
            f"{index} + 1 < {length}",
            f"{length} > {index}",
            f"{length} - {index} > 0",
            f"not {index} >= {length}",
            f"{index} != {length}",
            f"{index} < {self.atom()}",
            f"{index} // 2 < {length} // 2",
            f"abs({index}) < {length}",
        )
        above = self.pick(f"{index} >= 0", f"{index} > 0", f"{index} >= -{length}", f"-1 <= {index}")
        return self.pick(
            *[below] * 3,
            f"{self.pick('0 <=', '0 <', f'-{length} <=')} {index} {self.pick('<', '<', '<=')} {length}",
            f"{above} and {below}",
            f"{below} and {above}",
            f"({above}) & ({below})",
            f"{below} {self.pick('and', 'or')} {self.condition(0)}",
            above,
        )

    def condition(self, depth):
        if depth > 0 and self.chance(0.3):
            first, second = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick(f"({first} and {second})", f"({first} or {second})", f"not ({first})")
        left = self.wide(depth) if self.chance(self.wideness) else self.small(self.random.randint(0, depth))
        right = self.pick(self.literal(), self.atom(), self.atom(), self.any(0))
        return f"{left} {self.pick(*COMPARISONS, '<', '>')} {right}"

    def observe(self, value):
        if self.chance(0.2):
            return f"out[i, {self.random.randint(1, SLOTS - 1)}] {self.pick('=', '=', '+=')} {value}"
        return f"total {self.pick('+=', '+=', '-=', '^=')} {value}"

    def block(self, depth, before=(), after=(), **state):
        with self.scope(**{"uniform": False} | state):
            lines = [line for _ in range(self.pick(1, 1, 2)) for line in self.statement(depth - 1)]
        return indented([*before, *lines, *after])

    def statement(self, depth):
        self.budget -= 1
        kinds = [self.use] * 4 + [self.guarded] * 4 + [self.define, self.update, self.store] * 2
        kinds += [self.view] * 3 * ("view" in self.extras) + [self.arithmetic] * round(10 * self.wideness)
        if depth > 0:
            kinds += [self.branch] * 2 + [self.range_loop] * 5 + [self.while_loop] * 3
            kinds += [self.carried, self.carried, self.array_loop, self.gather_loop, self.gather_loop]
        if self.can_break:
            kinds += [self.jump] * 2
        if self.uniform:
            kinds += [self.exchange] * 4 * (depth == 2) + [self.uniform_loop] * 4 * (depth > 0)
            kinds += [self.collective] * 2 + [self.tile] * 12 * ("tile" in self.extras)
        return self.pick(*kinds)(depth)

    def use(self, depth):
        return [self.observe(self.load(1))]

    def arithmetic(self, depth):
        return [self.observe(self.wide(self.pick(1, 2, 2)))]

    def leave(self):
        """A statement that skips what follows, if there may be one."""
        jumps = ["break", "continue"] * self.can_break + ["return"] * (not self.group)
        return self.pick(*jumps) if jumps else None

    def guarded(self, depth):
        array, index = self.pick(*self.arrays), self.any(self.pick(0, 0, 1))
        guard, load = self.guard(index, array), f"{array}[{self.beside(index)}]"
        # What the guard says no longer holds once its variable has changed.
        use = [*(self.update(0) if self.chance(0.2) else ()), self.observe(load)]
        leave = self.leave() or "pass"
        return self.pick(
            *[[f"if {guard}:", *indented(use)]] * 3,
            [f"if not ({guard}):", "    total += 1", "else:", *indented(use)],
            [f"if not ({guard}):", f"    {leave}", *use],
            [f"if {guard}:", "    total += 1", *use],
            [self.observe(f"{load} if {guard} else {self.literal()}")],
            [self.observe(f"({guard}) and {load} > 3")],
            [self.observe(f"not ({guard}) or {load} > 3")],
            [self.observe(f"pk.where({guard}, {load}, 0)")],
            [f"assert {guard}", *use],
        )

    def define(self, depth):
        if self.chance(2 * self.wideness):
            value = self.pick(self.wide(1), self.load(0))
            return [f"{self.fresh(self.wides)} = {value}"]
        value = self.small(self.pick(1, 2))
        return [f"{self.fresh(self.smalls)} = {value}"]

    def change(self, name):
        if name in self.wides:
            return f"{name} {self.pick('+', '-', '*', '')}= {self.pick(self.any(1), '2', f'{name} * 3 + 1')}"
        return self.pick(
            *[f"{name} {self.pick('+=', '+=', '-=')} {self.pick('1', '1', '2', self.atom())}"] * 4,
            f"{name} = {self.small(1)}",
            f"{name} //= 2",
            f"{name} = ({name} + 1) % {self.pick('3', self.length())}",
            f"{name} = -{name}",
        )

    def update(self, depth):
        names = [name for name in (*self.wides, *self.smalls) if name not in self.fixed]
        return [self.change(self.recent(names))] if names else [self.observe(self.small(2))]

    def store(self, depth):
        self.stores += 1
        if self.stores > 1 or self.can_break or self.chance(0.35):
            index = self.index("len(counts)")
            share = self.pick("1", "1", "40", f"abs({self.small(0)})")
            return [self.pick(f"counts[{index}] += {share}", f"pk.atomic_add(counts, {index}, {share})")]
        value = self.pick(
            self.any(1),
            self.load(0),
            f"{self.pick(120, 250, 32760, -125, 2**31 - 8)} + {self.atom()}",
            "total",
        )
        # Mostly each item's own. A launch in which it is not is thrown away.
        index = self.pick(
            "i", "i + k", "n - 1 - i", "len(o) - 1 - i", "2 * i + 1", "i * n + k", "-i - 1", "i - 1", "i + p"
        )
        if "tensor" in self.extras and self.chance(0.7):
            x, y = self.pick(
                (index.replace("len(o)", "canvas.Width()"), "0"), ("i % n", "i // n"), ("k", "i")
            )
            return [f"canvas.Write({value}, {x}, {y}, {self.pick('0', '0', 'i & 1')})"]
        line = f"o[{index}] {self.pick('=', '=', '+=')} {value}"
        return self.pick([line], [f"if {self.guard(f'({index})', 'o')}:", f"    {line}"])

    def view(self, depth):
        array = self.pick(*self.arrays)
        start, stop = (self.pick("", self.any(1), self.small(0), self.literal()) for _ in range(2))
        step = self.pick("", "", "", ":2", ":-1", ":-2", ":s", f":{self.any(0)}")
        part = f"{start}:{stop}{step}"
        row, column = self.index("m.shape[0]", 0), self.index("m.shape[1]", 0)
        value = self.pick(*[f"{array}[{part}]"] * 3, f"m[{row}]", f"m[:, {column}]", f"m[{row}, {part}]")
        lines = [f"{self.fresh(self.arrays)} = {value}", *(self.update(0) if self.chance(0.2) else ())]
        name = self.arrays[-1]
        return [
            *lines,
            self.observe(self.pick(f"len({name})", f"{name}[{self.index(self.length(name), 0)}]")),
        ]

    def jump(self, depth):
        return [f"if {self.condition(1)}:", f"    {self.leave()}"]

    def branch(self, depth):
        lines = [f"if {self.condition(1)}:", *self.block(depth)]
        return [*lines, "else:", *self.block(depth)] if self.chance(0.4) else lines

    def range_loop(self, depth):
        array, first, second = (
            self.pick(*self.arrays),
            self.small(self.pick(0, 1)),
            self.small(self.pick(0, 1)),
        )
        length, wide = self.length(array), self.wide(self.pick(0, 1))
        is_wide = self.chance(1.5 * self.wideness)
        bounds = self.pick(
            *(
                (f"{wide}, {wide} + {first}", f"{wide}, {wide} - {first}, -1", f"{wide} - {first}, {wide}, 3")
                + (f"{first}, {wide}, {wide} // 3 | 1", f"{wide}, {first}, -(abs({wide}) // 2 + 2)")
                if is_wide
                else (length, length, first, f"{first}, {second}", f"{first}, {length}", f"1, {length} - 1")
                + (
                    f"{length} - 1, -1, -1",
                    f"{length}, 0, -1",
                    f"{first}, {second}, {self.pick(2, 3, -1, -2)}",
                )
                + (f"i, {self.pick('n', length)}, pk.grid_size(0)", "i * k, (i + 1) * k", f"0, {length}, 2")
                + (f"{first}, {second}, s", f"0, {length}, s", f"{length} // 2", f"min({first}, {length})")
                + (f"at[{first}], at[{first} + 1]", str(self.pick(2, 3, 4)), "-1, 2")
            )
        )
        items = f"range({bounds})"
        if bounds.count(",") < 2 and self.chance(0.15):
            items = f"reversed({items})"
        with self.scope():
            name = self.fresh(self.wides if is_wide else self.smalls)
            index = f"{name} - {wide}" if is_wide else name
            use = self.observe(name if is_wide and self.chance(0.6) else f"{array}[{self.beside(index)}]")
            body = self.block(depth, after=[use] * self.chance(0.6), can_break=True)
        if self.chance(0.15):
            # The counter outlives its loop.
            (self.wides if is_wide else self.smalls).append(name)
            return [f"{name} = {self.literal()}", f"for {name} in {items}:", *body, *self.use(0)]
        return [f"for {name} in {items}:", *body]

    def gather_loop(self, depth):
        """It has no branch, so its checks may be made before it or after it."""
        bounds = self.pick(
            "n", "len(at)", f"{self.small(0)}, {self.small(1)}", "at[i], at[i + 1]", "n, -1, -2"
        )
        with self.scope(can_break=True):
            name = self.fresh(self.smalls)
            index, array = self.beside(f"at[{self.beside(name)}]"), self.pick(*self.arrays)
            options = [
                self.observe(f"{array}[{index}]"),
                self.observe(f"{array}[at[{index}]] * {self.atom()}"),
                self.observe(
                    f"{self.pick(*self.arrays)}[{name} * {self.pick('k', '2', '-1')} + {self.atom()}]"
                ),
                self.observe(f"{self.any(0)} // {index}"),
                f"out[i, {index} % {SLOTS + self.chance(0.2)}] = {name}",
            ]
        return [
            f"for {name} in range({bounds}):",
            *indented(self.random.sample(options, self.pick(1, 2, 2, 3))),
        ]

    def array_loop(self, depth):
        array, other = self.pick(*self.arrays), self.pick(*self.arrays)
        with self.scope():
            element = self.fresh(self.wides)
            head = f"{element} in {array}"
            if self.chance(0.5):
                head = f"{self.fresh(self.smalls)}, {element} in enumerate({array})"
            elif self.chance(0.5):
                head = f"{element}, {self.fresh(self.wides)} in zip({array}, {other})"
            return [f"for {head}:", *self.block(depth, [self.observe(element)], can_break=True)]

    def while_loop(self, depth):
        array, start, limit = self.pick(*self.arrays), self.pick("0", self.small(1)), self.small(1)
        length, name = self.length(array), self.fresh()
        limit, test = self.pick(limit, length, length), self.pick("<", "<", "<=")
        if self.chance(0.15):
            return self.search(array, name)
        start, condition, step = self.pick(
            *[(start, f"{name} {test} {limit}", f"+= {self.pick('1', '1', '2', '3', 'pk.grid_size(0)')}")]
            * 3,
            (self.beside(limit), f"{name} {self.pick('>', '>=')} 0", f"-= {self.pick(1, 1, 2)}"),
            (limit, f"{name} > 0", self.pick("//= 2", ">>= 1")),
            ("1", f"{name} {test} {limit}", self.pick("*= 2", f"= 2 * {name} + 1")),
            ("0", f"{name} != {length}", "+= 1"),
            (start, f"{name} {test} {length} and {array}[{name}] % 4", "+= 1"),
            (start, f"{array}[{name}] % 3", self.pick("+= 1", "-= 1")),
        )
        self.smalls.append(name)
        self.fixed.add(name)
        lines = [f"{name} {step}", self.observe(f"{array}[{self.beside(name)}]")][:: self.pick(1, -1)]
        # Before the rest, so that no `continue` skips the step.
        head = self.pick(
            *[[f"while {condition}:"]] * 3, ["while True:", f"    if not ({condition}):", "        break"]
        )
        body = self.block(depth, lines, can_break=True) if self.chance(0.5) else indented(lines)
        return [f"{name} = {start}", *head, *body]

    def search(self, array, low):
        high, middle = self.fresh(), self.fresh()
        is_closed, key = self.chance(0.5), self.small(1)
        self.smalls += [high, low]
        return [
            f"{low}, {high} = 0, len({array}){' - 1' * (is_closed != self.chance(0.2))}",
            f"while {low} {'<=' if is_closed else '<'} {high}:",
            f"    {middle} = " + self.pick(f"({low} + {high}) // 2", f"{low} + ({high} - {low} >> 1)"),
            f"    if {array}[{middle}] < 9 * {key}:",
            f"        {low} = {middle} + 1",
            "    else:",
            f"        {high} = {middle}{' - 1' * is_closed}",
            self.observe(self.pick(low, f"{array}[{low}]", f"{array}[{high}]")),
        ]

    def carried(self, depth):
        """A counter beside a loop's own."""
        is_wide = self.chance(2 * self.wideness)
        start = self.pick("0", "0", "1", self.wide(0) if is_wide else self.small(1))
        count, name = self.pick("n", "3", self.length(), self.small(1)), self.fresh()
        (self.wides if is_wide else self.smalls).append(name)
        use = [self.observe(name if is_wide else f"{self.pick(*self.arrays)}[{name}]")]
        with self.scope():
            counter = self.fresh(self.smalls)
            change = [self.change(name)]
            if self.chance(0.3):
                change = [f"if {self.condition(1)}:", *indented(change)]
            if self.chance(0.2):
                change = [f"for _ in range({self.pick('2', 'k', counter)}):", *indented(change)]
            lines = self.pick([*use, *change], [*change, *use], change)
            body = self.block(depth, after=lines, can_break=True) if self.chance(0.3) else indented(lines)
        return [f"{name} = {start}", f"for {counter} in range({count}):", *body, *use * self.chance(0.6)]

    def exchange(self, depth):
        name, length = self.fresh(), self.group + self.pick(0, 0, 1, 8)
        place = "pk.local_id(0)" + self.pick("", "", " ^ 3", " + 1", " - 1", " + k")
        lines = [
            f"{name} = pk.local_array({length}, pk.int64)",
            f"{name}[{place}] = {self.load(0)}",
            "pk.barrier()",
        ]
        self.arrays.append(name)
        return [*lines, self.observe(f"{name}[{self.index(self.length(name))}]")]

    def uniform_loop(self, depth):
        head = self.pick(
            f"for {self.fresh()} in range({self.shared()}):", f"if {self.shared()} > {self.literal()}:"
        )
        return [head, *self.block(depth, after=["pk.barrier()"], uniform=True)]

    def collective(self, depth):
        name = self.pick("group_sum", "group_max", "group_min", "simd_sum", "simd_shuffle")
        lane = f", {self.any(0)}" * (name == "simd_shuffle")
        value = f"pk.{name}({self.pick(self.load(0), self.any(1))}{lane})"
        return [f"{self.fresh(self.wides)} = {value}", f"total ^= {self.wides[-1]}"]

    def tile(self, depth):
        def whole():
            return (
                self.pick("p", "q")
                if self.chance(2 * self.wideness)
                else self.pick(self.shared(), self.literal())
            )

        def indices():
            numbers = f"tl.arange(0, {side})"
            return self.pick(
                f"(pk.group_id(0) * {side} + {numbers})",
                f"({whole()} {self.pick(*'+-')} {numbers})",
                f"({numbers} * {whole()} + {whole()})",
                f"(({numbers} + {whole()}) {self.pick('//', '%')} {self.shared()})",
            )

        side, name = self.pick(4, 8, 16), self.fresh()
        source = self.pick("a", "b", f"a[{self.shared()}:]", f"m[{self.shared()}]", f"m[:, {self.shared()}]")
        mask = f", mask={indices()} {self.pick(*COMPARISONS)} {whole()}" * self.chance(0.3)
        lines = [f"{name} = tl.load({source}, {indices()}{mask}, other={self.pick(0, 0, 7)})"]
        value = self.pick(
            name, f"({name} {self.pick('+', '*', '//')} {self.pick(indices(), whole() + ' * n')})"
        )
        own = f"pk.group_id(0) * {side} + tl.arange(0, {side}) + {whole()}"
        square = f"tl.load(m, ({indices()}[:, None], {indices()}[None, :]))"
        return lines + self.pick(
            [f"total += tl.{self.pick('sum', 'sum', 'max', 'min')}({value})"],
            [f"total += tl.sum({square} + {value}[None, :])"] if side < 16 else [f"total ^= tl.sum({value})"],
            [f"tl.store(tiled, {own}, {value}{mask})"],
            [f"tl.atomic_add(counts, {indices()}, {value} & 15{mask})"],
        )
