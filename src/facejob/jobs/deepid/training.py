"""The recipes and the training loop."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from facejob.jobs.common.device import Compute
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.training.checkpoint import Stateful, load_checkpoint, save_checkpoint
from facejob.jobs.common.training.optimizer import Optimizer, Sgd
from facejob.jobs.common.training.replay import Replayed
from facejob.jobs.common.training.stopping import saving_on_sigterm
from facejob.jobs.deepid.data import Data, Part
from facejob.jobs.deepid.definition import Params
from facejob.jobs.deepid.network import DeepId
from facejob.jobs.definition import JobError

# The original recipe learns little in its first 200 updates; 10,000 images give it 400.
ORIGINAL_FROM = 10_000
MAX_SHIFT = 3
MOST_TIMES_USUAL_NORM = 3


@dataclass(frozen=True)
class Recipe:
    name: str
    epochs: int
    batch_size: int
    momentum: float = 0
    standardise: bool = False
    augment: bool = False
    reshuffle: bool = False
    clip_spikes: bool = False


ORIGINAL = Recipe("original", epochs=20, batch_size=500, clip_spikes=True)
SMALL = Recipe("small", epochs=30, batch_size=32, momentum=0.9, standardise=True, augment=True, reshuffle=True)


def choose_recipe(params: Params, images: int) -> Recipe:
    original = params.recipe == "original" or (params.recipe == "auto" and images >= ORIGINAL_FROM)
    recipe = ORIGINAL if original else SMALL
    batch_size = min(params.batch_size or recipe.batch_size, images)
    return replace(recipe, epochs=params.epochs or recipe.epochs, batch_size=batch_size)


def on_device(part: Part, compute: Compute) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(part.pixels).to(compute.device), torch.from_numpy(part.labels).to(compute.device)


def shift_and_flip(pixels: Tensor, draws: Tensor) -> Tensor:
    """Move each N x H x W x 3 image by up to MAX_SHIFT pixels, repeating its edge, and mirror half.

    `draws` has three uniform numbers for each.
    """
    count, height, width, _ = pixels.shape
    device = pixels.device

    def moved(length: int, draw: Tensor) -> Tensor:
        shifts = (draw * (2 * MAX_SHIFT + 1)).long() - MAX_SHIFT
        return (torch.arange(length, device=device) + shifts).clamp(0, length - 1)

    down, across, mirrored = draws.split(1, dim=1)
    rows, columns = moved(height, down), moved(width, across)
    columns = torch.where(mirrored < 0.5, columns.flip(1), columns)
    return pixels[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]


def pieces(rows: Tensor) -> tuple[Tensor, ...]:
    """A CPU is fastest on pieces whose activations stay in its cache."""
    return torch.split(rows, 64 if rows.device.type == "cpu" else 2048)


@torch.no_grad()
def count_errors(model: DeepId, pixels: Tensor, labels: Tensor, compute: Compute) -> Tensor:
    with compute.autocast():
        predictions = torch.cat([model(piece).argmax(dim=1) for piece in pieces(pixels)])
    return (predictions != labels).sum()


def clip_spike(weights: Iterable[Tensor], usual_norm: Tensor) -> None:
    """On raw pixels, a few growing steps can switch off every ReLU for good. `usual_norm` is a running mean."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm()
    usual = torch.where(usual_norm > 0, usual_norm, norm)
    allowed = norm.minimum(MOST_TIMES_USUAL_NORM * usual)
    factor = torch.where(norm > allowed, allowed / norm, 1)
    for gradient in gradients:
        gradient.mul_(factor)
    usual_norm.copy_(torch.where(norm.isfinite(), usual.lerp(allowed, 0.02), usual_norm))  # fp16 skips an overflow.


def backward(model: DeepId, optimizer: Optimizer, pixels: Tensor, labels: Tensor, compute: Compute) -> Tensor:
    """The gradients of the batch's mean cross-entropy, which is returned."""
    mean_loss = torch.zeros((), device=pixels.device)
    for piece, targets in zip(pieces(pixels), pieces(labels), strict=True):
        with compute.autocast():
            loss = functional.cross_entropy(model(piece), targets, reduction="sum") / len(labels)
        optimizer.backward(loss)
        mean_loss += loss.detach()
    return mean_loss


