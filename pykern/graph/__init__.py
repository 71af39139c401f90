"""Graphs of ops, and the inference context that runs them."""
