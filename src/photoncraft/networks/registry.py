"""Every kind of network, by its name in a model file.

Listing a `Network` here is all that it needs to be pooled, run, retrained, saved and loaded.
"""

from photoncraft.networks.base import Network
from photoncraft.networks.cnn import DnCNN, UNet
from photoncraft.networks.trdpd import Trdpd

NETWORKS: dict[str, type[Network]] = {kind.architecture: kind for kind in (Trdpd, UNet, DnCNN)}
