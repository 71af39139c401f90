"""The order of the passes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial

from pykern.ir import walk
from pykern.ir.interface import Interface, Slot, Usage
from pykern.ir.nodes import Buffer, Kernel, Parameter, Store
from pykern.ir.printer import show
from pykern.ir.tile_nodes import has_tiles
from pykern.ir.verify import verify
from pykern.targets.description import Target
from pykern.transforms.accumulate import widen_sums
from pykern.transforms.addresses import mark_addresses
from pykern.transforms.aggregates import split_aggregates
from pykern.transforms.asserts import check_asserts
from pykern.transforms.copies import remove_copies
from pykern.transforms.dead_code import remove_dead_code, remove_diagnostics
from pykern.transforms.fold import fold
from pykern.transforms.indices import resolve_indices
from pykern.transforms.inline import inline
from pykern.transforms.legalise.arrays import lower_arrays
from pykern.transforms.legalise.barriers import merge_barriers
from pykern.transforms.legalise.collectives import lower_collectives
from pykern.transforms.legalise.emulate import emulate_operations
from pykern.transforms.legalise.grid import find_usage, lower_grid
from pykern.transforms.legalise.nans import guard_comparisons
from pykern.transforms.legalise.tensors import lower_tensors
from pykern.transforms.legalise.types import legalise_types
from pykern.transforms.literals import fix_literals
from pykern.transforms.ranges import use_ranges
from pykern.transforms.registers import keep_in_registers
from pykern.transforms.resources import check_limits, collect_resources, local_bytes
from pykern.transforms.uniformity import check_uniformity
from pykern.transforms.unroll import unroll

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
    run(split_aggregates, inline, check_asserts, check_uniformity)
    usage = find_usage(kernel)
    run(partial(remove_diagnostics, target=target))
    if kernel.group and has_tiles(kernel.body):
        from pykern.transforms.tiles import lower_tiles

        run(partial(lower_tiles, target=target))
    run(widen_sums, partial(fix_literals, target=target))
    optimise(fold)
    if any(
        isinstance(item, Store) and item.buffer.space == "private" for item in walk.statements(kernel.body)
    ):
        optimise(unroll, fold, keep_in_registers, fold)
    optimise(remove_dead_code, remove_copies)
    run(partial(resolve_indices, target=target))
    optimise(mark_addresses, use_ranges)
    run(partial(lower_grid, usage=usage), lower_arrays)
    run(*(partial(step, target=target) for step in (lower_tensors, lower_collectives, legalise_types)))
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
