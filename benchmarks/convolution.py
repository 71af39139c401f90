"""Convolutions in float32 through OpenCL, against cuDNN and tinygrad: `python -m benchmarks.convolution`.

Ours are prebound launches, as in a model, and add a bias. cuDNN runs without one, from a CUDA graph, with
TF32 off and its own tuning on, in the better of its two layouts. Every result is checked against float64.
"""

from __future__ import annotations

import argparse
import ctypes
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

import pykern as pk
from benchmarks import common
from pykern.ops.execution import Executable
from pykern.ops.plan import Value

_GRAPH_LENGTH = 20


class Layer(NamedTuple):
    batch: int
    side: int
    inputs: int
    outputs: int
    size: int = 1
    stride: int = 1
    depthwise: bool = False

    def __str__(self) -> str:
        kind = (
            "depthwise " * self.depthwise + f"{self.size}x{self.size}" + f"/{self.stride}" * (self.stride > 1)
        )
        return f"{kind}, {self.batch}x{self.side}x{self.side}, {self.inputs} to {self.outputs}"

    @property
    def op(self) -> Any:
        return pk.ops.depthwise_conv2d if self.depthwise else pk.ops.conv2d

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, self.side, self.side, self.inputs

    @property
    def attributes(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.size // 2}

    @property
    def groups(self) -> int:
        return self.inputs if self.depthwise else 1

    def weights(self) -> np.ndarray:
        shape = 1 if self.depthwise else self.outputs, self.size, self.size, self.inputs
        return np.random.default_rng(0).random(shape, np.float32) - 0.5

    def oihw(self, weights: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(weights.transpose((3, 0, 1, 2) if self.depthwise else (0, 3, 1, 2)))


HEADLINE = [Layer(32, 28, 256, 512), Layer(32, 56, 128, 128, 3), Layer(32, 56, 144, 144, 3, depthwise=True)]


def mobilenet_v2(batch: int) -> list[Layer]:
    layers, side, channels = [Layer(batch, 224, 3, 32, 3, 2)], 112, 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, outputs, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = channels * expansion
            layers += [Layer(batch, side, channels, wide)] * (expansion > 1)
            layers += [
                Layer(batch, side, wide, wide, 3, stride, True),
                Layer(batch, side // stride, wide, outputs),
            ]
            side, channels = side // stride, outputs
    return list(dict.fromkeys([*layers, Layer(batch, side, channels, 1280)]))


def resnet_50(batch: int) -> list[Layer]:
    layers, side, channels = [Layer(batch, 224, 3, 64, 7, 2)], 56, 64
    for narrow, first_stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        layers.append(Layer(batch, side, channels, 4 * narrow, 1, first_stride))
        for stride in (first_stride, 1):
            layers += [Layer(batch, side, channels, narrow), Layer(batch, side, narrow, narrow, 3, stride)]
            side, channels = side // stride, 4 * narrow
            layers.append(Layer(batch, side, narrow, channels))
    return list(dict.fromkeys(layers))


NETWORKS = {
    f"{name}, batch {batch}": network(batch)
    for name, network in [("MobileNetV2", mobilenet_v2), ("ResNet-50", resnet_50)]
    for batch in (1, 32)
}


def bind(layer: Layer, x: pk.Tensor, choice: Any, static_shapes: bool = True) -> tuple[Any, pk.Tensor]:
    value, bias = Value(x.descriptor), np.ones(layer.outputs, np.float32)
    plan = layer.op.plan(
        x.device.description, value, layer.weights(), bias, parameters=choice, **layer.attributes
    )
    launches, [y] = Executable(plan, [value], x.device).bind([x], static_shapes)
    return x.device.sequence(launches), y


def compile_ahead(name: str, layer: Layer, choice: Any, static_shapes: bool) -> None:
    """Fills the disk cache, in a worker process."""
    with suppress(pk.Error):
        bind(layer, pk.empty(layer.shape, device=name), choice, static_shapes)


def tune(device: Any, layers: list[Layer]) -> dict[Layer, Any]:
    """Each layer's tuned choice. Compiling takes far longer than timing, so other processes do it first."""
    arguments = {layer: (Value(pk.TensorDescriptor(layer.shape)), layer.weights()) for layer in layers}
    # Layers with one window and batching share their candidates' code, so the smallest compiles it.
    distinct = {
        (layer.batch, layer.size, layer.stride, layer.depthwise, layer.inputs % 16, repr(choice)): (
            layer,
            choice,
        )
        for layer in sorted(layers, key=lambda layer: -layer.inputs * layer.outputs)
        for choice in layer.op.choices(device.description, *arguments[layer], **layer.attributes)
    }
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:

        def compile_all(work: Any, static_shapes: bool) -> None:
            for future in [pool.submit(compile_ahead, device.name, *item, static_shapes) for item in work]:
                future.result()

        compile_all(distinct.values(), False)
        compile_all([(layer, None) for layer in layers], True)
    return {layer: layer.op.tune(device, *arguments[layer], **layer.attributes) for layer in layers}


def cudnn_seconds(layer: Layer, x: Any, weights: Any) -> float:
    import torch

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    # Zero has it try every algorithm, not just the ten that it expects most of.
    torch.backends.cudnn.benchmark_limit = 0 if layer in HEADLINE else 10
    times = []
    for layout in (torch.contiguous_format, torch.channels_last):
        operands = [operand.contiguous(memory_format=layout) for operand in (x, weights)]
        torch.conv2d(*operands, groups=layer.groups, **layer.attributes)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            for _ in range(_GRAPH_LENGTH):
                torch.conv2d(*operands, groups=layer.groups, **layer.attributes)
            graph.capture_end()
        times.append(common.seconds(graph.replay, torch.cuda.synchronize, 0.002, 3) / _GRAPH_LENGTH)
    return min(times)


def tinygrad_seconds(layer: Layer, x: np.ndarray, weights: np.ndarray, expected: np.ndarray) -> float:
    import pyopencl

    # It would take the first platform's device, from a loader of its own finding. This gives it ours.
    os.environ.update(DEV="CL", OPENCL_PATH=pyopencl._cl.__file__)
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.runtime import ops_cl

    ops_cl.CLDevice.device_ids = [ctypes.cast(pk.device("opencl").handle.int_ptr, ops_cl.cl.cl_device_id)]
    device = Device["CL"]
    operands = Tensor(x).realize(), Tensor(weights).realize()
    run = TinyJit(lambda x, weights: x.conv2d(weights, groups=layer.groups, **layer.attributes).realize())
    common.check(run(*operands).numpy().transpose(0, 2, 3, 1), expected, 1e-5, f"tinygrad's {layer}")
    print(f"tinygrad on {device.device_name}")
    run(*operands)
    return common.seconds(lambda: run(*operands), device.synchronize)


def measure(device: Any, layer: Layer, choice: Any) -> dict[str, float]:
    """Microseconds, by who ran it."""
    import torch

    x = torch.rand(layer.shape, device="cuda") - 0.5
    peer_x, peer_weights = x.permute(0, 3, 1, 2), torch.from_numpy(layer.oihw(layer.weights())).cuda()
    exact = torch.conv2d(peer_x.double(), peer_weights.double(), groups=layer.groups, **layer.attributes)
    exact = exact.permute(0, 2, 3, 1)
    times = {"cuDNN": cudnn_seconds(layer, peer_x, peer_weights)}
    tensor = pk.tensor(x.cpu().numpy(), device=device)
    ours = {"untuned": bind(layer, tensor, None), "tuned": bind(layer, tensor, choice)}
    # The cost of a launch drifts, so the two take turns.
    rounds = [
        [common.seconds(run, device.synchronize, 0.003, 1) for run, _ in ours.values()] for _ in range(5)
    ]
    times |= zip(ours, map(statistics.median, zip(*rounds)))
    for name, (_, y) in ours.items():
        error = float((torch.from_numpy(y.numpy()).cuda() - 1 - exact).norm() / exact.norm())
        if not error <= 1e-5:
            raise SystemExit(f"{layer}, {name}, is wrong: relative error {error:.2g}")
    if layer in HEADLINE:
        operands = (operand.contiguous().cpu().numpy() for operand in (peer_x, peer_weights, exact))
        times["tinygrad"] = tinygrad_seconds(layer, *operands)
    return {name: 1e6 * seconds for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--headline", action="store_true", help="leave out the networks' layers")
    options = parser.parse_args()
    device, networks = common.gpu(options.device), {} if options.headline else NETWORKS
    layers = list(dict.fromkeys(HEADLINE + [layer for network in networks.values() for layer in network]))
    choices = tune(device, layers)
    times = {layer: measure(device, layer, choices[layer]) for layer in layers}

    def speed(layer: Layer, ours: str, peer: str = "cuDNN") -> float:
        return times[layer][peer] / times[layer][ours]

    def row(layer: Layer) -> list[Any]:
        microseconds = [times[layer][name] for name in ("untuned", "tuned", "cuDNN")]
        return [str(layer), *microseconds, speed(layer, "untuned"), speed(layer, "tuned")]

    def summary(group: list[Layer]) -> list[float]:
        means = [
            statistics.geometric_mean(speed(layer, ours) for layer in group) for ours in ("untuned", "tuned")
        ]
        gaps = [speed(layer, "tuned", "untuned") for layer in group]
        return [len(group), *means, statistics.geometric_mean(gaps), max(gaps)]

    headers = ["layer", "untuned, µs", "tuned, µs", "cuDNN, µs", "untuned speed", "tuned speed"]
    for title, network in networks.items():
        common.report(title, headers, [row(layer) for layer in network])
    rows = [
        [*row(layer), times[layer]["tinygrad"], speed(layer, "untuned", "tinygrad")] for layer in HEADLINE
    ]
    common.report("Headline", [*headers, "tinygrad, µs", "untuned against tinygrad"], rows)
    if networks:
        groups = networks | {"all": [layer for network in networks.values() for layer in network]}
        common.report(
            "Speed against cuDNN, geometric means",
            ["network", "layers", "untuned", "tuned", "untuned time / tuned", "worst"],
            [[title, *summary(group)] for title, group in groups.items()],
        )


if __name__ == "__main__":
    main()
