"""The job's processes: start them, see what they are writing, and leave none behind."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from facejob.agent.log import Log

_PR_SET_CHILD_SUBREAPER = 36
_QUIET_SECONDS = 2


class JobProcess:
    def __init__(self, command: Sequence[str], folder: Path, env: Mapping[str, str], log: Log) -> None:
        if sys.platform == "linux":  # Children that detach themselves then stay ours.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        # If the agent is killed, this pipe closes, and the job doesn't run on with nobody to save it.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _ || kill -9 -{self._process.pid}"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        with suppress(OSError):  # When memory runs out, the kernel takes the job and spares the agent.
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self.exited = threading.Event()
        self.exited_at = 0.0
        """On the monotonic clock."""
        assert self._process.stdout
        self._pump = threading.Thread(target=log.pump, args=[self._process.stdout.fileno()], daemon=True)
        self._pump.start()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        self._process.wait()
        self.exited_at = time.monotonic()
        self.exited.set()

    @property
    def exit_code(self) -> int:
        code = self._process.returncode
        return code if code >= 0 else 128 - code

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
        for process in self._family():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) != self._process.pid:
                    process.send_signal(number)

    def writing(self) -> set[str]:
        """The real paths that are open for writing."""
        paths: set[str] = set()
        for process in self._family():
            with suppress(psutil.Error):
                paths.update(file.path for file in process.open_files() if getattr(file, "mode", "w") != "r")
        return paths

    def end_stragglers(self, folder: Path, grace: float) -> set[str]:
        """After the main process has exited. Returns the paths that were cut off while open."""
        cut_off: set[str] = set()
        if self._family():
            # A background save is allowed to finish.
            deadline = time.monotonic() + grace
            while time.monotonic() < deadline and _recently_written(self.writing(), folder):
                time.sleep(0.05)
            cut_off = self.writing()
            for number, seconds in (signal.SIGTERM, 1), (signal.SIGKILL, 10):
                self.send(number)
                deadline = time.monotonic() + seconds
                while self._family() and time.monotonic() < deadline:
                    time.sleep(0.02)
        self._watchdog.communicate(b"\n")
        self._pump.join(5)
        return cut_off

    def _family(self) -> list[psutil.Process]:
        """The agent's own helpers share its session; the job's processes don't."""
        living, session = [], os.getsid(0)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == session:
                    continue
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    living.append(process)
                elif process.pid != self._process.pid:
                    os.waitpid(process.pid, os.WNOHANG)
        return living


def _recently_written(paths: set[str], folder: Path) -> bool:
    for path in paths:
        with suppress(OSError):
            if path.startswith(f"{folder}/") and time.time() - os.stat(path).st_mtime < _QUIET_SECONDS:
                return True
    return False


def end_leftovers(scratch: Path) -> None:
    """End what an earlier agent's job left running. Its processes carry this run's scratch path."""
    leftovers = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("FACEJOB_SCRATCH") == str(scratch):
                process.kill()
                leftovers.append(process)
    deadline = time.monotonic() + 10
    for process in leftovers:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
