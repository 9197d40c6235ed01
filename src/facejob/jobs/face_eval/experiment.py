"""Embed every image once, then verify pairs and identify people."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.nn.functional import normalize

from facejob.jobs.common.contract import inputs, scratch, write_json
from facejob.jobs.common.device import Compute, seed_everything
from facejob.jobs.common.intervals import bootstrap_interval, wilson_interval, with_interval
from facejob.jobs.common.shuffling import shuffled
from facejob.jobs.common.tables import write_csv
from facejob.jobs.common.training.checkpoint import save_weights
from facejob.jobs.common.vision.cache import report_unreadable
from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.definition import JobError
from facejob.jobs.face_eval.definition import NAME_ONE, Params
from facejob.jobs.face_eval.figures import draw_figures
from facejob.jobs.face_eval.measures import (
    Flags,
    Floats,
    Ints,
    Roc,
    best_threshold,
    fold_accuracies,
    identification_ranks,
)
from facejob.jobs.face_eval.pairs import Pair, People, draw_pairs, find_pairs, read_people
from facejob.jobs.inference.choosing import weights_in
from facejob.jobs.inference.model import Model, open_model
from facejob.jobs.iresnet_folds.backbones import build_network

Embeddings = Mapping[Path, Floats]


def main(params: Params) -> None:
    given = (_stand_ins() if params.smoke else {}) | inputs()
    model = open_model(weights_in(given["model"], NAME_ONE))
    if model.usage.labels:
        raise JobError(
            "this model is a classifier. Give one that embeds faces: deepid's, icartoon's or iresnet_folds'."
        )
    everyone = read_people(given["data"])
    listed = find_pairs(given.get("pairs"), given["data"], everyone)
    people = _unseen(everyone, model, params)
    paths = [path for album in people.values() for path in album]
    print(f"Embedding {len(paths):,} images of {len(people):,} people on {Compute(model.device).name}.", flush=True)
    outputs, unreadable = model(paths)
    readable = [path for path in paths if path not in unreadable]
    embeddings = dict(zip(readable, normalize(outputs.double()).numpy(), strict=True))
    people = {name: kept for name, album in people.items() if (kept := [path for path in album if path in embeddings])}

    def name_of(path: Path) -> str:
        return path.relative_to(given["data"]).as_posix()

    skipped = report_unreadable({name_of(path): why for path, why in unreadable.items()})
    pairs = (
        _usable(listed, embeddings) if listed else draw_pairs(people, params.folds, params.pairs_per_fold, params.seed)
    )
    scores = np.array([embeddings[pair.first] @ embeddings[pair.second] for pair in pairs])
    same, folds = np.array([pair.same for pair in pairs]), np.array([pair.fold for pair in pairs])
    ranks, owners = _identify(people, embeddings, params.seed)

    metrics = _verification(scores, same, folds, params.fars)
    for k in params.ranks:
        right, asked = (np.bincount(owners, weights)[np.unique(owners)] for weights in (ranks <= k, None))
        metrics |= with_interval(f"rank{k}", float(np.mean(ranks <= k)), bootstrap_interval(right, asked))
    _print(metrics)
    metrics |= {"pairs": len(pairs), "pairs_from": "list" if listed else "drawn", "folds": len(set(folds))}
    metrics |= {"people": len(people), "probes": len(ranks), "unreadable_images": skipped, "smoke": params.smoke}
    rows = [
        {"first": name_of(first), "second": name_of(second), "same": int(one), "fold": fold, "score": score}
        for (first, second, one, fold), score in zip(pairs, scores.tolist(), strict=True)
    ]
    write_csv("scores.csv", rows)
    draw_figures(scores, same, ranks, len(people), " (smoke run)" * params.smoke)
    write_json("metrics.json", metrics)


def _stand_ins() -> dict[str, Path]:
    print("Smoke run: it shows that the job works. Its figures are not results.")
    for person in range(12):
        draw_person(scratch() / f"cartoons/{person}", person, images=4)
    seed_everything(0)
    save_weights(scratch() / "random.safetensors", build_network("tiny").state_dict(), {"backbone": "tiny"})
    return {"data": scratch() / "cartoons", "model": scratch() / "random.safetensors"}


def _unseen(people: People, model: Model, params: Params) -> People:
    if seen := model.seen.among(people):
        said = f"{len(seen)} of the {len(people)} people, such as {seen[0]}"
        if not params.skip_seen or len(seen) == len(people):
            remedy = "Give other people" + ", or leave these out with -p skip_seen=true" * (len(seen) < len(people))
            raise JobError(f"the model was trained on {said}, which would flatter it. {remedy}.")
        print(f"Left out {said}: the model was trained on them.")
    return {name: people[name] for name in sorted(people.keys() - set(seen))}


def _usable(listed: Sequence[Pair], embeddings: Embeddings) -> list[Pair]:
    pairs = [pair for pair in listed if pair.first in embeddings and pair.second in embeddings]
    if len({pair.same for pair in pairs}) < 2 or len({pair.fold for pair in pairs}) < 2:
        raise JobError(f"only {len(pairs)} listed pairs can be scored. They need both kinds, and 2 folds.")
    if len(pairs) < len(listed):
        print(
            f"Only {len(pairs):,} of the {len(listed):,} listed pairs are scored, so this is not the list's protocol."
        )
    return pairs


def _verification(scores: Floats, same: Flags, folds: Ints, fars: Sequence[float]) -> dict[str, Any]:
    roc, accuracies = Roc.of(scores, same), fold_accuracies(scores, same, folds)
    mean, error = float(accuracies.mean()), float(accuracies.std(ddof=1)) / math.sqrt(len(accuracies))
    # Folds can agree by chance, so the interval is never narrower than that of independent pairs.
    low, high = wilson_interval(mean, len(scores))
    interval = max(0, min(low, mean - 1.96 * error)), min(1, max(high, mean + 1.96 * error))
    metrics = {**with_interval("accuracy", mean, interval), "accuracy_standard_error": error}
    metrics |= {"auc": roc.area, "eer": roc.equal_error_rate}
    # A rate below one false accept in all the pairs was not observed.
    metrics |= {f"tar_at_far_{far:g}": roc.tar_at(far) if far * (~same).sum() >= 1 else None for far in fars}
    threshold = best_threshold(scores, same)
    return metrics | {"threshold": threshold if math.isfinite(threshold) else None}


def _identify(people: People, embeddings: Embeddings, seed: int) -> tuple[Ints, Ints]:
    """One image of each person is the gallery, and all others are probes. Returns their ranks and their people."""
    albums = [shuffled(album, seed, lambda path: path.stem) for album in people.values()]
    owners = np.array([number for number, album in enumerate(albums) for _ in album[1:]])
    probes = np.stack([embeddings[path] for album in albums for path in album[1:]])
    return identification_ranks(probes, owners, np.stack([embeddings[album[0]] for album in albums])), owners


def _print(metrics: Mapping[str, Any]) -> None:
    for name, value in metrics.items():
        if not name.endswith(("_low", "_high")):
            low, high = metrics.get(f"{name}_low"), metrics.get(f"{name}_high")
            shown = "too few pairs" if value is None else f"{value:.4f}"
            print(f"{name:<24}{shown}" + ("" if low is None else f" [{low:.4f}, {high:.4f}]"))
