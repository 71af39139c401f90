"""NVIDIA's matrix instructions in NumPy, so that the interpreter can run and check their lowering.

The layouts are those of the PTX manual's sections on mma.m16n8k16, mma.m16n8k8, ldmatrix and wgmma.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from pykern.ir import build, matrix_nodes
from pykern.ir.types import int32
from pykern.runtime.drivers.interpret import InterpretDevice, execute
from pykern.runtime.drivers.interpret.items import Frame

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


class HopperDevice(ModelDevice):
    name = "hopper-model"
    description = replace(ModelDevice.description, name="model with warpgroups", local_memory=227 * 1024)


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


def left_of_halves(registers):
    left, parts = np.zeros((len(registers) // 32, 16, 16)), halves(registers)
    for i in range(8):
        left[:, GROUP + 8 * (i >> 1 & 1), 2 * MEMBER + (i & 1) + 8 * (i >= 4)] = parts[:, :, i >> 1, i & 1]
    return left


def lanes_of_sums(blocks):
    """From a 16x8 block for each warp to four lanes for each work item."""
    lanes = [blocks[:, GROUP + 8 * (i >= 2), 2 * MEMBER + (i & 1)] for i in range(4)]
    return np.stack(lanes, -1).reshape(-1, 4)


def multiply(name, a, b, c):
    warps, depth = len(c) // 32, 16 if name == "multiply" else 8
    left, right = np.zeros((warps, 16, depth)), np.zeros((warps, depth, 8))
    if name == "multiply":
        left = left_of_halves(a)
        for i in range(4):
            right[:, 2 * MEMBER + (i & 1) + 8 * (i >= 2), GROUP] = halves(b)[:, :, i >> 1, i & 1]
    else:
        a, b = (np.ascontiguousarray(bits).view(np.float32).reshape(warps, 32, -1) for bits in (a, b))
        for i in range(4):
            left[:, GROUP + 8 * (i & 1), MEMBER + 4 * (i >= 2)] = a[:, :, i]
        for i in range(2):
            right[:, MEMBER + 4 * i, GROUP] = b[:, :, i]
    return (c + lanes_of_sums(left @ right)).astype(np.float32)


def fragment(execution, statement, frame):
    seen[statement.name] += 1
    assert frame.count % 32 == 0
    if statement.name.startswith("load"):
        return frame.set(statement.target, load_matrices(execution, statement, frame))
    operands = [frame.spread(value) for value in execution.operands(statement, frame)]
    if statement.name.startswith("pack"):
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
            execution.is_unpublished = True


def described(execution, place, panels, frame, size):
    """(warpgroup, row or column, depth), by the manual's canonical layouts. Each item reads a share."""
    start = frame.spread(execution.value(place.operands[0], frame)).reshape(-1, 128)
    assert (start == start[:, :1]).all() and not (start % 8).any() and place.buffer.alignment == 1024
    own, k = np.indices((size, 16)).reshape(2, -1)
    if panels.is_along_depth:
        offsets = own * panels.pitch + k
    else:
        offsets = own % panels.pitch + own // panels.pitch * panels.distance + k * panels.pitch
    nbytes = 2 * (start[:, :1] + offsets)
    nbytes ^= nbytes >> 3 & 2 * panels.pitch - 16
    memory, first = places(execution, replace(place, operands=(build.constant(0, int32),)), frame, 1)
    assert nbytes.max() < 2 * place.buffer.length
    return memory.load(frame, first + nbytes.reshape(frame.count, -1) // 2).reshape(-1, size, 16)


def start_product(execution, statement, frame):
    """Local memory is read now and again when the product is awaited, and the sums change only then."""
    seen["warpgroup"] += 1
    assert not getattr(execution, "is_unpublished", False)
    sides = zip(statement.operands, statement.panels, (64, statement.sums.columns))
    sources, values = [], []
    for operand, panels, size in sides:
        if panels:
            fixed = Frame(frame.items)
            fixed.set(at := build.variable("at", int32), execution.value(operand.operands[0], frame))
            sources.append((replace(operand, operands=(at,)), panels, fixed, size))
            values.append(described(execution, *sources[-1]))
        else:
            values.append(left_of_halves(frame.spread(execution.value(operand, frame))).reshape(-1, 64, 16))
    products(execution)[-1].append((statement, sources, values))


def products(execution):
    return vars(execution).setdefault("products", [[]])


def await_products(execution, statement, frame):
    seen["left running"] += statement.pending
    while len(products(execution)) - 1 > statement.pending:
        for product, sources, (left, right) in products(execution).pop(0):
            for place, before in zip(sources[::-1], (right, left)):
                np.testing.assert_array_equal(described(execution, *place), before)
            warps = (left.astype(float) @ right.astype(float).mT).reshape(-1, 16, product.sums.columns)
            lanes = np.hstack([lanes_of_sums(warps[:, :, at : at + 8]) for at in range(0, warps.shape[2], 8)])
            frame.set(
                product.sums, (lanes + (frame.get(product.sums) if product.adds else 0)).astype(np.float32)
            )


def set_sums(execution, statement, frame):
    parts = [frame.spread(value) for value in execution.operands(statement, frame)]
    frame.set(
        statement.sums,
        np.hstack(parts or [np.full((frame.count, statement.sums.columns // 2), np.nan, np.float32)]),
    )


def take_sums(execution, statement, frame):
    assert products(execution) == [[]]
    first = 4 * statement.operands[0].value
    frame.set(statement.target, frame.get(statement.sums)[:, first : first + 4])


def install(monkeypatch, warpgroups):
    from pykern.codegen import reference

    plain = reference.target

    def target(device):
        is_model = device.vendor == "nvidia"
        return replace(plain(device), matrices="mma" * is_model, warpgroups=warpgroups and is_model)

    monkeypatch.setattr(reference, "target", target)
    rules = {
        matrix_nodes.Fragment: fragment,
        matrix_nodes.AsyncCopy: start_copy,
        matrix_nodes.CommitCopies: lambda execution, *_: batches(execution).append([]),
        matrix_nodes.AwaitCopies: await_copies,
        matrix_nodes.SetSums: set_sums,
        matrix_nodes.TakeSums: take_sums,
        matrix_nodes.OpenProducts: lambda *_: None,
        matrix_nodes.StartProduct: start_product,
        matrix_nodes.CommitProducts: lambda execution, *_: products(execution).append([]),
        matrix_nodes.AwaitProducts: await_products,
        matrix_nodes.PublishLocal: lambda execution, *_: setattr(execution, "is_unpublished", False),
    }
    for node, rule in rules.items():
        monkeypatch.setitem(execute._RULES, node, rule)
    seen.clear()
    return HopperDevice() if warpgroups else ModelDevice()
