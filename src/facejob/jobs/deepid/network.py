"""The DeepID network."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURE_SIZE = 160


class DeepId(nn.Module):
    """Takes N x 55 x 47 x 3 pixels in 0-255. The standardisation, if any, is stored with the weights."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, people: int, *, standardise: bool = False) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 20, 4)
        self.conv2 = nn.Conv2d(20, 40, 3)
        self.conv3 = nn.Conv2d(40, 60, 3)
        self.conv4 = nn.Conv2d(60, 80, 2)
        self.hidden = nn.Linear(60 * 5 * 4 + 80 * 4 * 3, FEATURE_SIZE)
        self.classifier = nn.Linear(FEATURE_SIZE, people)
        self.register_buffer("pixel_mean", torch.tensor(127.5 if standardise else 0.0))
        self.register_buffer("pixel_std", torch.tensor(64.0 if standardise else 1.0))

        for name, parameter in self.named_parameters():
            if name.endswith("bias") or name.startswith("classifier"):
                nn.init.zeros_(parameter)
            else:
                pooling = 4 if name.startswith(("conv1", "conv2", "conv3")) else 1
                bound = math.sqrt(6 / (parameter[0].numel() + parameter[:, 0].numel() / pooling))
                nn.init.uniform_(parameter, -bound, bound)

    def features(self, pixels: Tensor) -> Tensor:
        x = ((pixels - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)
        for conv in (self.conv1, self.conv2, self.conv3):
            # Max and ReLU commute, and pooling first leaves a quarter of the values.
            x = _pool(conv(x)).relu()
        both_scales = torch.cat([x.flatten(1), self.conv4(x).relu().flatten(1)], dim=1)
        return functional.relu(self.hidden(both_scales))

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(pixels))
        return logits


def _pool(x: Tensor) -> Tensor:
    """2 x 2 max-pooling of even sides. Without gradients, finding where each maximum is would be waste."""
    if x.requires_grad:
        return functional.max_pool2d(x, 2)
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])
