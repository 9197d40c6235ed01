"""Training one variant, selected on dev MRR. It resumes exactly from any checkpoint."""

import hashlib
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facejob.jobs.common.augment import color_jitter_, random_crop_and_flip, to_float
from facejob.jobs.common.checkpoint import CHECKPOINT_FILE, Stateful, load_checkpoint, save_checkpoint
from facejob.jobs.common.contract import write_json
from facejob.jobs.common.series import Series
from facejob.jobs.common.stopping import saving_on_sigterm
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.backbone import Backbone
from facejob.jobs.icartoon.faces import Cached
from facejob.jobs.icartoon.objectives import Identities, Rows, Triplets
from facejob.jobs.icartoon.params import BEST_WEIGHTS, Params, Variant, folder_of
from facejob.jobs.icartoon.scoring import mean_reciprocal_rank

_MOST_GRADIENT_NORM = 5
_FREE_TO_CHANGE = {
    "variants",
    "micro_batch",
    "checkpoint_minutes",
    "save_every",
    "precision",
    "model",
    "padding",
    "image_size",
}


@dataclass
class Progress:
    step: int = 0
    best_mrr: float = -1
    best_step: int = 0
    passes_without_gain: int = 0
    seconds: float = 0
    finished: bool = False


def rate_factor(step: int, warmup: int, steps: int) -> float:
    """`step` counts from 1."""
    return step / warmup if step <= warmup else (1 + math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2


class Training:
    def __init__(
        self,
        variant: Variant,
        backbone: Backbone,
        objective: Identities | Triplets,
        train: Cached,
        dev: Cached,
        params: Params,
    ) -> None:
        self.variant, self.backbone, self.train, self.dev, self.params = variant, backbone, train, dev, params
        self.device, self.folder = backbone.compute.device, Path(folder_of(variant))
        self.objective = objective.to(self.device)
        self.batches = objective.examples // params.batch_size
        if not self.batches:
            raise JobError(
                f"a batch needs {params.batch_size} training images, and there are {objective.examples}. "
                "Lower -p batch_size."
            )
        self.steps = params.epochs * self.batches
        groups = [{"params": backbone.trainable}, {"params": list(objective.parameters())}]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=params.weight_decay, fused=True)
        self.parts: dict[str, Stateful] = {"backbone": backbone.network, "head": objective, "optimizer": self.optimizer}
        listing = "\n".join(f"{face.identity} {face.path.name} {face.box}" for face in (*train.faces, *dev.faces))
        data = hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()[:16]
        self.settings = {**params.model_dump(exclude=_FREE_TO_CHANGE), **vars(backbone.setup), "data": data}
        self.progress = Progress()
        self.totals = torch.zeros(3, device=self.device)  # Loss, active share and steps since the last dev pass.

    def run(self, series: Series) -> dict[str, Any]:
        """Leaves the best weights in the backbone, and returns the timing."""
        params, rows = self.params, []
        if saved := load_checkpoint(self.settings, self.folder / CHECKPOINT_FILE):
            self.progress, rows = Progress(**saved.state["progress"]), saved.state["rows"]
            if not self.progress.finished:
                saved.restore(self.parts)
                self.totals.copy_(saved.state["totals"])
            print(f"Resuming {self.variant} after step {self.progress.step}.")
            del saved
        progress, first_row = self.progress, len(series.rows)
        for row in rows:
            series.add(**row)
        clock = saved_at = time.monotonic()

        def save() -> None:
            nonlocal clock, saved_at
            progress.seconds, clock = progress.seconds + time.monotonic() - clock, time.monotonic()
            state = {"progress": vars(progress), "rows": series.rows[first_row:], "totals": self.totals}
            save_checkpoint(
                self.settings, state, {} if progress.finished else self.parts, self.folder / CHECKPOINT_FILE
            )
            saved_at = time.monotonic()

        if not progress.finished:
            with saving_on_sigterm(save) as stop_if_requested:
                if progress.best_mrr < 0:
                    self._dev_pass(series)
                for batch in self._batches():
                    self._step(*batch)
                    if progress.step % params.eval_every == 0 or progress.step == self.steps:
                        self._dev_pass(series)
                    if params.save_every and progress.step % (params.save_every * self.batches) == 0:
                        self.backbone.save(
                            self.folder / f"backbone_epoch{progress.step // self.batches}.safetensors", self.variant
                        )
                    if progress.passes_without_gain >= params.patience:
                        print(f"Stopping early: no gain in {params.patience} dev passes.")
                        break
                    if time.monotonic() - saved_at >= 60 * params.checkpoint_minutes:
                        save()
                    stop_if_requested()
                self.backbone.save(self.folder / "backbone_last.safetensors", self.variant)
                progress.finished = True
                save()
        self.backbone.load(self.folder / BEST_WEIGHTS)
        return self._timing()

    def _batches(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The next batch is read from the disk while this one trains."""

        def read(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
            arrays = self.train.pixels[rows], self.train.aspects[rows], rows
            pixels, aspects, positions = (torch.from_numpy(array) for array in arrays)
            return pixels.pin_memory() if self.device.type == "cuda" else pixels, aspects, positions

        size = self.params.batch_size
        with ThreadPoolExecutor(1) as reader:
            for epoch in range(self.progress.step // self.batches, self.params.epochs):
                order = self.objective.draw(np.random.default_rng([self.params.seed, epoch]))
                starts = range(self.progress.step % self.batches * size, self.batches * size, size)
                coming = reader.submit(read, order[starts[0] : starts[0] + size])
                for start in starts:
                    batch, coming = coming.result(), reader.submit(read, order[start + size : start + 2 * size])
                    yield batch

    def _step(self, *batch: Tensor) -> None:
        params, side = self.params, self.backbone.setup.image_size
        self.progress.step += 1
        factor = rate_factor(self.progress.step, min(params.warmup_steps, self.steps // 4), self.steps)
        for group, peak in zip(self.optimizer.param_groups, (params.lr, params.head_lr), strict=True):
            group["lr"] = peak * factor
        self.backbone.network.train()
        pieces = max(1, params.batch_size // (params.micro_batch or self.backbone.fastest_piece or params.batch_size))
        on_device = (part.to(self.device, non_blocking=True).tensor_split(pieces) for part in batch)
        for pixels, aspects, rows in zip(*on_device, strict=True):
            images = random_crop_and_flip(
                to_float(pixels.flatten(0, 1)),
                (side, side),
                area=(0.6, 1),
                ratio=(3 / 4, 4 / 3),
                aspects=aspects.flatten(),
            )
            embeddings = self.backbone(color_jitter_(images, brightness=0.3, contrast=0.3, saturation=0.2))
            loss, active = self.objective(embeddings.unflatten(0, rows.shape), rows)
            share = len(rows) / params.batch_size
            (loss * share).backward()
            self.totals += torch.stack([loss.detach(), active, torch.ones_like(active)]) * share
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        torch.nn.utils.clip_grad_norm_(weights, _MOST_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _dev_pass(self, series: Series) -> None:
        progress, (loss, active, steps) = self.progress, self.totals.tolist()
        self.totals.zero_()
        if not math.isfinite(loss):
            raise JobError(f"the loss of {self.variant} is not finite by step {progress.step}. Lower -p lr.")
        mrr = mean_reciprocal_rank(self.backbone.embed(self.dev.pixels), self.dev.faces)
        values = {"dev_mrr": mrr, **({"loss": loss / steps} if steps else {})}
        values |= {"active_triplets": active / steps} if steps and isinstance(self.objective, Triplets) else {}
        series.add(step=progress.step, **{f"{self.folder.name}_{name}": value for name, value in values.items()})
        progress.passes_without_gain += 1
        if mrr > progress.best_mrr:
            progress.best_mrr, progress.best_step, progress.passes_without_gain = mrr, progress.step, 0
            self.backbone.save(self.folder / BEST_WEIGHTS, self.variant)

    def _timing(self) -> dict[str, Any]:
        progress, size = self.progress, self.params.batch_size
        images = progress.step * size * (3 if isinstance(self.objective, Triplets) else 1)
        timing = {
            "seconds": progress.seconds,
            "epochs": progress.step / self.batches,
            "steps": progress.step,
            "batch_size": size,
            "images_per_second": images / progress.seconds,
            "best_dev_mrr": progress.best_mrr,
            "best_step": progress.best_step,
            "device": self.backbone.compute.name,
        }
        if not progress.best_step:
            print(f"No step of {self.variant} beat its starting weights on dev, so those are its best.")
        write_json(self.folder / "timing.json", timing)
        return timing
