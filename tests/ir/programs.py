"""Random integer kernels, built as IR, and a plain Python evaluator for them that shares no code with the compiler."""

import operator
import random
from typing import NamedTuple

from pykern.ir import build, nodes, walk
from pykern.ir.precision import Precision
from pykern.ir.types import bool_, int8, int32, int64

LENGTH = 8
SIZE, NUMBER = nodes.Source(0, "shape"), nodes.Source(2, "value")


class Launch(NamedTuple):
    grid: int
    size: int
    number: int


LAUNCHES = [
    Launch(4, 0, 0),
    Launch(8, 5, -3),
    Launch(4, 3, 2),
    Launch(8, 1, 2**31 - 1),
    Launch(4, 7, -(2**31)),
]


class Generator:
    def __init__(self, seed, type=int32):
        self.random, self.type = random.Random(seed), type
        self.source, self.output = (
            nodes.Buffer(
                name,
                self.type,
                "global",
                (build.constant(LENGTH, self.type),),
                source=nodes.Source(at, "data"),
            )
            for at, name in enumerate(("source", "output"))
        )
        self.group = self.random.choice((None, (4, 1, 1)))
        ids = ["global_id", "global_id", "grid_size", *["local_id", "group_id"] * bool(self.group)]
        self.leaves = [nodes.WorkItem(self.type, (), name) for name in ids]
        self.leaves += [nodes.Parameter(self.type, (), "size", SIZE)] * 2 + [
            nodes.Parameter(self.type, (), "n", NUMBER)
        ]
        self.names = [build.variable(name, self.type) for name in "abcd"]

    def integer(self, known, depth=2):
        pick, chance = self.random.choice, self.random.random()
        if not depth or chance < 0.3:
            return (
                build.constant(pick((0, 1, 2, 3, 4, -1)), self.type)
                if chance < 0.06
                else pick([*self.leaves, *known * 2])
            )
        first = self.integer(known, depth - 1)
        if chance < 0.35:
            return nodes.Load(self.type, (build.apply("and", first, LENGTH - 1),), self.source)
        if chance < 0.4:
            return build.cast(build.apply("add", build.cast(first, pick((int8, int64))), 3), self.type)
        if chance < 0.45:
            return build.apply(pick(("neg", "abs")), first)
        if chance < 0.52:
            return build.choose(self.test(known, depth - 1), first, self.integer(known, depth - 1))
        name = pick(
            (
                "add",
                "add",
                "add",
                "sub",
                "sub",
                "mul",
                "min",
                "max",
                "floordiv",
                "mod",
                "and",
                "lshift",
                "rshift",
            )
        )
        second = pick((1, 2, 3, 4, 7, -2)) if self.random.random() < 0.5 else self.integer(known, depth - 1)
        return build.apply(name, first, second)

    def test(self, known, depth=1):
        chance = self.random.random()
        if depth and chance < 0.2:
            name = self.random.choice(("logical_and", "logical_or"))
            return build.apply(name, self.test(known, depth - 1), self.test(known, depth - 1))
        name = self.random.choice(("lt", "lt", "le", "gt", "ge", "eq", "ne"))
        test = build.apply(name, self.integer(known, depth), self.integer(known, depth))
        return build.apply("not", test) if chance > 0.9 else test

    def block(self, known, depth, in_loop):
        known, block, pick = [*known], [], self.random.choice
        for _ in range(self.random.randint(1, 4)):
            chance = self.random.random()
            if chance < 0.45 or (not depth and chance > 0.6):
                value, target = self.integer(known, pick((0, 1, 2))), pick(self.names)
                block.append(nodes.Assign((value,), target))
                known.append(target)
            elif chance < 0.6:
                block.append(self.store(known))
            elif chance < 0.8:
                test, arms = self.test(known), [self.block(known, depth - 1, in_loop) for _ in range(2)]
                if self.random.random() < 0.35:
                    arms[0].append(pick((nodes.Break, nodes.Continue) if in_loop else (nodes.Return,))(()))
                if self.random.random() < 0.3:
                    block.append(nodes.Assign((test,), test := build.variable("test", bool_)))
                block.append(nodes.If((test,), *arms))
            else:
                block += self.loop(known, depth)
        return block

    def store(self, known):
        index = build.constant(self.random.randrange(LENGTH), self.type)
        return nodes.Store((index, self.integer(known)), self.output)

    def loop(self, known, depth):
        """Ends soon, whatever the launch."""
        counter, pick = build.variable("k", self.type), self.random.choice
        if self.random.random() < 0.3:
            test = build.apply("logical_and", build.apply("lt", counter, 3), self.test([*known, counter]))
            body = [nodes.Assign((build.apply("add", counter, 1),), counter)]
            body += self.block([*known, counter], depth - 1, True)
            return [nodes.Assign((build.constant(0, self.type),), counter), nodes.While((test,), body)]
        end = build.variable("end", self.type)
        value = pick((self.leaves[-2], self.leaves[0], build.apply("mod", self.integer(known), 5)))
        near, step = pick((build.constant(0, self.type), self.leaves[0])), pick((1, 1, 2, -1))
        operands = (*((near, end) if step > 0 else (end, near)), build.constant(step, self.type))
        body = self.block([*known, counter, end], depth - 1, True)
        return [nodes.Assign((value,), end), nodes.For(operands, counter, body)]

    def kernel(self):
        body = [nodes.Assign((self.integer([], 1),), name) for name in self.names[:3]]
        body += [item for _ in range(2) for item in self.block(self.names[:3], 3, False)]
        body += [nodes.Store((build.constant(0, self.type), name), self.output) for name in self.names[:3]]
        return nodes.Kernel("drawn", body, Precision.F32, int32, self.group, 32)


