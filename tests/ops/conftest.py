import pytest

# Hundreds of small kernels each: too many for a default run where a C compiler builds every one.
_MANY_KERNELS = {"test_edges.py", "test_long_sums.py", "test_random.py", "test_spreads.py", "test_vectors.py"}
# These stay, so that a default run still sees each kind of kernel on every device.
_ALWAYS = (
    "dropped",
    "forty_tensors",
    "half_reductions",
    "padding_lanes",
    "reduce_max]",
    "matmul]",
    "select]",
    "resize_bilinear]",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "ops" and item.path.name in _MANY_KERNELS and hasattr(item, "callspec"):
            is_slow = item.callspec.params.get("device", "cpu") not in ("cpu", "interpret")
            if is_slow and not any(word in item.name for word in _ALWAYS):
                item.add_marker(pytest.mark.sweep)
