"""The order of the passes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial

from pykern.ir import walk
from pykern.ir.device import Target
from pykern.ir.interface import Interface, Slot, Usage
from pykern.ir.nodes import Buffer, Kernel, Parameter, Store
from pykern.ir.passes.accumulate import widen_sums
from pykern.ir.passes.addresses import mark_addresses
from pykern.ir.passes.arrays import lower_arrays
from pykern.ir.passes.asserts import check_asserts
from pykern.ir.passes.barriers import merge_barriers
from pykern.ir.passes.collectives import lower_collectives
from pykern.ir.passes.copies import remove_copies
from pykern.ir.passes.dead_code import remove_dead_code, remove_diagnostics
from pykern.ir.passes.emulate import emulate_operations
from pykern.ir.passes.fold import fold
from pykern.ir.passes.grid import find_usage, lower_grid
from pykern.ir.passes.halves import promote_halves
from pykern.ir.passes.indices import resolve_indices
from pykern.ir.passes.inline import inline
from pykern.ir.passes.nans import guard_comparisons
from pykern.ir.passes.ranges import use_ranges
from pykern.ir.passes.registers import keep_in_registers
from pykern.ir.passes.resources import check_limits, collect_resources, local_bytes
from pykern.ir.passes.tensors import lower_tensors
from pykern.ir.passes.uniformity import check_uniformity
from pykern.ir.passes.unroll import unroll
from pykern.ir.printer import show
from pykern.ir.tile_nodes import has_tiles
from pykern.ir.verify import verify

Pass = Callable[[Kernel], object]


def lower(kernel: Kernel, target: Target) -> Usage:
    """Takes a traced kernel to the form that back ends spell.

    PYKERN_DEBUG=verify checks the IR after every pass, and PYKERN_DEBUG=dump prints it too.
    """
    debug = os.environ.get("PYKERN_DEBUG")

    def run(*passes: Pass) -> None:
        for step in passes:
            step(kernel)
            if debug == "dump":
                print(f"# after {getattr(step, 'func', step).__name__}\n{show(kernel)}", file=sys.stderr)
            if debug:
                verify(kernel)

    def optimise(*passes: Pass) -> None:
        """The interpreter runs the program as it was written."""
        run(*() if target.checked else passes)

    # What is refused does not depend on the device, so these come before anything is optimised.
    run(inline, check_asserts, check_uniformity)
    usage = find_usage(kernel)
    run(partial(remove_diagnostics, target=target))
    if kernel.group and has_tiles(kernel.body):
        from pykern.ir.passes.tiles import lower_tiles

        run(partial(lower_tiles, target=target))
    run(widen_sums)
    optimise(fold)
    if any(
        isinstance(item, Store) and item.buffer.space == "private" for item in walk.statements(kernel.body)
    ):
        optimise(unroll, fold, keep_in_registers, fold)
    optimise(remove_dead_code, remove_copies)
    run(partial(resolve_indices, target=target))
    optimise(mark_addresses, use_ranges)
    run(partial(lower_grid, usage=usage), lower_arrays)
    run(*(partial(step, target=target) for step in (lower_tensors, lower_collectives, promote_halves)))
    optimise(partial(emulate_operations, target=target), remove_dead_code, remove_copies)
    run(partial(guard_comparisons, target=target), partial(merge_barriers, target=target))
    collect_resources(kernel, target)
    check_limits(kernel, target.device)
    return usage


def interface_of(kernel: Kernel, usage: Usage, entry_point: str) -> Interface:
    slots = []
    for item in kernel.parameters:
        assert item.source
        if isinstance(item, Parameter):
            slots.append(Slot(item.name, "scalar", item.type, item.source))
        else:
            kind = "buffer" if isinstance(item, Buffer) else "image"
            slots.append(
                Slot(item.name, kind, item.element, item.source, item in kernel.read, item in kernel.written)
            )
    return Interface(
        entry_point,
        tuple(slots),
        usage,
        kernel.group,
        kernel.batching,
        kernel.subgroup_size,
        local_bytes(kernel),
    )
