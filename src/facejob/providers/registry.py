"""From --on to a provider, and its traits. Each provider is imported only when it is used."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from facejob.base.errors import FacejobError
from facejob.base.registry import Registry
from facejob.base.secrets import find_secret
from facejob.base.settings import Settings
from facejob.base.text import nearest
from facejob.providers.traits import Traits

if TYPE_CHECKING:
    from facejob.providers.protocol import Provider


@dataclass(frozen=True)
class ProviderKind:
    """What an entry point in the group `facejob.providers` names. The entry point's name is that of --on."""

    provider: str
    """`module:Class`, called with the name as it was given, and the settings."""
    traits: Traits
    key_variable: str | None = None
    saved_key: str | None = None
    """`module:function` that finds the key where the service's own tools keep it."""
    address: str | None = None
    """What follows `NAME://`, if it is named with an address."""


_RENTED = Traits(rents=True, serves_many_runs=True, has_shell=True, private_images="needs login")
_OWN_ENGINE = Traits(
    queues_for_gpus=True,
    serves_many_runs=True,
    runs_in="built image",
    leaves_only_records=True,
    limits_memory=True,
    limits_cpus=True,
    has_shell=True,
)
_SLURM = Traits(
    runs_in="process",
    has_login_node=True,
    has_staging_store=True,
    limits_memory=True,
    limits_cpus=True,
    spans_nodes=True,
    restarts=10_000,  # They end sooner, once they make no progress.
    takes_whole_sweep=True,
    has_shell=True,
)
PROVIDERS = Registry(
    "facejob.providers",
    ProviderKind,
    {
        "local": ProviderKind(
            "facejob.providers.local.provider:LocalProvider",
            Traits(
                runs_in="process", leaves_only_records=True, shares_our_disk=True, has_shell=True, queues_for_gpus=True
            ),
        ),
        "docker": ProviderKind(
            "facejob.providers.docker.provider:DockerProvider",
            replace(_OWN_ENGINE, shares_our_disk=True, spans_nodes=True),
        ),
        "ssh://": ProviderKind(
            "facejob.providers.ssh:SshProvider", replace(_OWN_ENGINE, has_staging_store=True), address="USER@HOST"
        ),
        "slurm": ProviderKind("facejob.providers.slurm.provider:SlurmProvider", replace(_SLURM, shares_our_disk=True)),
        "slurm://": ProviderKind("facejob.providers.slurm.provider:SlurmProvider", _SLURM, address="USER@HOST"),
        "runpod": ProviderKind(
            "facejob.providers.runpod.provider:RunPodProvider",
            replace(_RENTED, has_small_system_disk=True),
            "RUNPOD_API_KEY",
        ),
        "vast": ProviderKind(
            "facejob.providers.vast.provider:VastProvider",
            replace(_RENTED, rents_each_offer_once=True, takes_bids=True),
            "VAST_API_KEY",
        ),
        "hf": ProviderKind(
            "facejob.providers.hf:HfJobsProvider",
            Traits(
                rents=True,
                can_park=False,
                has_shell=True,
                has_timer=True,
                private_images="never",
                own_registries=("hf.co", "huggingface.co"),
            ),
            "HF_TOKEN",
            saved_key="huggingface_hub:get_token",
        ),
        "kubernetes": ProviderKind(
            "facejob.providers.kubernetes.provider:KubernetesProvider",
            Traits(
                limits_memory=True,
                limits_cpus=True,
                spans_nodes=True,
                has_shell=True,
                restarts=3,
                has_timer=True,
                takes_whole_sweep=True,
            ),
        ),
    },
)
DEFAULT_PROVIDER = "local"
LOCAL_ENGINE = "docker"
"""The provider whose engine also builds the images that are pushed."""


def _find(name: str) -> ProviderKind | None:
    scheme, separator, _ = name.partition("://")
    return PROVIDERS.find(scheme + separator)


def provider_kind(name: str) -> ProviderKind:
    if kind := _find(name):
        return kind
    spelled = [known + (kind.address or "") for known, kind in PROVIDERS.all().items()]
    raise FacejobError(f"there is no provider {name}. {nearest(name, spelled)}")


def check_name(name: str) -> str:
    provider_kind(name)
    return name.rstrip("/")


def traits_of(name: str) -> Traits:
    """A stored run may name a provider that is not installed here."""
    return kind.traits if (kind := _find(name)) else Traits()


def renting_providers() -> list[str]:
    return [name for name, kind in PROVIDERS.all().items() if kind.traits.rents]


def key_variable(name: str) -> str:
    return provider_kind(name).key_variable or ""


def key_of(name: str) -> str | None:
    kind = provider_kind(name)
    key = find_secret(kind.key_variable) if kind.key_variable else None
    return key or (resolve_name(kind.saved_key)() if kind.saved_key else None)


def required_key(name: str) -> str:
    if key := key_of(name):
        return key
    raise FacejobError(f"{name} is not set up. Set {key_variable(name)}, or run `facejob setup`.")


def configured() -> list[str]:
    return [name for name in renting_providers() if key_of(name)]


def open_provider(name: str, settings: Settings) -> "Provider":
    provider: Provider = resolve_name(provider_kind(name).provider)(name, settings)
    return provider
