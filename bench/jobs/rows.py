"""The built-in jobs against plain loops, on real images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.jobs import layouts
from bench.jobs.bootstrap import time_bootstrap
from bench.jobs.rival import Rival, results_of
from bench.measure import row, side_by_side


@dataclass
class Jobs:
    folder: Path
    data: Path
    rounds: int
    notes: list[str] = field(default_factory=list)

    def compare(self, work: str, plain: Rival, ours: Rival, shown: Sequence[str], rounds: int = 0) -> str:
        line = side_by_side(work, "Plain loop", plain.run, ours.run, rounds or self.rounds)
        self.notes += results_of(work, plain, ours, shown)
        return line

    def face_or_not(self) -> Iterator[str]:
        from facejob.jobs.face_or_not import hub

        hub.download_weights()
        data = self.data / "face_or_not"
        ours = Rival("facejob.jobs.face_or_not", data)
        # When patience runs out is luck, so the plain loop stops where facejob did with that seed.
        plain = Rival("bench.jobs.face_or_not_baseline", data, lambda n: {"last_epoch": ours.metrics[n]["epochs_run"]})
        yield self.compare(
            "face_or_not, the whole recipe", plain, ours, ("test_accuracy", "validation_loss", "epochs_run")
        )

    def icartoon(self) -> Iterator[str]:
        from huggingface_hub import hf_hub_download

        from facejob.jobs.icartoon.sizes import SIZES

        hf_hub_download(SIZES["vits14"].repository, "model.safetensors")
        # The study embeds two dev images for each one that it trains on.
        training = {"variants": ["fine-tuned"], "epochs": 1, "dev_fraction": 0.5, "eval_every": 4}
        for work, params, sizes, shown in (
            ("training with its dev passes", training, (64, 2), "fine_tuned_best_dev_mrr"),
            ("test scoring", {"variants": ["baseline"]}, (0, 40), "rank1"),
        ):
            data = layouts.icartoonface(
                self.data / "anime_characters", self.folder / work, identities=sizes[0], test_identities=sizes[1]
            )
            modules = "bench.jobs.icartoon_baseline", "facejob.jobs.icartoon"
            plain, ours = (Rival(module, data, lambda _, params=params: params) for module in modules)
            yield self.compare(f"icartoon, {work}", plain, ours, [shown])

    def deepid(self) -> Iterator[str]:
        data = layouts.youtube_faces(self.data / "lfw_subset", self.folder / "videos", people=1595)
        plain, ours = (
            Rival("bench.jobs.deepid_baseline", data),
            Rival("facejob.jobs.deepid", data, lambda _: {"crop": "centre"}),
        )
        yield self.compare("deepid, the whole recipe", plain, ours, ("val_error", "deepid_top1", "pca_top1"), rounds=1)

    def facescrub(self) -> Iterator[str]:
        data = self.data / "csc411_actors32"
        plain = Rival("facejob.jobs.facescrub", data, lambda _: {"stepwise": True})
        ours = Rival("facejob.jobs.facescrub", data)
        yield self.compare("facescrub, all eight parts", plain, ours, ["six_way_val_accuracy"])

    def bootstrap(self) -> Iterator[str]:
        yield row("iresnet_folds' bootstrap", "Plain loop, extrapolated", *time_bootstrap())
