"""Giving a shared host its runs, and making sure that it starts no more."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from facejob.base.errors import FacejobError
from facejob.images.recipe import agent_zip, digest_of
from facejob.inputs.registry import path_here
from facejob.providers.protocol import HostRequest, Mount
from facejob.providers.registry import traits_of
from facejob.records.allowance import Allowance, Span
from facejob.records.hosts import Lease, Offer
from facejob.records.ids import SWEEP_START, new_run_id
from facejob.records.launch import Access, Launch
from facejob.records.letter import Letter
from facejob.records.progress import Heartbeat
from facejob.records.sharing import HostReport, Sharing
from facejob.records.spec import RunControl, Spec
from facejob.runner.client import Client
from facejob.runner.hosts.provisioning.allowance import allowance_for
from facejob.runner.hosts.provisioning.host_request import (
    HostRequestBuilder,
    longest_timeout,
    renewal_time,
    spec_for_host,
)
from facejob.runner.hosts.provisioning.letters import send
from facejob.runner.hosts.staging_store import host_store
from facejob.runner.runs.run import Run
from facejob.runner.runs.sharing import read_report, sibling, waiting
from facejob.store.channel import proof
from facejob.store.layout import NAMES, lease_prefix, run_prefix
from facejob.store.registry import store_kind


def fit_of(client: Client, spec: Spec) -> str:
    """What is fixed once a host has started."""
    code = spec.code.sha256 if spec.environment.dockerfile else ""
    stores = spec.store, str(spec.fallback_store), str(client.settings.registry)
    size = str((bool(spec.gpu), spec.memory_gb, spec.cpus, spec.nodes))
    return digest_of(spec.environment.model_dump_json(), code, *stores, size, agent_zip())


def mounts_of(spec: Spec) -> list[str]:
    """A container sees only the paths that it was started with, and not a file that has been replaced since."""
    paths = ((given.name, path_here(given)) for given in spec.inputs)
    return [f"{name} {path} {path.stat().st_ino}" for name, path in paths if path]


def new_lease(client: Client, specs: Sequence[Spec], limit: float | None = None) -> Lease:
    first = specs[0]
    sharing = Sharing(
        store=host_store(client, first).url,
        fit=fit_of(client, first),
        mounts=mounts_of(first),
        disk_gb=first.disk_gb,
        longest_keep=first.keep,
        limit=limit,
    )
    return Lease(lease_id=new_run_id(), run_ids=[spec.run_id for spec in specs], sharing=sharing)


@contextmanager
def changing(run: Run) -> Iterator[Lease]:
    """The run's lease as the ledger has it now, while no other command acts on it."""
    ledger, lease_id = run.client.ledger, run.lease.lease_id
    with ledger.taking_turns(lease_id), ledger.working_on(lease_id):
        run.reload()
        yield run.lease


@dataclass
class Deal:
    """Runs for one host. They differ only as the cells of a sweep do, so one set of credentials serves them all."""

    run: Run
    specs: Sequence[Spec]
    builder_for: Callable[[Run, Offer], HostRequestBuilder]

    def request(self, offer: Offer, spent: float) -> HostRequest:
        """For a new host. Its launch has no job's secrets, since it stays in the host's environment."""
        run, sharing = self.run, self.run.lease.sharing
        assert sharing
        if run.lease.attempts:
            records = run.lease_records
            records.store.delete([records.prefix + NAMES[kind] for kind in (RunControl, HostReport)])
            sharing.report, sharing.closing = HostReport(), False
        # A cell's earlier tries were paid for before the cap was divided.
        request, launches = self._launches(offer, spent - sum(run.spec.earlier_tries.values()) * bool(run.spec.sweep))
        assert launches[0].channel
        send(run, Letter(runs=launches))
        places = {name: Access(url=access.url.partition("?")[0]) for name, access in launches[0].input_access.items()}
        changes = {"secrets": {}, "input_access": places, "hook": None, "channel": launches[0].channel, "shared": True}
        mounts = [mount for one in request.mounts for mount in self._widened(one)]
        return replace(request, launch=request.launch.model_copy(update=changes), mounts=mounts)

    def hand_over(self) -> None:
        """To the host that the lease has. The caller is `changing` it."""
        run, attempt, sharing = self.run, self.run.lease.attempt, self.run.lease.sharing
        assert attempt and sharing
        sharing.longest_keep = max(sharing.longest_keep, run.spec.keep)
        request, launches = self._launches(attempt.offer, sum(run.spec.earlier_tries.values()) * (not run.spec.sweep))
        if (allowed := request.launch.allowance) and attempt.allowance and run.spec.sweep:
            # The host's part of the cap stays, and is counted from when it was rented.
            boots = sum(a.offer.usd_per_hour * a.billed_seconds(time.time()) / 3600 for a in run.lease.attempts[:-1])
            capped = self._allowance(attempt.offer, run.spec, boots).capped
            used = max(attempt.deadline, time.time()) - attempt.created_at
            allowed.quoted = Span(stop=used + allowed.quoted.stop, end=used + allowed.quoted.end)
            for allowance in filter(None, (allowed, *(launch.allowance for launch in launches))):
                allowance.started_at, allowance.capped = attempt.created_at, capped
        attempt.allowance = allowed
        attempt.renew_at = renewal_time(request.launch.stores, attempt.deadline)
        run.lease.longest_timeout = longest_timeout(request, run.client.boot_limit)
        run.save()
        send(run, Letter(runs=launches, channel_access=launches[0].channel and launches[0].channel.access))

    def _launches(self, offer: Offer, spent: float) -> tuple[HostRequest, list[Launch]]:
        """The request has the allowance of them all."""
        run, first, count = self.run, self.specs[0], len(self.specs)
        each = run.client.boot_limit + (first.timeout or 0) + first.reserved_seconds
        request = self._request(offer, count * each)
        template = request.launch
        with run.client.ledger.channel(run.lease.lease_id) as channel:
            own_store, rents = template.stores[0], traits_of(offer.provider).rents
            access = _channel_access(run, own_store, count * each) if rents else own_store
            template.channel = channel.model_copy(update={"access": access})
        template.shared, own = True, None
        if template.allowance:
            own = self._allowance(offer, first, spent)
            own.clock_offset = template.allowance.clock_offset
            quoted = Span(stop=own.quoted.stop + (count - 1) * each, end=own.quoted.end + (count - 1) * each)
            template.allowance = own.model_copy(update={"quoted": quoted})
        cap = {"max_cost": first.max_cost or (run.lease.sharing and run.lease.sharing.limit)}
        later = {"bootstrap": None, "code": None, "install": None}
        return request, [
            template.model_copy(
                update={
                    **later,
                    "spec": spec_for_host(spec).model_copy(update=cap),
                    "allowance": own and own.model_copy(),
                }
            )
            for spec in self.specs
        ]

    def _allowance(self, offer: Offer, spec: Spec, spent: float) -> Allowance:
        assert self.run.lease.sharing
        if spec.sweep:
            spec = spec.model_copy(update={"max_cost": self.run.lease.sharing.limit})
        return allowance_for(offer, spec, spent, self.run.client.boot_limit)

    def _request(self, offer: Offer, seconds: float) -> HostRequest:
        """With credentials that last that long, if the store gives such. Otherwise they are renewed."""
        run, builder = self.run, self.builder_for(self.run, offer)
        builder.has_agent, builder.lasting = bool(run.lease.attempt and not run.lease.attempt.ended_at), seconds
        if run.spec.sweep:
            _cover_sweep(builder, self.specs)
        return builder.request(offer, [run.lease_records.store.url, *filter(None, [run.spec.fallback_store])])

    def _widened(self, mount: Mount) -> list[Mount]:
        """Later runs must be able to write too. An overlay can't be emptied between runs, so inputs are copied."""
        own = run_prefix(self.run.id)
        if not (mount.writable and mount.target.endswith(own)):
            return [mount._replace(input_name=None)]
        source, target = mount.source.removesuffix(own), mount.target.removesuffix(own)
        channel = self.run.lease_records.store
        has_channel = store_kind(channel.url).mountable and f"{channel.root}/" == source
        prefixes = ["runs", *[lease_prefix(self.run.lease.lease_id)] * has_channel]
        return [Mount(source + prefix, target + prefix, writable=True) for prefix in prefixes]


