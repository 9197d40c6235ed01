"""Make each variant in turn, then score them all. No test image is opened before training has ended."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import ImageFile

from facejob.jobs.common.card import write_card
from facejob.jobs.common.contract import inputs, scratch, write_json
from facejob.jobs.common.device import pick_compute, seed_everything
from facejob.jobs.common.intervals import with_interval
from facejob.jobs.common.networks.iresnet import recorded_seen
from facejob.jobs.common.outputs.onnx_export import export_onnx
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.seen import Seen
from facejob.jobs.common.training.team import Team
from facejob.jobs.common.vision.cache import report_unreadable
from facejob.jobs.common.vision.listing import weights_file
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon import layouts
from facejob.jobs.icartoon.backbone import Backbone, Setup
from facejob.jobs.icartoon.card import model_card
from facejob.jobs.icartoon.faces import Decoder, files_by_identity
from facejob.jobs.icartoon.layouts import Face
from facejob.jobs.icartoon.objectives import Identities, Triplets
from facejob.jobs.icartoon.params import BEST_WEIGHTS, TRACK_VARIANTS, Params, Variant, folder_of, training_side
from facejob.jobs.icartoon.results import Row, TestSet, distinct, read_rows, write_tables
from facejob.jobs.icartoon.scoring import rank1
from facejob.jobs.icartoon.splits import by_scene, split_identities, split_tracks
from facejob.jobs.icartoon.synthetic import draw_inputs
from facejob.jobs.icartoon.training import Training

_SHAPING = {
    *("epochs", "batch_size", "lr", "head_lr", "weight_decay", "warmup_steps", "eval_every", "patience"),
    *("dev_fraction", "triplets", "triplet_margin"),
}


def main(params: Params) -> None:
    ImageFile.LOAD_TRUNCATED_IMAGES = True  # iCartoonFace has some, and the study used them.
    given = inputs()
    earlier = read_rows(
        [Path(), *(path for name, path in given.items() if name.startswith(("results", "init")) and path.is_dir())]
    )
    if not params.variants:
        write_tables(earlier)
        write_json("metrics.json", {"rows": len(distinct(earlier))})
        return
    if params.is_sample:
        print("Smoke run: it shows that the job works. Its figures are not results.")
    team = Team.given(params.processes) if params.trained else Team.given(1)
    drawn = draw_inputs(scratch() / f"drawn-{team.rank}") if params.synthetic else {}
    experiment = Experiment(params, drawn | given, team)
    metrics = experiment.train()
    if not team.leads:
        return
    rows = experiment.score()
    write_tables([*earlier, *rows])
    first = rows[0].dataset
    for row in rows:
        name = folder_of(row.variant) + ("" if row.dataset == first else f"_{row.dataset}")
        metrics |= with_interval(f"{name}_rank1", row.correct / row.total, row.interval)
    headline = [row for row in rows if row.dataset == first][-1]
    metrics = with_interval("rank1", headline.correct / headline.total, headline.interval) | metrics
    metrics |= {"test_set": first, "trials": headline.total, "images_per_second": headline.images_per_second}
    metrics |= {"unreadable_images": report_unreadable(experiment.decoder.unreadable), "sample": params.is_sample}
    if params.trained:
        write_card(model_card(params, experiment.setup, metrics))
    write_json("metrics.json", metrics)
    for variant in params.trained if params.export_onnx else ():
        export_onnx(experiment.weights[variant])
    print(Path("results.md").read_text(encoding="utf-8"))


class Experiment:
    def __init__(self, params: Params, given: Mapping[str, Path], team: Team) -> None:
        self.params, self.given, self.team = params, given, team
        self.weights = {variant: _weights_in(given["init"], variant) for variant in params.inherited}
        self.setup = Setup.choose(params, next(iter(self.weights.values()), None))
        self.compute, self.decoder = pick_compute(params.precision, team.place), Decoder(self.setup.padding)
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
        self.seen = Seen()
        if "fine-tuned" in self.splits:
            self.seen = Seen.of(files_by_identity([face for part in self.splits["fine-tuned"] for face in part]))
        self._refuse_overlap()

    def _refuse_overlap(self) -> None:
        starts = [weights_file(self.given[name]) for name in ("dinov2", "iresnet50") if name in self.given]
        seen = self.seen
        for path in (*self.weights.values(), *starts):
            seen |= recorded_seen(path)
        if self.weights and not seen.names:
            print("The weights in init don't record their identities. Keep the data and the seed of their run.")
        for name, faces in self.tests.items():
            # The other sets number their identities afresh.
            if shared := seen.among(files_by_identity(faces), by_name=name == "held_out"):
                raise JobError(
                    f"{len(shared)} identities of the {name} test set, such as {shared[0]}, are among those that the "
                    "weights are trained or selected on. Give --input test=DIR with other identities, or keep the "
                    "data, seed and test_fraction of the run that made the weights."
                )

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
            faces = [face for face in faces if layouts.movie_key(face.group.partition("/")[0]) in allowed]
        return split_tracks(faces, self.params.seed, self.params.dev_fraction)

    def _backbone(self, variant: Variant) -> Backbone:
        seed_everything(self.params.seed)
        backbone = Backbone(self.setup, self.compute)
        if variant == "baseline":
            backbone.load_pretrained(self.given)
        elif self.team.leads:  # It passes them on: another node may not have the file.
            backbone.load(self.weights[variant])
        return backbone

    def train(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        if self.splits:
            series = Series(path="metrics.jsonl" if self.team.leads else scratch() / f"metrics-{self.team.rank}")
            with self.team.assembled("facejob.jobs.icartoon"):
                for variant in self.splits:
                    timing = self._training(variant).run(series)
                    self.weights[variant] = Path(folder_of(variant), BEST_WEIGHTS)
                    metrics |= {f"{folder_of(variant)}_{key}": timing[key] for key in ("best_dev_mrr", "best_step")}
        return metrics

    def _training(self, variant: Variant) -> Training:
        params, team, (train_faces, dev_faces) = self.params, self.team, self.splits[variant]
        on_tracks = variant in TRACK_VARIANTS
        backbone = self._backbone("fine-tuned" if on_tracks else "baseline")
        backbone.seen |= self.seen
        train = self.decoder.decode("training", train_faces, training_side(self.setup.image_size), team)
        dev = self.decoder.decode("dev", dev_faces, team=team)
        objective = (
            Triplets(train.faces, params.triplets_for(self.setup.model), params.triplet_margin)
            if on_tracks
            else Identities(train.faces, backbone.network.embedding_size)
        )
        together = f", in {team.size} processes" * (team.size > 1)
        print(f"Training {self.setup.model} ({variant}) on {self.compute.name}{together}.", flush=True)
        return Training(variant, backbone, objective, train, dev, params, team)

    def score(self) -> list[Row]:
        """Speed counts decoding, cropping and embedding."""
        rows = []
        for dataset, faces in self.tests.items():
            started = time.perf_counter()
            cached = self.decoder.decode("test", faces)
            decoding = time.perf_counter() - started
            for variant in self.params.variants:
                backbone = self._backbone(variant)
                if self.compute.is_gpu:  # Loading its kernels is not part of the speed.
                    backbone.embed(cached.pixels[:256])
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
                        seed=self.params.seed,
                        data=_digest(f"{face.identity} {face.path.stem} {face.box}" for face in cached.faces),
                        settings=self._settings(variant, backbone),
                        is_unchanged=variant != "baseline" and backbone.step == 0,
                    )
                )
        return rows

    def _settings(self, variant: Variant, backbone: Backbone) -> dict[str, Any]:
        settings: dict[str, Any] = {"image_size": self.setup.image_size}
        if variant != "baseline":
            settings["trained_on"] = _digest(sorted(backbone.seen.marks))
            settings |= self.params.model_dump(include=_SHAPING, exclude_defaults=True)
        return settings


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:8]


def _weights_in(init: Path, variant: Variant) -> Path:
    for path in init, init / folder_of(variant) / BEST_WEIGHTS, init / BEST_WEIGHTS:
        if path.is_file():
            return path
    raise JobError(f"the init input has no {folder_of(variant)}/{BEST_WEIGHTS}. Give a run that trained {variant}.")
