"""Augment whole batches on their device, with separate random draws for each image.

Batches come in as uint8 (N, H, W, 3), as the cache holds them. `to_float` makes them (N, 3, H, W) in 0..1,
which the other functions take. Chance comes in as DRAWS uniform numbers for each image, so the result is the same
on any device, and however a batch is divided.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_LUMA = (0.299, 0.587, 0.114)
_CROP_ATTEMPTS = 10
_DRAWS_BY_USE = (2 * _CROP_ATTEMPTS + 2, 1, 6)  # The crop, the flip and the colours.
DRAWS = sum(_DRAWS_BY_USE)


def to_float(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def normalize(images: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> Tensor:
    """The last step: its result is channels-last."""
    centred = images - _per_channel(tuple(mean), images.device)
    centred.div_(_per_channel(tuple(std), images.device))
    # Interleaving three planes is many times faster on a CPU than the general change of layout.
    return torch.stack(centred.unbind(1), dim=3).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Augmentation:
    """torchvision's RandomResizedCrop, RandomHorizontalFlip and ColorJitter."""

    area: tuple[float, float]
    ratio: tuple[float, float]
    jitter: tuple[float, float, float]
    """Of brightness, contrast and saturation."""

    def __call__(self, pixels: Tensor, draws: Tensor, size: tuple[int, int], aspects: Tensor | None = None) -> Tensor:
        """`aspects` is each image's width / height before the cache squashed it, if it did."""
        count, height, width, _ = pixels.shape
        if aspects is None:
            aspects = draws.new_full((count,), width / height)
        for_crop, for_flip, for_colours = draws.split(_DRAWS_BY_USE, dim=1)
        boxes = random_boxes(for_crop, aspects, self.area, self.ratio)
        images = resized_crop(to_float(pixels), boxes, size, for_flip[:, 0] < 0.5)
        factors = 1 + (2 * for_colours[:, :3] - 1) * _per_channel(self.jitter, pixels.device).view(3)
        return jitter_colours(images, factors, for_colours[:, 3:].argsort(1))


def random_boxes(draws: Tensor, aspects: Tensor, area: tuple[float, float], ratio: tuple[float, float]) -> Tensor:
    """(left, top, width, height) as fractions."""
    count, device = len(aspects), aspects.device
    areas, ratios, corner = draws.split(_CROP_ATTEMPTS, dim=1)
    areas = area[0] + (area[1] - area[0]) * areas
    ratios = ratio[0] * (math.log(ratio[1] / ratio[0]) * ratios).exp() / aspects[:, None]
    attempts = torch.stack([areas * ratios, areas / ratios], dim=2).sqrt()
    fits, first = (attempts <= 1).all(2).max(1)
    sides = attempts[torch.arange(count, device=device), first]
    nearest = aspects.clamp(*ratio) / aspects
    centre_crop = torch.stack([nearest, 1 / nearest], dim=1).clamp(max=1)
    sides = torch.where(fits[:, None], sides, centre_crop)
    return torch.cat([(1 - sides) * torch.where(fits[:, None], corner, 0.5), sides], dim=1)


def resized_crop(images: Tensor, boxes: Tensor, size: tuple[int, int], flipped: Tensor | None = None) -> Tensor:
    """Resample each box to `size` (height, width) as Pillow's antialiased bilinear filter does.

    It is two matrix products: under bf16 autocast they are four times faster, and good to about 1/255.
    """
    count, channels, height, width = images.shape
    columns = _resampling_weights(boxes[:, 0], boxes[:, 2], width, size[1], flipped)
    rows = _resampling_weights(boxes[:, 1], boxes[:, 3], height, size[0], None)
    narrowed = images.reshape(count, channels * height, width) @ columns.mT
    return (rows[:, None] @ narrowed.view(count, channels, height, size[1])).to(images.dtype)


def jitter_colours(images: Tensor, factors: Tensor, order: Tensor) -> Tensor:
    """Blend each image with black (0), its mean grey (1) and its own grey (2), in its own `order`.

    Each blend is one affine map of the colours, so no step depends on the order in Python.
    """
    luma = _per_channel(_LUMA, images.device).view(1, 1, 3)
    kept, kinds = factors.gather(1, order).T[:, :, None, None], order.T[:, :, None, None]
    matrices = kept * torch.eye(3, device=images.device) + (1 - kept) * (kinds == 2) * luma
    from_mean = (1 - kept) * (kinds == 1) * luma
    colours = images.flatten(2)
    with torch.autocast(images.device.type, enabled=False):
        for matrix, weights in zip(matrices, from_mean, strict=True):
            colours = (matrix @ colours).add_(weights @ colours.mean(2, keepdim=True)).clamp_(0, 1)
    return colours.view_as(images)


def _resampling_weights(start: Tensor, extent: Tensor, source: int, target: int, flipped: Tensor | None) -> Tensor:
    """(N, target, source): along one axis, how much each source pixel gives to each target pixel."""
    steps = (torch.arange(target, device=start.device) + 0.5) / target
    if flipped is not None:
        steps = torch.where(flipped[:, None], 1 - steps, steps)
    centres = (start[:, None] + extent[:, None] * steps) * source - 0.5
    support = (extent * source / target).clamp(min=1)[:, None, None]
    distances = (centres[:, :, None] - torch.arange(source, device=start.device)).abs_()
    weights = distances.div_(-support).add_(1).clamp_(min=0)
    return weights.div_(weights.sum(2, keepdim=True))


@cache
def _per_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Cached, because copying a constant to the GPU makes the host wait for it."""
    with torch.inference_mode(False):
        return torch.tensor(values, device=device).view(1, -1, 1, 1)
