import itertools
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pykern.graph import planners
from pykern.graph.planners import OBJECT_PLANNERS, Record

VECTORS = Path(__file__).parents[3] / "shared/cases/memory-vectors.json"
quick = settings(max_examples=60, derandomize=True, deadline=None)


def record_lists(longest):
    triples = st.tuples(st.integers(0, 200), st.integers(0, 12), st.integers(0, 5))
    records = triples.map(lambda triple: Record(triple[0], triple[1], triple[1] + triple[2]))
    return st.lists(records, max_size=longest)


@pytest.fixture(scope="module")
def cases():
    if not VECTORS.exists() and not os.environ.get("CI"):
        pytest.skip("the delegate's memory vectors are not beside the repository")
    found = json.loads(VECTORS.read_text())
    for case in found:
        case["records"] = [
            Record(tuple(size) if isinstance(size, list) else size, first, last)
            for size, first, last in (record.values() for record in case["records"])
        ]
    return found


def assert_no_sharing_while_alive(records, ids):
    for (one, one_id), (other, other_id) in itertools.combinations(zip(records, ids, strict=True), 2):
        assert one_id != other_id or not one.overlaps(other)


def assert_disjoint_while_alive(records, arena, alignment):
    placed = list(zip(records, arena.offsets, strict=True))
    assert all(start % alignment == 0 and start + record.size <= arena.total for record, start in placed)
    for (one, start), (other, other_start) in itertools.combinations(placed, 2):
        shared = min(start + one.size, other_start + other.size) - max(start, other_start)
        assert shared <= 0 or not one.overlaps(other)


def test_object_plans_match_the_delegate(cases):
    checked = 0
    for case in cases:
        for strategy, expected in case["objects"].items():
            plan = OBJECT_PLANNERS[strategy.lower().replace("mincostflow", "min_cost_flow")](case["records"])
            assert plan.total == expected["total_size"], (case["name"], strategy)
            assert_no_sharing_while_alive(case["records"], plan.ids)
            checked += 1
    assert checked == 26


def test_offsets_match_the_delegate(cases):
    with_offsets = [case for case in cases if "offsets" in case]
    assert len(with_offsets) == 4
    for case in with_offsets:
        expected = case["offsets"]["GREEDY_BY_SIZE"]
        arena = planners.offsets(case["records"], expected["alignment"])
        assert arena.total <= expected["total_size"]
        if arena.total == expected["total_size"]:
            assert arena.offsets == expected["offsets"]
        assert_disjoint_while_alive(case["records"], arena, expected["alignment"])


def test_greedy_best_takes_the_better_plan(cases):
    assert [planners.greedy_best(case["records"]).total for case in cases[:3]] == [16, 96, 112]


@pytest.mark.parametrize("name", OBJECT_PLANNERS)
@quick
@given(records=record_lists(25))
def test_live_tensors_never_share_an_object(name, records):
    plan = OBJECT_PLANNERS[name](records)
    assert_no_sharing_while_alive(records, plan.ids)
    assert all(plan.sizes[id] >= record.size for record, id in zip(records, plan.ids))
    assert planners.lower_bound(records) <= plan.total <= sum(record.size for record in records)


@quick
@given(records=record_lists(25), alignment=st.sampled_from([1, 16, 128]))
def test_live_tensors_never_overlap_in_the_arena(records, alignment):
    arena = planners.offsets(records, alignment)
    assert_disjoint_while_alive(records, arena, alignment)
    breadths = [sum(size for size, first, last in records if first <= step <= last) for step in range(20)]
    assert arena.total >= planners.lower_bound(records) == max(breadths)


@quick
@given(records=record_lists(5))
def test_min_cost_flow_is_as_cheap_as_brute_force(records):
    def cost(pairs):
        return sum(max(record.size - (before.size if before else 0), 0) for before, record in pairs)

    options = [
        [None, *(index for index, before in enumerate(records) if before.last < record.first)]
        for record in records
    ]
    cheapest = min(
        cost((None if index is None else records[index], record) for index, record in zip(choice, records))
        for choice in itertools.product(*options)
        if all(index is None or choice.count(index) == 1 for index in choice)
    )
    plan = planners.min_cost_flow(records)
    chains = [
        sorted((record for record, id in zip(records, plan.ids) if id == chain), key=lambda item: item.first)
        for chain in range(len(plan.sizes))
    ]
    assert sum(cost(itertools.pairwise([None, *chain])) for chain in chains) == cheapest


def test_offsets_reach_the_bound_where_greedy_does_not():
    """Two residual blocks with narrow middles, for which largest-first needs 80."""
    spans = [
        (32, 0, 4),
        (32, 1, 2),
        (8, 2, 3),
        (8, 3, 4),
        (32, 4, 8),
        (32, 5, 6),
        (8, 6, 7),
        (8, 7, 8),
        (32, 8, 9),
    ]
    records = [Record(*span) for span in spans]
    arena = planners.offsets(records, 8)
    assert_disjoint_while_alive(records, arena, 8)
    assert arena.total == 72
