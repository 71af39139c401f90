"""What `pk.export` takes, beyond a plain kernel and descriptors."""

import numpy as np
import pytest

import pykern as pk
from tests.interop.kernels import Foreign, scale


class Filler:
    value = 1234

    @pk.kernel
    def fill(self, a):
        a[pk.global_id(0)] = self.value


def test_a_method(tmp_path):
    assert "1234" in pk.export(Filler().fill, tmp_path, np.zeros(4, np.int32))[0].read_text()


def test_another_librarys_strided_array_stands_for_one_in_c_order(tmp_path):
    src, dst = np.zeros((2, 4, 4), np.float32)
    expected = [path.read_text() for path in pk.export(scale, tmp_path, src, dst)]
    assert [path.read_text() for path in pk.export(scale, tmp_path, Foreign(src.T), dst)] == expected


@pytest.mark.parametrize("folder", [None, b"out", "a\0b", np.zeros(1)])
def test_a_bad_folder(folder):
    with pytest.raises(pk.LaunchError, match="not a folder's path"):
        pk.export(Filler().fill, folder, np.zeros(4, np.int32))


def test_the_cpu_is_no_target(tmp_path):
    with pytest.raises(pk.LaunchError, match="Name a GPU"):
        pk.export(Filler().fill, tmp_path, np.zeros(4, np.int32)[::2], device="cpu")
    assert not list(tmp_path.iterdir())
