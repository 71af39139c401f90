"""The race detector's two stamps for each place, against comparing every pair of accesses."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pykern.runtime.drivers.interpret.items import Grid
from pykern.runtime.drivers.interpret.races import READ, UPDATE, WRITE, History, Stamps

GROUPS, GROUP_SIZE, PLACES = 2, 3, 2
ACCESS = st.tuples(
    st.sampled_from((READ, READ, READ, UPDATE, WRITE, "barrier", "barrier")),
    st.integers(0, GROUPS * GROUP_SIZE - 1) | st.integers(0, GROUP_SIZE - 1),
    st.integers(0, PLACES - 1),
)


def conflict(earlier, later):
    (kind, item, place, epoch), (later_kind, later_item, later_place, later_epoch) = earlier, later
    ordered = item == later_item or (item // GROUP_SIZE == later_item // GROUP_SIZE and epoch != later_epoch)
    return place == later_place and not ordered and (kind != later_kind or kind == WRITE)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(ACCESS, max_size=14))
def test_exactly_the_unordered_pairs_are_races(trace):
    stamps = Stamps(Grid((GROUPS, 1, 1), (GROUP_SIZE, 1, 1)), len(trace))
    history, epochs, past = History(PLACES, stamps), [0] * GROUPS, {}
    for site, (kind, item, place) in zip(itertools.count(1), trace):
        if kind == "barrier":
            epochs[item // GROUP_SIZE] += 1
            continue
        access = (kind, item, place, epochs[item // GROUP_SIZE])
        stamp = stamps.of_items(np.array([item])) | access[3] << stamps.epoch_shift | site
        race = history.record(kind, np.array([[place]]), stamp)
        assert bool(race) == any(conflict(earlier, access) for earlier in past.values())
        if race:
            assert past[race.site][:2] == (race.kind, race.item)
            assert conflict(past[race.site], access)
        else:
            past[site] = access
