"""Heartbeats out and the client's wishes in, through the store and through the host's own folder."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from facejob.agent.job.gpu import gpu_use
from facejob.agent.job.limits import Limits
from facejob.agent.job.log import Log
from facejob.agent.status.pacing import Pacing
from facejob.base.errors import FacejobError
from facejob.providers.host_folder import HostFolder
from facejob.records.progress import Heartbeat
from facejob.records.spec import RunControl
from facejob.store.backends.folder import FolderStore
from facejob.store.layout import Records

_LOCAL_SECONDS = 0.25
_GPU_SECONDS = 5


class HeartbeatSender:
    def __init__(self, folder: HostFolder, limits: Limits, log: Log) -> None:
        self._folder, self._limits, self._log = folder, limits, log
        self._local = Records(FolderStore(folder.root, durable=False))
        self._local.store.retry_budget.reset(0)
        self.heartbeat = Heartbeat(started_at=time.time())
        self.saving: Callable[[], dict[str, Any]] = dict
        """The heartbeat's fields that tell how the outputs stand."""
        self.own_gpus: list[str] = []
        """Their numbers, where the machine has others too."""
        self.stopped = threading.Event()
        self._lock = threading.Lock()

    def update(self, **changes: Any) -> Heartbeat:
        billed = self._limits.bill.report() if self._limits.bill else {}
        with self._lock:
            self.heartbeat = self.heartbeat.model_copy(update={**changes, **billed, "at": time.time()})
            self._limits.bytes_waiting = self.heartbeat.bytes_waiting
            with suppress(FacejobError):
                if not self.stopped.is_set():
                    self._local.write(self.heartbeat)
            return self.heartbeat

    def exchange(self, records: Records) -> None:
        """Beat, then listen. A client that cancels, then finds no heartbeat, knows the job won't start."""
        records.write(self.update())
        self._limits.obey(records.read(RunControl))
        self._limits.obey(self._local.read(RunControl))

    def follow_folder(self) -> None:
        while not self.stopped.wait(_LOCAL_SECONDS):
            self.update(**self.saving())
            self.listen_to_folder()

    def listen_to_folder(self) -> None:
        with suppress(FacejobError):
            self._limits.obey(self._local.read(RunControl))

    def follow_store(self, records: Records) -> None:
        pacing = Pacing(records.store.pace, time.monotonic(), self.heartbeat)
        while not self.stopped.wait(records.store.pace):
            with suppress(FacejobError):
                if pacing.listens(time.monotonic()):
                    self._limits.obey(records.read(RunControl))
            with suppress(FacejobError):
                if not self.stopped.is_set() and pacing.beats(time.monotonic(), self.heartbeat):
                    records.write(self.update())

    def follow_gpus(self) -> None:
        busy_at = time.monotonic()
        while self.heartbeat.status == "running":
            with suppress(FacejobError):
                gpus = [gpu for index, gpu in enumerate(gpu_use()) if not self.own_gpus or str(index) in self.own_gpus]
                busy_at = time.monotonic() if any(gpu.percent for gpu in gpus) else busy_at
                self.update(gpus=gpus, gpu_idle_seconds=time.monotonic() - busy_at)
            time.sleep(_GPU_SECONDS)
