"""Weightings of the people for the bootstrap and for balanced subsampling, and what is read from them."""

from collections.abc import Sequence

import numpy as np

from facejob.jobs.iresnet_folds.pairs import CATEGORIES, IMPOSTOR, Flags, Floats, Pairs
from facejob.jobs.iresnet_folds.rates import category_totals
from facejob.jobs.iresnet_folds.splits import Person, strata

MIN_VALID_PERCENT = 95


def bootstrap_counts(people: Sequence[Person], replicates: int, seed: int) -> Floats:
    """How often each person is drawn within their gender x collection, as (person, replicate)."""
    random = np.random.default_rng(seed)
    counts = np.zeros((len(people), replicates))
    for group in strata(people, range(len(people))):
        counts[group] = random.multinomial(len(group), np.full(len(group), 1 / len(group)), replicates).T
    return counts


def balanced_counts(people: int, roles: Sequence[Pairs], draws: int, seed: Sequence[int]) -> Floats:
    """Mark as many males as females in each role, all of the rarer gender, as (person, draw)."""
    random = np.random.default_rng(seed)
    counts = np.zeros((people, draws))
    for pairs in roles:
        size = min(len(pairs.males), len(pairs.females))
        for group in (pairs.males, pairs.females):
            counts[group] = random.permuted(np.tile(np.arange(len(group)) < size, (draws, 1)), axis=1).T
    return counts


def empty_categories(operate: Pairs, test: Pairs, counts: Floats) -> dict[str, Flags]:
    """Why estimates are invalid: for each needed category that is ever empty, the weightings where it is."""
    empty = {}
    for role, pairs, needed in (("operate", operate, IMPOSTOR), ("test", test, slice(None))):
        for category, totals in zip(CATEGORIES[needed], category_totals(pairs, counts)[needed], strict=True):
            if np.isnan(totals).any():
                empty[f"{role} {category}"] = np.isnan(totals)
    return empty


def interval(replicates: Floats) -> tuple[float | None, float | None, int]:
    """The 95% percentile interval, withheld if too few replicates are valid, and how many are."""
    valid = replicates[~np.isnan(replicates)]
    if len(valid) * 100 < len(replicates) * MIN_VALID_PERCENT:
        return None, None, len(valid)
    low, high = np.percentile(valid, [2.5, 97.5])
    return float(low), float(high), len(valid)
