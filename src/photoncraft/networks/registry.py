"""Every kind of network, by its name in a model file."""

from photoncraft.networks.base import Network
from photoncraft.networks.cnn import DnCNN, UNet
from photoncraft.networks.trdpd import Trdpd

NETWORKS: dict[str, type[Network]] = {kind.architecture: kind for kind in (Trdpd, UNet, DnCNN)}
