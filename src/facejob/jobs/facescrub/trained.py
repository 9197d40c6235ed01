"""The finished recogniser of the actors. Only this module of the job needs PyTorch."""

import json
from collections.abc import Mapping

from torch import Tensor, nn

from facejob.jobs.common.networks.trained import Usage
from facejob.jobs.common.vision.preparation import Preparation
from facejob.jobs.facescrub.data import SIDE, crop


class Regression(nn.Module):
    def __init__(self, theta: Tensor) -> None:
        super().__init__()
        self.bias, self.weight = nn.Parameter(theta[0].float()), nn.Parameter(theta[1:].float())

    def forward(self, images: Tensor) -> Tensor:
        return images[:, 0].flatten(1) @ self.weight + self.bias


def usage(metadata: Mapping[str, str]) -> Usage:
    preparation = Preparation((SIDE, SIDE), (0, 0, 0), (1, 1, 1), crop=lambda photo: crop(photo).convert("RGB"))
    return Usage(preparation, json.loads(metadata["actors"]), scores=lambda outputs: outputs)


def network(tensors: Mapping[str, Tensor], *_: object) -> nn.Module:
    return Regression(tensors["six_way"])
