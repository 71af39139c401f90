"""Finds where a kernel can fault, and checks there."""
