"""face_or_not against its baseline loop, as whole processes: start-up, decoding and figures count.

    python -m bench.jobs.face_or_not [--full] [--model cnn] [--rounds N]

By default it runs the recipe at a tenth of its size, with its two stages in about the same proportion.
Each round has its own seed. Neither side stops early, so both do the same work.
"""

import argparse
import csv
import os
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from bench.measure import HEADER, Timings, interleave, markdown_row, run_module
from facejob.jobs.face_or_not import hub

MODULES = {"baseline": "bench.jobs.face_or_not_baseline", "facejob": "facejob.jobs.face_or_not"}


def copy_share(source: Path, target: Path, share: float) -> int:
    """Copy that share of each label in each split, and return the number of images."""
    groups = defaultdict(list)
    with (source / "manifest.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            groups[row["label"], row["split"]].append((row["path"], row["label"], row["split"]))
    rows = [row for group in groups.values() for row in group[: round(len(group) * share)]]
    for path, _, _ in rows:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / path, target / path)
    with (target / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    return len(rows)


def by_seed(timings: Timings, metric: str) -> str:
    return ", ".join(f"{metrics[metric]:.4f}" for metrics in timings.results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="default: $FACEJOB_TEST_DATA/face_or_not")
    parser.add_argument("--model", choices=["resnet18", "cnn"], default="resnet18")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--share", type=float, default=0.36, help="of the images")
    parser.add_argument("--full", action="store_true", help="30 epochs on all the images")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not args.data and not os.environ.get("FACEJOB_TEST_DATA"):
        parser.error("give --data, or set FACEJOB_TEST_DATA")
    source = args.data or Path(os.environ["FACEJOB_TEST_DATA"], "face_or_not")
    epochs, share = (30, 1) if args.full else (args.epochs, args.share)
    params = {
        "model": args.model,
        "epochs": epochs,
        "head_epochs": round(epochs * 4 / 30),
        "patience": epochs,
    }
    if args.model == "resnet18":
        hub.download_weights()

    with tempfile.TemporaryDirectory() as folder:
        images = copy_share(source, Path(folder), share)

        def run(module: str, seed: int) -> dict[str, Any]:
            return run_module(module, {**params, "seed": seed}, {"data": Path(folder)})

        timings = interleave({name: partial(run, module) for name, module in MODULES.items()}, args.rounds)
    baseline, ours = timings["baseline"], timings["facejob"]
    notes = [
        f"{metric} by seed: {by_seed(baseline, metric)} / {by_seed(ours, metric)}"
        for metric in ("test_accuracy", "validation_loss")
    ]
    work = f"face_or_not, {args.model}, {epochs} epochs on {images:,} images"
    print(HEADER)
    print(markdown_row(work, baseline, ours, "; ".join([ours.results[0]["device"], *notes])))


if __name__ == "__main__":
    main()
