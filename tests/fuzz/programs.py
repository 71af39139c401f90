"""Random kernels that mix all of the language's types and statements, as source text."""

import itertools
import textwrap

from tests.fuzz.arithmetic import FLOATS, LIMITS
from tests.fuzz.expressions import Expressions, scalar_of
from tests.fuzz.memory import VECTORS
from tests.fuzz.oracle import SIMD

ITEMS, SLOTS, TOTALS = 16, 12, 4
# Names that the targets own, or that the compiler might pick for itself.
AWKWARD_NAMES = (
    *("kernel", "half", "local", "device", "float4", "größe", "constant", "main", "uint", "thread", "select"),
    *("value", "index", "x", "size", "i_1", "M_PI", "NAN", "_", "__x", "gid", "step", "dot", "barrier"),
)


def indented(lines):
    return ["    " + line for line in lines or ["pass"]]


class Program(Expressions):
    """Item i owns row i of `wholes`, `reals` and `rows`. All share `totals`, by atomics."""

    def __init__(self, random, group, float64):
        super().__init__(random, float64)
        self.group = group
        self.serials = itertools.count()
        self.spare_names = random.sample(AWKWARD_NAMES, 3)
        self.budget = 0
        # Whether every item of the group is here, which jumps are allowed, and what `return` must give.
        self.uniform = self.can_break = self.can_return = False
        self.results = None
        self.fixed = set()
        self.has_reduced = False

    def parts(self):
        """The helpers' texts, and the kernel's lines."""
        local = [f"pk.local_array(({self.group}, 4), pk.int32)[pk.local_id(0)]"] * bool(self.group)
        home = self.pick("pk.private_array(4, pk.int32)", "rows[i]", *local)
        self.row_takes_atomics = "private" not in home
        helpers = [self.helper(number) for number in range(self.pick(0, 0, 1, 1, 2))]
        self.in_helper, self.results, self.variables = False, None, {}
        self.uniform, self.can_return = bool(self.group), not self.group
        lines = ["i = pk.global_id(0)"]
        self.arrays = {"row": ("int32", 4)}
        lines += [f"row = {home}", "row[0], row[1], row[2], row[3] = i, 1, count, -2"]
        if self.chance(0.3):
            lines += self.private_array()
        self.budget = self.random.randint(4, 12)
        lines += [line for _ in range(3) for line in self.declare(1)]
        while self.budget > 0:
            lines += self.statement(3)
        names = list(self.variables)
        self.random.shuffle(names)
        lines += [self.output(name, self.variables[name], slot) for slot, name in enumerate(names[:7], 4)]
        lines.append(f"wholes[i, {SLOTS - 1}] = row[0] ^ row[1] ^ row[2] ^ row[3]")
        return helpers, lines

    def helper(self, number):
        name = f"helper{number}"
        parameters = [self.any_type() for _ in range(self.random.randint(1, 3))]
        self.results = [self.any_type() for _ in range(self.pick(1, 1, 1, 2))]
        self.variables = {f"p{position}": type for position, type in enumerate(parameters)}
        self.arrays = {"row": ("int32", 4)}
        self.in_helper = self.can_return = True
        signature = ", ".join(["row", *self.variables])
        self.budget = self.random.randint(0, 3)
        lines = []
        while self.budget > 0:
            lines += self.statement(2)
        lines.append(self.leave())
        self.helpers.append((name, parameters, self.results))
        return "\n".join([f"def {name}({signature}):", *indented(lines)])

    def leave(self):
        return "return " + ", ".join(self.value(type, 2) for type in self.results or ())

    def fresh(self):
        return self.spare_names.pop() if self.spare_names and self.chance(0.2) else f"v{next(self.serials)}"

    def define(self, type):
        name = self.fresh()
        self.variables[name] = type
        return name

    def declare(self, depth, type=None):
        type = type or self.any_type()
        value = self.value(type, depth)
        return [f"{self.define(type)} = {value}"]

    def private_array(self):
        name, type, length = self.fresh(), self.pick(*self.scalars, *self.vectors), self.random.randint(1, 6)
        counter = self.define(self.int)
        fill = self.fitted(self.value(type, 1), type)
        del self.variables[counter]
        self.arrays[name] = (type, length)
        return [
            f"{name} = pk.private_array({length}, pk.{type})",
            f"for {counter} in range({length}):",
            f"    {name}[{counter}] = {fill}",
        ]

    def output(self, value, type, slot):
        if type in VECTORS:
            value = f"{value}.{self.pick(*'xyzw'[: VECTORS[type][1]])}"
        if type == "uint64" and not self.risks():
            value = f"pk.int64({value})"
        return f"{'reals' if scalar_of(type) in FLOATS else 'wholes'}[i, {slot}] = {value}"

    def block(self, depth, *last, **state):
        """Statements whose new variables end with them, under changed `state`."""
        saved = {"variables": dict(self.variables), **{name: getattr(self, name) for name in state}}
        vars(self).update(state)
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth - 1)]
        lines += [make() for make in last]
        vars(self).update(saved)
        return indented(lines)

    def statement(self, depth):
        self.budget -= 1
        kinds = [self.assignment] * 5 + [self.element, self.element, self.unpacking]
        if not self.in_helper:
            kinds += [self.store, self.store, self.atomic]
        if depth > 0 and self.budget > 0:
            kinds += (
                [self.branch] * 4
                + [self.range_loop] * 2
                + [self.while_loop, self.constant_loop, self.tuple_loop, self.widening]
            )
        if self.uniform:
            kinds += [self.local_exchange] * 2 + [self.collective] * 3 + [self.uniform_flow] * 2 * (depth > 0)
        if self.risks() or self.chance(0.05):
            kinds += [self.assertion] * 8
        if self.can_break:
            kinds += [self.branch] * 3 * (depth >= 0)
        return self.pick(*kinds)(depth)

    def assertion(self, depth):
        return [f"assert {self.condition(1)} or row[0] != {self.random.randrange(2 * ITEMS)}"]

    def assignable(self):
        return [name for name in self.variables if name not in self.fixed]

    def update(self, target, type, is_stored=False):
        operators = ("&", "|", "^") if type == "bool" else ("+", "+", "-", "*")
        if scalar_of(type) in LIMITS:
            operators += ("&", "|", "^", ">>", "<<", "//", "%")
        operator = self.pick("", self.pick(*operators))
        value = self.value(type, self.pick(1, 2, 2, 3))
        if operator in ("//", "%"):
            value = self.divisor(value)
        if operator in ("<<", ">>"):
            value = self.shift_count(type, 1)
        if is_stored and self.wild and operator in ("+", "-", "*", "<<") and not self.risks():
            return [f"{target} = pk.{type}({target} {operator} {value})"]
        return [f"{target} {operator}= {self.fitted(value, type) if is_stored else value}"]

    def assignment(self, depth):
        if not self.assignable() or self.chance(0.3):
            return self.declare(self.pick(2, 3))
        name = self.pick(*self.assignable())
        type = self.variables[name]
        if type not in VECTORS or self.chance(0.6):
            return self.update(name, type)
        scalar, lanes = VECTORS[type]
        lane = self.pick(f".{self.pick(*'xyzw'[:lanes])}", f"[{self.index(lanes, 1)}]")
        # The copy gives CPython a vector that no other name shares.
        return [f"{name} = pk.{type}({name})", *self.update(name + lane, scalar, True)]

    def element(self, depth):
        name = self.pick(*self.arrays)
        type, length = self.arrays[name]
        return self.update(f"{name}[{self.index(length, 1)}]", type, True)

    def unpacking(self, depth):
        if helpers := [helper for helper in self.helpers if len(helper[2]) > 1]:
            helper = self.pick(*helpers)
            call = self.call(helper, 1)
            return [f"{', '.join(map(self.define, helper[2]))} = {call}"]
        names = self.random.sample(self.assignable(), min(len(self.assignable()), 3))
        if len(names) < 2:
            return self.declare(2)
        values = [self.value(self.variables[name], self.pick(0, 0, 1)) for name in names]
        return [f"{', '.join(names)} = {', '.join(values)}"]

    def store(self, depth):
        slot, type = self.index(4, 1) if self.chance(0.3) else self.random.randrange(4), self.any_type()
        if self.chance(0.4):
            return [f"reals[i, {self.random.randrange(4)}] = {self.rounded(1)}"]
        if self.chance(0.3):
            return [f"wholes[i, {slot}] ^= {self.value('int32', 2)}"]
        return [self.output(self.value(type, 3), type, slot)]

    def atomic(self, depth):
        # Each total has one operation, so that the order does not matter.
        position = self.random.randrange(TOTALS)
        if self.has_reduced and position in (0, 3):
            position = 1  # a group may not repeat a sum of what it has reduced
        name, value = ("add", "max", "min", "xor")[position], self.value("int32", 2)
        # Nor may the order decide whether the sum overflows on the way.
        value = self.fitted(value, "int32") if position else f"pk.int16({value})"
        return [f"pk.atomic_{name}(totals, {position}, {value})"]

    def jump(self):
        jumps = [lambda: "break", lambda: "continue"] * 2 * self.can_break + [self.leave] * self.can_return
        return [self.pick(*jumps)] if jumps and self.chance(0.6 if self.can_break else 0.25) else []

    def branch(self, depth):
        # A variable that every arm sets outlives the statement.
        type, name = self.any_type(), self.fresh()
        has_else = self.chance(0.5)
        lines = []
        for keyword in ["if", *["elif"] * self.pick(0, 0, 1), *["else"] * has_else]:
            lines.append("else:" if keyword == "else" else f"{keyword} {self.condition(2)}:")
            sets = [lambda: f"{name} = {self.value(type, 1)}"] * has_else
            lines += self.block(depth, *sets, *(self.jump() if keyword != "else" else []), uniform=False)
        if has_else:
            self.variables[name] = type
        return lines

    def loop_body(self, depth):
        return self.block(depth, uniform=False, can_break=True)

    def bound(self):
        value = self.value(self.int, 1)
        return self.pick(str(self.random.randint(-3, 6)), f"{value} % 6", f"{value} % 7 - 3", f"{value} & 3")

    def range_loop(self, depth):
        step = self.pick(
            *([], [], [self.pick("-1", "-2", "2", "3")]),
            [self.divisor(f"({self.value('int32', 1)} % 6 - 3)")],
        )
        bounds = [self.bound(), self.bound(), *step] if step or self.chance(0.5) else [self.bound()]
        if self.wild and self.chance(0.3):
            # The step after the last one would overflow.
            edge, sign = self.pick(*zip(LIMITS[self.pick("int32", "int64")], "+-"))
            toward = "-" * (sign == "+")
            stride = self.pick("3", f"({self.value('int32', 0)} % 4 + 1)")
            bounds = [f"{edge} {sign} ({self.value(self.int, 1)} & 7)", str(edge), toward + stride]
        outer = [name for name in self.named(self.int) if name not in self.fixed]
        reused = bool(outer) and self.chance(0.3)
        name = self.pick(*outer) if reused else self.define(self.int)
        lines = [f"for {name} in range({', '.join(bounds)}):", *self.loop_body(depth)]
        if not reused:
            del self.variables[name]
        return lines

    def constant_loop(self, depth):
        counter, name = self.fresh(), self.define("int32")
        numbers = ", ".join(self.literal("int32") for _ in range(self.random.randint(1, 3)))
        items = self.pick(f"({numbers},)", f"pk.unroll(range({self.random.randint(1, 3)}))")
        lines = [f"for {counter} in {items}:", f"    {name} = pk.int32({counter})", *self.loop_body(depth)]
        del self.variables[name]
        return lines

    def tuple_loop(self, depth):
        """A tuple that a loop carries and rotates, over the elements of an array."""
        pair, type = self.fresh(), self.any_type()
        lines = [f"{pair} = {self.value(type, 1)}, {self.value(type, 1)}"]
        element = self.define("int32")
        head = self.pick(
            f"for {element} in row:", f"for _{pair}, {element} in zip((1, 2), (row[3], row[0])):"
        )
        rotation = f"    {pair} = {pair}[1], {pair}[0] if {self.condition(1)} else {self.value(type, 1)}"
        lines += [head, rotation, *self.loop_body(depth)]
        del self.variables[element]
        return [*lines, f"{self.define(type)}, {self.define(type)} = {pair}"]

    def while_loop(self, depth):
        fuel = self.define("int32")
        self.fixed.add(fuel)
        limit = f"{fuel} < {self.random.randint(1, 5)}"
        if self.chance(0.3):
            head = ["while True:", f"    if not {limit}:", "        break"]
        else:
            head = [f"while {self.condition(2)} and {limit}:"]
        return [f"{fuel} = pk.int32(0)", *head, f"    {fuel} += 1", *self.loop_body(depth)]

    def widening(self, depth):
        """A variable that starts as a literal and changes type on some paths."""
        name, type = self.fresh(), self.pick(self.int, "float32")
        head = self.pick(f"if {self.condition(1)}:", f"for _{name} in range({self.bound()}):")
        lines = [
            f"{name} = {self.pick(0, 1, -2)}",
            head,
            f"    {name} {self.pick('', '+', '*')}= {self.value(type, 1)}",
        ]
        return [*lines, f"{self.define(type)} = pk.{type}({name})"]

    def local_exchange(self, depth):
        tile, type, size = self.fresh(), self.pick(*self.scalars, *self.vectors, "bool"), self.group
        index, value = self.index(size, 1), self.fitted(self.value(type, 2), type)
        if depth < 3:
            return ["pk.barrier()"]
        dtype = "bool" if type == "bool" else f"pk.{type}"
        text = f"""\
            {tile} = pk.local_array({size}, {dtype})
            {tile}[pk.local_id(0) ^ {self.random.randrange(size)}] = {value}
            pk.barrier()
            {self.define(type)} = {tile}[{index}]"""
        return textwrap.dedent(text).splitlines()

    def collective(self, depth):
        type = self.pick(*self.scalars, *self.vectors)
        name = self.pick("sum", "max", "min", "shuffle", "broadcast", "id")
        if name == "id":
            return [f"{self.define(self.int)} = pk.{self.pick('local_id(0)', 'group_id(0)', 'simd_lane()')}"]
        self.has_reduced = True
        lane = {"shuffle": f", {self.value('int32', 1)}", "broadcast": f", {self.random.randrange(SIMD)}"}
        scope = "simd" if name in lane else self.pick("simd", "group")
        call = f"pk.{scope}_{name}({self.value(type, 1)}{lane.get(name, '')})"
        if name == "sum" and scalar_of(type) in FLOATS:
            return [self.output(call, type, self.random.randrange(4))]
        # A sum of uint32 is exact.
        return [f"{self.define(type)} = {f'pk.uint32({call})' if type == 'uint32' else call}"]

    def uniform_flow(self, depth):
        head = self.pick(
            f"for {self.fresh()} in range({self.pick('2', 'count % 4', 'pk.group_id(0) + 1')}):",
            f"if {self.pick('count > 2', 'negative > 0', 'pk.group_id(0) == 1')}:",
        )
        return [head, *self.block(depth)]
