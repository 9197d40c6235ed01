"""Labelled images before they are decoded, and the rules that a set of them must meet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from facejob.jobs.common.tables import slug
from facejob.jobs.definition import JobError

LABELS = ("no_face", "face")
SPLITS = ("train", "validation", "test")
MOST_IMAGES = 200_000
FEWEST_PER_LABEL = 10
LEAST_SHARE_PERCENT = 45

_LABEL_SPELLINGS = {
    **dict.fromkeys(("noface", "nofaces", "nonface", "nonfaces", "notface", "0", "0.0", "false", "no"), 0),
    **dict.fromkeys(("face", "faces", "1", "1.0", "true", "yes"), 1),
}
_SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Example:
    name: str
    image: Path | bytes
    label: int
    split: str | None = None
    source: str | None = None
    """The photo that it was cut from."""


@dataclass(frozen=True)
class Collection:
    examples: list[Example]
    notes: list[str] = field(default_factory=list)
    """What was passed over, for the log."""


def parse_label(text: str) -> int | None:
    return _LABEL_SPELLINGS.get(slug(text).replace("_", ""))


def parse_split(text: str) -> str | None:
    return _SPLIT_SPELLINGS.get(slug(text))


def check_examples(examples: Sequence[Example]) -> None:
    """Refuse a set on which test accuracy would mislead."""
    if len(examples) > MOST_IMAGES:
        raise JobError(f"there are {len(examples):,} images and the limit is {MOST_IMAGES:,}. Use a subset.")
    _check_sources(examples)
    unsplit = [example for example in examples if example.split is None]
    if len(unsplit) == len(examples):
        _check_enough_to_split(examples)
    elif unsplit:
        raise JobError(f"{unsplit[0].name} is in no split, but other images are. Give every image a split, or none.")
    else:
        _check_balance(examples)


def refuse_unreadable(reasons: Mapping[str, str]) -> None:
    if reasons:
        shown = "; ".join(f"{name} ({why})" for name, why in list(reasons.items())[:3])
        raise JobError(
            f"{len(reasons)} image(s) can't be read: {shown}{'; ...' if len(reasons) > 3 else ''}. "
            "Replace or remove them, or leave them out with -p skip_unreadable=true."
        )


def _check_sources(examples: Sequence[Example]) -> None:
    seen: dict[str, Example] = {}
    for example in examples:
        if example.source and (first := seen.setdefault(example.source, example)) is not example:
            raise JobError(
                f"{first.name} and {example.name} both come from the photo {example.source!r}, which can "
                "leak between splits. Keep one, or rename the source column if it doesn't name photos."
            )


def _check_enough_to_split(examples: Sequence[Example]) -> None:
    counts = Counter(example.label for example in examples)
    for label, name in enumerate(LABELS):
        if counts[label] < FEWEST_PER_LABEL:
            raise JobError(
                f"there are {counts[label]} usable {name} image(s), and it takes {FEWEST_PER_LABEL} of each "
                "label to make train, validation and test splits. Add more."
            )


def _check_balance(examples: Sequence[Example]) -> None:
    counts = Counter((example.split, example.label) for example in examples)
    for split in SPLITS:
        others, faces = counts[split, 0], counts[split, 1]
        if not others + faces:
            raise JobError(
                f"the {split} split is missing. Give all of train, validation and test, "
                "or no splits, and the job will make them."
            )
        if 100 * min(others, faces) < LEAST_SHARE_PERCENT * (others + faces):
            raise JobError(
                f"the {split} split is unbalanced: {faces} face and {others} no_face. Each label needs "
                f"{LEAST_SHARE_PERCENT}% or more. Even it out, or give no splits, and the job will make them."
            )
