"""Decode the examples once, check them for leaks, and keep them on the device."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from facejob.jobs.common.seen import MARK_LENGTH, Seen
from facejob.jobs.common.vision.cache import decode_images, report_unreadable
from facejob.jobs.common.vision.preparation import Preparation
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not.examples import LABELS, SPLITS, Example, check_examples, refuse_unreadable

PREPARATION = Preparation((128, 128))


@dataclass(frozen=True)
class Data:
    pixels: Tensor
    """uint8 (N, 128, 128, 3)"""
    labels: Tensor
    names: list[str]
    rows: Mapping[str, Tensor]
    """Each split's indices into the three above."""
    marks: list[str]
    """A short hash of each image."""
    digest: str
    """Of the pixels, labels and splits in use."""
    unreadable: int
    duplicates: int

    def seen_after(self, before: Seen) -> Seen:
        """What weights will have seen that start from `before`, which must include no test image."""
        if leaked := [self.names[row] for row in self.rows["test"].tolist() if self.marks[row] in before.marks]:
            raise JobError(
                f"the starting weights were trained on {len(leaked)} of the test images, such as {leaked[0]}. "
                "Keep the earlier run's splits, or start from other weights."
            )
        rows = [*self.rows["train"].tolist(), *self.rows["validation"].tolist()]
        return Seen(marks=before.marks | {self.marks[row] for row in rows})


def load_data(examples: list[Example], device: torch.device, *, skip_unreadable: bool) -> Data:
    check_examples(examples)
    decoded = decode_images([example.image for example in examples], PREPARATION.size)
    reasons = {examples[index].name: why for index, why in decoded.unreadable.items()}
    if not skip_unreadable:
        refuse_unreadable(reasons)
    unreadable = report_unreadable(reasons)
    readable = [examples[index] for index in decoded.kept]
    hashes = [hashlib.sha256(image.data).hexdigest() for image in decoded.pixels]

    used = _without_copies(readable, hashes)
    check_examples(list(used.values()))
    if next(iter(used.values())).split is None:
        used = _split(used)
    listing = "".join(f"{hashes[row]} {example.label} {example.split}\n" for row, example in used.items())
    rows = {split: [row for row, example in used.items() if example.split == split] for split in SPLITS}
    return Data(
        pixels=torch.from_numpy(decoded.pixels).to(device),
        labels=torch.tensor([example.label for example in readable], device=device),
        names=[example.name for example in readable],
        rows={split: torch.tensor(indices, device=device) for split, indices in rows.items()},
        marks=[pixel_hash[:MARK_LENGTH] for pixel_hash in hashes],
        digest=hashlib.sha256(listing.encode()).hexdigest(),
        unreadable=unreadable,
        duplicates=len(readable) - len(used),
    )


def _without_copies(examples: list[Example], hashes: list[str]) -> dict[int, Example]:
    """The first of each set of identical images, by row. Hash order makes a run independent of file names."""
    first_rows: dict[str, int] = {}
    copies = []
    for row, (example, pixel_hash) in enumerate(zip(examples, hashes, strict=True)):
        first = examples[first_rows.setdefault(pixel_hash, row)]
        pair = f"{first.name} and {example.name} are the same image"
        if first.label != example.label:
            raise JobError(f"{pair} with different labels. Remove the wrong one.")
        if first.split != example.split:
            raise JobError(f"{pair}, which leaks between {first.split} and {example.split}. Remove one.")
        if first is not example:
            copies.append(pair)
    if copies:
        print(f"Left out {len(copies)} duplicate(s): {copies[0]}.")
    return {row: examples[row] for _, row in sorted(first_rows.items())}


def _split(examples: dict[int, Example]) -> dict[int, Example]:
    """Validation and test each take a tenth of the rarer label, and as many of the other."""
    by_label = [[row for row in examples if examples[row].label == label] for label in range(len(LABELS))]
    size = min(map(len, by_label)) // 10
    held_out: dict[int, Any] = {}
    for rows in by_label:
        held_out |= dict.fromkeys(rows[:size], "test") | dict.fromkeys(rows[size : 2 * size], "validation")
    return {row: replace(example, split=held_out.get(row, "train")) for row, example in examples.items()}
