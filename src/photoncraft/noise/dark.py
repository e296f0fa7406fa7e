"""Moved to `photoncraft.sensor.dark`."""

from photoncraft.sensor.dark import fixed_pattern

__all__ = ["fixed_pattern"]
