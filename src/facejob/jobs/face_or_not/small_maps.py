"""Convolutions on maps of a few pixels, such as the 4 x 4 of ResNet18's last layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PatchConv(nn.Module):
    """A square convolution with no bias. A CPU in bf16 trains it faster as one product of patches and weights."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.stride, self.padding = conv.weight, conv.stride[0], int(conv.padding[0])

    def forward(self, maps: Tensor) -> Tensor:
        if not (maps.is_cpu and torch.is_autocast_enabled("cpu")):
            return F.conv2d(maps, self.weight, None, self.stride, self.padding)
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, *[self.padding] * 4))
        count, height, width, _ = padded.shape
        side = self.weight.shape[-1]
        # Unfolding the pixels themselves has a slow backward pass.
        places = torch.arange(height * width).view(height, width)
        places = places.unfold(0, side, self.stride).unfold(1, side, self.stride)
        patches = padded.flatten(1, 2).index_select(1, places.flatten()).view(count, *places.shape[:2], -1)
        return F.linear(patches, self.weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)
