"""The predictions file and the three figures."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from facejob.jobs.common.contract import write_text
from facejob.jobs.common.outputs.plots import plot_confusion, plot_curves, plot_images
from facejob.jobs.face_or_not.data import Data
from facejob.jobs.face_or_not.evaluation import Prediction, most_telling
from facejob.jobs.face_or_not.examples import LABELS


def write_predictions(predictions: Sequence[Prediction], data: Data) -> None:
    records = (
        {
            "id": data.names[one.row],
            "true_label": LABELS[one.label],
            "predicted_label": LABELS[one.predicted],
            "face_probability": one.face_probability,
            "correct": one.correct,
        }
        for one in predictions
    )
    write_text("test_predictions.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def draw_figures(
    history: Sequence[Mapping[str, Any]],
    predictions: Sequence[Prediction],
    metrics: Mapping[str, Any],
    data: Data,
) -> None:
    title = f"face_or_not, {metrics['model']}{' (sample run)' if metrics['sample'] else ''}"
    panels = {name: [f"train_{name}", f"validation_{name}"] for name in ("loss", "accuracy")}
    plot_curves("curves.png", history, "epoch", panels, title=title, best=metrics["best_epoch"])
    counts = [
        [metrics["true_negatives"], metrics["false_positives"]],
        [metrics["false_negatives"], metrics["true_positives"]],
    ]
    accuracy = f"test accuracy {metrics['test_accuracy']:.2%}"
    plot_confusion("confusion_matrix.png", counts, LABELS, title=f"{title}\n{accuracy}")
    shown = most_telling(predictions)
    plot_images(
        "prediction_grid.png",
        [data.pixels[one.row].cpu().numpy() for one in shown],
        [
            f"{'right' if one.correct else 'WRONG'}: is {LABELS[one.label]}\nP(face) {one.face_probability:.3f}"
            for one in shown
        ],
        colors=["black" if one.correct else "firebrick" for one in shown],
        title=f"{title}\nthe most confident errors, then the closest correct calls",
    )
