"""The convolution kernel: an implicit matrix product, specialised by `Parameters`.

A group makes one tile of the output, some positions by some slices. Each of its work items sums a block of
the tile in registers, a step at a time. Neighbouring items take neighbouring positions, so that their
reads and writes coalesce. Weights are packed as [tile][step][vector of the 4x4][slice of the tile].
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pykern import core as pk
from pykern.ops.window import Window
from pykern.targets.convolution import Parameters, ceil_div


class Form(NamedTuple):
    """What the kernel knows of its problem at compile time. Sizes are not part of it."""

    window: Window
    groups: int
    weights_per_row: bool
    # Lanes of a source slice that can hold a channel: 3 for a photograph.
    lanes: int
    # A stage never straddles two taps.
    whole_stages: bool


def convolution(
    src: pk.Tensor, weights: pk.Array, bias: pk.Array, dst: pk.Tensor, form: pk.Const, p: pk.Const
) -> None:
    src_slices, dst_slices = src.Slices() // form.groups, dst.Slices() // form.groups
    steps = pk.clamp(form.window.taps * src_slices, 0, 1 << 30)  # the bounds spare fix-ups on every index
    tiles_per_group = ceil_div(dst_slices, p.tile_slices)
    tile_x, tile_y, tile_s = find_tile(dst, p)
    if p.linear == "all" and tile_s >= form.groups * tiles_per_group:
        return
    group, tile_in_group = divide(tile_s, tiles_per_group) if form.groups > 1 else (0, tile_s)
    first_slice = tile_in_group * p.tile_slices
    weight_set = tile_y * tiles_per_group + tile_s if form.weights_per_row else tile_s
    first_vector = weight_set * ceil_div(steps, p.stage) * p.stage * 4 * p.tile_slices

    def place(position: int) -> Any:
        return find_place(dst, tile_x, tile_y, position, p)

    def read(at: Any, tap: int, s: int) -> Any:
        x, y, b, _ = at
        window = form.window
        ky, kx = divide(tap, window.x.size) if window.taps > 1 else (0, 0)
        x, y = window.x.source(x, kx), window.y.source(y, ky)
        return src.Read(x, y, group * src_slices + s, b=b, border=window.border)

    def read_step(at: Any, step: int) -> Any:
        """The last stage may run past the last step."""
        tap, s = divide(step, src_slices) if form.window.taps > 1 else (0, step)
        # As unsigned, the test stays on all of a stage's reads. Without it on the first, short layers ran a fifth slower.
        return read(at, tap, s) if pk.uint32(step) < pk.uint32(steps) else pk.flt4(0)

    def load(index: int) -> Any:
        return vector(weights, first_vector + index)

    def write(total: Any, at: Any, s: int) -> None:
        x, y, b, inside = at
        if inside and first_slice + s < dst_slices:
            dst.Write(total, x, y, group * dst_slices + first_slice + s, b=b)

    own_positions, own_slices, part = find_block(p)
    totals = pk.private_array((p.positions, p.slices), pk.accum4)
    for j in pk.unroll(range(p.slices)):
        start = vector(bias, tile_s * p.tile_slices + own_slices[j]) if part == 0 else pk.accum4(0)
        for i in pk.unroll(range(p.positions)):
            totals[i, j] = start

    shared = pk.local_array(p.local_texels, pk.accum4) if p.local_texels else None
    if p.weights == "local":
        sum_in_stages(totals, shared, steps, place, read_step, load, form, p)
    else:
        sum_directly(totals, src_slices, steps, place, read, read_step, load, form, p)

    if p.split > 1:
        write_sum_of_parts(totals, shared, place, write, p)
    else:
        for i in pk.unroll(range(p.positions)):
            at = place(own_positions[i])
            for j in pk.unroll(range(p.slices)):
                write(totals[i, j], at, own_slices[j])


def divide(count: int, size: int) -> tuple[int, int]:
    """`divmod` for numbers that are never negative. Saying so spares the fix-ups of floor division."""
    count, size = max(count, 0), max(size, 1)
    return count // size, count % size


def vector(array: pk.Array, index: int) -> Any:
    return array[4 * index : 4 * index + 4]


def multiply_add(
    totals: Any, texels: Sequence[Any], weight: Callable[..., Any], slices: int, lanes: int, layout: str
) -> None:
    """One step for a whole block. `weight(v, j)` is vector v of the 4x4 weights of the block's slice j."""
    if layout == "I4O4":
        for lane in pk.unroll(range(lanes)):
            outputs = [weight(lane, j) for j in range(slices)]
            for i, j in itertools.product(range(len(texels)), range(slices)):
                totals[i, j] += outputs[j] * texels[i][lane]
    else:
        for j in pk.unroll(range(slices)):
            x, y, z, w = [weight(lane, j) for lane in range(4)]
            for i, texel in enumerate(texels):
                totals[i, j] += pk.accum4(
                    pk.dot(x, texel), pk.dot(y, texel), pk.dot(z, texel), pk.dot(w, texel)
                )


