"""What a host is given: the way to its stores and inputs, its secrets, and its limits."""

import hashlib
import os
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.images import recipe
from facejob.inputs.protocol import Recipient
from facejob.inputs.registry import path_here, source_of
from facejob.providers.host_folder import CONTAINER_INPUTS, CONTAINER_STORES
from facejob.providers.protocol import HostRequest, Mount, Provider
from facejob.records.hosts import Offer
from facejob.records.ids import SWEEP_START
from facejob.records.launch import Access, Bootstrap, Launch, Nodes, expiry_of
from facejob.records.notice import Hook
from facejob.records.spec import Environment, Input, Spec
from facejob.runner.hosts.provisioning.agent_libraries import setup_script, stored_libraries
from facejob.runner.hosts.provisioning.allowance import allowance_for, recovery_allowance
from facejob.runner.hosts.provisioning.bootstrapping import bootstrap_command, check_link
from facejob.runner.hosts.provisioning.runtime import Runtime
from facejob.runner.runs.run import Run
from facejob.store.layout import AGENT, AGENT_LIBRARIES, lease_prefix, run_prefix
from facejob.store.registry import open_store, store_kind

_MOST_NAMED_RUNS = 8
_LINGERING_POLLS = 12
_MOST_SPOT_RESTARTS = 10_000  # They end sooner, once they make no progress.
_LONGEST_RENEWED_SECONDS = 12 * 3600
_SHARED_SETTINGS = (
    "AWS_EC2_METADATA_DISABLED",
    "FACEJOB_HUB_TIMEOUT",
    "HF_ENDPOINT",
    "HF_HUB_DISABLE_TELEMETRY",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
)


