"""Devices, memory, launching and tuning."""
