"""The part of a plan that concerns a rented host."""

from facejob.base.errors import FacejobError, NoHostError
from facejob.base.secrets import find_secret
from facejob.base.text import nearest
from facejob.providers.gpus import LIST_PRICES, GpuRequest
from facejob.providers.protocol import Need
from facejob.providers.registry import KEYS, configured, key_of
from facejob.records.hosts import Offer
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.plan.plan import WORKING_DISK_GB, Plan, disk_for
from facejob.runner.plan.quote import live_offers, make_quote
from facejob.store.backends.s3_credentials import HOST_HF_TOKEN

_CANNOT_PARK = (
    "a Hugging Face job loses its disk when it ends, so it can't hold outputs while the store is down. "
    "Give --fallback-store, or accept that risk with --accept-loss."
)


def need_of(spec: Spec) -> Need:
    return Need(GpuRequest.parse(spec.gpu or "cheap"), disk_for(spec), spec.environment.cuda)


def narrow_providers(plan: Plan) -> None:
    """Keep those that are set up and safe to use."""
    named, spec = plan.providers, plan.spec
    plan.providers = [name for name in named if key_of(name)]
    if not plan.providers:
        keys = " or ".join(KEYS[name] for name in named)
        plan.left_to_set_up.append(f"there is no account to rent from. Set {keys}, or run `facejob setup`.")
    if "hf" in plan.providers and not (spec.fallback_store or spec.accept_loss):
        if plan.providers == ["hf"]:
            plan.left_to_set_up.append(_CANNOT_PARK)
        else:
            plan.providers.remove("hf")
            plan.notes.append(f"hf was not asked: {_CANNOT_PARK}")
    stores = filter(None, (spec.store, spec.fallback_store))
    if any(url.startswith("hf://") for url in stores) and not find_secret(HOST_HF_TOKEN):
        plan.left_to_set_up.append(
            "a rented host needs its own token for the bucket. Make a fine-grained one that may write only "
            f"there, and set it as {HOST_HF_TOKEN}. Your publishing token is never sent."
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


def list_prices(gpu: GpuRequest) -> list[Offer]:
    """Several GPUs are priced as a multiple of one."""
    scaled = (
        offer.model_copy(update={"gpu_count": gpu.count, "usd_per_hour": offer.usd_per_hour * gpu.count})
        for offer in LIST_PRICES
    )
    return [offer for offer in scaled if gpu.fits(offer)]


def browse(client: Client, gpu: str, on: str | None) -> list[Offer]:
    """Cheapest first. With no account, the list prices."""
    if on and on not in KEYS:
        raise FacejobError(f"{on} rents no GPUs. {nearest(on, KEYS)}")
    need = Need(GpuRequest.parse(gpu), WORKING_DISK_GB, client.settings.cuda or "12.0")
    if not (providers := [on] if on else configured()):
        client.reporter.note("no provider is set up, so these are list prices. Run `facejob setup`.")
        return list_prices(need.gpu)
    offers, failures = live_offers(client, providers, need)
    if len(failures) == len(providers):
        raise FacejobError(" ".join(failures))
    for failure in failures:
        client.reporter.note(failure)
    return sorted(offers, key=lambda offer: offer.usd_per_hour)
