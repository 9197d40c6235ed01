"""The finished classifier."""

from collections.abc import Mapping

from torch import Tensor, nn

from facejob.jobs.common.networks.iresnet import load_strictly
from facejob.jobs.common.networks.resnet import ResNet18
from facejob.jobs.common.networks.trained import Usage
from facejob.jobs.face_or_not.data import PREPARATION
from facejob.jobs.face_or_not.examples import LABELS
from facejob.jobs.face_or_not.models import small_cnn


def usage(_: Mapping[str, str]) -> Usage:
    return Usage(PREPARATION, LABELS)


def network(tensors: Mapping[str, Tensor], metadata: Mapping[str, str], source: str) -> nn.Module:
    model = small_cnn() if metadata.get("model") == "cnn" else ResNet18(len(LABELS))
    load_strictly(model, tensors, source)
    return model
