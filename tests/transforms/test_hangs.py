"""Only the loops that a fault could prolong look at the record."""

import numpy as np
import pytest

from tests.kernels.test_faults import kernel_of

CHECK = "assert a[i] > 0\n"


def source(body, group=32):
    return kernel_of(body, group).source("opencl", np.zeros(4, np.int32), np.zeros(4, np.int32))


@pytest.mark.parametrize(
    "body",
    [
        CHECK + "s = 16\nwhile s > 0:\n    o[i] += pk.group_sum(s)\n    s //= 2",
        CHECK + "s = 1\nwhile s < 32:\n    pk.barrier()\n    s *= 2",
        "k = i\nwhile k < len(a):\n    assert a[k] > 0\n    k += pk.grid_size(0)\npk.barrier()",
        "for k in range(len(a)):\n    assert a[k] > 0\n    pk.barrier()",
        "for k in range(a[i], a[i + 1]):\n    assert a[k] > 0\n    if a[k] > 1:\n        o[i] += 1",
    ],
)
def test_a_loop_that_ends_anyway_pays_nothing(body):
    text = source(body)
    assert "pk_fault(" in text and "atomic_or(faults" not in text and "faults[0] != 0" not in text


def test_a_loop_that_items_leave_apart_gains_no_barrier():
    text = source(CHECK + "k = i\nwhile a[k] != k:\n    k = a[k]\npk.barrier()\no[i] = k")
    assert "atomic_or(faults" in text and text.count("barrier(") == 1
