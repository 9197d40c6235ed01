"""The reference for iresnet_folds' rates: one weighting at a time, sorted afresh."""

import numpy as np


def plain_estimate(operate, test, counts, target, population):
    """The threshold, and the test error rate of each of M, F, MM, FF and MF."""

    def weights(pairs):
        first, second = counts[pairs.people].T
        raw = pairs.share * np.where(pairs.genuine, first, first * second)
        totals = np.bincount(pairs.category, raw, 5)
        return raw / np.where(totals > 0, totals, np.nan)[pairs.category]

    males, females = len(operate.pairs.males), len(operate.pairs.females)
    if population == "balanced":
        males = females = min(males, females)
    couples = np.array([0, 0, males * (males - 1) / 2, females * (females - 1) / 2, males * females])
    impostor = ~operate.pairs.genuine
    share = (weights(operate.pairs) * (couples / couples.sum())[operate.pairs.category])[impostor]
    distinct, group = np.unique(-operate.scores[impostor], return_inverse=True)
    reached = np.bincount(group, share).cumsum()
    if np.isnan(reached[-1]):
        return np.nan, np.full(5, np.nan)
    threshold = np.nextafter(-distinct[np.argmax(reached > target * (1 + 1e-10))], np.inf)
    wrong = (test.scores >= threshold) != test.pairs.genuine
    return threshold, np.bincount(test.pairs.category, weights(test.pairs) * wrong, 5)
