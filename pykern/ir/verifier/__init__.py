"""Checks the rules that the nodes' docstrings state. A failure is a bug in the compiler, never in the user's kernel."""

from __future__ import annotations

from collections.abc import Collection

from pykern.ir import walk
from pykern.ir.nodes import Kernel, MatrixInstruction, OfTiles, Operation
from pykern.ir.verifier.failure import require
from pykern.ir.verifier.flow import verify_flow
from pykern.ir.verifier.typing import verify_types


def verify(kernel: Kernel, gone: tuple[type, ...] = (), emulated: Collection[str] = ()) -> None:
    """No node may be of a kind that is `gone`, and no operation may have a name that is `emulated`."""
    statements = walk.statements(kernel.body)
    require(len(set(statements)) == len(statements), None, "a statement stands in two places")
    for statement in statements:
        for node in (statement, *walk.parts(statement)):
            require(not isinstance(node, gone), statement, f"a {type(node).__name__} is left")
            if isinstance(node, Operation):
                require(node.name not in emulated, statement, f"a {node.name} is left")
        verify_types(statement)
    verify_flow(kernel)
    if walk.only(walk.everything(kernel.body), OfTiles):
        from pykern.ir.verifier.tiles import verify_tiles

        verify_tiles(kernel)
    if walk.any_is(statements, MatrixInstruction):
        from pykern.ir.verifier.matrices import verify_matrices

        verify_matrices(kernel)
