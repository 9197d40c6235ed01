"""Thresholds and population-weighted error rates, under many weightings of the people at once.

`counts` has a row per person and a column per weighting: ones for the plain estimate, multiplicities
for a bootstrap replicate, 0 or 1 for a subsample. Scores are sorted once, and only the tail that some
weighting reaches is summed. An estimate that needs an empty category is NaN.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from facejob.jobs.iresnet_folds.pairs import CATEGORIES, GENUINE, IMPOSTOR, Floats, Ints, Pairs

METRICS = (
    *("threshold", "calibration_fpr", "fpr", "tpr", "fnr"),
    *("fnr_m", "fnr_f", "fpr_mm", "fpr_ff", "fpr_mf", "fnr_gap", "fpr_gap"),
)
# A rate that equals its target on paper must pass, even if rounding in the sum left it a little above.
ROUNDING = 1e-10
BLOCK_VALUES = 1 << 17


class Scored(NamedTuple):
    pairs: Pairs
    scores: Floats


def population_weights(population: str, pairs: Pairs) -> Floats:
    """Each category's share of the population's people (genuine) or pairs of people (impostor)."""
    males, females = len(pairs.males), len(pairs.females)
    if population == "balanced":
        males = females = min(males, females)
    elif population != "natural":
        males, females = map(int, population.split(":"))
    people = males + females
    couples = [males * (males - 1) / 2, females * (females - 1) / 2, males * females]
    return np.array([males / people, females / people, *(n / sum(couples) for n in couples)])


def category_totals(pairs: Pairs, counts: Floats) -> Floats:
    """The summed unit weights, as (category, weighting); NaN where there are none."""
    groups = counts[pairs.males], counts[pairs.females]
    males, females = (group.sum(0) for group in groups)
    within = [(group.sum(0) ** 2 - (group**2).sum(0)) / 2 for group in groups]
    totals = np.stack([males, females, *within, males * females])
    return np.where(totals > 0, totals, np.nan)


def _weight_blocks(pairs: Pairs, order: Ints, counts: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Yield runs of `order`, all genuine or all impostor, with their weights as (weighting, comparison)."""
    length = max(BLOCK_VALUES // counts.shape[1], 64)
    for start in range(0, len(order), length):
        rows = order[start : start + length]
        first, second = pairs.people[rows].T
        weights = counts[first] * pairs.share[rows, None]
        if first[0] != second[0]:
            weights *= counts[second]
        yield rows, weights.T


def calibrate(operate: Scored, counts: Floats, population: str, targets: Sequence[float]) -> Floats:
    """The lowest thresholds that keep the weighted FPR within each target, as (target, weighting)."""
    pairs, scores = operate
    impostors = np.flatnonzero(~pairs.genuine)
    order = impostors[np.argsort(-scores[impostors], kind="stable")]
    scale = population_weights(population, pairs)[:, None] / category_totals(pairs, counts)
    invalid = np.isnan(scale[IMPOSTOR]).any(0)
    limits = np.array(targets)[:, None, None] * (1 + ROUNDING)
    admitted = np.zeros((len(targets), counts.shape[1]), np.int64)
    reached = np.zeros((counts.shape[1], 1))
    for rows, weights in _weight_blocks(pairs, order, counts):
        fpr = (weights * scale[pairs.category[rows]].T).cumsum(1) + reached
        admitted += (fpr <= limits).sum(2)
        reached = fpr[:, -1:]
        if (reached[~invalid] > limits.max()).all():
            break
    # Stepping just above the first score that doesn't fit also shuts out every score tied with it.
    first_left_out = scores[order[np.minimum(admitted, len(order) - 1)]]
    return np.where(invalid, np.nan, np.nextafter(first_left_out, np.inf))


def error_rates(scored: Scored, counts: Floats, thresholds: Floats, categories: slice) -> Floats:
    """FNR of genuine and FPR of impostor categories, as (category, *thresholds.shape)."""
    pairs, scores = scored
    totals = category_totals(pairs, counts)
    weighting = np.arange(counts.shape[1])
    invalid = np.isnan(thresholds)
    rates = []
    for category in range(len(CATEGORIES))[categories]:
        members = np.flatnonzero(pairs.category == category)
        order = members[np.argsort(scores[members], kind="stable")]
        errors = np.searchsorted(scores[order], thresholds)  # How many are rejected.
        if category >= IMPOSTOR.start:
            order, errors = order[::-1], len(order) - errors
        errors[invalid] = 0
        weight = np.zeros(thresholds.shape)
        for rows, weights in _weight_blocks(pairs, order[: errors.max()], counts):
            last = np.clip(errors, 1, len(rows)) - 1
            weight += np.where(errors > 0, weights.cumsum(1)[weighting, last], 0)
            errors -= len(rows)
        rates.append(np.where(invalid, np.nan, weight / totals[category]))
    return np.stack(rates)


def estimate(
    operate: Scored, test: Scored, counts: Floats, targets: Sequence[float], populations: Sequence[str]
) -> Floats:
    """Calibrate on `operate` and measure on `test`.

    Returns (quantity, target, calibration population, weighting). The quantities are the threshold,
    the calibration FPR and each category's test error rate.
    """
    thresholds = np.stack([calibrate(operate, counts, name, targets) for name in populations], axis=1)
    weights = np.stack([population_weights(name, operate.pairs)[IMPOSTOR] for name in populations], axis=1)
    achieved = (weights[:, None, :, None] * error_rates(operate, counts, thresholds, IMPOSTOR)).sum(0)
    return np.concatenate([[thresholds, achieved], error_rates(test, counts, thresholds, slice(None))])


def metrics(estimates: Floats, test: Pairs, populations: Sequence[str]) -> Floats:
    """Add the global rates: (target, calibration population, test population, metric, weighting)."""
    threshold, achieved, rates = estimates[0], estimates[1], estimates[2:]
    fnr_m, fnr_f, fpr_mm, fpr_ff, _ = rates
    by_population = []
    for population in populations:
        weighted = population_weights(population, test)[:, None, None, None] * rates
        fnr, fpr = weighted[GENUINE].sum(0), weighted[IMPOSTOR].sum(0)
        values = [threshold, achieved, fpr, 1 - fnr, fnr, *rates, fnr_f - fnr_m, fpr_ff - fpr_mm]
        by_population.append(np.stack(values, axis=2))
    return np.stack(by_population, axis=2)


def auroc(scored: Scored) -> float:
    """The chance that a genuine comparison outscores an impostor one; a tie counts half."""
    genuine = scored.scores[scored.pairs.genuine]
    impostor = np.sort(scored.scores[~scored.pairs.genuine])
    beaten = np.searchsorted(impostor, genuine) + np.searchsorted(impostor, genuine, side="right")
    return float(beaten.mean() / 2 / len(impostor))


def support(scored: Scored, threshold: float, categories: slice) -> list[dict[str, str | int]]:
    """How many comparisons, units and people stand behind each category's errors."""
    pairs, scores = scored
    wrong = (scores >= threshold) != pairs.genuine
    rows: list[dict[str, str | int]] = []
    for category in range(len(CATEGORIES))[categories]:
        members = pairs.category == category
        people = pairs.people[members & wrong]
        rows.append(
            {
                "category": CATEGORIES[category],
                "comparisons": int(members.sum()),
                "units": round(pairs.share[members].sum()),
                "errors": len(people),
                "error_units": len(np.unique(people, axis=0)),
                "error_people": len(np.unique(people)),
            }
        )
    return rows