@dataclass
class HostRequestBuilder:
    run: Run
    provider: Provider
    runtime: Runtime
    recovering: bool = False
    typed_inputs: Mapping[str, str] = field(default_factory=dict)
    """A signed URL is only here, not in the spec."""
    notify: str | None = field(default=None, repr=False)
    has_agent: bool = False
    """The host is up already."""
    writes: str | None = None
    reads: Collection[str] = ()
    lasting: float = 0
    """With `writes` and `reads`: what credentials cover beyond this run, where they serve several."""
    _mounts: list[Mount] = field(default_factory=list)

    @property
    def _on_this_machine(self) -> bool:
        """A local agent also recovers a container's folder."""
        return self.provider.traits.shares_our_disk and (self.recovering or not self.provider.traits.uses_containers)

    @property
    def _ships_libraries(self) -> bool:
        wanted = self.run.client.settings.agent_libraries != "index"
        return wanted and self.runtime.bootstraps and self.provider.traits.rents

    @property
    def _seconds(self) -> float:
        spec = self.run.spec
        own = self.run.client.boot_limit + (3600 if self.recovering else spec.timeout or 0) + spec.reserved_seconds
        return max(own, self.lasting)

    def request(
        self, offer: Offer, store_urls: Sequence[str], *, spent: float = 0, lane: str | None = None
    ) -> HostRequest:
        run, spec, runtime = self.run, self.run.spec, self.runtime
        launch = Launch(
            spec=spec_for_host(spec),
            folder=self.provider.folder(run.lease.lease_id),
            stores=[self.store_access(url, number) for number, url in enumerate(store_urls)],
            secrets={name: value for name in spec.secrets if (value := find_secret(name)) is not None},
            env={name: os.environ[name] for name in _SHARED_SETTINGS if name in os.environ},
            code=runtime.code,
            python=runtime.python,
            wrapper=list(runtime.wrapper),
            controls=self.provider.release_calls(),
            recovering=self.recovering,
            caches_in_folder=self.provider.traits.has_small_system_disk,
        )
        if not self.recovering:
            if missing := [name for name in spec.secrets if name not in launch.secrets]:
                raise FacejobError(f"the secret {missing[0]} is not set.")
            launch.input_access = {i.name: access for i in spec.inputs if (access := self._input_access(i))}
            launch.restarts = _MOST_SPOT_RESTARTS if offer.spot else self.provider.traits.restarts
            launch.queues_for_gpus = bool(self.provider.traits.queues_for_gpus and spec.gpu and spec.nodes == 1)
            if spec.nodes > 1:
                launch.nodes = Nodes(key=secrets.token_hex(32), patience=run.client.boot_limit)
        if self.notify:
            earlier = spent + sum(spec.earlier_tries.values())
            launch.hook = Hook(url=self.notify, usd_per_hour=offer.usd_per_hour, spent_usd=earlier)
        if runtime.bootstraps and not self.has_agent:
            self._add_bootstrap(launch, store_urls[0])
        if self.provider.traits.rents:
            self._add_allowance(launch, offer, spent)
        if self.provider.traits.rents and not self.recovering:
            with run.client.ledger.channel(run.lease.lease_id) as channel:
                launch.channel = channel
        has_timer = self.provider.traits.has_timer and spec.timeout
        return HostRequest(
            run.lease.lease_id,
            launch,
            offer,
            image=runtime.image or "",
            command=bootstrap_command() if runtime.bootstraps else recipe.AGENT_COMMAND,
            mounts=self._mounts,
            cuda=spec.environment.cuda,
            login=runtime.login,
            lifetime=self._lifetime(launch) if has_timer else None,
            lane=lane,
        )

    def _lifetime(self, launch: Launch) -> float:
        """Where a host can't park, it is also what ends one that can't save, so it stays within the quote."""
        allowance = launch.allowance
        return allowance.deadline() - allowance.started_at if allowance else 2 * self._seconds

    def _add_allowance(self, launch: Launch, offer: Offer, spent: float) -> None:
        spec, limit = self.run.spec, self.run.client.boot_limit
        launch.allowance = (
            recovery_allowance(offer, spec, limit) if self.recovering else allowance_for(offer, spec, spent, limit)
        )
        launch.allowance.clock_offset = self.provider.clock_offset()
        if launch.controls:
            launch.controls.linger = _LINGERING_POLLS * self.provider.pace
            if launch.bootstrap:
                launch.controls.clock_urls.append(launch.bootstrap.url.partition("?")[0])

    def store_access(self, url: str, number: int) -> Access:
        run, own = self.run, run_prefix(self.run.id)
        has_login_node = self.provider.traits.has_login_node
        if self._on_this_machine and not has_login_node:
            return Access(url=url)
        store = run.client.store(url)
        if store_kind(url).mountable and has_login_node:
            return Access(url=str(store.root))
        if store_kind(url).mountable:
            # The job can read the store, but can write only its own run.
            root, inside = str(store.root), f"{CONTAINER_STORES}/{number}"
            self._mounts += [Mount(root, inside), Mount(f"{root}/{own}", f"{inside}/{own}", writable=True)]
            return Access(url=inside)
        if not self.provider.traits.rents:
            return Access(url=store.portable_url(), credentials=store.own_credentials())
        reads = (
            [*_grouped([*{*run.spec.read_prefixes, *self.reads}]), lease_prefix(run.lease.lease_id)]
            if number == 0 and not self.recovering
            else []
        )
        reads += [AGENT_LIBRARIES] * (number == 0 and self._ships_libraries)
        credentials = store.host_credentials(
            run.client.settings, writes=self.writes or own, reads=reads, seconds=self._seconds
        )
        access = Access(url=store.portable_url(), credentials=credentials)
        open_store(access.url, credentials).probe(own)
        return access

    def _input_access(self, given: Input) -> Access | None:
        host = Recipient(
            rented=self.provider.traits.rents,
            # A batch job doesn't inherit our variables, so it needs the keys to all but a path.
            sees_our_files=self._on_this_machine and bool(path_here(given) or not self.provider.traits.has_login_node),
            seconds=self._seconds,
            settings=self.run.client.settings,
            open_store=self.run.client.store,
            mount=self._mount_input,
        )
        return source_of(given).access(given, self.typed_inputs.get(given.name, given.source), host)

    def _mount_input(self, given: Input) -> str:
        inside = f"{CONTAINER_INPUTS}/{given.name}/{Path(given.source).name}"
        self._mounts.append(Mount(str(Path(given.source).resolve()), inside, input_name=given.name))
        return inside

    def _add_bootstrap(self, launch: Launch, url: str) -> None:
        spec, key, agent = self.run.spec, run_prefix(self.run.id) + AGENT, recipe.agent_zip()
        self.run.client.store(url).put(key, agent)
        # Signed with the host's own credentials, since the Hub's link carries the token itself.
        theirs = open_store(launch.stores[0].url, launch.stores[0].credentials)
        link, headers = theirs.link(key)
        if self.provider.traits.rents:
            check_link(link, headers)
        libraries = stored_libraries(self.run, url, theirs) if self._ships_libraries else None
        launch.bootstrap = Bootstrap(
            url=link,
            headers=headers,
            sha256=hashlib.sha256(agent).hexdigest(),
            script=setup_script(libraries),
            libraries=libraries,
        )
        launch.install = None if self.recovering else recipe.install_script(spec.environment, gpu=bool(spec.gpu))


def spec_for_host(spec: Spec) -> Spec:
    """The host has no use for the requirements, and a lock file is long."""
    return spec.model_copy(update={"environment": Environment(), "tags": [], "note": None})


def longest_timeout(request: HostRequest, boot_limit: float) -> float | None:
    """How far `runs extend` can go before the credentials or the provider's timer cut the saving short."""
    launch, now = request.launch, time.time()
    expiry = launch.credentials_expire_at
    if expiry and launch.allowance and renewal_time(launch.stores, launch.allowance.deadline()):
        expiry = now + max(2 * launch.allowance.quoted.end, _LONGEST_RENEWED_SECONDS)
    limits = [*(end - now for end in (expiry, request.offer.ends_at) if end), *filter(None, [request.lifetime])]
    return min(limits) - boot_limit - launch.spec.reserved_seconds if limits else None


def renewal_time(stores: list[Access], deadline: float) -> float | None:
    """Early, so that a laptop may sleep for most of their lifetime. None if they last until the deadline."""
    expiry, now = expiry_of(stores), time.time()
    return now + (expiry - now) / 6 if expiry and expiry < deadline - 60 else None


def _grouped(prefixes: list[str]) -> list[str]:
    """A sweep's runs are too many to name in a policy, but their ids share a start."""
    runs = [prefix for prefix in prefixes if prefix.startswith("runs/")]
    starts = [prefix[: len("runs/") + SWEEP_START] for prefix in runs]
    shared = {start for start in starts if starts.count(start) > _MOST_NAMED_RUNS}
    return sorted(shared | {prefix for prefix in prefixes if not prefix.startswith(tuple(shared))})
