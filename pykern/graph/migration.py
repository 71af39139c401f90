"""Gives a network from an earlier release's file or pickle the meaning that it had there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pykern import ops
from pykern.graph.network import VERSION, Network, Node, OpNode
from pykern.ops.plan import Value


def upgraded(network: Network) -> Network:
    if network.version == VERSION:
        return network
    nodes = tuple(new for node in network.nodes for new in _without_broadcasting(node))
    return replace(network, nodes=nodes, version=VERSION)


def _without_broadcasting(node: Node) -> Iterator[Node]:
    """In version 1, `add_n` put a term of one channel into the first channel alone."""
    if isinstance(node, OpNode) and node.op is ops.add_n:
        whole, terms = node.outputs[0].descriptor, list(node.arguments["tensors"])
        for place, term in enumerate(terms):
            if term.descriptor.channels == 1 < whole.channels:
                terms[place] = Value(whole)
                paddings = ((0, 0),) * (len(whole.shape) - 1) + ((0, whole.channels - 1),)
                arguments = {"x": term, "paddings": paddings, "mode": "constant", "value": 0}
                yield OpNode(arguments, (terms[place],), ops.pad)
        node = node.changed(tensors=tuple(terms))
    yield node
