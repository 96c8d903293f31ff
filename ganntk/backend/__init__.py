"""Devices, sharding and XLA helpers."""
