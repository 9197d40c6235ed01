"""Build the backbone from its checkpoint, and embed faces with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from facejob.jobs.common.networks.iresnet import IResNet, load_strictly, read_state_dict
from facejob.jobs.common.networks.resnet import ResNet18
from facejob.jobs.common.training.feeding import prefetched
from facejob.jobs.common.vision.preparation import HALF, Preparation
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.audit import SIDE
from facejob.jobs.iresnet_folds.pairs import Ints

_EMBEDDING_BATCH = 64


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    """Always in eval mode: BN statistics stay frozen, while their affine terms still get gradients."""
    device: torch.device
    width: int
    preparation: Preparation

    def __call__(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.network(self.preparation(pixels))
        return embeddings

    @torch.inference_mode()
    def embed(self, faces: NDArray[np.uint8], images: Ints) -> NDArray[np.float32]:
        starts = range(0, len(images), _EMBEDDING_BATCH)
        batches = prefetched(starts, lambda at: [faces[images[at : at + _EMBEDDING_BATCH]]], self.device)
        embeddings = torch.cat([self(pixels) for [pixels] in batches]).cpu()
        lengths = embeddings.norm(dim=1)
        if bad := int((~lengths.isfinite() | (lengths == 0)).sum()):
            raise JobError(
                f"{bad} of {len(images)} embeddings are zero or not finite. Check the checkpoint, or lower backbone_lr."
            )
        return embeddings.numpy()


def preparation_for(name: str) -> Preparation:
    return Preparation((SIDE, SIDE)) if name == "resnet18" else Preparation((SIDE, SIDE), HALF, HALF)


def build_network(name: str) -> nn.Module:
    if name == "resnet18":
        return ResNet18()
    return IResNet() if name == "iresnet50" else IResNet((1, 1, 1), width=8, embedding_size=64)


def load_backbone(name: str, weights: Path | None, device: torch.device) -> Backbone:
    """Only `tiny` comes without weights."""
    torch.manual_seed(0)  # Every cell of a tiny study starts from the same random network.
    network = build_network(name)
    if weights:
        state = read_state_dict(weights)
        if name == "resnet18":
            state = {key: value for key, value in state.items() if not key.startswith("fc.")}
        load_strictly(network, state, weights.name)
    network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    return Backbone(
        network, device, network.embedding_size if isinstance(network, IResNet) else 512, preparation_for(name)
    )
