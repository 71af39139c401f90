"""On the host, a tensor or an array gives its values or an error, and is never taken for a plain object."""

import numpy as np
import pytest

import pykern as pk

DATA = np.array([[[1, 3, 2]]], np.float32)


@pytest.fixture(params=[pk.tensor, pk.array], ids=["tensor", "array"])
def make(request, device):
    return lambda data: request.param(data, device=device)


def test_one_element_has_its_truth_and_others_have_none(make):
    assert [bool(make(np.full((1, 1, 1), value))) for value in (0.0, 2.0, np.nan)] == [False, True, True]
    for data in (DATA, DATA[:0]):
        with pytest.raises(pk.LaunchError, match="neither true nor false"):
            bool(make(data))


def test_a_comparison_by_an_op_decides_a_branch(device):
    one = pk.tensor(np.ones((1, 1, 1)), device=device)
    assert not pk.ops.less(one, 0) and pk.ops.less(one, 2)


@pytest.mark.parametrize(
    "function",
    [
        np.asarray,
        np.array,
        np.argmax,
        np.argsort,
        np.sum,
        np.any,
        np.size,
        np.shape,
        np.sqrt,
        np.unique,
        np.count_nonzero,
        lambda x: np.asarray(x, np.int8),
        lambda x: np.stack([x, x]),
        lambda x: np.array_equal(x, DATA),
        lambda x: DATA + x,
    ],
)
def test_numpy_sees_the_values(make, function):
    np.testing.assert_array_equal(function(make(DATA)), function(DATA), strict=True)


def test_numpy_cannot_be_promised_a_view_or_write_to_a_copy(make):
    with pytest.raises(ValueError, match="only copy"):
        np.asarray(make(DATA), copy=False)
    with pytest.raises(TypeError):
        np.add(DATA, 1, out=make(DATA))


def test_equality_is_element_by_element(make):
    value, other = make(DATA), np.array([[[1, 0, 2]]], np.float32)
    for same in (make(other), other, other.tolist()):
        assert (value == same).tolist() == (same == value).tolist() == [[[True, False, True]]]
        assert (value != same).tolist() == (same != value).tolist() == [[[False, True, False]]]
    assert (value == 3).tolist() == (np.float32(3) == value).tolist() == [[[False, True, False]]]
    assert value not in (None, "auto") and {value: 1, make(DATA): 2}[value] == 1


@pytest.mark.parametrize(
    "use", [bool, np.asarray, np.argmax, lambda x: x == 0, lambda x: x != x.graph.input(x.shape)]
)
def test_a_graphs_value_has_no_elements_yet(use):
    with pytest.raises(pk.LaunchError, match="no elements until"):
        use(pk.Graph().input((1, 1, 1)))
