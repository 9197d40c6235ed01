"""Make each variant in turn, then score them all. No test image is opened before training has ended."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import ImageFile

from facejob.jobs.common.cache import report_unreadable
from facejob.jobs.common.card import write_card
from facejob.jobs.common.contract import inputs, scratch, write_json
from facejob.jobs.common.device import pick_compute, seed_everything
from facejob.jobs.common.series import Series
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon import layouts
from facejob.jobs.icartoon.backbone import Backbone, Setup
from facejob.jobs.icartoon.card import model_card
from facejob.jobs.icartoon.faces import EVALUATION_SIDE, Decoder, Face
from facejob.jobs.icartoon.objectives import Identities, Triplets
from facejob.jobs.icartoon.params import BEST_WEIGHTS, TRACK_VARIANTS, Params, Variant, folder_of, is_dinov2
from facejob.jobs.icartoon.results import Row, TestSet, read_rows, write_tables
from facejob.jobs.icartoon.scoring import rank1
from facejob.jobs.icartoon.splits import by_scene, split_identities, split_tracks
from facejob.jobs.icartoon.synthetic import draw_inputs
from facejob.jobs.icartoon.training import Training


def main(params: Params) -> None:
    ImageFile.LOAD_TRUNCATED_IMAGES = True  # iCartoonFace has some, and the study used them.
    given = inputs()
    earlier = read_rows(
        [Path(), *(path for name, path in given.items() if name.startswith(("results", "init")) and path.is_dir())]
    )
    if not params.variants:
        write_tables(earlier)
        write_json("metrics.json", {"rows": len(set(earlier))})
        return
    if params.is_sample:
        print("Smoke run: it shows that the job works. Its figures are not results.")
    experiment = Experiment(params, (draw_inputs(scratch() / "drawn") if params.synthetic else {}) | given)
    metrics = experiment.train()
    rows = experiment.score()
    write_tables([*earlier, *rows])
    first = rows[0].dataset
    for row in rows:
        name = folder_of(row.variant) + ("" if row.dataset == first else f"_{row.dataset}")
        metrics[f"{name}_rank1"] = row.correct / row.total
    headline = [row for row in rows if row.dataset == first][-1]
    low, high = headline.interval or (None, None)
    metrics = {"rank1": headline.correct / headline.total, "rank1_low": low, "rank1_high": high, **metrics}
    metrics |= {"test_set": first, "trials": headline.total, "images_per_second": headline.images_per_second}
    metrics |= {"unreadable_images": report_unreadable(experiment.decoder.unreadable), "sample": params.is_sample}
    if params.trained:
        write_card(model_card(params, experiment.setup, metrics))
    write_json("metrics.json", metrics)
    print(Path("results.md").read_text(encoding="utf-8"))


class Experiment:
    def __init__(self, params: Params, given: Mapping[str, Path]) -> None:
        self.params, self.given = params, given
        self.weights = {variant: _weights_in(given["init"], variant) for variant in params.inherited}
        self.setup = Setup.choose(params, next(iter(self.weights.values()), None))
        self.compute, self.decoder = pick_compute(params.precision), Decoder(self.setup.padding)
        # Every list is read first, so that a fault in one doesn't show after hours of training.
        official = next(
            filter(None, (layouts.read_official_test(given[n]) for n in ("test", "data") if n in given)), None
        )
        self.tests: dict[TestSet, list[Face]] = {"icartoonface": official} if official else {}
        if "test" in given and not official:
            self.tests["held_out"] = [f for faces in layouts.read_identities(given["test"]).values() for f in faces]
        self._test_fraction = 0 if self.tests else params.test_fraction
        if "data" in given and not self.tests:
            self.tests["held_out"] = self._identities[2]
        if "film" in given:
            self.tests["film"] = layouts.read_film(given["film"])
        for name, faces in self.tests.items():
            if not any(key and rows[1:] for group in by_scene(faces).values() for key, rows in group.items()):
                raise JobError(f"the {name} test set gives no trials: no identity in it has 2 images.")
        self.splits = {variant: self._split(variant) for variant in params.trained}

    @cached_property
    def _identities(self) -> tuple[list[Face], list[Face], list[Face]]:
        identities = layouts.read_identities(self.given["data"])
        return split_identities(identities, self.params.seed, self.params.dev_fraction, self._test_fraction)

    def _split(self, variant: Variant) -> tuple[list[Face], list[Face]]:
        if variant not in TRACK_VARIANTS:
            return self._identities[:2]
        faces = layouts.read_tracks(self.given["tracks"])
        if variant == TRACK_VARIANTS[1]:
            allowed = layouts.read_allowed_movies(self.given["movies"])
            faces = [face for face in faces if face.group.partition("/")[0] in allowed]
        return split_tracks(faces, self.params.seed, self.params.dev_fraction)

    def _backbone(self, variant: Variant) -> Backbone:
        seed_everything(self.params.seed)
        backbone = Backbone(self.setup, self.compute)
        if variant == "baseline":
            backbone.load_pretrained(self.given)
        else:
            backbone.load(self.weights[variant])
        return backbone

    def train(self) -> dict[str, Any]:
        params, metrics = self.params, dict[str, Any]()
        series = Series() if params.trained else None
        for variant, (train_faces, dev_faces) in self.splits.items():
            assert series
            on_tracks = variant in TRACK_VARIANTS
            backbone = self._backbone("fine-tuned" if on_tracks else "baseline")
            # The smallest random crop, of 77% of a side, then still has about the model's resolution.
            train = self.decoder.decode(
                "training", train_faces, min(EVALUATION_SIDE, round(1.3 * self.setup.image_size))
            )
            dev = self.decoder.decode("dev", dev_faces)
            triplets = params.triplets or (100_000 if is_dinov2(self.setup.model) else 10_000)
            objective = (
                Triplets(train.faces, triplets, params.triplet_margin)
                if on_tracks
                else Identities(train.faces, backbone.network.embedding_size)
            )
            print(f"Training {self.setup.model} ({variant}) on {self.compute.name}.", flush=True)
            timing = Training(variant, backbone, objective, train, dev, params).run(series)
            self.weights[variant] = Path(folder_of(variant), BEST_WEIGHTS)
            metrics |= {f"{folder_of(variant)}_{key}": timing[key] for key in ("best_dev_mrr", "best_step")}
        return metrics

    def score(self) -> list[Row]:
        """Speed counts decoding, cropping and embedding."""
        rows = []
        for dataset, faces in self.tests.items():
            started = time.perf_counter()
            cached = self.decoder.decode("test", faces)
            decoding = time.perf_counter() - started
            for variant in self.params.variants:
                backbone = self._backbone(variant)
                if self.compute.device.type == "cuda":
                    backbone.embed(cached.pixels[:128])
                started = time.perf_counter()
                embeddings = backbone.embed(cached.pixels)
                seconds = decoding + time.perf_counter() - started
                found = rank1(
                    embeddings, cached.faces, only_distractors=dataset == "icartoonface", by_group=dataset == "film"
                )
                rows.append(
                    Row(
                        model=self.setup.model,
                        variant=variant,
                        padding=self.setup.padding,
                        dataset=dataset,
                        **found._asdict(),
                        images_per_second=len(cached.faces) / seconds,
                        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
                        sample=self.params.is_sample,
                    )
                )
        return rows


def _weights_in(init: Path, variant: Variant) -> Path:
    for path in init, init / folder_of(variant) / BEST_WEIGHTS, init / BEST_WEIGHTS:
        if path.is_file():
            return path
    raise JobError(f"the init input has no {folder_of(variant)}/{BEST_WEIGHTS}. Give a run that trained {variant}.")
