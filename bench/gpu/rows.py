"""Each row gives its line of the table, then notes."""

from bench.gpu.data import Generated
from bench.jobs.rival import Rival, results_of
from bench.measure import side_by_side


def _compare(work: str, plain: Rival, ours: Rival, *shown: str) -> list[str]:
    return [side_by_side(work, "Plain loop", plain.run, ours.run, 1), *results_of(work, plain, ours, shown)]


def face_or_not_row(data: Generated) -> list[str]:
    images, epochs = (40, 5) if data.small else (4000, 30)
    folder, inputs = data.face_or_not(images), {"weights": data.resnet18()}
    ours = Rival("facejob.jobs.face_or_not", folder, lambda _: {"epochs": epochs, "patience": epochs}, inputs)
    plain = Rival("bench.jobs.face_or_not_baseline", folder, lambda _: {"epochs": epochs, "last_epoch": epochs}, inputs)
    return _compare(f"face_or_not, {epochs} epochs", plain, ours, "test_accuracy", "validation_loss")


def icartoon_row(data: Generated) -> list[str]:
    """Both embed two dev images for each one that they train on, as the study does."""
    sizes, params = (200, 64), {"epochs": 5, "eval_every": 50}
    if data.small:
        sizes, params = (4, 2), {"epochs": 1, "eval_every": 1, "batch_size": 4}
    params |= {"variants": ["fine-tuned"], "dev_fraction": 0.5, "processes": 1, "save_every": 0}
    plain, ours = (
        Rival(module, data.icartoonface(*sizes), lambda _: params, {"dinov2": data.dinov2()})
        for module in ("bench.jobs.icartoon_baseline", "facejob.jobs.icartoon")
    )
    return _compare("icartoon, training with its dev passes", plain, ours, "rank1")


def deepid_row(data: Generated) -> list[str]:
    people, params = (25, {"epochs": 1, "recipe": "original"}) if data.small else (1595, {})
    plain, ours = (
        Rival(module, data.videos(people), lambda _: params | {"crop": "centre"})
        for module in ("bench.jobs.deepid_baseline", "facejob.jobs.deepid")
    )
    return _compare("deepid, the whole recipe", plain, ours, "val_error", "deepid_top1", "pca_top1")


ROWS = [face_or_not_row, icartoon_row]
ROWS_BY_NAME = [deepid_row]
"""Left out unless named, which keeps the whole check under eight minutes."""
