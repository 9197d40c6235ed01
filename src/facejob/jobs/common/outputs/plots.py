"""Figures, drawn without a display."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from facejob.jobs.common.contract import replacing


@contextmanager
def figure(*paths: Path | str, size: tuple[float, float] = (6, 4), title: str = "") -> Iterator[Figure]:
    """Yield a figure of `size` inches, then save it to each path in the format of its extension."""
    # Dollar signs in people's file names are not formulas.
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        drawing = Figure(figsize=size, layout="constrained")
        if title:
            drawing.suptitle(title, wrap=True)
        yield drawing
        for path in paths:
            with replacing(path) as partial:
                drawing.savefig(partial, dpi=110)


def plot_curves(
    path: Path | str,
    rows: Sequence[Mapping[str, Any]],
    x: str,
    panels: Mapping[str, Sequence[str]],
    *,
    title: str = "",
    best: float | None = None,
) -> None:
    """A panel for each y label in `panels`, with a line for each of its keys in `rows`. `best` marks an x."""
    with figure(path, size=(4.8 * len(panels), 3.8), title=title) as drawing:
        for position, (label, keys) in enumerate(panels.items(), 1):
            axes = drawing.add_subplot(1, len(panels), position, xlabel=x, ylabel=label)
            for key in keys:
                known = [row for row in rows if row.get(key) is not None]
                axes.plot([row[x] for row in known], [row[key] for row in known], marker=".", label=key)
            if best is not None:
                axes.axvline(best, color="grey", linestyle=":", label="selected")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.grid(alpha=0.25)
            axes.legend(frameon=False)


def plot_confusion(
    path: Path | str, counts: Sequence[Sequence[int]], labels: Sequence[str], *, title: str = ""
) -> None:
    """`counts[true][predicted]`."""
    matrix = np.array(counts)
    with figure(path, size=(4.8, 4.4), title=title) as drawing:
        axes = drawing.add_subplot(xlabel="predicted", ylabel="true")
        axes.imshow(matrix, cmap="Blues", vmin=0)
        axes.set_xticks(range(len(labels)), labels)
        axes.set_yticks(range(len(labels)), labels)
        for (row, column), count in np.ndenumerate(matrix):
            color = "white" if count > matrix.max() / 2 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=color, fontsize=14)


def plot_images(
    path: Path | str,
    images: Sequence[NDArray[Any]],
    captions: Sequence[str],
    *,
    columns: int = 4,
    title: str = "",
    colors: Sequence[str] | None = None,
    cmap: str = "gray",
) -> None:
    """A grid of RGB or 2-D images. `colors` are the captions'."""
    rows = max(1, math.ceil(len(images) / columns))
    with figure(path, size=(1.9 * columns, 2.1 * rows + 0.3), title=title) as drawing:
        for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
            axes = drawing.add_subplot(rows, columns, index + 1)
            axes.imshow(image, cmap=cmap)
            axes.set_title(caption, fontsize=9, color=colors[index] if colors else "black")
            axes.set_axis_off()