def renewal_letter(run: Run, builder: HostRequestBuilder) -> Letter:
    """Fresh credentials. A shared host's also serve its channel, and all the cells of its sweep."""
    lease, urls = run.lease, filter(None, (run.spec.store, run.spec.fallback_store))
    is_for_all = bool(lease.sharing and run.spec.sweep)
    if is_for_all:
        _cover_sweep(builder, [sibling(run, run_id).spec for run_id in lease.run_ids])
    stores = [builder.store_access(url, number) for number, url in enumerate(urls)]
    letter = Letter(run_id=None if is_for_all else run.id, stores=stores)
    if lease.sharing and lease.attempt:
        letter.channel_access = _channel_access(run, stores[0], lease.attempt.deadline - time.time())
    return letter


def _cover_sweep(builder: HostRequestBuilder, specs: Sequence[Spec]) -> None:
    builder.writes = run_prefix(f"{builder.run.id[:SWEEP_START]}*")
    builder.reads = {prefix for spec in specs for prefix in spec.read_prefixes}


def _channel_access(run: Run, own: Access, seconds: float) -> Access:
    assert run.lease.sharing
    records, seconds = run.lease_records, seconds + run.lease.sharing.longest_keep
    credentials = records.store.host_credentials(run.client.settings, writes=records.prefix, reads=[], seconds=seconds)
    return Access(url=own.url, credentials=credentials)


def stop_taking_runs(run: Run) -> None:
    """The caller saves the run."""
    assert run.lease.sharing
    run.lease_records.write(RunControl(cancel=True))
    run.lease.sharing.closing = True


def holds_nothing(run: Run, *, unused: bool = False) -> bool:
    """Tell the host to start no more, then see that all it started is sealed. It does the reverse, so neither misses.

    With `unused`, it must never have sealed a run either.
    """
    assert run.lease.sharing
    with suppress(FacejobError):
        stop_taking_runs(run)
        report = read_report(run) or run.lease.sharing.report
        if not report.serving:
            return not (unused and report.turns)
        served = sibling(run, report.serving)
        if found := served.result()[0]:
            return not unused and bool(found[0].named_manifest(found[1].manifest))
        served.primary.write(RunControl(cancel=True))
        heartbeat = served.primary.read(Heartbeat)
        return not (heartbeat and heartbeat.job_started_at)
    return False


def ask_back(run: Run, run_ids: Sequence[str]) -> None:
    """Its host's report will say which of them it has agreed to give up."""
    send(run, Letter(give_up=list(run_ids)))


def has_given_up(run: Run, report: HostReport | None, run_id: str) -> bool:
    if not report or run_id not in report.passed:
        return False
    with run.client.ledger.channel(run.lease.lease_id) as channel:
        return report.passed[run_id] == proof(channel, f"passing over {run_id}")


def is_free(lease: Lease, until: float) -> bool:
    """Whether its host has nothing to do, and will wait until then."""
    sharing = lease.sharing
    if not sharing or lease.teardown != "pending" or sharing.closing or sharing.report.closed:
        return False
    return not sharing.report.serving and not waiting(lease) and sharing.report.kept_until > until
