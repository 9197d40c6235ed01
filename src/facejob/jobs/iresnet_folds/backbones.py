"""Build the backbone from its checkpoint, and embed faces with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from facejob.jobs.common.augment import IMAGENET_MEAN, IMAGENET_STD, normalize, to_float
from facejob.jobs.common.iresnet import IResNet, load_strictly, read_state_dict
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.pairs import Ints

_HALF = (0.5, 0.5, 0.5)
_EMBEDDING_BATCH = 64


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    """Always in eval mode: BN statistics stay frozen, while their affine terms still get gradients."""
    device: torch.device
    width: int
    mean: tuple[float, ...] = _HALF
    std: tuple[float, ...] = _HALF

    def __call__(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.network(normalize(to_float(pixels.to(self.device)), self.mean, self.std))
        return embeddings

    @torch.inference_mode()
    def embed(self, faces: NDArray[np.uint8], images: Ints) -> NDArray[np.float32]:
        starts = range(0, len(images), _EMBEDDING_BATCH)
        batches = [self(torch.from_numpy(faces[images[at : at + _EMBEDDING_BATCH]])) for at in starts]
        embeddings = torch.cat(batches).cpu()
        lengths = embeddings.norm(dim=1)
        if bad := int((~lengths.isfinite() | (lengths == 0)).sum()):
            raise JobError(
                f"{bad} of {len(images)} embeddings are zero or not finite. Check the checkpoint, or lower backbone_lr."
            )
        return embeddings.numpy()


def load_backbone(name: str, weights: Path | None, device: torch.device) -> Backbone:
    """Only `tiny` comes without weights."""
    torch.manual_seed(0)  # Every cell of a tiny study starts from the same random network.
    if name == "resnet18":
        from torchvision.models import resnet18  # Slow to import, and needed only here.

        network = resnet18()
        network.fc = nn.Identity()
        backbone = Backbone(network, device, 512, IMAGENET_MEAN, IMAGENET_STD)
    else:
        network = IResNet() if name == "iresnet50" else IResNet((1, 1, 1), width=8, embedding_size=64)
        backbone = Backbone(network, device, network.embedding_size)
    if weights:
        state = read_state_dict(weights)
        if name == "resnet18":
            state = {key: value for key, value in state.items() if not key.startswith("fc.")}
        load_strictly(network, state, weights.name)
    network.to(device, memory_format=torch.channels_last).eval()
    return backbone
