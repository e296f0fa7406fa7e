"""Moved to `photoncraft.sensor.detector`."""

from photoncraft.sensor.detector import Detector, characterise

__all__ = ["Detector", "characterise"]
