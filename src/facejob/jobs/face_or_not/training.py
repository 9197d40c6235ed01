"""The training loop. It reads from the device once an epoch, and resumes exactly from any step."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from facejob.jobs.common.augment import color_jitter_, normalize, random_crop_and_flip, to_float
from facejob.jobs.common.checkpoint import Stateful, load_checkpoint, save_checkpoint, save_weights
from facejob.jobs.common.device import Compute
from facejob.jobs.common.series import Series
from facejob.jobs.common.stopping import saving_on_sigterm
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not.data import SIZE, Data
from facejob.jobs.face_or_not.examples import LABELS
from facejob.jobs.face_or_not.models import Model, Stage
from facejob.jobs.face_or_not.params import Params

MODEL_FILE = "model.safetensors"
EVALUATION_BATCH = 64
_WEIGHT_DECAY = 1e-4
_LABEL_SMOOTHING = 0.05


def loss_of(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)


def best_row(history: list[dict[str, Any]]) -> dict[str, Any]:
    """The highest validation accuracy; ties go to the lower validation loss, then to the earlier epoch."""
    return max(history, key=lambda row: (row["validation_accuracy"], -row["validation_loss"]))


@dataclass
class Position:
    """Where the loop stands within the epoch after the last one in the history."""

    step: int = 0
    totals: Tensor = field(default_factory=lambda: torch.zeros(2))
    """Summed loss and correct answers so far."""


class Training:
    def __init__(self, params: Params, model: Model, data: Data, compute: Compute) -> None:
        self.params, self.model, self.data, self.compute = params, model, data, compute
        self.settings = {
            **params.model_dump(include={"model", "head_epochs", "batch_size", "lr", "seed"}),
            "data": data.digest[:16],
            "pretrained weights": model.pretrained_sha256 and model.pretrained_sha256[:16],
        }
        self.optimizers = [_optimizer(stage) for stage in model.stages]
        self.parts: dict[str, Stateful] = {
            "model": model.tunable,
            **{f"optimiser {number}": optimizer for number, optimizer in enumerate(self.optimizers, 1)},
        }
        self.position = Position()
        self.best: dict[str, Tensor] = {}
        self.series = Series(self._resume())

    def run(self) -> list[dict[str, Any]]:
        """Train, leave the best epoch's weights in the network, and return the history."""
        with saving_on_sigterm(self._save) as stop_if_requested:
            for stage, optimizer in zip(self.model.stages, self.optimizers, strict=True):
                self._run_stage(stage, optimizer, stop_if_requested)
        self.model.tunable.load_state_dict(self.best)
        return self.series.rows

    def _run_stage(self, stage: Stage, optimizer: torch.optim.Optimizer, pause: Callable[[], None]) -> None:
        validation: list[Tensor] = []
        for epoch in range(len(self.series.rows) + 1, stage.epochs.stop):
            if stage is self.model.stages[-1] and self._out_of_patience(stage):
                print(f"Stopping early: no gain on validation in {self.params.patience} epoch(s).")
                return
            started = time.perf_counter()
            for group, (_, rate) in zip(optimizer.param_groups, stage.rates, strict=True):
                group["lr"] = rate * stage.decay(epoch)
            self._train_epoch(epoch, stage, optimizer, pause)
            # Validation images are not augmented, so the frozen layers see them once a stage.
            validation = validation or self._validation_features(stage)
            scores = self._scores(stage, validation)
            if not all(map(math.isfinite, scores.values())):
                raise JobError(f"the loss is not finite in epoch {epoch}. Start again with a lower -p lr.")
            rate, seconds = optimizer.param_groups[0]["lr"], round(time.perf_counter() - started, 2)
            self.series.add(epoch=epoch, **scores, lr=rate, seconds=seconds)
            self.position = Position()
            if self._weights_are_best():
                self._keep_best(self.model.tunable.state_dict())
            self._save()

    def _out_of_patience(self, stage: Stage) -> bool:
        history = self.series.rows
        last_gain = max(best_row(history)["epoch"] if history else 0, stage.epochs.start - 1)
        return len(history) - last_gain >= self.params.patience

    def _train_epoch(
        self, epoch: int, stage: Stage, optimizer: torch.optim.Optimizer, pause: Callable[[], None]
    ) -> None:
        rows, position = self.data.rows["train"], self.position
        shuffler = torch.Generator().manual_seed(self.params.seed + epoch * 1_000_003)
        order = rows[torch.randperm(len(rows), generator=shuffler).to(rows.device)]
        position.totals = position.totals.to(rows.device)
        stage.trained.train()
        for batch in order.split(self.params.batch_size)[position.step :]:
            labels = self.data.labels[batch]
            with self.compute.autocast():
                logits = stage.trained(stage.frozen(_augment(self.data.pixels.index_select(0, batch))))
            loss = loss_of(logits, labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            position.totals += torch.stack([loss.detach() * len(batch), _correct(logits, labels)])
            position.step += 1
            pause()

    @torch.no_grad()
    def _validation_features(self, stage: Stage) -> list[Tensor]:
        batches = self.data.rows["validation"].split(EVALUATION_BATCH)
        with self.compute.autocast():
            return [stage.frozen(normalize(to_float(self.data.pixels[batch]))) for batch in batches]

    @torch.no_grad()
    def _scores(self, stage: Stage, validation: list[Tensor]) -> dict[str, float]:
        stage.trained.eval()
        with self.compute.autocast():
            logits = torch.cat([stage.trained(features) for features in validation])
        labels = self.data.labels[self.data.rows["validation"]]
        on_device = torch.stack([*self.position.totals, loss_of(logits, labels), _correct(logits, labels)])
        train_loss, train_correct, validation_loss, validation_correct = on_device.tolist()
        return {
            "train_loss": train_loss / len(self.data.rows["train"]),
            "train_accuracy": train_correct / len(self.data.rows["train"]),
            "validation_loss": validation_loss,
            "validation_accuracy": validation_correct / len(labels),
        }

    def _weights_are_best(self) -> bool:
        history = self.series.rows
        return bool(history) and self.position.step == 0 and best_row(history) is history[-1]

    def _keep_best(self, tensors: dict[str, Tensor]) -> None:
        """Write the model at once, so that a run that is cut short still leaves usable weights."""
        self.best = {name: tensor.clone() for name, tensor in tensors.items()}
        about = {"model": self.params.model, "labels": json.dumps(LABELS), "sample": str(self.params.sample)}
        save_weights(MODEL_FILE, {**self.model.network.state_dict(), **self.best}, about)

    def _save(self) -> None:
        best = None if self._weights_are_best() else self.best
        state = {"history": self.series.rows, "position": vars(self.position), "best": best}
        save_checkpoint(self.settings, state, self.parts)

    def _resume(self) -> list[dict[str, Any]]:
        checkpoint = load_checkpoint(self.settings)
        if checkpoint is None:
            return []
        history: list[dict[str, Any]] = checkpoint.state["history"]
        self.position = Position(**checkpoint.state["position"])
        if len(history) > self.params.epochs:
            raise JobError(
                f"the checkpoint has {len(history)} epochs, more than epochs={self.params.epochs}. "
                "Raise -p epochs, or start again without --resume."
            )
        checkpoint.restore(self.parts)
        if history:
            self._keep_best(checkpoint.state["best"] or self.model.tunable.state_dict())
        print(f"Resuming after {len(history)} epoch(s) and {self.position.step} step(s).")
        return history


def _optimizer(stage: Stage) -> torch.optim.Optimizer:
    groups = [{"params": list(module.parameters()), "lr": rate} for module, rate in stage.rates]
    return torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)


def _augment(pixels: Tensor) -> Tensor:
    images = random_crop_and_flip(to_float(pixels), SIZE, area=(0.85, 1), ratio=(0.9, 1.1))
    return normalize(color_jitter_(images, brightness=0.15, contrast=0.15, saturation=0.1))


def _correct(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).sum(dtype=torch.float32)
