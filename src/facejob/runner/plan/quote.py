"""Ranking offers, and what a run can cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from facejob.base.errors import FacejobError
from facejob.base.units import duration, usd
from facejob.records.hosts import Offer
from facejob.records.spec import Spec
from facejob.runner.hosts.offers import LEAST_SECONDS, MOST_BOOTS, MOST_OFFERS, affordable, expected_usd

_DEAREST_STAND_IN = 1.5


@dataclass(frozen=True)
class Quote:
    offers: list[Offer]
    """To be tried in this order."""
    expected_usd: float
    expected_seconds: float
    worst_case_usd: float
    worst_case_seconds: dict[str, float]
    """Of one try, by phase."""
    tries: int

    @property
    def max_usd_per_hour(self) -> float:
        return max(offer.usd_per_hour for offer in self.offers)


def make_quote(offers: Sequence[Offer], spec: Spec, boot_limit: float, expected_minutes: float | None) -> Quote:
    assert spec.timeout
    seconds = min(60 * expected_minutes, spec.timeout) if expected_minutes else spec.timeout
    moved = sum(given.size for given in spec.inputs)
    ranked = sorted(offers, key=lambda offer: expected_usd(offer, seconds, moved))
    if not (fitting := [offer for offer in ranked if affordable(offer, spec)]):
        least = ranked[0].usd_per_hour * (ranked[0].boot_seconds + spec.reserved_seconds + LEAST_SECONDS) / 3600
        raise FacejobError(
            f"--max-cost {spec.max_cost} leaves no time to train at {usd(ranked[0].usd_per_hour)} an hour: "
            f"{duration(spec.reserved_seconds)} are reserved for saving. Allow at least {usd(least + 0.005)}, "
            "or shorten --hold."
        )
    chosen = [o for o in fitting if o.usd_per_hour <= _DEAREST_STAND_IN * fitting[0].usd_per_hour][:MOST_OFFERS]
    phases = {
        "boot": boot_limit * min(len(chosen), MOST_BOOTS),
        "timeout": spec.timeout,
        "save": spec.reserved_seconds - spec.hold,
        "hold": spec.hold,
    }
    worst = max(offer.usd_per_hour for offer in chosen) * sum(phases.values()) / 3600 * (spec.retries + 1)
    limit = spec.max_cost or worst
    return Quote(
        chosen,
        min(expected_usd(chosen[0], seconds, moved), limit),
        seconds,
        min(worst, limit),
        phases,
        spec.retries + 1,
    )
