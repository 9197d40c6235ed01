"""What each backbone costs in arithmetic, memory and disk. It needs no PyTorch, so a plan can ask."""

from dataclasses import dataclass

from facejob.jobs.icartoon.params import PATCH, Model

_BYTES_TO_TRAIN_A_WEIGHT = 18  # Itself, its gradient, two moments and a half-precision copy.
_RESERVED_BYTES = 2.5e9  # CUDA's own, and a dev pass.
_LEAST_IMAGES = 12


@dataclass(frozen=True)
class Size:
    hub_name: str
    width: int
    depth: int
    hidden: int
    gated: bool = False

    @property
    def repository(self) -> str:
        return f"timm/vit_{self.hub_name}_patch14_dinov2.lvd142m"


SIZES = {
    "vits14": Size("small", 384, 12, 1536),
    "vitb14": Size("base", 768, 12, 3072),
    "vitl14": Size("large", 1024, 24, 4096),
    "vitg14": Size("giant", 1536, 40, 4096, gated=True),
}


@dataclass(frozen=True)
class Cost:
    weights: float
    flop: float
    """Of one image's forward pass."""
    activation_bytes: float
    """That one image keeps for its backward pass, in half precision."""
    is_divisible: bool
    """A batch can be taken in parts with the same result, since there are no batch norms."""

    @classmethod
    def of(cls, model: Model, image_size: int, precision: str) -> "Cost":
        wider = 2 if precision in ("fp32", "tf32") else 1
        if model not in SIZES:
            return cls(1e5, 1e7, 1e6, False) if model == "tiny" else cls(44e6, 12.6e9, wider * 60e6, False)
        size, tokens = SIZES[model], 1 + (image_size // PATCH) ** 2
        weights = size.depth * size.width * (4 * size.width + (2 + size.gated) * size.hidden)
        flop = 2 * tokens * (weights + 2 * tokens * size.width * size.depth)
        kept = 28 * size.width + (9 if size.gated else 5) * size.hidden
        return cls(weights, flop, wider * tokens * size.depth * kept, True)

    def least_memory(self, images_a_step: int) -> float:
        images = min(images_a_step, _LEAST_IMAGES) if self.is_divisible else images_a_step
        return _RESERVED_BYTES + self.weights * _BYTES_TO_TRAIN_A_WEIGHT + images * self.activation_bytes

    def images_that_fit(self, memory: float) -> int:
        return max(1, int((0.9 * memory - self.least_memory(0)) / self.activation_bytes))
