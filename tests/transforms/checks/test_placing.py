"""Where each fault is handled, and how wide the arithmetic is. tests/kernels has what they then do."""

import re
import textwrap

import numpy as np
import pytest

import pykern as pk
from pykern.compiler.launch import compile_launch
from pykern.targets.catalogue import describe

LOCAL = "s = pk.local_array(256, pk.float32)\nl = pk.local_id(0)\ns[l] = x[i]\npk.barrier()\n"


def compiled(body, length=1024, n=16, **options):
    head = f"@pk.kernel(**{options!r})\ndef subject(x, o, q, n):\n i = pk.global_id(0)\n"
    kernel, x = pk.from_source(head + textwrap.indent(body, " ")), np.empty(length, np.float32)
    arguments = x, np.empty_like(x), np.empty(length, np.int32), n
    group = 256 if body.startswith(LOCAL) else None
    return compile_launch(
        kernel.definition, length, arguments, "opencl", describe("NVIDIA H100"), group=group
    )


def body_of(launch):
    return launch.compiled.code.text.partition("__kernel")[2]


FREE = [
    LOCAL + "k = 128\nwhile k:\n if l < k:\n  s[l] += s[l + k]\n pk.barrier()\n k >>= 1\no[i] = s[0]",
    LOCAL
    + "k = 1\nwhile k < 256:\n v = s[l - k] if l >= k else 0.0\n pk.barrier()\n s[l] += v\n pk.barrier()\n k *= 2",
    LOCAL + "for p in range(8):\n o[i] += s[l ^ (1 << p)]",
    "if i == 0 or i == len(x) - 1: return\no[i] = x[i - 1] + x[i + 1]",
    "o[i] = x[i - 1] + x[(i + 1) % len(x)]",
    "o[i] = x[i * len(x) // len(o)]",
    "for k in range(-2, 3):\n if 0 <= i + k < len(x):\n  o[i] += x[i + k]",
    "for k in range(max(i - n, 0), min(i + n + 1, len(x))):\n o[i] += x[k]",
    "for k in range(0, len(x), 4):\n o[i] += x[k + 3]",
    "best = 0\nfor k in range(len(x)):\n if x[k] > x[best]: best = k\nq[i] = best",
    "count = 0\nfor k in range(len(x)):\n for j in range(n):\n  count += x[k] > x[j]\nq[i] = count",
    "low, high = 0, len(x)\nwhile low < high:\n m = (low + high) // 2\n if x[m] < x[i]: low = m + 1\n"
    " else: high = m\nq[i] = low",
    "for v in x[::2]: o[i] += v",
    "j = i\nwhile j < len(x):\n o[i] += x[j]\n j += n",
    "if 4 * i + 4 <= len(x): o[4 * i : 4 * i + 4] = x[4 * i : 4 * i + 4] * 2",
    "row, column = divmod(i, n)\no[i] = x[row * n + column]",
    "j = q[i]\nif 0 <= j < len(x): o[i] = x[j]",
    "o[i] = x[q[i] & (len(x) - 1)]",
    "assert 0 < n <= len(x)\no[i] = x[n - 1]",
]


@pytest.mark.parametrize("body", FREE)
def test_everyday_code_needs_no_check_and_no_64_bits(body):
    launch = compiled(body)
    assert not launch.interface.sites and not launch.variant.doubts
    assert not re.search(r"\bu?long\b", body_of(launch))


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        ("for k in range(len(x)):\n if k == i: pk.private_array(2, int)[k % 2] = x[k]", (2, 0, 0)),
        ("if i < len(x): o[i] = x[i]", (1, 1, 0)),
        ("o[i] = x[q[i]]", (0, 2, 1)),
        ("j = q[i]\no[i] = x[j] * x[j]", (1, 2, 1)),
    ],
)
def test_the_first_way_that_can_is_taken(body, counts):
    assert compiled(body).interface.accesses == counts


def test_a_failed_premise_changes_only_what_rested_on_it():
    body = "o[i] = x[i * len(x) // len(o)]"
    launch = compiled(body, 100_000)
    assert launch.variant.doubts and "long" in body_of(launch) and not launch.interface.sites


def test_an_access_that_a_launch_cannot_rule_out_is_checked():
    launch = compiled("if x[i] > 0: o[i] = x[i + n]")
    assert launch.interface.accesses == (0, 2, 1)


@pytest.mark.parametrize(("checked", "sites"), [(True, 2), ("arithmetic", 1), (False, 0)])
def test_an_author_can_drop_checks(checked, sites):
    assert len(compiled("o[i] = x[7 // q[i] + q[0]]", checked=checked).interface.sites) == sites


def test_checked_takes_nothing_else():
    with pytest.raises(pk.CompileError, match="checked is True, False or 'arithmetic'"):
        compiled("pass", checked=0)


def test_a_check_that_a_read_rests_on_stays_in_its_loop():
    text = body_of(compiled("t = 0.0\nfor k in range(q[0]):\n t += x[: q[i] & 7][k]\no[i] = t"))
    assert "pk_fault" in re.search(r"\n    for \(.*?\n    }", text, re.DOTALL)[0]


def test_a_loop_holds_no_branch_for_its_checks():
    text = body_of(compiled("t = 0.0\nfor k in range(q[i], q[0]):\n t += x[q[k]]\no[i] = t"))
    loop = re.search(r"\n    for \(.*?\n    }", text, re.DOTALL)[0]
    assert "pk_fault" not in loop and text.count("pk_fault") == 3
