"""Where the examples come from: the Hub, Parquet files, a folder of images, or the sample."""

import io
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from facejob.jobs.common.contract import scratch
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not import hub
from facejob.jobs.face_or_not.examples import Collection, Example, parse_label, parse_split
from facejob.jobs.face_or_not.layout import find_examples, holds_parquet

Origin = Literal["hub", "own", "sample"]
_COLUMNS = ["image", "label", "source_image_id"]


def collect(folder: Path | None, *, sample: bool) -> tuple[Origin, Collection]:
    if sample:
        return "sample", _sample()
    if folder is None:
        hub.reach_dataset()
        with hub.explaining_dataset_failure():
            splits = _load_dataset(hub.DATASET, revision=hub.DATASET_REVISION)
        return "hub", _from_dataset(splits)
    if not holds_parquet(folder):
        return "own", find_examples(folder)
    try:
        splits = _load_dataset(str(folder.resolve()), cache_dir=str(scratch() / "datasets"))
    except Exception as error:  # datasets and Arrow raise many kinds on damaged files.
        raise JobError(
            f"can't read the Parquet files in {folder} ({error.__cause__ or error}). Fetch them again."
        ) from None
    return "own", _from_dataset(splits)


def _sample() -> Collection:
    from skimage.data import lfw_subset

    examples = []
    for index, crop in enumerate(lfw_subset()):
        file = io.BytesIO()
        Image.fromarray(np.round(crop * 255).astype(np.uint8)).save(file, "PNG")
        examples.append(Example(f"sample_{index:03}", file.getvalue(), label=int(index < 100)))
    return Collection(examples)


def _load_dataset(path: str, **options: str) -> Any:
    import datasets

    datasets.disable_progress_bars()
    return datasets.load_dataset(path, **options)


def _from_dataset(splits: Any) -> Collection:
    import datasets

    examples = []
    for split_name, rows in splits.items():
        if missing := [column for column in _COLUMNS if column not in rows.column_names]:
            raise JobError(f"the {split_name} split has no column {missing[0]}. It needs {', '.join(_COLUMNS)}.")
        # Files whose names give no split are all called `train`: the job then makes its own.
        split = parse_split(split_name) if len(splits) > 1 else None
        names = dict(enumerate(getattr(rows.features["label"], "names", ())))
        try:
            encoded = rows.select_columns(_COLUMNS).cast_column("image", datasets.Image(decode=False))
        except (TypeError, ValueError, NotImplementedError):
            raise JobError(f"the {split_name} split's image column doesn't hold image files.") from None
        for number, row in enumerate(encoded):
            source = None if row["source_image_id"] is None else str(row["source_image_id"])
            name = f"{split_name}/{source or number}"
            label = parse_label(str(names.get(row["label"], row["label"])))
            if label is None:
                raise JobError(f"{name} has the label {row['label']!r}. Use 0 for no_face and 1 for face.")
            examples.append(Example(name, (row["image"] or {}).get("bytes") or b"", label, split, source))
    return Collection(examples)
