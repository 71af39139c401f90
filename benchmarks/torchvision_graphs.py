"""torchvision's classifiers as pykern graphs."""

from __future__ import annotations

import operator
from typing import Any

import torch
import torchvision
from torch import nn

import pykern as pk


@torch.no_grad()
def calibrated(name: str) -> Any:
    """The network with random weights, and with statistics that keep its activations near 1.

    Without them the output hardly depends on the input, and a check of it shows little.
    """
    module = torchvision.models.get_model(name)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            # Mostly above zero: a random network that clips half of each layer magnifies every rounding.
            layer.weight.uniform_(0.5, 1.0)
            layer.bias.normal_(1.0, 0.3)
    module.train()(torch.randn(2, 3, 224, 224))
    return module.eval()


def _numpy(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().numpy()


def _mean(x: Any, size: Any) -> Any:
    assert size == (1, 1)
    return pk.ops.reduce_mean(x, axis=(1, 2))


def _layer(layer: Any, x: Any) -> Any:
    match layer:
        case nn.Conv2d(groups=1):
            weights = _numpy(layer.weight.permute(0, 2, 3, 1))
            return pk.ops.conv2d(x, weights, _numpy(layer.bias), stride=layer.stride, padding=layer.padding)
        case nn.Conv2d() if layer.groups == layer.in_channels == layer.out_channels:
            weights, bias = _numpy(layer.weight.permute(1, 2, 3, 0)), _numpy(layer.bias)
            return pk.ops.depthwise_conv2d(x, weights, bias, stride=layer.stride, padding=layer.padding)
        case nn.BatchNorm2d():
            scale = layer.weight / (layer.running_var + layer.eps).sqrt()
            return pk.ops.add(pk.ops.mul(x, _numpy(scale)), _numpy(layer.bias - scale * layer.running_mean))
        case nn.ReLU() | nn.ReLU6():
            return pk.ops.relu(x, max=getattr(layer, "max_val", None))
        case nn.MaxPool2d():
            return pk.ops.max_pool2d(x, layer.kernel_size, stride=layer.stride, padding=layer.padding)
        case nn.AdaptiveAvgPool2d():
            return _mean(x, layer.output_size)
        case nn.Linear():
            return pk.ops.fully_connected(x, _numpy(layer.weight), _numpy(layer.bias))
        case nn.Dropout():
            return x
    raise NotImplementedError(layer)


# Only one position is left by the time that these networks flatten.
_FUNCTIONS = {
    operator.add: pk.ops.add,
    nn.functional.adaptive_avg_pool2d: _mean,
    torch.flatten: lambda x, _: x,
}


def graph_of(module: Any, shape: tuple[int, ...]) -> tuple[pk.Graph, Any]:
    """A graph that takes the NCHW `shape` as BHWC, and its output."""
    graph, values = pk.Graph(), {}
    for node in torch.fx.symbolic_trace(module).graph.nodes:
        arguments = torch.fx.map_arg(node.args, values.get)
        if node.op == "placeholder":
            values[node] = graph.input((shape[0], *shape[2:], shape[1]))
        elif node.op == "call_module":
            values[node] = _layer(module.get_submodule(node.target), *arguments)
        elif node.op == "call_function":
            values[node] = _FUNCTIONS[node.target](*arguments)
    return graph, arguments[0]
