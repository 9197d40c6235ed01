"""The one pass over the test split, and the figures that come from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from facejob.jobs.common.intervals import wilson_interval
from facejob.jobs.face_or_not.data import PREPARATION, Data
from facejob.jobs.face_or_not.training import EVALUATION_BATCH, loss_of


@dataclass(frozen=True)
class Prediction:
    row: int
    label: int
    predicted: int
    face_probability: float

    @property
    def correct(self) -> bool:
        return self.label == self.predicted


@torch.no_grad()
def predict_test_split(network: nn.Module, data: Data) -> tuple[list[Prediction], float]:
    """With the plain fp32 network, as the card's snippet runs it. Also returns the loss."""
    rows = data.rows["test"]
    network.eval()
    logits = torch.cat([network(PREPARATION(data.pixels[b])) for b in rows.split(EVALUATION_BATCH)])
    columns = (rows, data.labels[rows], logits.argmax(1), logits.softmax(1)[:, 1])
    predictions = [Prediction(*values) for values in zip(*(c.tolist() for c in columns), strict=True)]
    return sorted(predictions, key=lambda one: one.row), loss_of(logits, data.labels[rows]).item()


def score(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """`face` is the positive label. A ratio with nothing to divide by is 0."""
    counts = Counter((one.label, one.predicted) for one in predictions)
    tn, fp, fn, tp = counts[0, 0], counts[0, 1], counts[1, 0], counts[1, 1]
    low, high = wilson_interval((tn + tp) / len(predictions), len(predictions))
    return {
        "test_accuracy": (tn + tp) / len(predictions),
        "test_precision": tp / max(tp + fp, 1),
        "test_recall": tp / max(tp + fn, 1),
        "test_f1": 2 * tp / max(2 * tp + fp + fn, 1),
        "test_accuracy_low": low,
        "test_accuracy_high": high,
        "true_negatives": tn,
        "false_positives": fp,
        "false_negatives": fn,
        "true_positives": tp,
    }


def most_telling(predictions: Sequence[Prediction]) -> list[Prediction]:
    """Sixteen: up to eight of the most confident errors, then the closest correct calls."""
    by_confidence = sorted(predictions, key=lambda one: abs(one.face_probability - 0.5))
    errors = [one for one in reversed(by_confidence) if not one.correct][:8]
    return [*errors, *(one for one in by_confidence if one.correct)][:16]
