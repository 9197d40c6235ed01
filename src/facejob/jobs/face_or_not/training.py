"""The training loop. It reads from the device once an epoch, and resumes exactly from any step."""

import json
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from facejob.jobs.common.device import Compute
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.training.checkpoint import Stateful, load_checkpoint, save_checkpoint, save_weights
from facejob.jobs.common.training.optimizer import AdamW, Optimizer
from facejob.jobs.common.training.replay import Replayed
from facejob.jobs.common.training.stopping import saving_on_sigterm
from facejob.jobs.common.vision.augment import DRAWS, Augmentation
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not.data import PREPARATION, Data
from facejob.jobs.face_or_not.examples import LABELS
from facejob.jobs.face_or_not.models import Model, Stage
from facejob.jobs.face_or_not.params import Params

MODEL_FILE = "model.safetensors"
EVALUATION_BATCH = 64
_WEIGHT_DECAY = 1e-4
_LABEL_SMOOTHING = 0.05
_AUGMENTATION = Augmentation(area=(0.85, 1), ratio=(0.9, 1.1), jitter=(0.15, 0.15, 0.1))
_SECONDS_BETWEEN_SAVES = 5  # On a GPU, a save takes longer than an epoch.


def loss_of(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)


def best_row(history: list[dict[str, Any]]) -> dict[str, Any]:
    """The highest validation accuracy; ties go to the lower validation loss, then to the earlier epoch."""
    return max(history, key=lambda row: (row["validation_accuracy"], -row["validation_loss"]))


