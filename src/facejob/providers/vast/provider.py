"""Vast.ai's verified data centres."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import httpx

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers import lease_ssh
from facejob.providers.host_folder import CONTAINER_FOLDER
from facejob.providers.protocol import (
    LAST_PIECE,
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
from facejob.providers.vast import replies
from facejob.providers.vast.offers import IMAGE_DISK_GB, find_offers
from facejob.records.hosts import Offer
from facejob.records.launch import Call, ReleaseCalls
from facejob.store.http import JsonApi, Rejected, read_reply
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError

_LABEL_PIECE = 980
_ENV_LIMIT = 32768
_WAKE_SECONDS = 600


class VastProvider(Provider):
    pace = 5

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        self._url = f"{settings.vast_url.rstrip('/').removesuffix('/api')}/api"
        self._api = JsonApi("Vast.ai", self._url, required_key(name))
        self._rations = Rations(settings.home, self._url + required_key(name))

    def offers(self, need: Need) -> list[Offer]:
        return find_offers(self._api, self.name, need)

    def wait_for_turn(self) -> None:
        self._rations.wait_for_turn(self.pace)  # It takes one create in 4.5 s.

    def release_calls(self) -> ReleaseCalls:
        instance = f"{self._url}/v0/instances/HOST_ID/"
        return ReleaseCalls(
            key_variable="CONTAINER_API_KEY",
            id_variable="CONTAINER_ID",
            release=[Call(method="DELETE", url=instance)],
            park=[Call(method="PUT", url=instance, body=json.dumps({"state": "stopped"}))],
            label_url=instance,
            clock_urls=[f"{self._url}/v1/instances/"],
        )

    def clock_offset(self) -> float:
        return self._api.clock_offset

    def folder(self, lease_id: str) -> str:
        return CONTAINER_FOLDER

    def create(self, request: HostRequest) -> str:
        spec, env = request.launch.spec, request.launch.to_env()
        env |= lease_ssh.host_variables(self.settings.home, request.lease_id)
        env[f"-p {lease_ssh.PORT}:{lease_ssh.PORT}"] = "1"
        if len(json.dumps(env)) > _ENV_LIMIT:
            raise ServiceError("the run's parameters and secrets are more than Vast.ai can pass to a host.")
        instance = {
            "client_id": "me",
            "label": host_name(request.lease_id),
            "image": request.image,
            "disk": (spec.disk_gb or 0) + IMAGE_DISK_GB,
            "env": env,
            "runtype": "args",
            "onstart": request.command[0],
            "args": request.command[1:],
            "cancel_unavail": True,
        }
        if request.offer.spot:
            instance["price"] = request.offer.bid_usd_per_hour
        if login := request.login:
            instance["image_login"] = f"-u {login.user} -p {login.token} {login.server}"
        try:
            said = self._api.call_once("PUT", f"/v0/asks/{int(request.offer.id)}/", instance)
        except NotFound as error:
            raise NoCapacity(str(error)) from None
        except Rejected as error:
            ours_to_fix = error.status in (401, 402, 403) or "credit" in str(error.body)
            raise (error if ours_to_fix else NoCapacity(str(error))) from None
        reply = read_reply(replies.Outcome, said, self._api.name)
        if not reply.success or not reply.new_contract:
            if reply.new_contract:  # It exists all the same.
                self.destroy(Host(str(reply.new_contract), request.lease_id, "failed"))
            raise NoCapacity(f"Vast.ai could not start the instance: {reply.msg or 'no reason given'}.")
        return str(reply.new_contract)

    def _instances(self) -> Iterator[replies.Instance]:
        query: dict[str, str] = {}
        while True:
            page = self._api.ask(replies.Instances, "GET", "/v1/instances/", **query)
            yield from page.instances
            if not page.next_token:
                return
            query = {"after_token": page.next_token}

    def _instance(self, host_id: str) -> replies.Instance:
        with suppress(NotFound):
            return self._api.ask(replies.OneInstance, "GET", _path(host_id)).instances or replies.Instance()
        return replies.Instance()

    def hosts(self) -> list[Host]:
        return [host for instance in self._instances() if (host := _host(instance))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        if host := self._rations.listed(lease_id, self.hosts, lambda: self.pace):
            return host
        host = _host(self._instance(host_id)) if host_id and host_id.isdigit() else None
        return host if host and host.lease_id == lease_id else super().find(lease_id)

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        access = self._api.ask(replies.OneInstanceAccess, "GET", _path(host.id)).instances or replies.InstanceAccess()
        mapped = access.ports.get(f"{lease_ssh.PORT}/tcp") if isinstance(access.ports, dict) else None
        address, port = (access.public_ipaddr or "").strip(), str(mapped[0].get("HostPort")) if mapped else ""
        if not address or not port.isdigit():
            raise FacejobError(f"Vast.ai has given instance {host.id} no public port for SSH, so there is no way in.")
        return lease_ssh.command_for(self.settings.home, host.lease_id, address, int(port), command, terminal=terminal)

    def park(self, host: Host) -> None:
        self._change(host, state="stopped")

    def wake(self, host: Host, request: HostRequest) -> float:
        """An instance's environment is fixed, so the new launch goes through its label, a piece at a time."""
        name = host_name(host.lease_id)
        # The host has its agent already.
        text = request.launch.model_copy(update={"bootstrap": None}).encode() + LAST_PIECE
        try:
            for number, start in enumerate(range(0, len(text), _LABEL_PIECE)):
                self._change(host, label=f"{name} {number} {text[start : start + _LABEL_PIECE]}")
                if number == 0:
                    self._change(host, state="running")
                    started_at = time.time()
                deadline = time.monotonic() + _WAKE_SECONDS
                while self._instance(host.id).label not in (name, None):
                    if time.monotonic() > deadline:
                        raise ServiceError("the instance did not start: its GPU may be taken. Try again later.")
                    time.sleep(min(self.pace, 2))
        except BaseException:
            self._change(host, label=name)
            self.park(host)
            raise
        return started_at

    def _change(self, host: Host, **change: str) -> None:
        with self._rations.changing_hosts():
            reply = self._api.ask(replies.Outcome, "PUT", _path(host.id), change)
        # A start that has to wait for the GPU is reported as a failure, and goes ahead later.
        if not reply.success and change.get("state") != "running":
            raise ServiceError(f"Vast.ai did not change instance {host.id}: {reply.msg}.")

    def destroy(self, host: Host) -> bool:
        with suppress(NotFound), self._rations.changing_hosts():
            self._api.call_once("DELETE", _path(host.id))
            return True
        return False

    def log_tail(self, host_id: str) -> str:
        """It is put on another server a moment later, which gets no key."""
        link = self._api.ask(replies.LogLink, "PUT", f"/v0/instances/request_logs/{int(host_id)}/", {"tail": "40"})
        for _ in range(10):
            time.sleep(self.pace / 10)
            with suppress(httpx.HTTPError, httpx.InvalidURL):
                return httpx.get(link.result_url, timeout=5).raise_for_status().text
        return ""

    def billed(self, host_id: str, since: float) -> float | None:
        days = {"day": {"gte": int(since) - 86400, "lte": int(time.time()) + 86400}}
        charges = self._api.ask(replies.Charges, "GET", "/v0/charges/", select_filters=json.dumps(days), limit=500)
        amounts = [charge.amount for charge in charges.results if charge.source == f"instance-{host_id}"]
        return sum(amounts) if amounts else None


def _path(host_id: str) -> str:
    return f"/v0/instances/{int(host_id)}/"


def _host(instance: replies.Instance) -> Host | None:
    if not (lease_id := lease_id_in(instance.label)):
        return None
    actual, message = instance.actual_status, (instance.status_msg or "").strip()
    state: HostState = "running" if actual == "running" else "booting"
    is_down = actual in ("offline", "unknown")
    if instance.intended_status == "stopped" and actual != "running" and not is_down:
        state = "held"
    elif instance.is_bid and actual in ("stopped", "exited") and "OCI runtime" not in message:
        state, message = "held", f"(it was outbid) {message}"  # It starts again by itself once our bid leads.
    elif is_down or actual == "exited" or (actual != "running" and "OCI runtime" in message):
        state = "failed"
    detail = f"Vast.ai says {actual or 'scheduling'} {message}"[:600].strip()
    is_offline = actual == "offline" or (is_down and instance.intended_status == "stopped")
    return Host(str(instance.id), lease_id, state, detail, is_offline=is_offline)