def draw(seed):
    return Generator(seed).kernel()


def _truncated(left, right):
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _hardware(shift):
    def checked(value, count):
        assert 0 <= count < 32
        return shift(value, count)

    return checked


MEANINGS = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne")
    },
    **{"min": min, "max": max, "and": operator.and_, "not": operator.not_, "cast": int},
    "floordiv": lambda left, right: left // right if right else 0,
    "mod": lambda left, right: left % right if right else 0,
    "quotient": _truncated,
    "remainder": lambda left, right: left - right * _truncated(left, right),
    "lshift": lambda value, count: value << count if 0 <= count < 32 else 0,
    "rshift": lambda value, count: value >> (count if 0 <= count < 32 else 32),
    "shl": _hardware(operator.lshift),
    "shr": _hardware(operator.rshift),
    "from_end": lambda index, length: index + length * (index < 0),
}


class Item:
    """Runs one work item. `steps` has each statement that it reached, the trips round it, and the variables there."""

    def __init__(self, kernel, launch, number):
        self.ids = {
            "global_id": number,
            "grid_size": launch.grid,
            "local_id": number % 4,
            "group_id": number // 4,
        }
        self.scalars = {SIZE: launch.size, NUMBER: launch.number}
        self.variables, self.steps, self.stores, self.loaded = {}, [], [], set()
        self.run(kernel.body, ())

    def value(self, node, variables):
        def operand(at):
            return self.value(node.operands[at], variables)

        match node:
            case nodes.Constant():
                return node.value
            case nodes.Parameter():
                return self.scalars[node.source]
            case nodes.Variable():
                return variables[node]
            case nodes.WorkItem():
                return self.ids[node.name]
            case nodes.Load():
                self.loaded.add(node.buffer)
                return (5, -7, 0, 2**31 - 1, 1, -(2**31), 3, 130)[operand(0)]
            case nodes.Operation(name="select"):
                return operand(1 if operand(0) else 2)
            case nodes.Operation(name="logical_and"):
                return operand(0) and operand(1)
            case nodes.Operation(name="logical_or"):
                return operand(0) or operand(1)
        result = MEANINGS[node.name](*map(operand, range(len(node.operands))))
        if node.type is bool_:
            return result
        half = 1 << node.type.bits - 1
        assert not node.exact or -half <= result < half, f"an exact {node.name} overflowed"
        return (result + half) % (2 * half) - half

    def reach(self, statement, trips):
        self.steps.append((statement, trips, self.variables.copy()))
        return [self.value(operand, self.variables) for operand in statement.operands]

    def run(self, block, trips):
        """Gives the jump that ended it, if any."""
        for statement in block:
            jump = None
            if isinstance(statement, nodes.For | nodes.While):
                jump = self.loop(statement, trips)
                values = ()
            else:
                values = self.reach(statement, trips)
            if isinstance(statement, nodes.Assign | nodes.Feed):
                self.variables.update(zip(walk.targets(statement), values, strict=True))
            elif isinstance(statement, nodes.Store):
                self.stores.append((statement.buffer.name, *values))
            elif isinstance(statement, nodes.If):
                jump = self.run(statement.then if values[0] else statement.otherwise, trips)
            elif isinstance(statement, nodes.Jump):
                jump = statement
            if jump:
                return jump
        return None

    def loop(self, loop, trips):
        is_counted = isinstance(loop, nodes.For)
        for trip, number in enumerate(range(*self.reach(loop, trips)) if is_counted else range(9)):
            if is_counted:
                self.variables[loop.target] = number
            elif not self.reach(loop, (*trips, trip))[0]:
                break
            jump = self.run(loop.body, (*trips, trip))
            if isinstance(jump, nodes.Break | nodes.Return):
                return jump if isinstance(jump, nodes.Return) else None
        return None


def items(kernel, launches=LAUNCHES):
    return [Item(kernel, launch, number) for launch in launches for number in range(launch.grid)]


def stores(kernel):
    return [item.stores for item in items(kernel)]
