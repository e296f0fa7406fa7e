"""Clean, still measurable pictures from photon-starved microscopy."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so listing napari's plugins needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
