"""Fast copies of layers that never train."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from facejob.jobs.common.device import Compute


def folded(layers: nn.Module, compute: Compute) -> nn.Module:
    """A copy for inference in the compute dtype, with each batch norm folded into the convolution before it.

    The pairs are found by the order in which a module declares its children, so that must be the order
    in which it calls them.
    """
    frozen = copy.deepcopy(layers).eval()
    for module in list(frozen.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
    return compute.place(frozen.requires_grad_(False).to(compute.dtype))


class ReluMaxPool(nn.Module):
    """ReLU, then a ResNet stem's 3x3 max-pool of stride 2. For inference, on maps with even sides."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.device.type != "cpu":
            return nn.functional.max_pool2d(maps, 3, 2, 1).relu_()
        # torch's CPU kernel records indices for a backward pass, and is ten times slower than this.
        # Positive floats sort as their bits do, and the ReLU erases the order among negative ones.
        bits = maps.view(torch.int16 if maps.element_size() == 2 else torch.int32)
        return _pool_rows(_pool_rows(bits).mT).mT.clamp_(min=0).view(maps.dtype)


def _pool_rows(maps: Tensor) -> Tensor:
    pooled = torch.maximum(maps[:, :, 0::2], maps[:, :, 1::2])
    torch.maximum(pooled[:, :, 1:], maps[:, :, 1:-1:2], out=pooled[:, :, 1:])
    return pooled
