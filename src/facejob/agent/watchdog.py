"""Ends a rented host's bill at its deadline, whatever the agent does.

It is a process of its own, and is sent as text before anything is installed. So it runs on any Python 3 with only
the standard library, and with the bootstrap it must stay under Vast.ai's 4,096 characters once compressed.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_AGENT = {"User-Agent": "facejob"}  # RunPod's firewall refuses urllib's own.
_HANDOVER_SECONDS = 120
_TICK_SECONDS, _STOPPED_SECONDS = 0.5, 1.5


def send(controls: dict[str, Any], call: dict[str, str]) -> Any:
    """A request with the host's own key."""
    host_id, key = (os.getenv(controls[name], "") for name in ("id_variable", "key_variable"))
    url, body = (call.get(part, "").replace("HOST_ID", host_id) for part in ("url", "body"))
    headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json", **_AGENT}
    try:
        with urlopen(Request(url, body.encode() or None, headers, method=call["method"]), timeout=5) as reply:
            return reply.read()
    except HTTPException as error:
        raise OSError(repr(error)) from None


def read(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read()
    return ""


def load(path: str) -> Any:
    with suppress(ValueError):
        return json.loads(read(path))
    return {}


def date_at(url: str) -> float:
    try:
        reply = urlopen(Request(url, headers=_AGENT), timeout=3)
    except HTTPError as refusal:  # It is dated too.
        reply = refusal
    return float(parsedate_to_datetime(reply.headers["Date"]).timestamp())


def time_at(url: str, ahead: float) -> float:
    """A date has only whole seconds. If it shows that our clock is wrong, we wait for it to change."""
    first = date_at(url)
    if abs(time.time() + ahead - first - 0.5) < 2:
        return time.time()
    for _ in range(5):
        time.sleep(0.2)
        if (date := date_at(url)) > first:
            break
    return date + 0.1 - ahead


class Meter:
    """The client's time, counted in elapsed seconds from what the provider's clock said, and the host's traffic."""

    def __init__(self, folder: str, controls: dict[str, Any], allowance: dict[str, Any]) -> None:
        self.path = folder + "/lease/meter.json"
        self.state = load(self.path)
        now = time.time() - self.state.get("ahead", 0)
        for url in controls["clock_urls"]:
            with suppress(Exception):
                now = time_at(url, allowance["clock_offset"])
                break
        self.origin = max(now, allowance["started_at"]) - time.monotonic()
        if now - self.state.get("at", now) > _STOPPED_SECONDS:
            self.state["stopped_at"] = self.state["at"] + _TICK_SECONDS / 2
        self.traffic()

    def now(self) -> float:
        return float(self.origin + time.monotonic())

    def traffic(self) -> list[float]:
        """GB in and out. A restart sets the kernel's counters back."""
        rows = [line.split(":") for line in read(os.getenv("FACEJOB_NET_DEV", "/proc/net/dev")).splitlines()[2:]]
        counts = [sum(int(row[1].split()[n]) for row in rows if row[0].strip() != "lo") / 1e9 for n in (0, 8)]
        before, moved = self.state.get("counts", counts), self.state.get("gb", [0, 0])
        moved = [moved[n] + counts[n] - before[n] * (counts[n] >= before[n]) for n in (0, 1)]
        self.state.update(counts=counts, gb=moved, ahead=time.time() - self.now(), at=self.now())
        return moved

    def save(self) -> None:
        with suppress(OSError):
            with open(self.path + str(os.getpid()), "w") as file:
                json.dump(self.state, file)
            os.replace(file.name, self.path)


def watch(folder: str, controls: dict[str, Any], first: dict[str, Any]) -> None:
    """The agent writes each later allowance into the folder. The provider restarts us together with it."""
    parent, meter, turn, respite = os.getppid(), Meter(folder, controls, first), 0, 0.0
    with suppress(Exception):  # `recover` is handing over a new launch, where the environment can't be changed.
        label = json.loads(send(controls, {"method": "GET", "url": controls["label_url"]}))["instances"]["label"]
        respite = meter.now() + _HANDOVER_SECONDS * (" " in label)
    os.close(1)  # The label has been read, so the agent may clear it.
    while os.getppid() == parent:
        allowed = load(folder + "/lease/allowance.json")
        if allowed.get("started_at", 0) < first["started_at"]:  # No agent has come up yet.
            allowed = {**first, "quoted": {"end": first["boot_limit"]}}
        moved, earlier, ends = meter.traffic(), allowed.get("earlier_gb", [0, 0]), [allowed["quoted"]["end"]]
        if allowed.get("capped"):
            used = sum((moved[n] - earlier[n]) * allowed["seconds_per_gb"][n] for n in (0, 1))
            ends.append(allowed["capped"]["end"] - used)
        meter.save()
        if meter.now() > max(respite, allowed["started_at"] + min(ends)):
            only_copy = os.path.exists(folder + "/start.json") and read(folder + "/ended") != "sealed"
            for call in ([] if only_copy else controls["release"]) + controls["park"]:
                try:
                    send(controls, call)
                    time.sleep(1)
                except OSError as error:
                    os.write(2, f"facejob: the deadline has passed, and the host still bills: {error}\n".encode())
            turn += 1
        time.sleep(min(_TICK_SECONDS + turn, 30))


if __name__ == "__main__":
    os.setpgid(0, 0)
    watch(*json.loads(sys.argv[1]))
