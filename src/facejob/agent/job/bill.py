"""What a rented host has used of its allowance, and keeping the watchdog that enforces it."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from facejob.agent import watchdog
from facejob.providers.host_folder import HostFolder
from facejob.records.allowance import Allowance
from facejob.records.launch import ReleaseCalls

_WATCHDOG_PID = "FACEJOB_WATCHDOG"
"""The bootstrap starts the watchdog before there is an agent."""


class Bill:
    def __init__(self, folder: HostFolder, controls: ReleaseCalls, allowance: Allowance) -> None:
        folder.lease.mkdir(exist_ok=True)
        self._file, self._lock = folder.lease / "allowance.json", threading.Lock()
        self._settings = str(folder.root), controls.model_dump(), allowance.model_dump()
        self._meter = watchdog.Meter(*self._settings)
        self._meter.save()  # Traffic counts from now, however late the watchdog starts.
        self.allowance, self._earlier_gb = allowance, [0.0, 0.0]
        kept = watchdog.load(str(self._file))
        if kept.get("started_at", 0) >= allowance.started_at:
            self.allowance, self._earlier_gb = Allowance.model_validate(kept), kept.get("earlier_gb", [0, 0])
        self.allow(self.allowance)

    def allow(self, allowance: Allowance) -> None:
        """Move the deadline."""
        if allowance.started_at > self.allowance.started_at:
            self._earlier_gb = list(self.traffic())
        self.allowance = allowance
        with suppress(OSError):  # On a full disk the watchdog keeps the earlier deadline.
            partial = self._file.with_suffix(".partial")
            told = {**allowance.model_dump(), "earlier_gb": self._earlier_gb}
            partial.write_text(json.dumps(told))
            partial.replace(self._file)

    def keep_watchdog(self) -> None:
        """It never returns."""
        while True:
            with suppress(psutil.Error, KeyError):
                running = psutil.Process(int(os.environ[_WATCHDOG_PID]))
                while running.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(2)
            command = [sys.executable, "-P", watchdog.__file__, json.dumps(self._settings)]
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as started:
                os.environ[_WATCHDOG_PID] = str(started.pid)
            time.sleep(1)

    def now(self) -> float:
        """By the client's clock."""
        return self._meter.now()

    def traffic(self) -> tuple[float, float]:
        with self._lock:
            gb_in, gb_out = self._meter.traffic()
        return gb_in, gb_out

    def report(self) -> dict[str, Any]:
        """The heartbeat's fields. They are rounded, since each change is news that costs a request."""
        gb_in, gb_out = self.traffic()
        return {
            "clock_ahead": round(time.time() - self.now(), 1),
            "traffic_gb": (round(gb_in, 2), round(gb_out, 2)),
            "stopped_at": self._meter.state.get("stopped_at"),
        }

    def _traffic_seconds(self, bytes_waiting: int = 0) -> float:
        (gb_in, gb_out), earlier = self.traffic(), self._earlier_gb
        return self.allowance.traffic_seconds((gb_in - earlier[0], gb_out - earlier[1] + bytes_waiting / 1e9))

    def is_past_quoted_stop(self) -> bool:
        return self.now() >= self.allowance.started_at + self.allowance.quoted.stop

    def is_past_capped_stop(self, bytes_waiting: int) -> bool:
        capped = self.allowance.capped
        stop = capped.stop - self._traffic_seconds(bytes_waiting) if capped else math.inf
        return self.now() >= self.allowance.started_at + stop

    def seconds_left(self) -> float:
        return self.allowance.deadline(self._traffic_seconds()) - self.now()
