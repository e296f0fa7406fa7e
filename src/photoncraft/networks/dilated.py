"""The small convolutional network that pooling and the texture network are both made of."""

import torch
from torch import Tensor, nn

HIDDEN_CHANNELS = 16


class DilatedNetwork(nn.Module):
    """Four convolutions. The middle two are residual, and dilated to see 15 pixels across."""

    def __init__(self, inputs: int, outputs: int, last_size: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, HIDDEN_CHANNELS, 3, padding=1)
        self.near = nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=2, dilation=2)
        self.far = nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=4, dilation=4)
        self.last = nn.Conv2d(HIDDEN_CHANNELS, outputs, last_size, padding=last_size // 2)

    def run_layers(self, features: list[Tensor]) -> Tensor:
        """The last layer's outputs, from features that are each (batch, channels, Y, X)."""
        inputs = torch.cat(features, dim=1).contiguous(memory_format=torch.channels_last)
        hidden = self.first(inputs).relu()
        hidden = hidden + self.near(hidden).relu()
        hidden = hidden + self.far(hidden).relu()
        return self.last(hidden).contiguous()
