"""A finished backbone. It takes faces that are cropped and padded already."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from facejob.jobs.common.device import Compute
from facejob.jobs.common.networks.iresnet import load_strictly
from facejob.jobs.common.networks.trained import Usage
from facejob.jobs.icartoon.backbone import Backbone, Setup


def _setup(metadata: Mapping[str, str]) -> Setup:
    return Setup(metadata["model"], float(metadata["padding"]), int(metadata["image_size"]))  # type: ignore[arg-type]


def usage(metadata: Mapping[str, str]) -> Usage:
    return Usage(_setup(metadata).preparation)


def network(tensors: Mapping[str, Tensor], metadata: Mapping[str, str], source: str) -> nn.Module:
    model = Backbone(_setup(metadata), Compute(torch.device("cpu"))).network
    load_strictly(model, tensors, source)
    return model
