import pytest

import pykern as pk


@pytest.fixture
def register():
    """`pk.register_op`, undone after the test."""
    names = []

    def register(name, function):
        names.append(name)
        pk.register_op(name, function)

    yield register
    for name in names:
        pk.register_op(name, None)
