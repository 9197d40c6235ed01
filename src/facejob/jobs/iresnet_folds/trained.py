"""An adapted backbone, or iResNet50 weights from elsewhere."""

from collections.abc import Mapping

from torch import Tensor, nn

from facejob.jobs.common.networks.iresnet import load_strictly
from facejob.jobs.common.networks.trained import Usage
from facejob.jobs.iresnet_folds.backbones import build_network, preparation_for


def usage(metadata: Mapping[str, str]) -> Usage:
    return Usage(preparation_for(metadata.get("backbone", "iresnet50")))


def network(tensors: Mapping[str, Tensor], metadata: Mapping[str, str], source: str) -> nn.Module:
    model = build_network(metadata.get("backbone", "iresnet50"))
    load_strictly(model, tensors, source)
    return model
