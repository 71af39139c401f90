"""PyTorch's complex tensors, and its tensors inside tuples."""

import pytest

import pykern as pk
from tests.interop.test_torch import place, torch  # noqa: F401

pytestmark = pytest.mark.sweep


@pk.kernel
def multiply(out, *factors):
    i = pk.global_id(0)
    out[i] = factors[0][i] * factors[1][i] + 1


@pk.kernel
def double(a):
    a[pk.global_id(0)] *= 2


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_views_are_read_and_written_in_place(torch, place, dtype):  # noqa: F811
    z = (torch.arange(24, device=place) * (1 - 2j)).to(getattr(torch, dtype)).reshape(4, 6)
    for first, second in 2 * [(z[0, :4], z[1, 1:5]), (z[:, 1], z.imag[:, 2]), (z[0, 1:5], z[1, :4])]:
        out = torch.zeros_like(z)
        multiply[4](out[:, 3], first, second)
        assert torch.equal(out[:, 3], first * second + 1) and out.count_nonzero() == 4
    assert torch.equal(torch.from_dlpack(pk.array(z.cpu(), place)), z)


def test_vectorize_takes_complex_tensors(torch, place):  # noqa: F811
    turn = pk.vectorize(lambda z, scale: z * 1j * scale)
    z = (torch.arange(12, device=place) * (1 - 2j)).reshape(3, 4)
    for given in (z, z.T, z[1, 2], z[:0], z.real, z.to(torch.complex128)):
        assert torch.equal(turn(given, z.imag[0, 1]), given * -2j)
    expected = z[:-1] * 3j
    turn(z[:-1], 3, out=z[1:])
    assert torch.equal(z[1:], expected)
    with pytest.raises(pk.LaunchError, match="resolve_conj"):
        turn(z.conj(), 1)


def test_real_and_complex_tensors_of_one_shape_take_turns(torch, place):  # noqa: F811
    real, z = torch.ones(4, device=place), torch.full((4,), 1j, device=place)
    for tensor in (real, z, real, z):
        version = tensor._version
        double[4](tensor)
        assert tensor._version > version
    assert (real.tolist(), z.tolist()) == ([4] * 4, [4j] * 4)
    with pytest.raises(pk.LaunchError, match="resolve_conj"):
        double[4](z.conj())
    with pytest.raises(pk.LaunchError, match="needs gradients"):
        double[4](z.clone().requires_grad_())


def test_a_bound_launch_is_refused_once_a_tensor_has_moved(torch, place):  # noqa: F811
    z = torch.full((4,), 1j, device=place)
    launch = double.bind(4, z)
    launch()
    assert z.tolist() == [2j] * 4
    z.data = z.clone()
    with pytest.raises(pk.LaunchError, match="has moved"):
        launch()
