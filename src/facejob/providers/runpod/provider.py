"""RunPod's Secure Cloud, through REST v2."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers import lease_ssh
from facejob.providers.gpus import capability_of, family_of
from facejob.providers.host_folder import CONTAINER_FOLDER
from facejob.providers.protocol import (
    Host,
    HostRequest,
    HostState,
    Need,
    NoCapacity,
    Provider,
    host_name,
    lease_id_in,
)
from facejob.providers.rationing import Rations
from facejob.providers.registry import required_key
from facejob.providers.runpod import replies
from facejob.records.hosts import Offer
from facejob.records.launch import Call, ReleaseCalls
from facejob.store.http import JsonApi, Rejected, read_reply, readable
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError, TransientError

_IMAGE_DISK_GB = 25
_MOST_LAUNCH_VARIABLES = 45  # Of 50.
_RUNNING_USD_PER_GB_MONTH, _STOPPED_USD_PER_GB_MONTH = 0.10, 0.20
_STATES: dict[str, HostState] = {"RUNNING": "running", "EXITED": "held", "ERROR": "failed"}


class RunPodProvider(Provider):
    pace = 5

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        self._url = settings.runpod_url.rstrip("/").removesuffix("/v2")
        self._api = JsonApi("RunPod", f"{self._url}/v2", required_key(name))
        self._rations = Rations(settings.home, self._url + required_key(name))

    def offers(self, need: Need) -> list[Offer]:
        query = {"include": "AVAILABILITY", "product": "POD", "cloud": "SECURE", "minCudaVersion": need.cuda}
        disk_per_hour = (need.disk_gb + _IMAGE_DISK_GB) * _RUNNING_USD_PER_GB_MONTH / 730
        catalog = self._api.ask(replies.Catalog, "GET", "/catalog/gpus", count=need.gpu.count, **query)
        return [
            Offer(
                provider=self.name,
                id=gpu.id,
                gpu=family_of(gpu.id),
                gpu_count=need.gpu.count,
                gpu_memory_gb=gpu.memory,
                compute_capability=capability_of(gpu.id),
                usd_per_hour=gpu.price.secure * need.gpu.count + disk_per_hour,
                parked_usd_per_day=need.disk_gb * _STOPPED_USD_PER_GB_MONTH / 30,
                boot_seconds=120,
            )
            for gpu in readable(replies.Gpu, catalog.gpus)
            if gpu.secure and gpu.price.secure and gpu.manufacturer == "NVIDIA" and gpu.availability != "NONE"
        ]

    def release_calls(self) -> ReleaseCalls:
        pod = f"{self._url}/v2/pods/HOST_ID"

        # Reports differ on which of these a pod's own key may use.
        def routes(action: str, mutation: str) -> list[Call]:
            return [
                Call(method="POST", url=f"{pod}/action", body=json.dumps({"action": action})),
                Call(method="POST", url=f"{self._url}/graphql", body=json.dumps({"query": mutation})),
            ]

        return ReleaseCalls(
            key_variable="RUNPOD_API_KEY",
            id_variable="RUNPOD_POD_ID",
            release=[
                Call(method="DELETE", url=pod),
                *routes("terminate", 'mutation { podTerminate(input: {podId: "HOST_ID"}) }'),
            ],
            park=routes("stop", 'mutation { podStop(input: {podId: "HOST_ID"}) { id } }'),
            clock_urls=[f"{self._url}/v2/pods"],
        )

    def clock_offset(self) -> float:
        return self._api.clock_offset

    def folder(self, lease_id: str) -> str:
        return f"{CONTAINER_FOLDER}/run"

    def create(self, request: HostRequest) -> str:
        spec, offer = request.launch.spec, request.offer
        pod: dict[str, Any] = {
            "name": host_name(request.lease_id),
            "image": request.image,
            "entrypoint": request.command[:1],
            "cmd": request.command[1:],
            "env": request.launch.to_env(_MOST_LAUNCH_VARIABLES),
            "cloud": "SECURE",
            "gpu": {"id": offer.id, "count": offer.gpu_count, "minCudaVersion": request.cuda},
            "disk": _IMAGE_DISK_GB,
            # The container's own disk is wiped by a stop.
            "mounts": {"persistent": {"size": max(10, spec.disk_gb or 0), "path": CONTAINER_FOLDER}},
        }
        pod["env"] |= lease_ssh.host_variables(self.settings.home, request.lease_id)
        pod["ports"] = [f"{lease_ssh.PORT}/tcp"]
        if login := request.login:
            self.forget(request.lease_id)
            entry = {"name": host_name(request.lease_id), "username": login.user, "password": login.token}
            pod["registry"] = self._api.ask(replies.RegistryEntry, "POST", "/registries", entry).id
        try:
            created = read_reply(replies.Created, self._api.call_once("POST", "/pods", pod), self._api.name)
        except Rejected as error:
            raise (NoCapacity(str(error)) if error.status in (400, 403) else error) from None
        if (created.cost or 0) > offer.usd_per_hour * 1.01:
            raise NoCapacity(f"RunPod now asks ${created.cost} an hour, which is above the quote.")
        return created.id

    def _pods(self) -> Iterator[replies.Pod]:
        query: dict[str, str] = {}
        while True:
            page = self._api.ask(replies.Pods, "GET", "/pods", **query)
            yield from page.pods
            if not (page.pagination and page.pagination.has_next_page):
                return
            query = {"cursor": page.pagination.next_cursor or ""}

    def hosts(self) -> list[Host]:
        return [host for pod in self._pods() if (host := _host(pod))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        if host := self._rations.listed(lease_id, self.hosts, lambda: max(self.pace, self._api.spacing)):
            return host
        with suppress(NotFound):
            if (
                host_id
                and (host := _host(self._api.ask(replies.Pod, "GET", _path(host_id))))
                and host.lease_id == lease_id
            ):
                return host
        return super().find(lease_id)

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        ssh = self._api.ask(replies.PodAccess, "GET", _path(host.id)).ssh
        if not ssh or not (way := ssh.direct):
            raise FacejobError(f"RunPod has given pod {host.id} no public port for SSH, so there is no way in.")
        return lease_ssh.command_for(self.settings.home, host.lease_id, way.host, way.port, command, terminal=terminal)

    def park(self, host: Host) -> None:
        """A pod in ERROR can't be stopped. Started again, it saves its outputs or can be stopped."""
        with self._rations.changing_hosts():
            self._act(host, "start" if host.state == "failed" else "stop")

    def wake(self, host: Host, request: HostRequest) -> float:
        self._api.call("PATCH", _path(host.id), {"env": request.launch.to_env(_MOST_LAUNCH_VARIABLES)})
        with self._rations.changing_hosts():
            try:
                self._api.call("POST", f"{_path(host.id)}/action", {"action": "start"})
            except ServiceError as error:
                self._start_without_gpu(host, error)
            return time.time()

    def _start_without_gpu(self, host: Host, refusal: ServiceError) -> None:
        """A pod is tied to its machine, whose GPU may have been taken. Saving needs none."""
        mutation = f"mutation {{ podResume(input: {{podId: {json.dumps(host.id)}, gpuCount: 0}}) {{ id }} }}"
        with suppress(ServiceError):
            if not self._api.ask(replies.GraphAnswer, "POST", f"{self._url}/graphql", {"query": mutation}).errors:
                return
        raise ServiceError(
            f"{refusal} The pod's GPU may be taken. Start pod {host.id} with no GPU in RunPod's console within "
            "the next few minutes, and it saves its outputs. Or try again later."
        )

    def _act(self, host: Host, action: str) -> None:
        self._api.call_once("POST", f"{_path(host.id)}/action", {"action": action})

    def destroy(self, host: Host) -> bool:
        with suppress(NotFound), self._rations.changing_hosts():
            try:
                self._api.call_once("DELETE", _path(host.id))
            except (Rejected, TransientError):
                self._act(host, "terminate")
            return True
        return False

    def log_tail(self, host_id: str) -> str:
        events = self._api.events(f"{_path(host_id)}/logs", self.pace / 2, tail=40)
        return "\n".join(event.line for event in readable(replies.LogLine, events))

    def forget(self, lease_id: str) -> None:
        for entry in self._api.ask(replies.Registries, "GET", "/registries").registries:
            if entry.name == host_name(lease_id):
                self._api.call("DELETE", f"/registries/{quote(entry.id, safe='')}")

    def billed(self, host_id: str, since: float) -> float | None:
        start = datetime.fromtimestamp(int(since), UTC).isoformat()
        records = self._api.ask(replies.Billing, "GET", "/billing/pods", podId=host_id, startTime=start).records
        return sum(record.total_amount for record in records) if records else None


def _path(host_id: str) -> str:
    return f"/pods/{quote(host_id, safe='')}"


def _host(pod: replies.Pod) -> Host | None:
    lease_id = lease_id_in(pod.name)
    if not lease_id or pod.status == "TERMINATED":
        return None
    return Host(pod.id, lease_id, _STATES.get(pod.status, "booting"), f"RunPod says {pod.status}")
