"""Label photos, name their nearest person, or write their features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from facejob.jobs.common.contract import replacing
from facejob.jobs.common.tables import write_csv
from facejob.jobs.common.vision.listing import list_identities
from facejob.jobs.definition import JobError
from facejob.jobs.inference.model import Model


def predict(model: Model, photos: Sequence[Path], gallery: Path | None, embeddings: Path | None) -> dict[str, Any]:
    labels = model.usage.labels
    if labels and (gallery or embeddings):
        raise JobError(f"this model labels photos as {', '.join(labels)}. Drop --gallery and --embeddings.")
    if not (labels or gallery or embeddings):
        raise JobError("this model gives embeddings. Add --gallery DIR of <person>/<image>, or --embeddings FILE.")
    outputs, unreadable = model(photos)
    if unreadable:
        path, why = next(iter(unreadable.items()))
        raise JobError(f"{len(unreadable)} photo(s) can't be read, such as {path} ({why}).")
    predictions: list[dict[str, Any]] = [{"path": str(path), "label": None, "score": None} for path in photos]
    notes: list[str] = []
    if labels or gallery:
        if gallery:
            labels, known = _gallery(model, gallery, notes)
            best = [(normalize(some) @ known.T).max(1) for some in outputs.split(1024)]
        else:
            best = [model.usage.scores(outputs).max(1)]
        scores, places = (torch.cat(parts).tolist() for parts in zip(*best, strict=True))
        for prediction, score, place in zip(predictions, scores, places, strict=True):
            prediction |= {"label": labels[place], "score": score}
    if embeddings:
        _write_features(embeddings, photos, outputs)
        notes.append(f"wrote {len(outputs):,} x {outputs.shape[1]} features to {embeddings}.")
    return {"predictions": predictions, "notes": notes}


def _gallery(model: Model, folder: Path, notes: list[str]) -> tuple[list[str], Tensor]:
    owners = {path: person for person, paths in list_identities(folder).items() for path in paths}
    known, unreadable = model(list(owners))
    if not len(known):
        raise JobError(f"the gallery {folder} has no readable image in a <person>/<image> folder.")
    notes += [f"left {path} out of the gallery: {why}." for path, why in unreadable.items()]
    return [person for path, person in owners.items() if path not in unreadable], normalize(known)


def _write_features(path: Path, photos: Sequence[Path], features: Tensor) -> None:
    names, suffix = [str(photo) for photo in photos], path.suffix.lower()
    if suffix == ".csv":
        rows = zip(names, features.tolist(), strict=True)
        return write_csv(path, [{"path": name} | {f"f{n}": value for n, value in enumerate(row)} for name, row in rows])
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".npz":
            return np.savez(file, paths=np.array(names), embeddings=features.numpy())
        return np.save(file, features.numpy())
