"""What a provider must do."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.gpus import GpuRequest
from facejob.providers.registry import traits_of
from facejob.records.base import RUN_ID_PATTERN
from facejob.records.hosts import Offer
from facejob.records.launch import Access, Launch, ReleaseCalls
from facejob.records.spec import Spec
from facejob.store.protocol import Store

if TYPE_CHECKING:
    from docker import APIClient

LAST_PIECE = "."
"""Ends a launch that is handed over in pieces."""

HostState = Literal["queued", "booting", "running", "held", "stopped", "failed"]
"""A `queued` host waits for a scheduler, perhaps between two tries of its job.
A `held` host was parked, and a `stopped` one's agent left or died; both keep their disk.
A `failed` host will not start."""


class NoCapacity(FacejobError):
    """This offer can't be had. Another may."""


class NoAccount(FacejobError):
    """The key is good for other things, but may not rent."""


@dataclass(frozen=True)
class Host:
    id: str
    lease_id: str
    state: HostState
    detail: str = ""
    is_offline: bool = False
    """Its machine is down, and the provider charges nothing meanwhile."""

    listed_at: float | None = field(default=None, compare=False)
    """If this comes from an earlier listing."""

    @property
    def bills(self) -> bool:
        """More than for its disk."""
        return self.state not in ("held", "stopped") and not self.is_offline


@dataclass(frozen=True)
class Need:
    gpu: GpuRequest
    disk_gb: int
    cuda: str
    """The oldest CUDA version that the host's driver may have."""
    capabilities: range = range(10_000)
    """100 times the compute capability of the cards that the job's wheels run on."""
    seconds: float = 0
    """How long the host must be there for."""
    spot: bool = False
    is_browsing: bool = False
    """Every kind of GPU is of interest, not only the cheapest few offers."""

    def is_met_by(self, offer: Offer) -> bool:
        return (
            self.gpu.fits(offer)
            and (offer.compute_capability is None or offer.compute_capability in self.capabilities)
            and (offer.ends_at is None or offer.ends_at > time.time() + self.seconds)
        )


class Mount(NamedTuple):
    source: str
    target: str
    writable: bool = False
    input_name: str | None = None
    """The job may write into an input, but never into its source."""


class RegistryLogin(NamedTuple):
    server: str
    user: str
    token: str


@dataclass(frozen=True)
class HostRequest:
    lease_id: str
    """The host is named for it, and found by it."""
    launch: Launch
    offer: Offer
    image: str = ""
    command: list[str] = field(default_factory=list)
    mounts: list[Mount] = field(default_factory=list)
    cuda: str = ""
    login: RegistryLogin | None = field(default=None, repr=False)
    lifetime: float | None = None
    """For the provider's own timer, which only backs up the agent's."""
    lane: str | None = None
    """Hosts of one lane run one after another."""


class Prepared(NamedTuple):
    """What a job runs in, on a provider that has a login node."""

    python: str
    code: str
    wrapper: tuple[str, ...] = ()
    image: str | None = None


class Provider(ABC):
    pace: float = 1
    """Seconds between polls."""
    reaches_stores = True
    """False if its hosts have no network, so that every run goes through its staging store."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings, self.traits = name, settings, traits_of(name)

    def check(self) -> None:
        """Raise if it can't be used."""
        self.hosts()

    def offers(self, need: Need) -> list[Offer]:
        return [Offer(provider=self.name)]

    def release_calls(self) -> ReleaseCalls | None:
        return None

    def clock_offset(self) -> float:
        """How far its clock is ahead of ours, as far as its replies have shown."""
        return 0

    def wait_for_turn(self) -> None:  # noqa: B027
        """Return when it will take another `create`."""

    def engine(self) -> "APIClient | None":
        """The Docker engine that runs its containers, if images can be built there."""
        return None

    def staging_store(self) -> str:
        """The URL of the store on its machine, if it has the trait `has_staging_store`."""
        raise NotImplementedError

    def deliver(self, run_id: str, home: Access) -> bool:
        """Copy a sealed run from the staging store without passing through this machine. False if it can't."""
        return False

    def prepare(self, spec: Spec, code: Path, show: Callable[[str], None]) -> Prepared:
        """With the trait `has_login_node`: put the job's code and environment where its hosts see them."""
        raise NotImplementedError

    def preview(self, spec: Spec, runs: int, max_parallel: int) -> str:
        """With the trait `has_login_node`: the batch script, for a dry run."""
        raise NotImplementedError

    @abstractmethod
    def folder(self, lease_id: str) -> str:
        """The run's folder, as the agent sees it."""

    def host_files(self, lease_id: str) -> Store | None:
        """The same folder, if we can look into it."""
        return None

    @abstractmethod
    def create(self, request: HostRequest) -> str:
        """Return the host's id promptly. After any error the host may exist all the same."""

    def hand_over(self, lease_ids: list[str], max_parallel: int) -> None:  # noqa: B027
        """With `takes_whole_sweep`: these are a sweep's live cells, and each has been created with its lane."""

    @abstractmethod
    def hosts(self) -> list[Host]:
        """Those that facejob made, found by their names."""

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        """None means that it is gone and no longer bills."""
        return next((host for host in self.hosts() if host.lease_id == lease_id), None)

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        """With the trait `has_shell`: what to run here so that `command` runs beside the agent, as its user.

        It passes on the standard streams and the exit code. Raise, with the reason, if this host has no way in.
        """
        raise NotImplementedError

    def park(self, host: Host) -> None:
        raise FacejobError(f"{self.name} can't park a host from here.")

    @abstractmethod
    def wake(self, host: Host, request: HostRequest) -> float | None:
        """Start a new agent on the disk of a held or stopped host. May return when its bill began again."""

    @abstractmethod
    def destroy(self, host: Host) -> bool | None:
        """Only `find` says whether it worked. A host that is gone already is no error, and may return False."""

    def forget(self, lease_id: str) -> None:  # noqa: B027
        """Drop what was made for a host that is gone."""

    def log_tail(self, host_id: str) -> str:
        """The end of what its command and the provider wrote about it, as far as that can still be had."""
        return ""

    def billed(self, host_id: str, since: float) -> float | None:
        return None


def host_name(lease_id: str) -> str:
    return f"facejob-{lease_id}"


def lease_id_in(name: str | None) -> str | None:
    found = re.fullmatch(f"facejob-({RUN_ID_PATTERN})(?: .*)?", name or "")
    return found[1] if found else None
