"""The finished network, as far as its feature."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor, nn

from facejob.jobs.common.networks.iresnet import load_strictly
from facejob.jobs.common.networks.trained import Usage
from facejob.jobs.common.vision.preparation import Preparation
from facejob.jobs.deepid.data import HEIGHT, WIDTH, crop
from facejob.jobs.deepid.network import DeepId
from facejob.jobs.definition import JobError


class Features(DeepId):
    def forward(self, pixels: Tensor) -> Tensor:
        return self.features(pixels.permute(0, 2, 3, 1))


def usage(metadata: Mapping[str, str]) -> Usage:
    if "crop" not in metadata:
        raise JobError("these weights don't say how faces were cropped. Repeat their run with --resume, which adds it.")
    cropping = partial(crop, centre=metadata["crop"] == "centre")
    return Usage(Preparation((HEIGHT, WIDTH), mean=(0, 0, 0), std=(1 / 255,) * 3, crop=cropping))


def network(tensors: Mapping[str, Tensor], _: Mapping[str, str], source: str) -> nn.Module:
    model = Features(len(tensors.get("classifier.bias", [0])))
    load_strictly(model, tensors, source)
    return model
