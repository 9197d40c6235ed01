"""The report's figures. Each function saves one and returns its path."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from facejob.jobs.common.images import read_rgb
from facejob.jobs.common.outputs.plots import figure
from facejob.jobs.facescrub.data import SIDE, Face
from facejob.jobs.facescrub.parts import EARLY_STEPS, LEGIBLE_STEPS, GenderResult, PairResult, RecognitionResult
from facejob.jobs.facescrub.regression import Matrix

Tile = tuple[str, NDArray[Any]]
TILE_INCHES = 1.7


def samples(faces: Mapping[str, Sequence[Face]], label: str) -> str:
    shown = dict(list(faces.items())[:6])
    return _tiles(
        "part1_samples",
        f"Photos, their crops, and each actor's mean crop{label}",
        [
            [(name, _photo_with_box(own[0])) for name, own in shown.items()],
            [("crop", own[0].pixels) for own in shown.values()],
            [(f"mean of {len(own)}", np.mean([f.pixels for f in own], axis=0)) for own in shown.values()],
        ],
    )


def step_sizes(result: PairResult, label: str) -> str:
    path = "figures/part3_step_sizes.png"
    with figure(path, title=f"Descent diverges above a step of 1/λ{label}") as drawing:
        axes = _plain_axes(drawing, "step", "training cost J")
        for size, costs in result.cost_by_step_size.items():
            axes.plot(costs, label=f"step {size:g}/λ")
        axes.set_ylim(0, 2 * costs[0])
        axes.legend(frameon=False, loc="upper right")
    return path


def pair_weights(result: PairResult, pair: Sequence[str], steps: int, label: str) -> str:
    thetas = {
        f"full set,\n{steps:,} steps": result.fit.theta,
        f"2 images each,\n{steps:,} steps": result.from_two_images,
        f"full set,\n{EARLY_STEPS} steps": result.stopped_early,
        f"random start,\n{steps:,} steps": result.from_random,
    }
    tiles = [(caption, _as_image(theta[:, 0])) for caption, theta in thetas.items()]
    return _tiles("part4_weights", f"Light pixels vote for {pair[0]}, dark for {pair[1]}{label}", [tiles])


def gender_curve(result: GenderResult, label: str) -> str:
    path = "figures/part5_gender.png"
    with figure(path, title=f"Gender accuracy by training size{label}") as drawing:
        axes = _plain_axes(drawing, "training images per actor", "accuracy")
        for part, name in (("train", "training"), ("val", "validation")):
            accuracies = [fit.accuracies[part] for fit in result.by_size.values()]
            axes.plot(list(result.by_size), accuracies, marker="o", label=name)
        if result.others_accuracy is not None:
            axes.plot(max(result.by_size), result.others_accuracy, "D", label="other people")
        axes.legend(frameon=False, loc="best")
    return path


def actor_weights(result: RecognitionResult, actors: Sequence[str], label: str) -> str:
    rows = [
        [(f"{name}\n{when}", _as_image(theta[:, column])) for column, name in enumerate(actors)]
        for when, theta in (("at the end", result.fit.theta), (f"after {LEGIBLE_STEPS} steps", result.stopped_early))
    ]
    wrapped = [row[start : start + 6] for start in range(0, len(actors), 6) for row in rows]
    return _tiles("part8_weights", f"Each actor's weights{label}", wrapped)


def _as_image(weights: Matrix) -> Matrix:
    """Without the bias, and with zero as middle grey."""
    pixels = weights[1:].reshape(SIDE, SIDE)
    image: Matrix = 127.5 * (1 + pixels / (np.abs(pixels).max() or 1))
    return image


def _photo_with_box(face: Face) -> NDArray[np.uint8]:
    def outline(stored: Image.Image) -> Image.Image:
        photo = stored.convert("RGB")
        ImageDraw.Draw(photo).rectangle(box, outline="lime", width=max(photo.size) // 100 + 1)
        return photo

    box = face.source.box or ()
    photo = read_rgb(face.source.path, outline if box else None)
    photo.thumbnail((200, 200))
    return np.asarray(photo)


def _plain_axes(drawing: Figure, x: str, y: str) -> Axes:
    drawing.set_layout_engine("none")  # Finding a layout would take longer than all of the fits.
    axes = drawing.add_axes((0.11, 0.13, 0.86, 0.77), xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    return axes


def _tiles(name: str, title: str, rows: Sequence[Sequence[Tile]]) -> str:
    """Captioned images on one pair of axes, which draws several times faster than a pair for each."""
    path = f"figures/{name}.png"
    columns, row_height = max(4, *map(len, rows)), 1.2
    height = len(rows) * row_height + 0.25
    with figure(path, size=(columns * TILE_INCHES, height * TILE_INCHES), title=title) as drawing:
        drawing.set_layout_engine("none")
        axes = drawing.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        for row, tiles in enumerate(rows):
            for column, (caption, image) in enumerate(tiles):
                x, top = column + 0.5 + (columns - len(tiles)) / 2, 0.5 + row * row_height
                tall, wide = (0.9 * side / max(image.shape[:2]) for side in image.shape[:2])
                extent = (x - wide / 2, x + wide / 2, top + tall, top)
                axes.imshow(image, cmap="gray", vmin=0, vmax=255, extent=extent, interpolation="nearest")
                axes.text(x, top - 0.02, caption, ha="center", va="bottom", fontsize=9)
        axes.set(xlim=(0, columns), ylim=(height, 0))
    return path