class Training:
    def __init__(self, params: Params, model: Model, data: Data, compute: Compute) -> None:
        self.params, self.model, self.data, self.compute = params, model, data, compute
        self.settings = {
            **params.model_dump(include={"model", "head_epochs", "batch_size", "lr", "seed"}),
            "data": data.digest[:16],
            "pretrained weights": model.pretrained_sha256 and model.pretrained_sha256[:16],
        }
        self.about = {"model": params.model, "labels": json.dumps(LABELS), "sample": str(params.sample)}
        self.about |= data.seen_after(model.seen).metadata
        self.optimizers = [
            AdamW([(part.parameters(), lr) for part, lr in stage.rates], compute, weight_decay=_WEIGHT_DECAY)
            for stage in model.stages
        ]
        self.parts: dict[str, Stateful] = {
            "model": model.tunable,
            **{f"optimiser {number}": optimizer for number, optimizer in enumerate(self.optimizers, 1)},
        }
        # Within the epoch after the last one in the history: the steps, and the summed loss and correct answers.
        self.step, self.totals = 0, torch.zeros(2, device=compute.device)
        self.saved_at = time.monotonic()
        self.best: dict[str, Tensor] = {}
        self.series = Series(self._resume())

    def run(self) -> list[dict[str, Any]]:
        """Train, leave the best epoch's weights in the network, and return the history."""
        with self.compute.training(), saving_on_sigterm(self._save) as stop_if_requested:
            for stage, optimizer in zip(self.model.stages, self.optimizers, strict=True):
                self._run_stage(stage, optimizer, stop_if_requested)
            self._save()
        self.model.tunable.load_state_dict(self.best)
        return self.series.rows

    def _run_stage(self, stage: Stage, optimizer: Optimizer, pause: Callable[[], None]) -> None:
        train_on = Replayed(partial(self._train_on, stage, optimizer))
        validation: list[Tensor] = []
        for epoch in range(len(self.series.rows) + 1, stage.epochs.stop):
            if stage is self.model.stages[-1] and self._out_of_patience(stage):
                print(f"Stopping early: no gain on validation in {self.params.patience} epoch(s).")
                return
            started = time.perf_counter()
            optimizer.set_rate(stage.decay(epoch))
            stage.trained.train()
            self._train_epoch(epoch, train_on, pause)
            # Validation images are not augmented, so the frozen layers see them once a stage.
            validation = validation or self._validation_features(stage)
            scores = self._scores(stage, validation)
            if not all(map(math.isfinite, scores.values())):
                raise JobError(f"the loss is not finite in epoch {epoch}. Start again with a lower -p lr.")
            rate, seconds = stage.rates[0][1] * stage.decay(epoch), round(time.perf_counter() - started, 2)
            self.series.add(epoch=epoch, **scores, lr=rate, seconds=seconds)
            self.step = 0
            self.totals.zero_()
            if self._weights_are_best():
                self._keep_best(self.model.tunable.state_dict())
            if time.monotonic() - self.saved_at >= _SECONDS_BETWEEN_SAVES:
                self._save()

    def _out_of_patience(self, stage: Stage) -> bool:
        history = self.series.rows
        last_gain = max(best_row(history)["epoch"] if history else 0, stage.epochs.start - 1)
        return len(history) - last_gain >= self.params.patience

    def _train_epoch(self, epoch: int, train_on: Replayed, pause: Callable[[], None]) -> None:
        rows, size = self.data.rows["train"], self.params.batch_size
        chance = torch.Generator().manual_seed(self.params.seed + epoch * 1_000_003)
        order = rows[torch.randperm(len(rows), generator=chance).to(rows.device)]
        draws = torch.rand(len(rows), DRAWS, generator=chance).to(rows.device)
        for start in range(self.step * size, len(rows), size):
            train_on(order[start : start + size], draws[start : start + size])
            self.step += 1
            pause()

    def _train_on(self, stage: Stage, optimizer: Optimizer, rows: Tensor, draws: Tensor) -> None:
        labels = self.data.labels[rows]
        with self.compute.autocast():
            images = _AUGMENTATION(self.data.pixels.index_select(0, rows), draws, PREPARATION.size)
            logits = stage.trained(stage.frozen(PREPARATION.normalize(images)))
        loss = loss_of(logits, labels)
        optimizer.backward(loss)
        optimizer.step()
        self.totals += torch.stack([loss.detach() * len(rows), _correct(logits, labels)])

    @torch.no_grad()
    def _validation_features(self, stage: Stage) -> list[Tensor]:
        batches = self.data.rows["validation"].split(EVALUATION_BATCH)
        with self.compute.autocast():
            return [stage.frozen(PREPARATION(self.data.pixels[batch])) for batch in batches]

    @torch.no_grad()
    def _scores(self, stage: Stage, validation: list[Tensor]) -> dict[str, float]:
        stage.trained.eval()
        with self.compute.autocast():
            logits = torch.cat([stage.trained(features) for features in validation])
        labels = self.data.labels[self.data.rows["validation"]]
        on_device = torch.stack([*self.totals, loss_of(logits, labels), _correct(logits, labels)])
        train_loss, train_correct, validation_loss, validation_correct = on_device.tolist()
        return {
            "train_loss": train_loss / len(self.data.rows["train"]),
            "train_accuracy": train_correct / len(self.data.rows["train"]),
            "validation_loss": validation_loss,
            "validation_accuracy": validation_correct / len(labels),
        }

    def _weights_are_best(self) -> bool:
        history = self.series.rows
        return bool(history) and self.step == 0 and best_row(history) is history[-1]

    def _keep_best(self, tensors: dict[str, Tensor]) -> None:
        self.best = {name: tensor.clone() for name, tensor in tensors.items()}
        self.best_is_written = False

    def _save(self) -> None:
        """The model is written too, so that a run that is cut short still leaves usable weights."""
        if self.best and not self.best_is_written:
            save_weights(MODEL_FILE, {**self.model.network.state_dict(), **self.best}, self.about)
            self.best_is_written = True
        best = None if self._weights_are_best() else self.best
        state = {"history": self.series.rows, "position": {"step": self.step, "totals": self.totals}, "best": best}
        save_checkpoint(self.settings, state, self.parts)
        self.saved_at = time.monotonic()

    def _resume(self) -> list[dict[str, Any]]:
        checkpoint = load_checkpoint(self.settings)
        if checkpoint is None:
            return []
        history: list[dict[str, Any]] = checkpoint.state["history"]
        self.step = checkpoint.state["position"]["step"]
        self.totals.copy_(checkpoint.state["position"]["totals"])
        if len(history) > self.params.epochs:
            raise JobError(
                f"the checkpoint has {len(history)} epochs, more than epochs={self.params.epochs}. "
                "Raise -p epochs, or start again without --resume."
            )
        checkpoint.restore(self.parts)
        if history:
            self._keep_best(checkpoint.state["best"] or self.model.tunable.state_dict())
        print(f"Resuming after {len(history)} epoch(s) and {self.step} step(s).")
        return history


def _correct(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).sum(dtype=torch.float32)
