"""Adapt a backbone with ArcFace on one condition's people."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from facejob.jobs.common.device import Compute
from facejob.jobs.common.networks.arcface import ArcFace
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.training.checkpoint import Stateful, load_checkpoint, save_checkpoint
from facejob.jobs.common.training.feeding import prefetched
from facejob.jobs.common.training.optimizer import Sgd
from facejob.jobs.common.training.replay import Replayed
from facejob.jobs.common.training.stopping import saving_on_sigterm
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.backbones import Backbone
from facejob.jobs.iresnet_folds.pairs import Ints
from facejob.jobs.iresnet_folds.params import Cell, Params, Training

_ROWS_PER_FIT = 40


@dataclass(frozen=True)
class Sampler:
    """A batch depends only on the fold, the seed and the update's number, so resuming can't shift it."""

    faces: NDArray[np.uint8]
    owner: Ints
    members: Ints
    seed: tuple[int, int]

    def batch(self, update: int, size: int) -> tuple[NDArray[np.uint8], Ints]:
        random = np.random.default_rng([*self.seed, update])
        labels = random.integers(len(self.members), size=size)
        first, end = (np.searchsorted(self.owner, self.members[labels] + step) for step in (0, 1))
        pixels = self.faces[random.integers(first, end)]
        flipped = random.random(size) < 0.5
        pixels[flipped] = pixels[flipped, :, ::-1]
        return pixels, labels


def learning_rate_factor(update: int, training: Training) -> float:
    """`update` counts from 1."""
    if update <= training.warmup:
        return update / training.warmup
    return (1 + math.cos(math.pi * (update - 1 - training.warmup) / (training.updates - training.warmup))) / 2


class Adaptation:
    def __init__(self, backbone: Backbone, sampler: Sampler, cell: Cell, params: Params, compute: Compute) -> None:
        self.backbone, self.sampler, self.cell, self.params = backbone, sampler, cell, params
        self.compute = compute
        torch.manual_seed(cell.seed)
        self.head = ArcFace(backbone.width, len(sampler.members), params.scale, params.margin).to(compute.device)
        weights = [weight for weight in backbone.network.parameters() if weight.requires_grad]
        groups = [(weights, params.backbone_lr), ([self.head.weight], params.head_lr)]
        self.optimizer = Sgd(groups, compute, momentum=params.momentum, weight_decay=params.weight_decay)
        self.measured = torch.zeros(2, device=compute.device)  # The last update's loss and gradient norm.
        self.updates = 0

    def run(self, identity: Mapping[str, Any], checkpoint: Path, history: Path) -> bool:
        """Train from the checkpoint, if there is one. Returns False when `stop_after` paused the fit."""
        params = self.params
        parts: dict[str, Stateful] = {
            "backbone": self.backbone.network,
            "head": self.head,
            "optimizer": self.optimizer,
        }
        losses: list[float] = []
        rows = []
        if saved := load_checkpoint(identity, checkpoint):
            saved.restore(parts)
            self.updates, losses, rows = (saved.state[key] for key in ("updates", "losses", "rows"))
            print(f"Resuming after update {self.updates}.")
            del saved
        series = Series(rows, history)

        def save() -> None:
            state = {"updates": self.updates, "losses": losses, "rows": series.rows}
            save_checkpoint(identity, state, parts, checkpoint)

        last = min(params.updates, self.updates + (params.stop_after or params.updates))
        log_every = math.ceil(params.updates / _ROWS_PER_FIT)
        train_on, numbers = Replayed(self._train_on), range(self.updates + 1, last + 1)
        with self.compute.training(), saving_on_sigterm(save) as stop_if_requested:
            for batch in prefetched(numbers, lambda n: self.sampler.batch(n, params.batch_size), self.compute.device):
                self.updates += 1
                self.optimizer.set_rate(factor := learning_rate_factor(self.updates, params))
                train_on(*batch)
                losses.append(self._checked_loss())
                if self.updates % log_every == 0 or self.updates == params.updates:
                    rate = params.backbone_lr * factor
                    series.add(step=self.updates, loss=sum(losses) / len(losses), backbone_lr=rate)
                    losses.clear()
                if self.updates < params.updates and (
                    self.updates == last or self.updates % params.checkpoint_every == 0
                ):
                    save()
                stop_if_requested()
        return self.updates == params.updates

    def _train_on(self, *batch: Tensor) -> None:
        params = self.params
        self.measured.zero_()
        for pixels, labels in zip(*(part.split(params.microbatch) for part in batch), strict=True):
            with self.compute.autocast():
                loss = self.head(self.backbone(pixels), labels) * (len(labels) / params.batch_size)
            self.optimizer.backward(loss)
            self.measured[0] += loss.detach()
        self.optimizer.step(self._measure_gradient)

    def _measure_gradient(self, weights: list[Tensor]) -> None:
        if self.compute.precision != "fp16":  # There an overflow only lowers the loss scale.
            self.measured[1] += torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])

    def _checked_loss(self) -> float:
        loss, gradient = self.measured.tolist()
        for what, value in (("loss", loss), ("gradient", gradient)):
            if not math.isfinite(value):
                raise JobError(
                    f"the {what} of {self.cell.name} is not finite ({value}) at update {self.updates}. "
                    "Lower backbone_lr or head_lr, or raise warmup, and start again."
                )
        return float(loss)
