"""A PyTorch operator from two kernels: SwiGLU, forward and backward. It works under torch.compile."""

import torch

import pykern as pk


def sigmoid(x):
    return 1 / (1 + pk.exp(-x))


@pk.kernel
def forward_kernel(gate, up, out):
    column, row = pk.global_id(0), pk.global_id(1)
    x = pk.accum(gate[row, column])
    out[row, column] = x * sigmoid(x) * up[row, column]


@pk.kernel
def backward_kernel(gradient, gate, up, gate_gradient, up_gradient):
    column, row = pk.global_id(0), pk.global_id(1)
    x, incoming = pk.accum(gate[row, column]), pk.accum(gradient[row, column])
    opening = sigmoid(x)
    gate_gradient[row, column] = incoming * up[row, column] * opening * (1 + x * (1 - opening))
    up_gradient[row, column] = incoming * x * opening


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """silu(gate) * up, for two matrices of one shape and of any strides."""
    if gate.shape != up.shape:
        raise ValueError(f"the shapes {gate.shape} and {up.shape} differ")
    out = gate.new_empty(gate.shape)
    forward_kernel[gate.shape[::-1]](gate, up, out)
    return out


@torch.library.custom_op("example::swiglu_backward", mutates_args=())
def swiglu_backward(
    gradient: torch.Tensor, gate: torch.Tensor, up: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    gradients = gate.new_empty(gate.shape), up.new_empty(up.shape)
    backward_kernel[gate.shape[::-1]](gradient, gate, up, *gradients)
    return gradients


# torch.compile traces with tensors that hold no data, and needs only the shapes of the results.
swiglu.register_fake(lambda gate, up: gate.new_empty(gate.shape))
swiglu_backward.register_fake(lambda gradient, gate, up: (gate.new_empty(gate.shape), up.new_empty(up.shape)))

swiglu.register_autograd(
    lambda context, gradient: swiglu_backward(gradient, *context.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def loss(x, weights, activation=swiglu):
    return activation(*(x @ weights).chunk(2, dim=1)).square().mean()


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, weights = torch.randn(64, 32, device=device), torch.randn(32, 256, device=device, requires_grad=True)
    (ours,) = torch.autograd.grad(torch.compile(loss, fullgraph=True)(x, weights), weights)
    plain = loss(x, weights, lambda gate, up: torch.nn.functional.silu(gate) * up)
    torch.testing.assert_close(ours, torch.autograd.grad(plain, weights)[0])
    print(f"The compiled gradient on {device} matches PyTorch's own.")


if __name__ == "__main__":
    main()
