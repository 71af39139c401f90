"""How far the pipeline has taken a kernel. `checking.py` says what may remain at each stage."""

import enum


class Stage(enum.IntEnum):
    TRACED = 0
    # No regions and no aggregates.
    INLINED = 1
    # One work item's own code, with no tiles and no abstract types.
    UNTILED = 2
    # Every literal is rounded.
    TYPED = 3
    # The hardware's ids, and flat places in buffers and images.
    ADDRESSED = 4
    # Only what the back end can spell.
    LOWERED = 5