def sum_directly(
    totals: Any,
    src_slices: int,
    steps: int,
    place: Any,
    read: Any,
    read_step: Any,
    load: Any,
    form: Form,
    p: Parameters,
) -> None:
    """Each work item reads its own inputs, and its weights from memory or from its SIMD group."""
    own_positions, own_slices, part = find_block(p)
    places = [place(position) for position in own_positions]
    # With a loop for the taps, borders and addresses are worked out once for all the slices under each.
    runs, run_steps = (form.window.taps, src_slices) if form.whole_stages else (1, steps)

    def address(step: int, v: int, j: int) -> int:
        return (step * 4 + v) * p.tile_slices + own_slices[0] + j * p.team[1]

    def take_stage(run: int, first: int) -> None:
        if p.simd:
            count = p.unroll * 4 * p.slices
            wanted = [min(n + pk.simd_lane(), count - 1) for n in range(0, count, p.simd)]
            held = [load(address(run * run_steps + first, n // p.slices, n % p.slices)) for n in wanted]

        def take_step(turn: int) -> None:
            step = first + turn * p.split + part

            def weight(v: int, j: int) -> Any:
                if p.simd:
                    n = (turn * 4 + v) * p.slices + j
                    return pk.simd_broadcast(held[n // p.simd], n % p.simd)
                return load(address(run * run_steps + step, v, j))

            texels = [read(at, run, step) if form.whole_stages else read_step(at, step) for at in places]
            multiply_add(totals, texels, weight, p.slices, form.lanes, p.layout)

        for turn in pk.unroll(range(p.unroll)):
            take_step(turn)

    for run in range(runs):
        for first in range(0, run_steps, p.stage):
            take_stage(run, first)


def sum_in_stages(
    totals: Any, shared: Any, steps: int, place: Any, read_step: Any, load: Any, form: Form, p: Parameters
) -> None:
    """The group copies each stage's weights, and perhaps its inputs, to local memory.

    The next stage is on its way to registers while this one is summed. Stages alternate between the two
    halves of `shared`, so that one barrier for each is enough.
    """
    own_positions, own_slices, part = find_block(p)
    item = pk.local_id(0)
    weight_slots, input_slots = range(0, p.staged_weights, p.items), range(0, p.staged_inputs, p.items)
    if p.inputs == "local":
        places = [place((slot % p.tile_positions + item) % p.tile_positions) for slot in input_slots]
    else:
        places = [place(position) for position in own_positions]
    ahead = pk.private_array(len(weight_slots) + len(input_slots), pk.flt4)

    def within(slot: int, count: int) -> bool:
        return slot + p.items <= count or slot + item < count

    def fetch(first: int) -> None:
        for n, slot in pk.unroll(enumerate(weight_slots)):
            if within(slot, p.staged_weights):
                ahead[n] = load(first * 4 * p.tile_slices + slot + item)
        for n, slot in pk.unroll(enumerate(input_slots)):
            if within(slot, p.staged_inputs):
                ahead[len(weight_slots) + n] = read_step(places[n], first + (slot + item) // p.tile_positions)

    def publish(half: int) -> None:
        for n, slot in pk.unroll(enumerate(weight_slots)):
            if within(slot, p.staged_weights):
                shared[half + slot + item] = ahead[n]
        for n, slot in pk.unroll(enumerate(input_slots)):
            if within(slot, p.staged_inputs):
                shared[half + p.staged_weights + slot + item] = ahead[len(weight_slots) + n]

    def take_step(half: int, first: int, step: int) -> None:
        def weight(v: int, j: int) -> Any:
            return shared[half + (step * 4 + v) * p.tile_slices + own_slices[j]]

        if p.inputs == "local":
            texels = [shared[half + p.staged_weights + step * p.tile_positions + n] for n in own_positions]
        else:
            texels = [read_step(at, first + step) for at in places]
        multiply_add(totals, texels, weight, p.slices, form.lanes, p.layout)

    for n in pk.unroll(range(len(weight_slots) + len(input_slots))):
        ahead[n] = pk.flt4(0)
    fetch(0)
    for first in range(0, steps, p.stage):
        half = first // p.stage % 2 * (p.staged_weights + p.staged_inputs)
        publish(half)
        pk.barrier()
        following = first + p.stage
        if p.inputs == "local" and (p.positions * p.slices >= 16 or form.window.taps > 1):
            # With no branch around it, a long fetch is spread among the multiplications that follow.
            fetch(following if following < steps else first)
        elif following < steps:
            fetch(following)
        for turn in pk.unroll(range(p.unroll)):
            take_step(half, first, turn * p.split + part)


def write_sum_of_parts(totals: Any, shared: Any, place: Any, write: Any, p: Parameters) -> None:
    """Adds up the blocks of the `split` work items that shared a reduction. Each writes some of the sums."""
    own_positions, own_slices, part = find_block(p)
    part_items, count = p.items // p.split, p.slices_per_round * p.positions
    item = pk.local_id(0) % part_items
    for first in pk.unroll(range(0, p.slices, p.slices_per_round)):
        if first > 0 or p.weights == "local":
            pk.barrier()
        for n in pk.unroll(range(count)):
            shared[n * p.items + pk.local_id(0)] = totals[n % p.positions, first + n // p.positions]
        pk.barrier()
        for n in range(part, count, p.split):
            total = sum(shared[n * p.items + other * part_items + item] for other in range(p.split))
            at = place(own_positions[0] + n % p.positions * p.team[0])
            write(total, at, own_slices[0] + (first + n // p.positions) * p.team[1])


def find_tile(dst: pk.Tensor, p: Parameters) -> tuple[int, int, int]:
    """Which tile this work item serves, along x, y and the slices."""
    if p.linear == "all":
        tile_s, tile_x = divide(
            pk.global_id(0), ceil_div(dst.Batch() * dst.Height() * dst.Width(), p.positions)
        )
        return tile_x, 0, tile_s
    return pk.group_id(p.order.index(0)), pk.group_id(p.order.index(1)), pk.group_id(p.order.index(2))


def find_block(p: Parameters) -> tuple[Sequence[int], Sequence[int], int]:
    """This work item's positions and slices within its tile, and its part of a split reduction."""
    across, deep = p.team
    item = pk.local_id(0) % (across * deep) if across * deep > 1 else 0
    if p.inputs == "local" and across % 2 == 0 and deep % 2 == 0:
        # Four neighbours form a square. NVIDIA's local memory then serves each of their reads in half the time.
        position, s = item // 4 % (across // 2) * 2 + item % 2, item // (2 * across) * 2 + item // 2 % 2
    else:
        position, s = item % across, item // across
    part = pk.local_id(0) // (across * deep) if p.split > 1 else 0
    return [position + i * across for i in range(p.positions)], [s + j * deep for j in range(p.slices)], part


def find_place(dst: pk.Tensor, tile_x: int, tile_y: int, position: int, p: Parameters) -> tuple[Any, ...]:
    """(x, y, b, inside) for a position of a tile. One past the edge is moved inside, so it is safe to read."""
    columns = dst.Width() * dst.Batch()
    if p.linear == "none":
        column = tile_x * p.tile_width + position % p.tile_width
        y = tile_y * p.tile_height + position // p.tile_width
        inside = column < columns and y < dst.Height()
        column, y = column if inside else 0, y if inside else 0
    else:
        index = tile_x * p.tile_positions + position
        inside = index < columns * dst.Height()
        y, column = divide(index if inside else 0, columns)
    x, b = divide(column, dst.Batch())
    return x, y, b, inside


# A kernel's SIMD width is fixed when it is declared.
KERNELS = {width: pk.kernel(simd=width, checked="arithmetic")(convolution) for width in (8, 16, 32)}
