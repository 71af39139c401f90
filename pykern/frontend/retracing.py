"""Traces a kernel again where a short slice turns out to need being a view."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from pykern.errors import CompileError
from pykern.frontend.short_slices import ShortSlices
from pykern.frontend.tracer import Tracer
from pykern.ir.nodes import Kernel


def with_views(new_tracer: Callable[[], Tracer], run: Callable[[Tracer], Kernel]) -> tuple[Tracer, Kernel]:
    views: frozenset[Hashable] = frozenset()
    are_whole = False
    failures: list[tuple[int, CompileError]] = []
    while True:
        tracer = new_tracer()
        tracer.slices = slices = ShortSlices(views, are_whole)
        try:
            kernel = run(tracer)
        except CompileError as error:
            # It may be something that an array can do and a vector cannot. If not, the furthest try tells best.
            failures.append((tracer.progress, error))
            if not slices.loads and (are_whole or not views):
                break
            # Or it may need a view's length as a constant.
            views, are_whole = views.union(slices.loads.values()), are_whole or not slices.loads
            continue
        if not (needed := slices.needing_views(kernel.body)):
            return tracer, kernel
        views |= needed
    raise max(failures, key=lambda failure: failure[0])[1]
