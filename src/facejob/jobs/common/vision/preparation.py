"""How a photo becomes a network's input. Validation, testing, `predict` and `face_eval` all go through this."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from facejob.jobs.common.vision.augment import IMAGENET_MEAN, IMAGENET_STD, normalize, to_float

HALF = (0.5, 0.5, 0.5)


@dataclass(frozen=True)
class Preparation:
    size: tuple[int, int]
    """The height and width that photos are decoded to."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    side: int | None = None
    """The network's own size, if it is another."""
    crop: Callable[[Image.Image], Image.Image] = lambda photo: photo

    def __call__(self, pixels: Tensor) -> Tensor:
        """From uint8 (N, H, W, 3)."""
        images = to_float(pixels)
        return self.normalize(F.interpolate(images, self.side, mode="bilinear") if self.side else images)

    def normalize(self, images: Tensor) -> Tensor:
        return normalize(images, self.mean, self.std)
