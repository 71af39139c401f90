"""Devices, memory, launching and caching."""