def train(model: DeepId, data: Data, recipe: Recipe, params: Params, compute: Compute) -> Series:
    """Train to the recipe's last epoch, from the working folder's checkpoint if there is one."""
    (pixels, labels), validation = on_device(data.train, compute), on_device(data.val, compute)
    batches = len(labels) // recipe.batch_size
    optimizer = Sgd([(model.parameters(), params.lr)], compute, momentum=recipe.momentum)
    parts: dict[str, Stateful] = {"model": model, "optimizer": optimizer}
    settings = {
        **params.model_dump(exclude={"epochs", "precision", "smoke", "export_onnx"}),
        "crop": data.crop,
        "recipe": recipe.name,
        "batch_size": recipe.batch_size,
        "data": data.digest(),
    }

    step, rows = 0, []
    totals = torch.zeros(2, dtype=torch.float64, device=compute.device)  # This epoch's loss and errors.
    usual_norm = torch.zeros((), device=compute.device)
    if checkpoint := load_checkpoint(settings):
        checkpoint.restore(parts)
        step, rows = checkpoint.state["step"], checkpoint.state["rows"]
        totals.copy_(checkpoint.state["totals"])
        usual_norm.fill_(checkpoint.state.get("usual_norm", 0))
        if step > recipe.epochs * batches:
            raise JobError(
                f"the checkpoint is already past epoch {recipe.epochs}. "
                f"Give -p epochs={math.ceil(step / batches)} or more, or start again without --resume."
            )
        print(f"Resuming after {step} of {recipe.epochs * batches} updates.")
    series = Series(rows)

    def save() -> None:
        state = {"step": step, "rows": series.rows, "totals": totals, "usual_norm": usual_norm.item()}
        save_checkpoint(settings, state, parts)

    @Replayed
    def train_on(indices: Tensor, draws: Tensor) -> None:
        batch = shift_and_flip(pixels[indices], draws) if recipe.augment else pixels[indices]
        totals[0] += backward(model, optimizer, batch, labels[indices], compute)
        optimizer.step(partial(clip_spike, usual_norm=usual_norm) if recipe.clip_spikes else None)
        totals[1] += count_errors(model, batch, labels[indices], compute)

    with compute.training(), saving_on_sigterm(save) as stop_if_requested:
        for epoch in range(step // batches, recipe.epochs):
            shuffler = torch.Generator().manual_seed(params.seed + (epoch if recipe.reshuffle else 0))
            order = torch.randperm(len(labels), generator=shuffler).to(compute.device)
            draws = torch.rand(len(labels), 3, generator=shuffler).to(compute.device)
            for start in range(step % batches * recipe.batch_size, batches * recipe.batch_size, recipe.batch_size):
                stop_if_requested()
                train_on(order[start : start + recipe.batch_size], draws[start : start + recipe.batch_size])
                step += 1
            loss, errors = totals.tolist()
            totals.zero_()
            train_error, chance = errors / (batches * recipe.batch_size), 1 - 1 / len(data.people)
            ends_at_chance = epoch + 1 == recipe.epochs and is_at_chance(train_error, len(data.people))
            forgot_all = ends_at_chance and any(row["train_error"] < 0.2 * chance for row in series.rows)
            if forgot_all or not math.isfinite(loss) or not all(p.isfinite().all() for p in model.parameters()):
                raise JobError(f"training diverged in epoch {epoch + 1}. Start again with -p lr={params.lr / 10:g}.")
            series.add(
                epoch=epoch + 1,
                train_loss=loss / batches,
                train_error=train_error,
                val_error=int(count_errors(model, *validation, compute)) / len(data.val.labels),
            )
            save()
    return series


def is_at_chance(error: float, people: int) -> bool:
    return error > 0.9 * (1 - 1 / people)
