"""A job's finished weights, ready to use. Each job has a module `trained` with `usage` and `network`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from torch import Tensor, nn

from facejob.jobs.common.networks.iresnet import is_safetensors, read_state_dict
from facejob.jobs.common.training.checkpoint import read_weights
from facejob.jobs.common.vision.preparation import Preparation


@dataclass(frozen=True)
class Usage:
    """What goes before and after a network."""

    preparation: Preparation
    labels: Sequence[str] = ()
    """None for an embedding."""
    scores: Callable[[Tensor], Tensor] = lambda outputs: outputs.softmax(1)


def usage_of(metadata: Mapping[str, str]) -> Usage:
    usage: Usage = import_module(f"facejob.jobs.{metadata['job']}.trained").usage(metadata)
    return usage


def read_trained(path: Path) -> tuple[nn.Module, dict[str, str]]:
    """The network in fp32 on the CPU, which takes what its preparation gives, and the file's metadata."""
    tensors, metadata = read_weights(path) if is_safetensors(path) else (read_state_dict(path), {})
    metadata["job"] = _job_of(tensors, metadata)
    network: nn.Module = import_module(f"facejob.jobs.{metadata['job']}.trained").network(tensors, metadata, path.name)
    return network.eval().requires_grad_(False), metadata


def _job_of(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """Other people's iResNet50 weights have the form of iresnet_folds'."""
    marks = {"labels": "face_or_not", "variant": "icartoon", "hidden.weight": "deepid", "actors": "facescrub"}
    return next((job for mark, job in marks.items() if mark in metadata or mark in tensors), "iresnet_folds")
