"""The one report: all eight parts in Markdown, with their figures."""

import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from facejob.jobs.common.card import as_text
from facejob.jobs.common.contract import write_text
from facejob.jobs.facescrub import figures
from facejob.jobs.facescrub.data import SIDE, SKIPPED_LIST, Data, Split
from facejob.jobs.facescrub.definition import Params
from facejob.jobs.facescrub.parts import (
    DEMONSTRATION_STEPS,
    EARLY_STEPS,
    Fit,
    GenderResult,
    GradientCheck,
    H,
    PairResult,
    RecognitionResult,
)

NO_GENDERS = (
    "Part 5 was skipped: it needs every actor's gender, and both genders. "
    "Put an identities.csv with the columns identity and gender beside the folders."
)
SET_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}


def write_report(
    params: Params,
    data: Data,
    split: Split,
    pair: PairResult,
    gender: GenderResult | None,
    check: GradientCheck,
    recognition: RecognitionResult,
) -> None:
    label = " (smoke run)" if params.smoke else ""
    actors = data.cast.actors
    blocks = [
        f"# Face and gender recognition by linear regression{label}",
        "> **Smoke run.** It shows that the job works. Its figures are not results." if params.smoke else "",
        "## Part 1: the data",
        _image(figures.samples({name: data.faces[name] for name in actors}, label)),
        *_data_notes(data),
        "## Part 2: the split",
        *_split_notes(data, split, params),
        f"## Part 3: {' against '.join(map(as_text, data.cast.pair))}",
        "Gradient descent on J = Σ(θᵀx - y)², with y = +1 for the first and -1 for the second, classified by "
        "sign. λ is the largest eigenvalue of XXᵀ.",
        *_fit_notes(pair.fit, params.pair_steps, params),
        _image(figures.step_sizes(pair, label)),
        _table(
            ["Step size", f"J after {DEMONSTRATION_STEPS} steps"],
            [(f"{size:g}/λ", f"{costs[-1]:.4g}") for size, costs in pair.cost_by_step_size.items()],
        ),
        "## Part 4: what the weights look like",
        _image(figures.pair_weights(pair, data.cast.pair, params.pair_steps, label)),
        "From zero, θ is always a weighted sum of training faces. With 2 images each, or after only "
        f"{EARLY_STEPS} steps, the sum is simple and a face shows. Long descent on the full set fits small "
        "differences between images, and the face fades. From a random start, whatever noise the training "
        "faces can't express stays for good.",
        "## Part 5: gender",
        *(_gender_notes(gender, data, params, label) if gender else [NO_GENDERS]),
        "## Part 6: the gradient",
        "With one-hot targets, X is n by m (pixels and a 1, by images), Y is k by m and θ is n by k. "
        "J = Σᵢ Σⱼ (θᵀx⁽ⁱ⁾ - y⁽ⁱ⁾)ⱼ². Only the terms with j = q hold θ[p, q], each with the factor x⁽ⁱ⁾[p], "
        "so ∂J/∂θ[p, q] = 2 Σᵢ x⁽ⁱ⁾[p] (θᵀx⁽ⁱ⁾ - y⁽ⁱ⁾)[q]. That is row p of X times row q of θᵀX - Y: the "
        "whole gradient is 2X(θᵀX - Y)ᵀ.",
        _table(
            ["p, q", "Formula", f"(J(θ + h) - J(θ)) / h, h = {H:g}"],
            [(f"{p}, {q}", f"{exact:.6f}", f"{measured:.6f}") for (p, q), exact, measured in check.components],
        ),
        f"The largest relative difference, at random weights in float64, is {check.error:.1e}. A larger h "
        "adds the cost's curvature to it, and a smaller one adds rounding.",
        f"## Part 7: recognising {len(actors)} actors",
        "One-hot targets, classified by the largest output.",
        *_fit_notes(recognition.fit, params.steps, params),
        _table(
            ["Validation images of", *(f"taken for {as_text(name)}" for name in actors)],
            [(as_text(name), *row) for name, row in zip(actors, recognition.confusion, strict=True)],
        ),
        "## Part 8: each actor's weights",
        _image(figures.actor_weights(recognition, actors, label)),
    ]
    write_text("report.md", "\n\n".join(filter(None, blocks)) + "\n")


def shortfall(split: Split, params: Params) -> dict[str, int]:
    return {name: len(own) for name, own in split.train.items() if len(own) < params.train_per_actor}


def _data_notes(data: Data) -> list[str]:
    faces = [face for name in data.cast.actors for face in data.faces[name]]
    if boxed := [(face.source.box, face.photo_size) for face in faces if face.source.box]:
        sides = [min(x2 - x1, y2 - y1) for (x1, y1, x2, y2), _ in boxed]
        clipped = sum(min(box) < 0 or box[2] > width or box[3] > height for box, (width, height) in boxed)
        boxes = (
            f"The median box is {statistics.median(sides):g} px a side. Of {len(boxed)} boxes, "
            f"{sum(side < SIDE for side in sides)} are under {SIDE} px and {clipped} reach outside their photo."
        )
    else:
        boxes = "The images came without boxes, so each is used whole."
    centred = np.array([face.pixels.ravel() - face.pixels.mean() for face in faces])
    mean = centred.mean(axis=0)
    likeness = centred @ mean / np.maximum(np.linalg.norm(centred, axis=1) * np.linalg.norm(mean), 1e-9)
    oddest = ", ".join(as_text(faces[index].source.where) for index in likeness.argsort()[:3])
    skipped = ", ".join(f"{kind.replace('_', ' ')}: {n}" for kind, n in data.skipped.items() if n)
    return [
        boxes,
        "Crops are not aligned by landmarks: the sharper a mean crop is, the better its faces line up. "
        f"The median crop has a correlation of {np.median(likeness):.2f} with the mean of all. The least "
        f"alike, where a wrong box or an odd pose is most likely, are {oddest}.",
        f"Left out ({skipped}); {SKIPPED_LIST} lists them." if skipped else "",
    ]


def _split_notes(data: Data, split: Split, params: Params) -> list[str]:
    short = ", ".join(map(as_text, shortfall(split, params)))
    return [
        f"Each actor's images are shuffled with seed {params.seed} and dealt into disjoint sets (split.csv).",
        _table(
            ["Actor", "Usable images", *SET_NAMES.values()],
            [
                (as_text(name), len(data.faces[name]), *(len(part[name]) for part in split.parts().values()))
                for name in data.cast.actors
            ],
        ),
        short and f"Too few images for {params.train_per_actor}, so the training set is smaller: {short}.",
    ]


def _fit_notes(fit: Fit, steps: int, params: Params) -> list[str]:
    return [
        f"Settings: zero start, {steps:,} steps of {params.step_size:g}/λ = {fit.alpha:.3g}.",
        _table(
            ["Set", "Cost J", "Accuracy"],
            [(name, f"{fit.costs[p]:.4g}", f"{fit.accuracies[p]:.1%}") for p, name in SET_NAMES.items()],
        ),
    ]


def _gender_notes(result: GenderResult, data: Data, params: Params, label: str) -> list[str]:
    others = ", ".join(as_text(n) for n in data.cast.others if n in data.genders and data.faces[n])
    return [
        _image(figures.gender_curve(result, label)),
        "With all training images:",
        *_fit_notes(result.fit, params.steps, params),
        f"On {result.others_images} images of people it never saw ({others}): {result.others_accuracy:.1%}."
        if result.others_accuracy is not None
        else "The data has no other people of known gender to test on.",
    ]


def _image(path: str) -> str:
    return f"![{path}]({path})"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
