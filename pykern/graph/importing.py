"""What the reader of a file format needs of a graph, beyond what a user does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import ModelError
from pykern.graph.builder import Graph, GraphValue
from pykern.graph.network import Choices, Network, Port, bind
from pykern.graph.rewrites import fold_constants
from pykern.ops.op import Op


class State(NamedTuple):
    variable: GraphValue
    # What it holds when the next run starts. All variables change at once.
    update: GraphValue
    # What it holds before the first run, if not its initial value.
    current: np.ndarray | None = None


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
        states: Sequence[State] = (),
        choices: Choices | None = None,
    ) -> Network:
        network = self._network(inputs, outputs)
        for variable, update, current in states:
            self._check_assignable(variable, update)
            old = network.variables[variable._value]
            if current is not None and (current.shape, current.dtype) != (variable.shape, variable.dtype):
                raise ModelError(
                    f"a variable that is {variable!r} cannot hold {current.dtype} {current.shape}"
                )
            network.variables[variable._value] = old._replace(update=update._value, current=current)
        return replace(network, choices=choices or {})
