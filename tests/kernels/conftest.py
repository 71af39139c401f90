import types

import numpy as np
import pytest

import pykern as pk


def _in_python(kernel, count, arguments):
    """Runs the kernel's own function in CPython, one work item after another."""
    function = kernel.function
    for item in range(count):
        shim = types.SimpleNamespace(**vars(pk) | {"global_id": lambda axis, item=item: item})
        names = function.__globals__ | {"pk": shim}
        types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)(
            *arguments
        )


@pytest.fixture
def matches_python(device):
    """Checks that `kernel(out, *inputs)` fills `out` as CPython does from the same numbers."""

    def check(kernel, *inputs, columns, dtype=np.int32, count=None, rtol=0.0):
        count = len(inputs[0]) if count is None else count
        out = np.zeros((count, columns), dtype)
        kernel[count](out, *inputs)
        expected = np.zeros((count, columns), object)
        plain = [value.astype(object) if isinstance(value, np.ndarray) else value for value in inputs]
        _in_python(kernel, count, [expected, *plain])
        if rtol:
            np.testing.assert_allclose(out, expected.astype(dtype), rtol=rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(out, expected.astype(dtype))

    return check


@pytest.fixture
def in_python():
    """`in_python(kernel, count, arguments)` runs a kernel in CPython."""
    return _in_python
