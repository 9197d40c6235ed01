"""Sharing out a host's time and --max-cost between booting, the job, saving and parking."""

import time

from facejob.providers.registry import traits_of
from facejob.records.allowance import Allowance, Span
from facejob.records.hosts import Offer
from facejob.records.spec import SAVE_SECONDS, Spec

_LEAST_JOB_SECONDS = 60
_LEAST_SAVE_SECONDS = 10
_MARGIN_SECONDS = 20, 120
"""Under a cap, this much stays unspent for parking and for a `recover`."""
_BILLING_STEP = 60
"""A provider that ends a host by its own timer may round up to this."""
_OWN_IMAGE_GB = 10
"""The host can't count what was pulled before it ran."""
_RECOVERY_SECONDS = 3600


def allowance_for(offer: Offer, spec: Spec, spent: float, boot_limit: float) -> Allowance:
    """It starts now. `spent` is what --max-cost has paid for already."""
    stop = boot_limit + (spec.timeout or 0)
    capped = _capped(offer, spec, spec.max_cost - spent) if spec.max_cost and offer.usd_per_hour else None
    seconds_per_usd = 3600 / offer.usd_per_hour if offer.usd_per_hour else 0
    return Allowance(
        started_at=time.time(),
        boot_limit=min(boot_limit, capped.stop) if capped else boot_limit,
        timeout=spec.timeout,
        quoted=Span(stop=stop, end=stop + spec.reserved_seconds),
        capped=capped,
        seconds_per_gb=(offer.usd_per_gb[0] * seconds_per_usd, offer.usd_per_gb[1] * seconds_per_usd),
    )


def recovery_allowance(offer: Offer, spec: Spec, boot_limit: float) -> Allowance:
    """No cap stands between the user and the only copy."""
    uncapped = spec.model_copy(update={"max_cost": None, "timeout": _RECOVERY_SECONDS})
    return allowance_for(offer, uncapped, 0, boot_limit).model_copy(update={"timeout": None})


def _capped(offer: Offer, spec: Spec, usd: float) -> Span:
    """A host that can park needs no reserve for --hold: it waits for what time is left, and then parks."""
    traits, own_image = traits_of(offer.provider), spec.environment.base_image or spec.environment.dockerfile
    seconds = (usd - offer.usd_per_gb[0] * _OWN_IMAGE_GB * bool(own_image)) / offer.usd_per_hour * 3600
    seconds -= spec.keep
    margin = _BILLING_STEP if traits.has_timer else min(max(seconds / 25, _MARGIN_SECONDS[0]), _MARGIN_SECONDS[1])
    save = min(max(seconds / 10, _LEAST_SAVE_SECONDS), SAVE_SECONDS)
    hold = 0 if traits.can_park else min(spec.hold, save)
    return Span(stop=seconds - margin - hold - save - spec.grace, end=seconds - margin)


def job_seconds(offer: Offer, spec: Spec, spent: float, boot_limit: float) -> float:
    """How long the job itself may run, after a usual boot and the fetching of its inputs."""
    allowance = allowance_for(offer, spec, spent, boot_limit)
    if not allowance.capped:
        return spec.timeout or 0
    fetching = allowance.traffic_seconds((sum(given.size for given in spec.inputs) / 1e9, 0))
    return min(spec.timeout or 0, allowance.capped.stop - min(offer.boot_seconds, boot_limit) - fetching)


def affordable(offer: Offer, spec: Spec, spent: float, boot_limit: float) -> bool:
    return job_seconds(offer, spec, spent, boot_limit) >= min(_LEAST_JOB_SECONDS, spec.timeout or 0)


def least_cap(offer: Offer, spec: Spec, boot_limit: float) -> float:
    """In whole cents."""
    cents = 1
    while not affordable(offer, spec.model_copy(update={"max_cost": cents / 100}), 0, boot_limit):
        cents += 1 + cents // 100
    return cents / 100
