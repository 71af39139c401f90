"""NVIDIA's matrix instructions in NumPy, so that the interpreter can run and check their lowering.

The layouts are those of the PTX manual's sections on mma.m16n8k16, mma.m16n8k8 and ldmatrix.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from pykern.ir import tile_nodes
from pykern.runtime.interpret import InterpretDevice, execute

LANE = np.arange(32)
GROUP, MEMBER = LANE >> 2, LANE & 3

# How often each instruction ran, and "conflicts": loads of a matrix whose rows shared a bank.
seen = Counter()


class ModelDevice(InterpretDevice):
    name = "nvidia-model"
    description = replace(
        InterpretDevice.description,
        name="model",
        vendor="nvidia",
        generation=90,
        is_gpu=True,
        compute_units=2,
    )


def halves(registers):
    """(warp, lane, register, half)"""
    return np.ascontiguousarray(registers).view(np.float16).reshape(-1, 32, registers.shape[1], 2)


def places(execution, place, frame, count):
    memory = execution.memories[place.buffer]
    return memory, memory.places(
        frame, frame.spread(execution.value(place.operands[0], frame)), count, aligned=True
    )


def load_matrices(execution, statement, frame):
    memory, at = places(execution, statement.operands[0], frame, 8)
    banks = np.sort(at[:, 0].reshape(-1, 8) // 8 % 8)
    seen["conflicts"] += int((banks != np.arange(8)).any())
    matrices = memory.load(frame, at).reshape(-1, 4, 8, 8)
    if statement.name == "load_transposed":
        matrices = matrices.swapaxes(2, 3)
    pairs = np.ascontiguousarray(matrices).view(np.uint32)
    return pairs[:, :, GROUP, MEMBER].swapaxes(1, 2).reshape(-1, 4)


def multiply(name, a, b, c):
    warps, depth = len(c) // 32, 16 if name == "multiply" else 8
    left, right = np.zeros((warps, 16, depth)), np.zeros((warps, depth, 8))
    if name == "multiply":
        for i in range(8):
            left[:, GROUP + 8 * (i >> 1 & 1), 2 * MEMBER + (i & 1) + 8 * (i >= 4)] = halves(a)[
                :, :, i >> 1, i & 1
            ]
        for i in range(4):
            right[:, 2 * MEMBER + (i & 1) + 8 * (i >= 2), GROUP] = halves(b)[:, :, i >> 1, i & 1]
    else:
        a, b = (np.ascontiguousarray(bits).view(np.float32).reshape(warps, 32, -1) for bits in (a, b))
        for i in range(4):
            left[:, GROUP + 8 * (i & 1), MEMBER + 4 * (i >= 2)] = a[:, :, i]
        for i in range(2):
            right[:, MEMBER + 4 * i, GROUP] = b[:, :, i]
    product = left @ right
    lanes = [product[:, GROUP + 8 * (i >= 2), 2 * MEMBER + (i & 1)] for i in range(4)]
    return (c + np.stack(lanes, -1).reshape(-1, 4)).astype(np.float32)


def fragment(execution, statement, frame):
    seen[statement.name] += 1
    assert frame.count % 32 == 0
    if statement.name.startswith("load"):
        return frame.set(statement.target, load_matrices(execution, statement, frame))
    operands = [frame.spread(value) for value in execution.operands(statement, frame)]
    if statement.name == "pack":
        result = np.hstack(operands).astype(np.float16).view(np.uint32)
    elif statement.name == "round":
        result = np.ascontiguousarray(operands[0]).view(np.uint32) + 0x1000 & 0xFFFFE000
    else:
        result = multiply(statement.name, *operands)
    return frame.set(statement.target, result)


def batches(execution):
    return vars(execution).setdefault("batches", [[]])


def start_copy(execution, copy, frame):
    """The destination is spoilt at once, and gets its value only when the copy is awaited."""
    seen[f"copy {copy.nbytes}"] += 1
    place, source, condition = copy.operands
    count = copy.nbytes // place.type.size
    memory, at = places(execution, place, frame, count)
    values = np.zeros((frame.count, count), place.type.dtype)
    inside = np.flatnonzero(frame.spread(execution.value(condition, frame)))
    if len(inside):
        part = frame.part(inside)
        origin, there = places(execution, source, part, count)
        values[inside] = origin.load(part, there)
    memory.store(frame, at, np.full(values.shape, -1, f"i{values.itemsize}").view(values.dtype))
    batches(execution)[-1].append((memory, frame, at, values))


def await_copies(execution, statement, frame):
    while len(batches(execution)) - 1 > statement.pending:
        for memory, *store in batches(execution).pop(0):
            memory.store(*store)


def install(monkeypatch):
    from pykern.codegen import reference

    plain = reference.target
    monkeypatch.setattr(
        reference,
        "target",
        lambda device: replace(plain(device), matrices="mma" * (device.vendor == "nvidia")),
    )
    rules = {
        tile_nodes.Fragment: fragment,
        tile_nodes.AsyncCopy: start_copy,
        tile_nodes.CommitCopies: lambda execution, *_: batches(execution).append([]),
        tile_nodes.AwaitCopies: await_copies,
    }
    for node, rule in rules.items():
        monkeypatch.setitem(execute._RULES, node, rule)
    seen.clear()
    return ModelDevice()
