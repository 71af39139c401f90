import itertools
import pickle

import numpy as np
import pytest

import pykern as pk
from pykern.ir import types
from pykern.ir.types import BY_DTYPE, abstract_float, abstract_int, aggregate, holds, promote

# NumPy's own. The others are tested with the pass that legalises them.
SCALARS = [scalar for scalar in types.SCALARS if not scalar.is_encoded]
PAIRS = list(itertools.product(SCALARS, repeat=2))


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_a_row_describes_its_dtype(scalar):
    dtype = np.dtype(scalar.name)
    assert (scalar.kind, scalar.size, np.dtype(scalar)) == (dtype.kind, dtype.itemsize, dtype)
    assert BY_DTYPE[dtype] is scalar
    if scalar.is_float:
        limits = np.finfo(dtype)
        assert (scalar.row.exponent_bits, scalar.row.mantissa_bits) == (limits.nexp, limits.nmant)
        assert (scalar.smallest, scalar.largest) == (float(limits.smallest_subnormal), float(limits.max))
    elif scalar.is_integer:
        assert (scalar.minimum, scalar.maximum) == (np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize("dtype", [">f4", "c8", "U3", "O", "m8[s]", "f4,f4"])
def test_other_dtypes_have_no_row(dtype):
    assert np.dtype(dtype) not in BY_DTYPE


def test_promotion_is_numpys_but_for_float64_from_integers():
    for left, right in PAIRS:
        expected = np.promote_types(left.name, right.name).name
        if expected == "float64" and pk.float64 not in (left, right):
            if "f" not in left.dtype.kind + right.dtype.kind:
                with pytest.raises(pk.CompileError, match="no integer type holds both"):
                    promote(left, right)
                continue
            expected = "float32"
        assert promote(left, right).name == expected, (left, right)
        assert promote(left.with_lanes(4), right) is promote(left, right).with_lanes(4)


def test_holding_is_numpys_safe_cast_but_for_its_pretence_about_float64():
    for wide, narrow in PAIRS:
        pretends = wide is pk.float64 and narrow in (pk.int64, pk.uint64)
        assert holds(wide, narrow) == (np.can_cast(narrow.name, wide.name) and not pretends), (wide, narrow)


@pytest.mark.parametrize(("abstract", "number"), [(abstract_int, 1), (abstract_float, 1.0)])
def test_abstract_types_give_way_as_pythons_numbers_do_in_numpy(abstract, number):
    for scalar in SCALARS:
        expected = scalar if np.result_type(scalar.name, number) == scalar.name else abstract
        assert promote(scalar, abstract) is promote(abstract, scalar) is expected
    assert promote(abstract, abstract_float) is abstract_float


def test_every_vector_has_a_name_of_its_own():
    every = [scalar.with_lanes(lanes) for scalar in SCALARS for lanes in (1, 2, 3, 4, 8, 16)]
    assert len({type.name for type in every}) == len(every)


def test_types_are_unpickled_as_themselves():
    assert pickle.loads(b"cpykern.ir.types\n_intern\n(Vfloat16\nI4\ntR.") is pk.half4
    record = aggregate(("position", pk.float4), ("tag", aggregate(("0", pk.uint8))))
    for type in (*types.BY_NAME.values(), abstract_float, record):
        assert pickle.loads(pickle.dumps(type)) is type
