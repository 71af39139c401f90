"""Python AST to typed IR.

The front end is a partial evaluator. It walks a function once, computing whatever is constant and
emitting IR for the rest, so helpers are inlined and constant branches are never typed.
"""
