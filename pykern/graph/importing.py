"""What the reader of a file format needs of a graph, beyond what a user does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pykern.graph.builder import Graph, GraphValue
from pykern.graph.network import Choices, Network, Port, bind
from pykern.graph.rewrites import fold_constants
from pykern.ops.op import Op


class ImportedGraph(Graph):
    def apply(self, op: Op, arguments: dict[str, Any]) -> Any:
        """Its `parameters` are only a hint, since they may be meant for another device or release."""
        call = bind(op, arguments)
        return self._record(op, call.args, call.kwargs, is_loaded=True)

    def evaluate(self, handle: GraphValue) -> np.ndarray | None:
        """The contents of a value, if it depends on constants alone."""
        network = self._network([], [(Port("", handle.shape, handle.dtype), handle)])
        folded = fold_constants(network.flattened().pruned())
        return folded.constants.get(folded.outputs[0][1])

    def network(
        self,
        inputs: Sequence[tuple[Port, GraphValue]],
        outputs: Sequence[tuple[Port, GraphValue]],
        updates: Sequence[tuple[GraphValue, GraphValue]] = (),
        choices: Choices | None = None,
    ) -> Network:
        """`updates` pairs variables with what they hold when the next run starts. All change at once."""
        network = self._network(inputs, outputs)
        for variable, update in updates:
            self._check_assignable(variable, update)
            old = network.variables[variable._value]
            network.variables[variable._value] = old._replace(update=update._value)
        return replace(network, choices=choices or {})
