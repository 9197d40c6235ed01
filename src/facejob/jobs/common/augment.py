"""Augment whole batches on their device, with separate random draws for each image.

Batches come in as uint8 (N, H, W, 3), as the cache holds them. `to_float` makes them (N, 3, H, W) in 0..1,
which the other functions take. Draws use torch's global generator, which checkpoints save.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_LUMA = (0.299, 0.587, 0.114)
_CROP_ATTEMPTS = 10


def to_float(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def normalize(images: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> Tensor:
    """The last step: its result is channels-last."""
    centred = images - _per_channel(tuple(mean), images.device)
    centred.div_(_per_channel(tuple(std), images.device))
    # Interleaving three planes is many times faster on a CPU than the general change of layout.
    return torch.stack(centred.unbind(1), dim=3).permute(0, 3, 1, 2)


def random_boxes(aspects: Tensor, area: tuple[float, float], ratio: tuple[float, float]) -> Tensor:
    """(left, top, width, height) as fractions, drawn as torchvision's RandomResizedCrop draws them."""
    count, device = len(aspects), aspects.device
    areas = torch.empty(count, _CROP_ATTEMPTS, device=device).uniform_(*area)
    ratios = torch.empty_like(areas).uniform_(*map(math.log, ratio)).exp() / aspects[:, None]
    attempts = torch.stack([areas * ratios, areas / ratios], dim=2).sqrt()
    fits, first = (attempts <= 1).all(2).max(1)
    sides = attempts[torch.arange(count, device=device), first]
    nearest = aspects.clamp(*ratio) / aspects
    centre_crop = torch.stack([nearest, 1 / nearest], dim=1).clamp(max=1)
    sides = torch.where(fits[:, None], sides, centre_crop)
    return torch.cat([(1 - sides) * torch.where(fits[:, None], torch.rand_like(sides), 0.5), sides], dim=1)


def resized_crop(images: Tensor, boxes: Tensor, size: tuple[int, int], flipped: Tensor | None = None) -> Tensor:
    """Resample each box to `size` (height, width) as Pillow's antialiased bilinear filter does.

    It is two matrix products: under bf16 autocast they are four times faster, and good to about 1/255.
    """
    count, channels, height, width = images.shape
    columns = _resampling_weights(boxes[:, 0], boxes[:, 2], width, size[1], flipped)
    rows = _resampling_weights(boxes[:, 1], boxes[:, 3], height, size[0], None)
    narrowed = images.reshape(count, channels * height, width) @ columns.mT
    return (rows[:, None] @ narrowed.view(count, channels, height, size[1])).to(images.dtype)


def random_crop_and_flip(
    images: Tensor,
    size: tuple[int, int],
    *,
    area: tuple[float, float],
    ratio: tuple[float, float],
    aspects: Tensor | None = None,
) -> Tensor:
    """`aspects` is each image's width / height before the cache squashed it, if it did."""
    count, _, height, width = images.shape
    if aspects is None:
        aspects = torch.full((count,), width / height, device=images.device)
    flipped = torch.rand(count, device=images.device) < 0.5
    return resized_crop(images, random_boxes(aspects, area, ratio), size, flipped)


def color_jitter_(images: Tensor, *, brightness: float, contrast: float, saturation: float) -> Tensor:
    """torchvision's ColorJitter in place, except that the order of the three is drawn once a batch."""
    luma = _per_channel(_LUMA, images.device)
    for step in torch.randperm(3).tolist():
        spread = (brightness, contrast, saturation)[step]
        factor = images.new_empty(len(images), 1, 1, 1).uniform_(1 - spread, 1 + spread)
        if step == 0:
            images.mul_(factor)
        else:
            source = images.mean((2, 3), keepdim=True) if step == 1 else images
            grey = (source * luma).sum(1, keepdim=True)
            images.mul_(factor).add_(grey.mul_(1 - factor))
        images.clamp_(0, 1)
    return images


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
