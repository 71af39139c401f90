import dataclasses
import itertools
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import pykern as pk
from pykern.frontend.dependencies import Dependencies
from pykern.frontend.keys import key_of


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True)
class Record:
    value: object


def values():
    """Many are equal to Python, and no two compile alike."""
    numbers = [
        1,
        1.0,
        True,
        1 + 0j,
        np.int32(1),
        np.float32(1),
        0.0,
        -0.0,
        float("nan"),
        1 << 20000,
        1 << 20001,
    ]
    texts = ["1", b"1", "None", None, hex(1 << 20000), "f32", pk.Precision.F32]
    types = [pk.float32, pk.float4, pk.flt, np.dtype("float32"), np.float32, float]
    containers = [(), [], {}, (1,), [1], (1.0,), ((1,),), {1}, frozenset({1}), {True}, {1: 2}, {1: 2.0}]
    others = [slice(1), slice(1.0), range(1), (1, 2), Pair(1, 2), Pair(1, 2.0), Record(1), Record(True)]
    return numbers + texts + types + containers + others


@pytest.mark.parametrize(
    "key", [key_of, lambda value: repr(Dependencies([value]).root_key)], ids=["memory", "disk"]
)
def test_keys_are_equal_exactly_for_values_that_compile_alike(key):
    for (at, first), (other_at, second) in itertools.product(enumerate(values()), enumerate(values())):
        assert (len({key(first), key(second)}) == 1) == (at == other_at), (at, other_at)


def test_a_key_does_not_follow_later_changes():
    key = key_of(nested := ([1], {"a": {2}}))
    nested[1]["a"].add(3)
    assert key == key_of(([1], {"a": {2}})) != key_of(nested)


def test_a_key_for_the_disk_is_the_same_in_every_process():
    program = (
        "from pykern.frontend.dependencies import Dependencies\n"
        "print(Dependencies([{'a', 'b', 'c', 'd', (1, 'e')}, object(), lambda x: x in {'f', 'g', 'h'}]).root_key)"
    )
    texts = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(texts) == 1
