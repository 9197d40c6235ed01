"""The part of a plan that concerns a rented host."""

from contextlib import suppress

from facejob.base.errors import FacejobError, NoHostError
from facejob.base.secrets import find_secret
from facejob.base.text import nearest
from facejob.providers.gpus import LIST_PRICES, GpuRequest
from facejob.providers.protocol import Need
from facejob.providers.registry import configured, key_of, key_variable, renting_providers, traits_of
from facejob.records.hosts import Offer
from facejob.runner.client import Client, within
from facejob.runner.hosts.offers import WORKING_DISK_GB, live_offers, need_of
from facejob.runner.hosts.provisioning.renewal import renewal_note
from facejob.runner.plan.plan import Plan
from facejob.runner.plan.quote import make_quote
from facejob.store.registry import store_kind

_CANNOT_PARK = (
    "a host on {} loses its disk when it ends, so it can't hold outputs while the store is down. "
    "Give --fallback-store, or accept that risk with --accept-loss."
)


def narrow_providers(plan: Plan) -> None:
    """Keep those that are set up and safe to use."""
    named, spec = plan.providers, plan.spec
    plan.providers = [name for name in named if key_of(name)]
    if not plan.providers:
        keys = " or ".join(key_variable(name) for name in named)
        plan.left_to_set_up.append(f"there is no account to rent from. Set {keys}, or run `facejob setup`.")
    risky = [
        name for name in plan.providers if not (traits_of(name).can_park or spec.fallback_store or spec.accept_loss)
    ]
    if risky and risky == plan.providers:
        plan.left_to_set_up.append(_CANNOT_PARK.format(" or ".join(risky)))
    else:
        plan.providers = [name for name in plan.providers if name not in risky]
        plan.notes += [f"{name} was not asked: {_CANNOT_PARK.format(name)}" for name in risky]
    for variable in {store_kind(url).host_token_variable for url in (spec.store, spec.fallback_store) if url}:
        if variable and not find_secret(variable):
            plan.left_to_set_up.append(
                "a rented host needs its own token for the bucket. Make a fine-grained one that may write only "
                f"there, and set it as {variable}. Your publishing token is never sent."
            )


def add_quote(client: Client, plan: Plan, *, dry_run: bool) -> None:
    need = need_of(plan.spec)
    offers, failures = live_offers(client, plan.providers, need, 5 if dry_run else 45)
    plan.notes += failures
    if not offers and dry_run:
        offers = list_prices(need.gpu)
    if not offers:
        if dry_run:
            plan.notes.append(f"there is no offer and no list price for --gpu {plan.spec.gpu}.")
            return
        if len(failures) == len(plan.providers):
            raise FacejobError(" ".join(failures))
        raise NoHostError(
            f"{' and '.join(plan.providers)} can offer no {plan.spec.gpu} with CUDA {need.cuda} and "
            f"{need.disk_gb} GB of disk now. See `facejob gpus`."
        )
    plan.quote = make_quote(offers, plan.spec, client.boot_limit, plan.job.expected_minutes)
    first = plan.quote.offers[0]
    plan.spec.provider = plan.spec.provider if first.listed_on else first.provider
    plan.spec.max_usd_per_hour = plan.quote.max_usd_per_hour
    if not first.listed_on and not plan.left_to_set_up:
        with suppress(FacejobError):
            plan.notes += filter(None, [within(3 if dry_run else 45, "", lambda: renewal_note(client, plan.spec))])


def list_prices(gpu: GpuRequest) -> list[Offer]:
    """Several GPUs are priced as a multiple of one."""
    scaled = (
        offer.model_copy(update={"gpu_count": gpu.count, "usd_per_hour": offer.usd_per_hour * gpu.count})
        for offer in LIST_PRICES
    )
    return [offer for offer in scaled if gpu.fits(offer)]


def browse(client: Client, gpu: str, on: str | None) -> list[Offer]:
    """Cheapest first. With no account, the list prices."""
    if on and on not in renting_providers():
        raise FacejobError(f"{on} rents no GPUs. {nearest(on, renting_providers())}")
    need = Need(GpuRequest.parse(gpu), WORKING_DISK_GB, client.settings.cuda or "12.0", is_browsing=True)
    if not (providers := [on] if on else configured()):
        client.reporter.note("no provider is set up, so these are list prices. Run `facejob setup`.")
        return list_prices(need.gpu)
    offers, failures = live_offers(client, providers, need)
    if len(failures) == len(providers):
        raise FacejobError(" ".join(failures))
    for failure in failures:
        client.reporter.note(failure)
    return sorted(offers, key=lambda offer: offer.usd_per_hour)
