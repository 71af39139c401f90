"""The zeroing goes where what is read was written first, and nowhere else."""

import textwrap

import numpy as np
import pytest

import pykern as pk

LOCAL, PRIVATE = "s = pk.local_array(16, int)\n", "s = pk.private_array(100, int)\n"
FILLED = [
    LOCAL + "s[t] = a[i]\npk.barrier()\na[i] = s[a[i]]",
    LOCAL + "if i < n:\n s[t] = a[i]\nelse:\n s[t] = 7\npk.barrier()\na[i] = s[15 - t]",
    LOCAL
    + "s[t] = a[i]\nstep = 8\nwhile step:\n pk.barrier()\n if t < step:\n  s[t] += s[t + step]\n step //= 2\n"
    "if t == 0:\n a[i] = s[0]",
    LOCAL + "if t < 4:\n s[t] = a[i]\npk.barrier()\na[i] = s[t % 4]",
    LOCAL + "if t < 4:\n s[4 * t : 4 * t + 4] = pk.int4(n)\npk.barrier()\na[i] = s[n]",
    "s = pk.local_array((4, 5), int)\nfor _ in range(n):\n s[t // 4, t % 4] = a[i]\n pk.barrier()\n"
    " for k in range(4):\n  a[i] += s[k, t % 4]\n pk.barrier()",
    "s = pk.local_array((2, 16), int)\nfor k in range(n):\n s[k % 2, t] = a[i]\n pk.barrier()\n a[i] = s[k % 2, 15 - t]",
    "s = pk.local_array(50, int)\nfor k in range(t, 50, 16):\n s[k] = k\npk.barrier()\na[i] = s[n]",
    PRIVATE + "for k in range(100):\n s[k] = k\na[i] = s[n]",
    PRIVATE + "for k in range(n):\n s[k] = k\nfor k in range(n):\n a[i] += s[k]",
]
UNFILLED = [
    LOCAL + "if i < n:\n s[t] = a[i]\npk.barrier()\na[i] = s[15 - t]",
    LOCAL + "if t < 15:\n s[t] = a[i]\npk.barrier()\na[i] = s[15 - t]",
    LOCAL + "if a[i] > 0:\n s[t] = 1\nelse:\n s[15 - t] = 1\npk.barrier()\na[i] = s[t]",
    LOCAL + "for _ in range(n - 3):\n s[t] = 1\npk.barrier()\na[i] = s[t]",
    LOCAL + "j = a[i] % 8\nif t == 0:\n s[j] = 1\npk.barrier()\na[i] = s[j]",
    LOCAL + "j = t\nif n > 2:\n j = t // 2 * 2\ns[j] = 1\npk.barrier()\na[i] = s[t]",
    "s = pk.local_array((2, 16), int)\nfor k in range(n):\n s[k % 2, t] = 1\n pk.barrier()\n"
    " a[i] = s[(k + 1) % 2, t]\n pk.barrier()",
    PRIVATE + "for k in range(99):\n s[k] = k\na[i] = s[n + 96]",
    PRIVATE + "for k in range(n):\n s[k] = k\nfor k in range(n):\n a[i] += s[k + 1]",
    PRIVATE + "for k in range(n):\n if k == a[i]:\n  break\n s[k] = k\nfor k in range(n):\n a[i] += s[k]",
    PRIVATE + "for k in range(n):\n s[k] = k\n for j in range(n):\n  a[i] += s[j]",
    PRIVATE + "j = 0\nfor k in range(n):\n s[j] = k\n j += 1\na[i] = s[j]",
    "for k in range(n):\n "
    + PRIVATE
    + " s[k] = k\nfor k in range(1):\n a[i] = n\n"
    + PRIVATE
    + "a[i] = s[n]",
]


@pytest.mark.parametrize("body", FILLED + UNFILLED)
def test_zeroing_is_kept_only_where_it_shows(body):
    head = (
        "@pk.kernel(group=16, checked=False)\ndef subject(a, n):\n i, t = pk.global_id(0), pk.local_id(0)\n"
    )
    kernel, a = pk.from_source(head + textwrap.indent(body, " ")), np.arange(1, 17, dtype=np.int32) % 16
    text = kernel.source("opencl", a, 3)
    assert ("element" in text) == (body in UNFILLED)
    if body in FILLED:
        assert text.count("barrier(") == body.count("barrier(")
    # It refuses to read what nothing has written.
    kernel[16](a + 1 if "else:\n s[15" in body else a, 3, device="interpret")
