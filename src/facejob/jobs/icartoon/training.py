"""Training one variant, selected on dev MRR. It resumes from any checkpoint, with any number of processes."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from facejob.jobs.common.contract import write_json
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.training.checkpoint import CHECKPOINT_FILE, Stateful, load_checkpoint, save_checkpoint
from facejob.jobs.common.training.feeding import prefetched
from facejob.jobs.common.training.optimizer import AdamW
from facejob.jobs.common.training.replay import Replayed
from facejob.jobs.common.training.stopping import saving_on_sigterm
from facejob.jobs.common.training.team import Team
from facejob.jobs.common.vision.augment import DRAWS, Augmentation
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.backbone import Backbone
from facejob.jobs.icartoon.faces import Cached
from facejob.jobs.icartoon.objectives import Identities, Rows, Triplets
from facejob.jobs.icartoon.params import BEST_WEIGHTS, TRAINED_WEIGHTS, Params, Variant, folder_of
from facejob.jobs.icartoon.schedule import Schedule
from facejob.jobs.icartoon.scoring import mean_reciprocal_rank

_AUGMENTATION = Augmentation(area=(0.6, 1), ratio=(3 / 4, 4 / 3), jitter=(0.3, 0.3, 0.2))
_MOST_GRADIENT_NORM = 5
_FREE_TO_CHANGE = {
    *("variants", "micro_batch", "processes", "precision", "checkpoint_minutes", "save_every", "export_onnx"),
    *("model", "padding", "image_size"),  # The backbone's setup has their resolved values.
}


@dataclass
class Progress:
    step: int = 0
    best_mrr: float = -1
    best_step: int = 0
    best_trained_mrr: float = -1
    passes_without_gain: int = 0
    seconds: float = 0
    finished: bool = False


class Loss(nn.Module):
    """From cached pixels to the objective: all that a team has to keep in step."""

    def __init__(self, backbone: Backbone, objective: Identities | Triplets) -> None:
        super().__init__()
        self.backbone, self.network, self.objective = backbone, backbone.network, objective

    def forward(self, pixels: Tensor, aspects: Tensor, draws: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        setup = self.backbone.setup
        images = _AUGMENTATION(pixels.flatten(0, 1), draws.flatten(0, 1), (setup.image_size,) * 2, aspects.flatten())
        loss, active = self.objective(self.backbone(setup.preparation.normalize(images)).unflatten(0, rows.shape), rows)
        return loss, active


class Training:
    def __init__(
        self,
        variant: Variant,
        backbone: Backbone,
        objective: Identities | Triplets,
        train: Cached,
        dev: Cached,
        params: Params,
        team: Team,
    ) -> None:
        self.variant, self.backbone, self.train, self.dev, self.params = variant, backbone, train, dev, params
        self.team, self.device, self.folder = team, backbone.compute.device, Path(folder_of(variant))
        self.objective = objective.to(self.device)
        self.batches = objective.examples // params.batch_size
        if not self.batches:
            raise JobError(
                f"a batch needs {params.batch_size} training images, and there are {objective.examples}. "
                "Lower -p batch_size."
            )
        self.images_a_step = params.batch_size * (3 if isinstance(objective, Triplets) else 1)
        self.schedule = Schedule.of(params, params.epochs * self.batches, self.images_a_step, len(dev.faces))
        self.loss = team.parallel(Loss(backbone, objective))
        groups = [(backbone.trainable, params.lr), (list(objective.parameters()), params.head_lr)]
        self.optimizer = AdamW(groups, backbone.compute, weight_decay=params.weight_decay)
        self.parts: dict[str, Stateful] = {"backbone": backbone.network, "head": objective, "optimizer": self.optimizer}
        listing = "\n".join(f"{face.identity} {face.path.name} {face.box}" for face in (*train.faces, *dev.faces))
        self.settings = {
            **params.model_dump(exclude=_FREE_TO_CHANGE),
            **vars(backbone.setup),
            "eval_every": self.schedule.eval_every,
            "patience": self.schedule.patience,
            "data": hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()[:16],
        }
        self.progress = Progress()
        self.totals = torch.zeros(3, device=self.device)  # Loss, active share and steps since the last dev pass.

    def run(self, series: Series) -> dict[str, Any]:
        """Returns the timing."""
        first_row = len(series.rows)
        self._resume(series)
        progress = self.progress
        clock = saved_at = time.monotonic()

        def save() -> None:
            nonlocal clock, saved_at
            progress.seconds, clock = progress.seconds + time.monotonic() - clock, time.monotonic()
            state = {"progress": vars(progress), "rows": series.rows[first_row:], "totals": self.totals}
            if self.team.leads:
                parts = {} if progress.finished else self.parts
                save_checkpoint(self.settings, state, parts, self.folder / CHECKPOINT_FILE)
            saved_at = time.monotonic()

        if not progress.finished:
            with saving_on_sigterm(save, self.team.anyone) as stop_if_requested, self.backbone.compute.training():
                for _ in self._steps(series):
                    if time.monotonic() - saved_at >= 60 * self.params.checkpoint_minutes:
                        save()
                    stop_if_requested()
                self._save_weights("backbone_last.safetensors")
                progress.finished = True
                save()
        return self._timing()

    def _resume(self, series: Series) -> None:
        if saved := load_checkpoint(self.settings, self.folder / CHECKPOINT_FILE):
            self.progress = Progress(**saved.state["progress"])
            if not self.progress.finished:
                saved.restore(self.parts)
                self.totals.copy_(saved.state["totals"])
            print(f"Resuming {self.variant} after step {self.progress.step}.")
            for row in saved.state["rows"]:
                series.add(**row)
        if len(set(self.team.gather((self.progress.step, self.settings["data"])))) > 1:
            raise JobError("the nodes don't have the same images and checkpoint. Give each the same inputs.")

    def _steps(self, series: Series) -> Iterator[None]:
        """Yields where a checkpoint may be taken."""
        progress, schedule, save_every = self.progress, self.schedule, self.params.save_every
        # A graph can't hold a team's exchange of gradients.
        train_on: Callable[..., None] = Replayed(self._train_on) if self.team.size == 1 else self._train_on
        if progress.best_mrr < 0:
            self._dev_pass(series)
        self.loss.train()
        for batch in prefetched(self._coming(), self._read, self.device):
            progress.step += 1
            self.optimizer.set_rate(schedule.share_of_peak(progress.step))
            train_on(*batch)
            if progress.step % schedule.eval_every == 0 or progress.step == schedule.steps:
                self._dev_pass(series)
            if save_every and progress.step % (save_every * self.batches) == 0:
                self._save_weights(f"backbone_epoch{progress.step // self.batches}.safetensors")
            if progress.passes_without_gain >= schedule.patience:
                print(f"Stopping early: no gain in {schedule.patience} dev passes.")
                return
            yield

    def _coming(self) -> Iterator[tuple[Rows, NDArray[np.float32]]]:
        """This process's part of each batch that is still to come, with its draws."""
        size, first = self.params.batch_size, self.progress.step
        part = self.team.part(size)
        for epoch in range(first // self.batches, self.params.epochs):
            random = np.random.default_rng([self.params.seed, epoch])
            order = self.objective.draw(random)
            draws = random.random((*order.shape, DRAWS), np.float32)
            for start in range(max(0, first - epoch * self.batches) * size, self.batches * size, size):
                yield order[start : start + size][part], draws[start : start + size][part]

    def _read(self, batch: tuple[Rows, NDArray[np.float32]]) -> list[NDArray[Any]]:
        rows, draws = batch
        return [self.train.pixels[rows], self.train.aspects[rows], draws, rows]

    def _train_on(self, *batch: Tensor) -> None:
        params, own = self.params, len(batch[0])
        images = batch[0].shape[:2].numel()
        fitting = min(own, math.ceil(images / (self.backbone.largest_piece or images)))
        count = max(1, own // params.micro_batch) if params.micro_batch else fitting
        for number, piece in enumerate(zip(*(part.tensor_split(count) for part in batch), strict=True), 1):
            share = len(piece[0]) / params.batch_size
            waits = number < count and self.team.size > 1  # Gradients are exchanged once a step.
            with self.loss.no_sync() if waits else nullcontext():  # type: ignore[operator]
                loss, active = self.loss(*piece)
                self.optimizer.backward(loss * (share * self.team.size))
            self.totals += torch.stack([loss.detach(), active, torch.ones_like(active)]) * share
        self.optimizer.step(partial(nn.utils.clip_grad_norm_, max_norm=_MOST_GRADIENT_NORM))

    def _dev_pass(self, series: Series) -> None:
        progress, team = self.progress, self.team
        loss, active, steps = np.sum(team.gather(self.totals.tolist()), axis=0).tolist()
        self.totals.zero_()
        if not math.isfinite(loss):
            raise JobError(f"the loss of {self.variant} is not finite by step {progress.step}. Lower -p lr.")
        parts = team.gather(self.backbone.embed(self.dev.pixels[team.part(len(self.dev.faces))]).cpu())
        self.loss.train()
        mrr = team.gather(mean_reciprocal_rank(torch.cat(parts).to(self.device), self.dev.faces))[0]
        values = {"dev_mrr": mrr, **({"loss": loss / steps} if steps else {})}
        values |= {"active_triplets": active / steps} if steps and isinstance(self.objective, Triplets) else {}
        series.add(step=progress.step, **{f"{self.folder.name}_{name}": value for name, value in values.items()})
        self._select(mrr)

    def _select(self, mrr: float) -> None:
        progress = self.progress
        if progress.step and mrr <= progress.best_trained_mrr:
            progress.passes_without_gain += 1
            return
        if progress.step:
            progress.best_trained_mrr, progress.passes_without_gain = mrr, 0
        if mrr < progress.best_mrr:
            self._save_weights(TRAINED_WEIGHTS)
            return
        progress.best_mrr, progress.best_step = mrr, progress.step
        self._save_weights(BEST_WEIGHTS)
        if self.team.leads:
            (self.folder / TRAINED_WEIGHTS).unlink(missing_ok=True)

    def _save_weights(self, name: str) -> None:
        if self.team.leads:
            self.backbone.save(self.folder / name, self.variant, self.progress.step)

    def _timing(self) -> dict[str, Any]:
        progress = self.progress
        timing = {
            "seconds": progress.seconds,
            "epochs": progress.step / self.batches,
            "steps": progress.step,
            "batch_size": self.params.batch_size,
            "images_per_second": progress.step * self.images_a_step / progress.seconds,
            "best_dev_mrr": progress.best_mrr,
            "best_step": progress.best_step,
            "device": self.backbone.compute.name,
            "processes": self.team.size,
            "peak_gpu_gb": torch.cuda.max_memory_reserved() / 1e9 if self.backbone.compute.is_gpu else None,
        }
        if not progress.best_step:
            print(
                f"No step of {self.variant} matched its starting weights on dev, so {BEST_WEIGHTS} holds those. "
                f"The best trained step is in {TRAINED_WEIGHTS}."
            )
        if self.team.leads:
            write_json(self.folder / "timing.json", timing)
        return timing
