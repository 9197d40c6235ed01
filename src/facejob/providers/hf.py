"""Hugging Face Jobs. A job's bill and its disk both end when it exits."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar
from urllib.parse import urlsplit

from huggingface_hub import JobInfo

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.gpus import capability_of, family_of
from facejob.providers.lease_ssh import ssh_command
from facejob.providers.protocol import Host, HostRequest, Need, NoAccount, NoCapacity, Provider, host_name, lease_id_in
from facejob.providers.registry import required_key
from facejob.records.hosts import Offer
from facejob.records.launch import ReleaseCalls
from facejob.store.backends.hub_client import Forbidden, hub_api, translating
from facejob.store.protocol import NotFound
from facejob.store.retry import RetryBudget, ServiceError, TransientError

T = TypeVar("T")
_LIVE = ["SCHEDULING", "RUNNING"]
_PER_HOUR = {"second": 3600, "minute": 60, "hour": 1}
_IMAGE_DISK_GB = 15


class HfJobsProvider(Provider):
    pace = 5

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        self._api, self._retry_budget = hub_api(required_key(name)), RetryBudget(30)

    def _call(self, call: Callable[[], T]) -> T:
        def attempt() -> T:
            with _asking():
                return call()

        return self._retry_budget.call(attempt)

    def offers(self, need: Need) -> list[Offer]:
        offers = []
        for flavor in self._call(self._api.list_jobs_hardware):
            with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
                gpu, disk = flavor.accelerator, _number(flavor.ephemeral_storage)
                is_there = gpu and gpu.type == "gpu" and flavor.availability != "not_available"
                if gpu and is_there and not 0 < disk < need.disk_gb + _IMAGE_DISK_GB:
                    offers.append(
                        Offer(
                            provider=self.name,
                            id=flavor.name,
                            gpu=family_of(gpu.model),
                            gpu_count=int(gpu.quantity),
                            gpu_memory_gb=_number(gpu.vram) / int(gpu.quantity),
                            compute_capability=capability_of(gpu.model),
                            usd_per_hour=flavor.unit_cost_micro_usd / 1e6 * _PER_HOUR[flavor.unit_label],
                            boot_seconds=120,
                        )
                    )
        return offers

    def release_calls(self) -> ReleaseCalls:
        return ReleaseCalls(clock_urls=[f"{self._api.endpoint}/api/whoami-v2"])

    def folder(self, lease_id: str) -> str:
        return "/tmp/facejob"

    def create(self, request: HostRequest) -> str:
        with _asking(forbidden=NoCapacity):
            return self._api.run_job(
                image=request.image,
                command=request.command,
                secrets=request.launch.to_env(),
                flavor=request.offer.id,
                timeout=int(request.lifetime or 0),  # The default of 30 minutes would cut the saving short.
                scheduling_timeout=int(request.launch.allowance.boot_limit) if request.launch.allowance else None,
                name=host_name(request.lease_id),
                ssh=True,
            ).id

    def hosts(self) -> list[Host]:
        jobs = self._call(lambda: list(self._api.list_jobs(status=[*_LIVE])))
        return [host for job in jobs if (host := _host(job))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        with suppress(NotFound):
            if host_id and re.fullmatch(r"\w+", host_id):
                host = _host(self._call(lambda: self._api.inspect_job(job_id=host_id)))
                if host and host.lease_id == lease_id:
                    return host
        return super().find(lease_id)

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        """Through the Hub's own gateway, which takes the SSH keys in the user's settings there."""
        url = urlsplit(self._call(lambda: self._api.inspect_job(job_id=host.id)).status.ssh_url or "")
        if not url.hostname:
            raise FacejobError(f"Hugging Face gives job {host.id} no SSH address, so there is no way in.")
        return ssh_command(f"{url.username}@{url.hostname}", url.port, command, terminal=terminal)

    def wake(self, host: Host, request: HostRequest) -> None:
        raise FacejobError("a Hugging Face job can't be woken. It tries its stores until its time is up.")

    def destroy(self, host: Host) -> None:
        with suppress(NotFound):
            self._call(lambda: self._api.cancel_job(job_id=host.id))

    def log_tail(self, host_id: str) -> str:
        """Both outlive the job."""
        status, lines = self._call(lambda: self._api.inspect_job(job_id=host_id)).status, []
        with suppress(ServiceError), _asking():
            lines = list(self._api.fetch_job_logs(job_id=host_id, tail=40))
        return "\n".join([*lines, f"Hugging Face says {status.stage}: {status.message}" * bool(status.message)])


@contextmanager
def _asking(forbidden: type[FacejobError] = NoAccount) -> Iterator[None]:
    try:
        with translating("Jobs"):
            yield
    except Forbidden as error:
        raise forbidden(str(error)) from None
    except (KeyError, TypeError, ValueError) as error:  # No proof that the request failed.
        raise TransientError(f"the Hub sent a reply about Jobs that can't be read ({error!r}).") from None


def _number(text: str) -> float:
    found = re.match(r"[0-9.]+", text)
    return float(found[0]) * (1000 if "TB" in text else 1) if found else 0


def _host(job: JobInfo) -> Host | None:
    lease_id = lease_id_in((job.labels or {}).get("name"))
    if not lease_id or job.status.stage not in _LIVE:
        return None
    return Host(job.id, lease_id, "running" if job.status.stage == "RUNNING" else "booting", job.status.message or "")
