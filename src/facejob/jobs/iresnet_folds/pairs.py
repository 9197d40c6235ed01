"""The comparisons of one role: drawn once, and scored by every model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facejob.jobs.definition import JobError

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

CATEGORIES = ("M", "F", "MM", "FF", "MF")
"""Genuine comparisons by gender, then impostor comparisons by the two genders."""
GENUINE = slice(0, 2)
IMPOSTOR = slice(2, 5)
MAX_COMPARISONS = 10_000_000


@dataclass(frozen=True)
class Pairs:
    """One entry per comparison. A unit is a person (genuine) or a pair of people (impostor)."""

    images: Ints
    """Shape (comparisons, 2), as is `people`."""
    people: Ints
    category: Ints
    share: Floats
    """The comparison's weight inside its unit."""
    males: Ints
    females: Ints

    @classmethod
    def of(cls, images: Ints, owner: Ints, is_female: Flags) -> "Pairs":
        """`owner` gives each image's person, and `is_female` each person's gender."""
        people = owner[images]
        first, second = is_female[people].T
        impostor_category = np.where(first == second, 2 + first, 4)
        category = np.where(people[:, 0] == people[:, 1], first, impostor_category)
        units = people.min(1) * len(is_female) + people.max(1)
        _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
        members = np.flatnonzero(np.bincount(people.ravel()))
        female = is_female[members]
        return cls(images, people, category, 1 / sizes[unit], members[~female], members[female])

    @property
    def genuine(self) -> Flags:
        return self.category < IMPOSTOR.start


def draw_pairs(
    owner: Ints, members: Sequence[int], genuine_cap: int, impostor_cap: int, random: np.random.Generator
) -> Ints:
    """Image pairs for each member and each two members. `owner` must be sorted."""
    most = len(members) * genuine_cap + len(members) * (len(members) - 1) // 2 * impostor_cap
    if most > MAX_COMPARISONS:
        raise JobError(
            f"A role of {len(members):,} people would have up to {most:,} comparisons, and the limit is "
            f"{MAX_COMPARISONS:,}. Lower impostor_cap, raise folds or use fewer people."
        )
    start = np.searchsorted(owner, members)
    count = np.searchsorted(owner, members, side="right") - start

    person, pick = _sample(count * (count - 1) // 2, genuine_cap, random)
    later = ((1 + np.sqrt(1 + 8 * pick)) // 2).astype(np.int64)  # Inverts pick = later(later-1)/2 + earlier.
    genuine = start[person, None] + np.stack([pick - later * (later - 1) // 2, later], axis=1)

    left, right = np.triu_indices(len(members), 1)
    unit, pick = _sample(count[left] * count[right], impostor_cap, random)
    left, right = left[unit], right[unit]
    impostor = np.stack([start[left] + pick // count[right], start[right] + pick % count[right]], axis=1)
    return np.concatenate([genuine, impostor])


def _sample(sizes: Ints, cap: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    """Up to `cap` distinct numbers below each size, as (row, number): Floyd's algorithm on every row at once."""
    wanted = np.minimum(sizes, cap)
    picks = np.empty((len(sizes), wanted.max()), np.int64)
    for column in range(picks.shape[1]):
        top = sizes - wanted + column
        pick = random.integers(top, endpoint=True)
        picks[:, column] = np.where((picks[:, :column] == pick[:, None]).any(1), top, pick)
    rows, columns = np.nonzero(np.arange(picks.shape[1]) < wanted[:, None])
    return rows, picks[rows, columns]
