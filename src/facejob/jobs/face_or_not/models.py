"""The two networks, and the stages in which each is trained."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from facejob.jobs.common.device import Compute
from facejob.jobs.common.networks.frozen import ReluMaxPool, folded
from facejob.jobs.common.networks.iresnet import load_strictly, read_state_dict, recorded_seen
from facejob.jobs.common.networks.resnet import ResNet18
from facejob.jobs.common.seen import Seen
from facejob.jobs.face_or_not.params import Params
from facejob.jobs.face_or_not.small_maps import PatchConv

DROPOUT = 0.2


@dataclass(frozen=True)
class Stage:
    """Epochs that share an optimiser. The network is `trained(frozen(images))`."""

    epochs: range
    frozen: nn.Module
    trained: nn.Module
    rates: Sequence[tuple[nn.Module, float]]
    cosine: bool

    def decay(self, epoch: int) -> float:
        done = (epoch - self.epochs.start) / len(self.epochs)
        return (1 + math.cos(math.pi * done)) / 2 if self.cosine else 1


@dataclass(frozen=True)
class Model:
    network: nn.Module
    """The plain network, as its weights are saved."""
    tunable: nn.Module
    """The parts of it that any stage changes, under the same names."""
    stages: Sequence[Stage]
    pretrained_sha256: str | None = None
    seen: Seen = field(default_factory=Seen)


class Head(nn.Module):
    """Pool, drop out and classify, in fp32: bf16 logits are too coarse to break ties between epochs."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            pooled = maps.float().mean((2, 3))
            logits: Tensor = self.linear(nn.functional.dropout(pooled, DROPOUT, self.training))
        return logits


def build_model(params: Params, compute: Compute, pretrained: Callable[[], Path]) -> Model:
    return _cnn(params, compute) if params.model == "cnn" else _resnet18(params, compute, pretrained())


def small_cnn() -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128), (128, 192):
        # Pooling before the ReLU gives the same values for a quarter of the work.
        conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, 2))


def _cnn(params: Params, compute: Compute) -> Model:
    *layers, _, _, linear = network = compute.place(small_cnn())
    trained = nn.Sequential(*layers, Head(linear))
    stage = Stage(range(1, params.epochs + 1), nn.Identity(), trained, [(trained, params.lr)], cosine=True)
    return Model(network, network, [stage])


def _resnet18(params: Params, compute: Compute, weights: Path) -> Model:
    net: Any = ResNet18()
    backbone = {name: tensor for name, tensor in read_state_dict(weights).items() if not name.startswith("fc.")}
    load_strictly(net, backbone, weights.name)
    net.fc = nn.Linear(512, 2)
    compute.place(net)

    stem = [net.conv1, net.bn1, ReluMaxPool()]
    trunk = folded(nn.Sequential(*stem, net.layer1, net.layer2, net.layer3), compute)
    backbone_frozen = nn.Sequential(trunk, folded(net.layer4, compute))
    for block in net.layer4:
        block.conv1, block.conv2 = PatchConv(block.conv1), PatchConv(block.conv2)
    head = Head(net.fc)
    second = min(params.head_epochs, params.epochs) + 1
    stages = [
        Stage(range(1, second), backbone_frozen, head, [(head, params.lr)], cosine=False),
        Stage(
            range(second, params.epochs + 1),
            trunk,
            nn.Sequential(net.layer4, head),
            [(head, params.lr / 2), (net.layer4, params.lr / 10)],
            cosine=True,
        ),
    ]
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Model(net, nn.ModuleDict({"layer4": net.layer4, "fc": net.fc}), stages, digest, recorded_seen(weights))
