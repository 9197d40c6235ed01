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

from facejob.jobs.common.arcface import ArcFace
from facejob.jobs.common.checkpoint import Stateful, load_checkpoint, save_checkpoint
from facejob.jobs.common.device import Compute
from facejob.jobs.common.series import Series
from facejob.jobs.common.stopping import saving_on_sigterm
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

    def batch(self, update: int, size: int) -> tuple[Tensor, Tensor]:
        random = np.random.default_rng([*self.seed, update])
        labels = random.integers(len(self.members), size=size)
        first, end = (np.searchsorted(self.owner, self.members[labels] + step) for step in (0, 1))
        pixels = self.faces[random.integers(first, end)]
        flipped = random.random(size) < 0.5
        pixels[flipped] = pixels[flipped, :, ::-1]
        return torch.from_numpy(pixels), torch.from_numpy(labels)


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
        self.weights = [weight for weight in backbone.network.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.SGD(
            [{"params": self.weights}, {"params": [self.head.weight]}],
            momentum=params.momentum,
            weight_decay=params.weight_decay,
        )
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
        with saving_on_sigterm(save) as stop_if_requested:
            while self.updates < last:
                losses.append(self.step())
                if self.updates % log_every == 0 or self.updates == params.updates:
                    rate = self.optimizer.param_groups[0]["lr"]
                    series.add(step=self.updates, loss=sum(losses) / len(losses), backbone_lr=rate)
                    losses.clear()
                if self.updates < params.updates and (
                    self.updates == last or self.updates % params.checkpoint_every == 0
                ):
                    save()
                stop_if_requested()
        return self.updates == params.updates

    def step(self) -> float:
        params, update = self.params, self.updates + 1
        for group, peak in zip(self.optimizer.param_groups, (params.backbone_lr, params.head_lr), strict=True):
            group["lr"] = peak * learning_rate_factor(update, params)
        batch = [part.to(self.compute.device) for part in self.sampler.batch(update, params.batch_size)]
        self.optimizer.zero_grad()
        total = torch.zeros((), device=self.compute.device)
        for pixels, labels in zip(*(part.split(params.microbatch) for part in batch), strict=True):
            with self.compute.autocast():
                loss = self.head(self.backbone(pixels), labels) * (len(labels) / params.batch_size)
            loss.backward()
            total += loss.detach()
        gradients = [weight.grad for weight in (*self.weights, self.head.weight) if weight.grad is not None]
        mean_loss, gradient = torch.stack([total, torch.nn.utils.get_total_norm(gradients)]).tolist()
        for what, value in (("loss", mean_loss), ("gradient", gradient)):
            if not math.isfinite(value):
                raise JobError(
                    f"the {what} of {self.cell.name} is not finite ({value}) at update {update}. "
                    "Lower backbone_lr or head_lr, or raise warmup, and start again."
                )
        self.optimizer.step()
        self.updates = update
        return float(mean_loss)
