"""A compiled model with no device in it: kernels, weights, one memory plan and a list of launches.

A host needs nothing else. It allocates the `blocks`, fills those that have contents, and builds the
`kernels`. For each run it copies the inputs in, queues the `launches` in order, and copies the outputs out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pykern.compiler.arguments import Triple
from pykern.compiler.compilation import Compiled
from pykern.graph.network import Network, Port
from pykern.ir.precision import Precision
from pykern.ir.tensor import TensorDescriptor
from pykern.runtime.driver import ImageFormat
from pykern.targets.description import DeviceDescription


@dataclass(frozen=True, eq=False)
class Block:
    """One allocation: a buffer, or an `image` with memory of its own."""

    nbytes: int
    image: ImageFormat | None = None
    # Weights, or what a variable holds at first, laid out as the kernels read them. Others start with any bytes.
    contents: np.ndarray | None = None


class Region(NamedTuple):
    """What a kernel takes for a tensor or an array: all of a block, or part of one that is a buffer.

    With an `image`, it takes that image, made over this part of the buffer.
    """

    block: int
    offset: int
    nbytes: int
    image: ImageFormat | None = None


class Dispatch(NamedTuple):
    """One launch of `Program.kernels[kernel]`."""

    # The ops that it carries out.
    label: str
    kernel: int
    # Work items, with the batch in x. A host rounds them up to whole groups.
    grid: Triple
    # None leaves the choice to the host. Either way, a group is cut to the grid's length along y and z.
    group: Triple | None
    # One for each slot of the kernel's interface.
    arguments: tuple[Region | bool | int | float, ...]
    # For profiles: its last result's shape, the bytes that it reads and writes, and its arithmetic.
    shape: tuple[int, ...]
    nbytes: int
    flops: int


class PlacedPort(NamedTuple):
    """An input or output, which lies in its region in C order."""

    port: Port
    region: Region


class PlacedVariable(NamedTuple):
    # Its place among the network's variables.
    number: int
    descriptor: TensorDescriptor
    block: int
    # What a reset puts in the block. Its first contents differ if the model was saved after a run.
    initial: np.ndarray | None


class MemoryReport(NamedTuple):
    """Bytes. The first three are of the pooled tensors: as planned, with no sharing, and the most alive at once."""

    planned: int
    naive: int
    lower_bound: int
    constants: int
    variables: int
    ports: int

    def __str__(self) -> str:
        return ", ".join(
            f"{name.replace('_', ' ')} {size / 1024:,.0f} KiB" for name, size in zip(self._fields, self)
        )


@dataclass(frozen=True, eq=False)
class Program:
    """A whole model's compiled form, from `compile_program`. A driver's `Program` is one kernel, built."""

    # What it was compiled from, with every tuned choice: the form that is saved, since it suits any device.
    network: Network
    device: DeviceDescription
    language: str
    precision: Precision

    kernels: tuple[Compiled, ...]
    blocks: tuple[Block, ...]
    launches: tuple[Dispatch, ...]
    # Each input has a block of its own. The outputs share one, so that one download fetches them.
    inputs: tuple[PlacedPort, ...]
    outputs: tuple[PlacedPort, ...]
    # Their blocks keep their contents from run to run.
    variables: tuple[PlacedVariable, ...]
    memory: MemoryReport
