"""95% intervals for the shares that jobs report."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Interval = tuple[float, float]
_RESAMPLES = 1000


def wilson_interval(share: float, total: int) -> Interval:
    """For independent trials. Unlike the normal approximation, it has a width when every answer is right."""
    z = NormalDist().inv_cdf(0.975)
    centre = share * total + z**2 / 2
    spread = z * math.sqrt(total * share * (1 - share) + z**2 / 4)
    return max(0.0, (centre - spread) / (total + z**2)), min(1.0, (centre + spread) / (total + z**2))


def bootstrap_interval(correct: NDArray[Any], total: NDArray[Any]) -> Interval | None:
    """For trials that come in groups, such as one person's. The groups are resampled."""
    if len(correct) < 2:
        return None
    draws = np.random.default_rng(0).integers(len(correct), size=(_RESAMPLES, len(correct)))
    low, high = np.percentile(correct[draws].sum(1) / total[draws].sum(1), [2.5, 97.5])
    return float(low), float(high)


def with_interval(name: str, value: float, interval: Interval | None) -> dict[str, Any]:
    """As metrics, which a gate can test and a card shows together."""
    low, high = interval or (None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}
